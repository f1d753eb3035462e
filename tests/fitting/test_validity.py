"""Seeded simulations: with no true effect, tests reject and intervals miss about 5% of the time."""

import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from tests.samples import classes

pytestmark = pytest.mark.slow
ROWS, DRAWS = 120, 300
LEAST, MOST = 0.015, 0.09  # About three standard errors of so many draws.


def plain(random):
    return {"y": random.random(ROWS) < 0.4, "l2": 0}


def weighted(random):
    weights = random.lognormal(0, 1, ROWS)
    return {"y": random.normal(size=ROWS), "weights": weights, "loss": "squared"}


def grouped(random, treated=None):
    """Twelve groups of unequal size, which share their first feature and half of their noise."""
    groups = np.sqrt(np.arange(ROWS) * 1.2).astype(int)
    x = random.normal(size=12) if treated is None else random.permutation(12) < treated
    y = random.normal(size=12)[groups] + random.normal(size=ROWS)
    X = np.c_[x[groups], random.normal(size=ROWS)]
    return {"data": X, "y": y, "groups": groups, "loss": "squared"}


def three_treated_groups(random):
    return grouped(random, treated=3)


def overdispersed_counts(random):
    offset = random.normal(1, 1, ROWS)
    y = random.poisson(np.exp(offset) * random.gamma(2, 0.5, ROWS))
    return {"y": y, "offset": offset, "loss": "poisson"}


def overdispersed_proportions(random):
    trials = random.integers(5, 60, ROWS)
    y = random.binomial(trials, random.beta(4, 6, ROWS)) / trials
    return {"y": y, "weights": trials, "weight_kind": "counts", "loss": "logistic", "l2": 0}


GAMMA = sj.Loss(lambda h, y: jnp.sum(y * jnp.exp(-h) + h), target="real", likelihood=True)


def own_loss_without_its_scale(random):
    return {"y": random.gamma(0.5, 2, ROWS), "loss": GAMMA}


@pytest.mark.parametrize(
    "draw",
    [
        plain,
        weighted,
        grouped,
        three_treated_groups,
        overdispersed_counts,
        overdispersed_proportions,
        own_loss_without_its_scale,
    ],
)
def test_a_coefficient_of_zero(draw):
    rejected = []
    for random in map(np.random.default_rng, range(DRAWS)):
        row = sj.fit(**{"data": random.normal(size=(ROWS, 2))} | draw(random)).inference[1]
        if row["p_value"] is not None:
            rejected.append(row["p_value"] < 0.05)
            assert rejected[-1] != (row["ci_low"] <= 0 <= row["ci_high"])
    assert len(rejected) > 0.9 * DRAWS
    assert LEAST < np.mean(rejected) < MOST


def scored_rows(random, size, kind):
    """`size` units whose first feature says something of the class."""
    rows = np.repeat(np.arange(size), 6) if kind == "grouped" else np.arange(size)
    y = (np.arange(size) % 30 == 0 if kind == "few events" else random.random(size) < 0.4)[rows]
    x = 0.8 * random.normal(size=size)[rows] + 0.6 * random.normal(size=len(rows)) + 1.5 * y - 0.7
    own = {
        "grouped": {"groups": rows},
        "weighted": {"weights": random.lognormal(0, 0.7, len(rows))},
    }
    return {"data": x[:, None], "y": y, **own.get(kind, {})}


@pytest.mark.parametrize(
    ("kind", "size"), [("grouped", 25), ("weighted", 200), ("few events", 270)]
)
def test_the_intervals_of_scores(kind, size):
    X, y = classes(k=2)
    model = sj.fit(2.0 * y[:, None] - 1 + X[:, :1], y == 1).model
    truth = sj.evaluate(model, **scored_rows(np.random.default_rng(DRAWS), 120_000, kind))
    draws = [
        sj.evaluate(model, **scored_rows(random, size, kind))
        for random in map(np.random.default_rng, range(DRAWS))
    ]
    for name in ("error", "log_loss", "balanced_error", "roc_auc"):
        missed = np.mean([not d[f"{name}_low"] <= truth[name] <= d[f"{name}_high"] for d in draws])
        assert 0.005 < missed < MOST, name
