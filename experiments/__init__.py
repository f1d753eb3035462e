"""One short script per question. Run one with `python -m experiments.NAME [DATA]`."""
