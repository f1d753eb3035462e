"""Each preconditioner inverts the matrix that it stands for, and the cheapest one is chosen."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import softmax_jax as sj
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.solvers.preconditioners.choice import KINDS, Plan, best_plan
from softmax_jax.solvers.preconditioners.shared import REST_SHARE
from tests.samples import classes, objective, peer

X, Y = classes(rows=200, features=6)
RIDGE = np.linspace(0.01, 0.1, 6)


def solved_and_weights(plan, intercept, A=X, uncorrelated=False):
    theta = np.random.default_rng(0).normal(size=(3, 6 + intercept))
    matrix, penalty = Matrix(A, uncorrelated=uncorrelated), sj.Penalty(l2=RIDGE)
    problem = sj.Problem(matrix, Y, 3, penalty=penalty, intercept=intercept)
    solved = jax.jit(lambda: plan.empty(problem).rebuilt(problem, theta).solve(theta))()
    p = scipy.special.softmax(A @ theta[:, :6].T + (theta[:, 6] if intercept else 0), axis=1)
    return zip(theta, solved, (p * (1 - p) / len(A)).T, strict=True), p * (1 - p) / len(A)


def with_centre(about_centre, w, A, intercept):
    centre = np.append(w @ A / w.sum(), [1] * intercept)
    return np.pad(about_centre + np.diag(RIDGE), (0, int(intercept))) + w.sum() * np.outer(
        centre, centre
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("uncorrelated", [True, False])
@pytest.mark.parametrize("kept", [0, 20])
def test_shared_blocks_are_inverted_with_their_centres_and_rows(kept, uncorrelated, intercept, x64):
    plan = Plan("rows" if kept else "shared", kept)
    each, weights = solved_and_weights(plan, intercept, uncorrelated=uncorrelated)
    spread = X.T * weights.sum(axis=1) @ X / weights.sum()
    spread = np.diag(np.diag(spread)) if uncorrelated else spread
    for g, found, w in each:
        top = np.argsort(-w)[:kept]
        Z = np.sqrt(w[top, None]) * (X[top] - w @ X / w.sum())
        rest = (w.sum() - w[top].sum()) * (REST_SHARE if kept else 1)
        block = with_centre(Z.T @ Z + rest * spread, w, X, intercept)
        np.testing.assert_allclose(found, np.linalg.solve(block, g), rtol=1e-5)


def test_the_centred_diagonal_is_that_of_the_rows_about_their_weighted_mean(x64):
    for g, found, w in solved_and_weights(Plan("centred"), True, X + 3)[0]:
        diagonal = w @ (X - w @ X / w.sum()) ** 2
        np.testing.assert_allclose(
            found, np.linalg.solve(with_centre(np.diag(diagonal), w, X + 3, True), g), rtol=1e-9
        )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_reaches_the_peers_optimum(kind):
    model = sj.SoftmaxClassifier(l2=1e-3, solver=sj.LBFGS(preconditioner=kind)).fit(X, Y)
    best = objective(peer(X, Y, l2=1e-3), X, Y, l2=1e-3)
    assert model.status_ == "converged"
    assert -1e-12 <= objective(model, X, Y, l2=1e-3) - best <= model.gap_


@pytest.mark.parametrize(
    ("shape", "kinds"),
    [
        ((60_000, 784, 10), {"blocks"}),
        ((10_000, 384, 77), {"rows"}),
        ((600, 384, 150), {"rows"}),
        ((15_000, 768, 150), {"rows"}),
        ((1_280_000, 1024, 1000), {"shared"}),
        ((10_000, 3000, 1), {"blocks", "shared"}),
        ((1_280_000, 4096, 1000), {"shared"}),
        ((5000, 20_000, 10), {"centred"}),
    ],
)
def test_the_choice_goes_by_cost(shape, kinds):
    m, n, k = shape
    problem = sj.Problem(jax.ShapeDtypeStruct((m, n), "float32"), np.zeros(m), k, platform="cpu")
    assert best_plan(problem).kind in kinds


def test_a_kind_that_cannot_serve_is_refused():
    wide = scipy.sparse.random_array((600, 2000), density=0.01, rng=0)
    with pytest.raises(sj.InputError, match="Sparse data takes only"):
        sj.fit(wide, np.arange(600) % 3, solver=sj.LBFGS(preconditioner="rows"))
    with pytest.raises(sj.InputError, match="needs an intercept"):
        sj.fit(X, Y, intercept=False, solver=sj.LBFGS(preconditioner="centred"))
    with pytest.raises(sj.InputError, match="memory of one device"):
        sj.fit(*classes(rows=5000), max_memory=2e5, solver=sj.LBFGS(preconditioner="rows"))


@pytest.mark.slow
def test_real_embeddings_take_few_passes_though_some_columns_hardly_vary(shared):
    with np.load(shared / "banking77" / "minilm.npz") as arrays:
        A, y = arrays["X_train"][::4], arrays["y_train"][::4]
    result = sj.fit(A, y, l2=1 / (100 * len(y)))
    assert result.status == "converged"
    assert result.passes < 50
