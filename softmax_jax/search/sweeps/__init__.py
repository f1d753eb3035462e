"""Sweeps: from axes or a list of trials, through batches and pruning, to a ranked result."""
