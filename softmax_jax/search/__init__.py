"""Fits, sweeps, paths, cross-validation and the run folder. Host code."""
