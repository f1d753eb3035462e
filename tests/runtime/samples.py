"""One problem that every placement of the data must solve alike."""

import softmax_jax as sj
from tests.samples import classes

X, Y = classes(rows=2003, features=6)
SWEEP = {"lr": [0.01, 0.1, 0.3], "batch_size": 64, "epochs": 2}


def losses(result):
    return [trial["train_loss"] for trial in result.trials]


def with_head_starts(**placement):
    """The results of what reads more than X and y for each row, or repacks its trials."""
    offset = X[:, 0] ** 2 / 4
    fits = [
        sj.fit(X, Y, loss="ordinal", offset=offset, **placement),
        sj.fit(X, Y, loss="poisson", offset=offset, bounds=(0, None), l2=0.01, **placement),
    ]
    grid = SWEEP | {"epochs": None, "steps": 70, "prune": True, "epoch": "best"}
    swept = sj.sweep(X, Y, loss="poisson", offset=offset, **grid, **placement)
    return [*(fit.objective for fit in fits), swept.objective, swept.validation_loss]
