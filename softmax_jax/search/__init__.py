"""Choosing among settings: grids and their ranking, and sweeps and cross-validation on top."""
