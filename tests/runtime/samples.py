"""One problem that every placement of the data must solve alike."""

from tests.samples import classes

X, Y = classes(rows=2003, features=6)
SWEEP = {"lr": [0.01, 0.1, 0.3], "batch_size": 64, "epochs": 2}


def losses(result):
    return [trial["train_loss"] for trial in result.trials]
