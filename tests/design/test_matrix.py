"""Every solver × loss × penalty either reaches the optimum that NumPy finds, or is refused."""

import functools

import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import softmax_jax as sj
from softmax_jax.core.losses.builtin import LOSSES
from softmax_jax.core.regularisers import REGULARISERS
from softmax_jax.solvers import SOLVERS
from tests.parts import NUCLEAR, RIDGE, SVRG, counts_for
from tests.samples import classes

X, CLASSES = classes()
ONE_HOT, STRENGTH = np.eye(3)[CLASSES], 0.05


def logistic(H, Y):
    return np.sum(np.logaddexp(0, H) - Y * H), expit(H) - Y


def ordinal(H, Y):
    """H has the log-odds of being above each threshold."""
    above = np.pad(expit(H), ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    p = np.sum(Y * -np.diff(above), axis=1, keepdims=True)
    return -np.log(p).sum(), -np.diff(Y) * expit(H) * expit(-H) / p


def focal(H, Y):
    p = np.sum(Y * softmax(H, 1), axis=1, keepdims=True)
    pull = (1 - p) ** 2 - 2 * p * (1 - p) * np.log(p)
    return -np.sum((1 - p) ** 2 * np.log(p)), pull * (softmax(H, 1) - Y)


# For each loss: what `fit` gets as y, that as a matrix, and the summed loss with its gradient.
DATA = {
    "softmax": (
        CLASSES,
        ONE_HOT,
        lambda H, Y: (np.sum(logsumexp(H, 1)) - np.sum(Y * H), softmax(H, 1) - Y),
    ),
    "logistic": (CLASSES == 0, ONE_HOT[:, :1], logistic),
    "multilabel": (ONE_HOT, ONE_HOT, logistic),
    "squared": (
        Z := X @ np.ones((4, 3)) + ONE_HOT,
        Z,
        lambda H, Y: (np.sum((H - Y) ** 2) / 2, H - Y),
    ),
    "ordinal": (CLASSES, ONE_HOT, ordinal),
    "focal": (CLASSES, ONE_HOT, focal),
    "poisson": (
        N := counts_for(X),
        N[:, None],
        lambda H, Y: (np.sum(np.exp(H) - Y * H), np.exp(H) - Y),
    ),
}


def shrunk(sizes, step):
    return np.maximum(1 - step / np.maximum(sizes, 1e-300), 0)


def shrink_singular_values(W, step):
    U, s, Vt = np.linalg.svd(W, full_matrices=False)
    return U * s * shrunk(s, step) @ Vt


def row_norms(W):
    return np.linalg.norm(W, axis=1, keepdims=True)


# For each penalty: its options, its value and its prox.
SQUARES = lambda W: np.sum(W * W) / 2, lambda W, t: W / (1 + t)
PENALTIES = {
    "l2": ({"l2": STRENGTH}, *SQUARES),
    "l1": ({"l1": STRENGTH}, lambda W: abs(W).sum(), lambda W, t: W * shrunk(abs(W), t)),
    "smooth": ({"regulariser": RIDGE, "strength": STRENGTH}, *SQUARES),
    "group": (
        {"regulariser": "group", "strength": STRENGTH},
        lambda W: row_norms(W).sum(),
        lambda W, t: W * shrunk(row_norms(W), t),
    ),
    "nuclear": (
        {"regulariser": NUCLEAR, "strength": STRENGTH},
        lambda W: np.linalg.norm(W, "nuc"),
        shrink_singular_values,
    ),
}
ANY = set(PENALTIES)
TAKES = {
    "auto": ANY,
    "sgd": ANY,
    "svrg": ANY,
    "prox": ANY,
    "fista": ANY,
    "gd": {"l2", "smooth"},
    "lbfgs": {"l2", "smooth"},
    "subgradient": {"l2", "l1", "smooth"},
    "owlqn": {"l2", "l1", "smooth"},
    "group-lbfgs": {"group"},
    "newton": {"l2"},
    "prox-newton": {"l2", "l1"},
    "cd": {"l2", "l1"},
}


def objective(W, b, loss, penalty):
    _, Y, function = DATA[loss]
    return function(X @ W + b, Y)[0] / len(X) + STRENGTH * PENALTIES[penalty][1](W)


def safe_step(loss):
    """The Poisson loss curves as steeply as its counts are large, and the others hardly above 1."""
    return 0.05 if loss == "poisson" else 0.5


@functools.cache
def optimum(loss, penalty):
    """By proximal gradient descent."""
    (_, Y, function), prox, step = DATA[loss], PENALTIES[penalty][2], safe_step(loss)
    W, b = np.zeros((4, Y.shape[1])), np.zeros(Y.shape[1])
    if loss == "ordinal":
        W, b = W[:, :1], np.array([1.0, -1.0])
    for _ in range(1000):
        G = function(X @ W + b, Y)[1] / len(X)
        of_weights = G.sum(axis=1, keepdims=True) if loss == "ordinal" else G
        W, b = prox(W - step * X.T @ of_weights, step * STRENGTH), b - step * G.sum(axis=0)
    return objective(W, b, loss, penalty)


def test_the_matrix_covers_all_that_is_registered():
    assert LOSSES.keys() <= DATA.keys()
    assert REGULARISERS.keys() <= PENALTIES.keys()
    assert SOLVERS.keys() <= TAKES.keys()


def is_taken(solver, loss, penalty):
    return penalty in TAKES[solver] and (solver != "cd" or loss == "squared")


def fit(solver, loss, penalty):
    options = PENALTIES[penalty][0] | {"loss": loss}
    if solver in ("sgd", "svrg"):
        batch_size = 20 if solver == "svrg" else "full"
        options |= {"lr": safe_step(loss), "batch_size": batch_size, "epochs": 150}
    if solver == "subgradient":
        options |= {"lr": 0.1 if loss == "poisson" else 1}
    return sj.fit(X, DATA[loss][0], solver=SVRG if solver == "svrg" else solver, **options)


CELLS = [(s, loss, penalty) for s in TAKES for loss in DATA for penalty in PENALTIES]


@pytest.mark.slow
def test_what_a_solver_cannot_take_is_refused():
    for cell in (cell for cell in CELLS if not is_taken(*cell)):
        with pytest.raises(sj.InputError, match=f"The solver {cell[0]} "):
            fit(*cell)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "loss", "penalty"), [c for c in CELLS if is_taken(*c)])
def test_every_other_combination_reaches_the_optimum(solver, loss, penalty):
    result, best = fit(solver, loss, penalty), optimum(loss, penalty)
    reached = objective(result.model.coef.T, result.model.intercept, loss, penalty)
    assert result.objective == pytest.approx(reached, rel=1e-10)
    if loss != "focal":  # It is not convex, and has no proof.
        assert result.gap_kind == "duality gap"
        assert reached - result.gap <= best + 1e-12
    if solver in ("sgd", "svrg", "subgradient"):
        assert reached == pytest.approx(best, rel=2e-3)
    else:
        assert (result.status, reached) == ("converged", pytest.approx(best, rel=1e-6))
