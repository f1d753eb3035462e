"""The loss of one example. `loss.py` says what a loss is, and `builtin.py` has ours."""
