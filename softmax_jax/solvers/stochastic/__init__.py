"""Training on minibatches: which rows they hold, SGD, curves, and `train`."""
