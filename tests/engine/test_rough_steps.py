"""With float32 steps, sampled blocks and kept rows, a fit that says it has converged still has."""

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.engine import trainer
from tests.samples import objective, peer

pytestmark = [pytest.mark.optimised, pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
FEATURES, CLASSES = 10, 6


def random_problem(seed):
    """Rows that may all point one way, columns of any size, and some weights of 0."""
    random = np.random.default_rng(seed)
    rows = random.integers(40, 2000)
    y = random.permutation(rows) % CLASSES
    X = random.uniform(0, 3) * random.normal(size=(CLASSES, FEATURES))[y]
    X += random.normal(size=X.shape) + 10 ** random.uniform(-1, 3) * random.normal(size=FEATURES)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X *= 10 ** (random.uniform(-2, 2, FEATURES) * (seed % 2))
    weights = random.integers(3, size=rows) if seed % 3 == 0 else None
    return X.astype(np.float32), y, weights, 10 ** random.uniform(-8, -2)


@pytest.mark.parametrize("kind", ["rows", "shared", "blocks"])
def test_no_false_convergence(kind, monkeypatch):
    monkeypatch.setattr(trainer, "FLOAT32_PASS", 0)
    for seed in range(30):
        X, y, weights, l2 = random_problem(seed)
        model = sj.SoftmaxClassifier(l2=l2, solver=sj.LBFGS(preconditioner=kind)).fit(X, y, weights)
        wide, given = X.astype(float), {"l2": l2, "weights": weights}
        found, best = (objective(m, wide, y, **given) for m in (model, peer(wide, y, **given)))
        assert model.status_ == "converged", seed
        assert found - best <= model.gap_ + 1e-12 <= 1.01e-6 * found + 2e-12, seed
