"""Runs solvers from the host, with progress, checkpoints and many runs at a time."""
