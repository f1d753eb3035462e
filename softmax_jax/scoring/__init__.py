"""Scores fitted models, and gathers what their reports show."""
