"""A regulariser in fits, paths, sweeps and cross-validation, against the built-in penalties."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import MultiTaskLasso

import softmax_jax as sj
from tests.parts import LASSO, NUCLEAR, RIDGE
from tests.samples import classes, objective, peer

X, Y = classes()
UNEVEN = X * [1000, 300, 500, 2000] + 1e5
gap_at = jax.jit(sj.duality_gap)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("A", "options"),
    [
        (UNEVEN, {}),
        (UNEVEN, {"standardize": True}),
        (X, {"intercept": False}),
        (X, {"l2": 0.1, "weights": 1 + np.arange(60) % 3, "class_weight": "balanced"}),
        (scipy.sparse.csr_array(X * (X > 0)), {}),
    ],
    ids=["offset", "standardised", "no intercept", "weighted", "sparse"],
)
def test_the_lasso_as_a_regulariser_is_the_lasso(A, options):
    own = sj.fit(A, Y, regulariser=LASSO, strength=0.03, tol=1e-10, **options)
    built_in = sj.fit(A, Y, l1=0.03, tol=1e-10, **options)
    assert (own.status, own.gap_kind) == ("converged", "duality gap")
    assert own.objective == pytest.approx(built_in.objective, rel=1e-9)
    np.testing.assert_allclose(
        own.model.predict_proba(A), built_in.model.predict_proba(A), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("regulariser", [LASSO, RIDGE], ids=["prox", "smooth"])
@given(st.integers(0, 20), st.floats(-8, 1))
def test_the_gap_never_understates_the_distance_to_a_peers_optimum(regulariser, seed, noise):
    (A, y), random = classes(seed), np.random.default_rng(seed)
    # Beside the smooth one the L1 term is built in, and beside the other one the L2 term.
    best = peer(A, y, 0.02, 0.02)
    beside = {"l2" if regulariser is LASSO else "l1": 0.02}
    problem = sj.Problem(
        A, y, 3, penalty=sj.Penalty(**beside, regulariser=regulariser, strength=0.02)
    )
    theta = np.column_stack([best.coef_, best.intercept_])
    with jax.enable_x64(True):
        value, gap = gap_at(problem, theta + 10**noise * random.normal(size=theta.shape))
        assert gap_at(problem, theta)[1] < 1e-7
    assert float(gap) >= float(value) - objective(best, A, y, 0.02, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_without_a_conjugate_the_gap_is_an_estimate_that_holds_at_any_scale(size):
    for regulariser, same in ((LASSO.replace(conjugate=None), "l1"), (RIDGE.value, "l2")):
        strength = 0.03 * size ** (1 if same == "l1" else 2)
        own = sj.fit(size * X, Y, regulariser=regulariser, strength=strength)
        assert (own.status, own.gap_kind) == ("converged", "estimate")
        assert own.objective == pytest.approx(sj.fit(X, Y, **{same: 0.03}).objective, rel=1e-6)


@pytest.mark.slow
def test_a_regulariser_need_not_be_0_at_0():
    towards = 30 * np.ones((4, 3))
    result = sj.fit(X, Y, regulariser=lambda W: jnp.sum((W - towards) ** 2), strength=100)
    assert result.status == "converged"
    np.testing.assert_allclose(result.model.coef.T, towards, atol=0.01)


@pytest.mark.slow
def test_a_path_starts_at_lambda_max_and_matches_scikit_learn():
    targets = X @ np.diag([3, 2, 1, 0]) @ np.ones((4, 3)) + np.eye(3)[Y]
    path = sj.LinearRegressor(regulariser="group", tol=1e-11).path(X, targets, count=6)
    centred = (X - X.mean(axis=0)).T @ (targets - targets.mean(axis=0)) / 60
    assert path[0].strength == pytest.approx(np.linalg.norm(centred, axis=1).max(), rel=1e-6)
    assert not path[0].coef_.any()
    for point in path[1:]:
        expected = MultiTaskLasso(point.strength, tol=1e-12).fit(X, targets).coef_
        np.testing.assert_allclose(point.coef_, expected, atol=1e-5)


@pytest.mark.slow
def test_a_category_goes_in_or_out_as_a_whole():
    table = pd.DataFrame(
        {"x": X[:, 0], "noise": list("abc") * 20, "tell": np.array(list("pqr"))[Y]}
    )
    result = sj.fit(table, Y, regulariser="group", strength=0.08)
    W = pd.DataFrame(result.model.coef.T, result.model.features.names)
    assert not W.filter(like="noise", axis=0).any(axis=None)
    assert W.filter(like="tell", axis=0).all(axis=None)
    norms = np.linalg.norm(W.loc["x"]) * X[:, 0].std() + 3**0.5 * np.linalg.norm(W.iloc[-3:])
    assert result.objective == pytest.approx(result.train_loss + 0.08 * norms)


@pytest.mark.slow
def test_searches_over_a_regulariser_equal_those_over_the_built_in_penalty(tmp_path):
    own, built_in = (
        sj.cross_validate(X, Y, count=5, tol=1e-9, standardize=True, **options)
        for options in ({"regulariser": LASSO, "out": tmp_path, "report": False}, {"penalty": "l1"})
    )
    assert [row["strength"] for row in own.ranking] == pytest.approx(
        [row["l1"] for row in built_in.ranking]
    )
    assert own.cv_score == pytest.approx(built_in.cv_score, rel=1e-5)
    grid = {"lr": [0.1, 0.3], "batch_size": 10, "momentum": 0.5}
    own = sj.sweep(X, Y, regulariser=LASSO, strength=[0, 0.05], **grid)
    built_in = sj.sweep(X, Y, l1=[0, 0.05], **grid)
    assert [t["objective"] for t in own.trials] == pytest.approx(
        [t["objective"] for t in built_in.trials]
    )


@pytest.mark.slow
def test_a_smooth_regulariser_gets_a_grid_that_holds_its_best_strength():
    own, built_in = sj.cross_validate(X, Y, regulariser=RIDGE.value), sj.cross_validate(X, Y)
    assert own.on_edge == []
    assert own.cv_score == pytest.approx(built_in.cv_score, rel=0.01)


@pytest.mark.slow
def test_a_new_strength_compiles_nothing_and_an_edit_gets_no_earlier_folder(compilations, tmp_path):
    factor = [1.0]

    def ridge(W):
        return factor[0] * jnp.sum(W * W)

    first = sj.fit(X, Y, regulariser=ridge, strength=0.1, out=tmp_path, report=False)
    compilations.clear()
    halved = sj.fit(X, Y, regulariser=ridge, strength=0.05)
    assert not compilations
    factor[0] = 2.0
    assert sj.fit(X, Y, regulariser=ridge, strength=0.05).objective == pytest.approx(
        first.objective
    )
    assert halved.objective < first.objective
    with pytest.raises(sj.InputError, match="differs in code"):
        sj.fit(X, Y, regulariser=ridge, strength=0.1, out=tmp_path, report=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"regulariser": LASSO.replace(prox=lambda W, t: LASSO.prox(W, t / 2))}, "prox is wrong"),
        ({"regulariser": NUCLEAR.replace(prox=LASSO.prox)}, "prox is wrong"),
        ({"regulariser": LASSO.replace(prox=lambda W, t: W.T)}, "prox must have the shape"),
        ({"regulariser": NUCLEAR.replace(conjugate=LASSO.conjugate)}, "conjugate .* is wrong"),
        ({"regulariser": LASSO.replace(conjugate=lambda V: 0.0)}, "conjugate .* is wrong"),
        ({"regulariser": LASSO.value}, "kink"),
        ({"regulariser": jnp.linalg.norm}, "kink"),
        ({"regulariser": lambda W: W * W}, "must have the shape"),
        ({"regulariser": lambda W: np.asarray(W).sum()}, "written with JAX"),
        ({"regulariser": "grup"}, "Did you mean 'group'"),
        ({"regulariser": LASSO, "l1": 0.1}, "only one prox"),
        ({"regulariser": LASSO, "optimizer": "adam"}, "one step length"),
        ({"regulariser": LASSO, "penalty_factors": [0, 1, 1, 1]}, "Penalty factors"),
        ({"regulariser": LASSO, "strength": -1}, "strength= must be"),
        ({"strength": 0.1}, "strength= goes with regulariser="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(X, Y, **options)


def test_a_regularisers_path_begins_with_all_weights_at_zero():
    first, second = sj.SoftmaxClassifier(regulariser="group").path(X, Y, count=2, reach=0.99)
    assert not first.coef_.any()
    assert second.coef_.any()


@pytest.mark.slow
def test_the_group_lasso_is_glmnets_grouped_multinomial(shared):
    vowel = pd.read_csv(shared / "tables/vowel.csv")
    A, y = vowel.filter(regex=r"^x\.").to_numpy(), vowel["y"].to_numpy()
    path = sj.SoftmaxClassifier(regulariser="group", tol=1e-12).path(A, y, count=3, reach=0.04)
    # From glmnet 4.1.6 with type.multinomial = "grouped", standardize = FALSE and thresh = 1e-14.
    assert path[0].strength == pytest.approx(0.290108761)
    norms = [np.linalg.norm(model.coef_, axis=0) for model in path[1:]]
    expected = [
        [2.60559, 3.07368, 0.0, 0.0, 0.80209, 0.0, 0.0, 0.0, 0.0, 0.0],
        [6.87018, 7.00048, 1.41148, 1.78291, 3.98869, 3.43655, 0.09641, 2.83059, 0.57692, 0.53281],
    ]
    np.testing.assert_allclose(norms, expected, atol=2e-4)
    assert (np.array(norms) == 0).tolist() == (np.array(expected) == 0).tolist()
