"""Each preconditioner inverts the matrix that it stands for, and the cheapest one is chosen."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import softmax_jax as sj
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.matrix.rows import Matrix
from softmax_jax.solvers.preconditioners.choice import KINDS, best_kind, empty
from softmax_jax.solvers.preconditioners.kept_rows import LEAST_KEPT, CurvedRows
from softmax_jax.solvers.preconditioners.shared import MIXING, REST_SHARE
from tests.samples import classes, objective, peer

X, Y = classes(rows=200, features=6)
RIDGE = np.linspace(0.01, 0.1, 6)


def solved_and_probabilities(kind, intercept, A=X, uncorrelated=False):
    """θ, which also stands for a gradient, the preconditioner's answer to it, and p."""
    theta = np.random.default_rng(0).normal(size=(3, 6 + intercept))
    matrix, penalty = Matrix(A, uncorrelated=uncorrelated), sj.Penalty(l2=RIDGE)
    problem = sj.Problem(matrix, Y[: len(A)], 3, penalty=penalty, intercept=intercept)
    solved = jax.jit(lambda: empty(problem, kind).rebuilt(problem, theta).solve(theta))()
    p = scipy.special.softmax(A @ theta[:, :6].T + (theta[:, 6] if intercept else 0), axis=1)
    return theta, solved, p


def with_centre(about_centre, w, A, intercept):
    centre = np.append(w @ A / w.sum(), [1] * intercept)
    return np.pad(about_centre + np.diag(RIDGE), (0, int(intercept))) + w.sum() * np.outer(
        centre, centre
    )


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("uncorrelated", [True, False])
@pytest.mark.parametrize("kept", [0, LEAST_KEPT])
def test_shared_blocks_are_inverted_with_their_centres_and_rows(kept, uncorrelated, intercept, x64):
    A = X[:30]  # Each row has a slot of its own.
    g, found, p = solved_and_probabilities("rows" if kept else "shared", intercept, A, uncorrelated)
    weights = p * (1 - p) / len(A)
    spread = A.T * weights.sum(axis=1) @ A / weights.sum()
    spread = np.diag(np.diag(spread)) if uncorrelated else spread
    N = (1 - np.eye(3)) * (p.T @ p) / len(A) / weights.sum(axis=0)
    mixing, by_blocks = np.eye(3) + MIXING[0] * N + MIXING[1] * N @ N, []
    for mixed, w in zip(mixing @ g, weights.T, strict=True):
        top = np.argsort(-w)[:kept]
        Z = np.sqrt(w[top, None]) * (A[top] - w @ A / w.sum())
        rest = (w.sum() - w[top].sum()) * (REST_SHARE if kept else 1)
        block = with_centre(Z.T @ Z + rest * spread, w, A, intercept)
        by_blocks.append(np.linalg.solve(block, mixed))
    np.testing.assert_allclose(found, mixing.T @ by_blocks, rtol=1e-4)


def test_the_centred_diagonal_is_that_of_the_rows_about_their_weighted_mean(x64):
    gradient, solved, p = solved_and_probabilities("centred", True, X + 3)
    for g, found, w in zip(gradient, solved, (p * (1 - p) / len(X)).T, strict=True):
        diagonal = w @ (X - w @ X / w.sum()) ** 2
        np.testing.assert_allclose(
            found, np.linalg.solve(with_centre(np.diag(diagonal), w, X + 3, True), g), rtol=1e-9
        )


def test_slots_find_nearly_all_the_curvature_of_the_most_curved_rows():
    weights = np.random.default_rng(0).lognormal(0, 3, (4, 4096)).astype(np.float32)
    one, other = (
        CurvedRows.of(Block(None, None, None, first=first), weights[:, first : first + 2048], 64)
        for first in (0, 2048)
    )
    kept, rows = one.joined(other).best(64)
    np.testing.assert_array_equal(kept, np.take_along_axis(weights, np.asarray(rows), axis=1))
    assert (kept.sum(axis=1) > 0.85 * np.sort(weights)[:, -64:].sum(axis=1)).all()


@pytest.mark.parametrize("spread", [0, 1, 5])
def test_a_sample_has_about_its_size_and_keeps_the_sum(spread):
    weights = np.random.default_rng(0).lognormal(0, spread, 8000).astype(np.float32)
    sample = Block(None, None, None).sample(weights, 1000)
    assert sample.size == np.count_nonzero(sample.factors) == pytest.approx(1000, abs=100)
    assert weights[sample.rows] @ sample.factors == pytest.approx(weights.sum(), rel=0.1)
    np.testing.assert_array_equal(Block(None, None, None).sample(weights, 8000).factors, 1)


@pytest.mark.slow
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
    assert best_kind(problem) in kinds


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


@pytest.mark.slow
def test_a_row_of_missing_value_codes_does_not_spoil_the_basis_for_good():
    random = np.random.default_rng(3)
    A = random.normal(size=(700, 300)).astype(np.float32)
    y = (A @ random.normal(0, 0.35, (300, 30)) + random.gumbel(size=(700, 30))).argmax(axis=1)
    A[3] = -9999
    result = sj.fit(A, y, l2=1e-4, solver=sj.LBFGS(preconditioner="rows"), max_iterations=1500)
    assert result.status == "converged"
