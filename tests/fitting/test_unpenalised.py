"""Without a penalty, "converged" is still a proof."""

import itertools
import json
import math
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.core import curvature
from softmax_jax.fitting.unpenalised import attempts
from softmax_jax.runs.checkpoints import Checkpoints
from tests.samples import classes, numbers

YEARS = np.arange(1990, 2025.0)
WAVE = np.sin((YEARS - 1990) / 4) + 0.1 * np.cos(YEARS * 7)


def optimum(X, y, rows=None):
    """statsmodels' lowest total loss on well-scaled data, over a number of rows."""
    A = sm.add_constant(X)
    if y.dtype.kind == "f":
        return sm.OLS(y, A).fit().ssr / 2 / (rows or len(y))
    return -sm.MNLogit(y, A).fit(disp=0, tol=1e-12, maxiter=100).llf / (rows or len(y))


def with_huge_cell(X, y, size):
    """A row whose huge cell agrees with the other rows' model costs that model nothing."""
    others = sm.MNLogit(y[1:], sm.add_constant(X[1:])).fit(disp=0)
    y, with_outlier = y.copy(), X.copy()
    y[0], with_outlier[0, 0] = np.argmax([0, *others.params[1]]), size
    return with_outlier, y, optimum(X[1:], y[1:], len(y)), others


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(("k", "size"), [(2, 99999999), (2, 9.97e36), (3, 99999999), (3, 1e12)])
def test_one_huge_cell_does_not_stop_the_fit_on_its_plateau(k, size, solver):
    X, y, best, others = with_huge_cell(*classes(k=k), size)
    result = sj.fit(X, y, l2=0, solver=solver, tol=1e-10)
    assert (result.status, result.gap_kind) == ("converged", "duality gap")
    assert result.objective == pytest.approx(best, rel=1e-9)
    found = [row["p_value"] for row in result.inference]
    np.testing.assert_allclose(found, others.pvalues.ravel("F"), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("by_products", [False, True])
def test_the_gap_is_true_all_along_the_plateau(by_products, x64, monkeypatch):
    X, y, best, _ = with_huge_cell(*classes(k=2), 1e18)
    monkeypatch.setattr(curvature, "DENSE_STEP", 0 if by_products else 100)
    problem, gap_at = sj.Problem(X, y, 1, sj.LOGISTIC), jax.jit(lambda *a: sj.duality_gap(*a))
    rest = sm.Logit(y[1:], sm.add_constant(X[1:, 1:], prepend=False)).fit(disp=0).params
    for margin in (1, 10, 20, 30, 40):
        objective, gap = gap_at(problem, np.array([[(2 * y[0] - 1) * margin / 1e18, *rest]]))
        assert objective - gap <= best < objective - 1e-3
    whole = sm.Logit(y[1:], sm.add_constant(X[1:], prepend=False)).fit(disp=0).params
    assert gap_at(problem, whole[None])[1] < 1e-12


@pytest.mark.parametrize(
    ("fill", "rows", "layout"),
    [
        (99999999, 8, np.asarray),
        (1e20, 8, np.asarray),
        (9.97e36, 8, np.asarray),
        (1e20, 32, np.asarray),
        pytest.param(9.97e36, 8, scipy.sparse.csr_array, marks=pytest.mark.slow),
    ],
)
def test_a_fill_value_in_many_rows_of_one_class_is_no_separation(fill, rows, layout):
    X, y = classes(k=2)
    side = int(sm.Logit(y[rows:], sm.add_constant(X[rows:])).fit(disp=0).params[1] > 0)
    X[:rows, 0], y[:rows] = fill, side
    result = sj.fit(layout(X), y, l2=0)
    assert result.status == "converged"
    assert result.objective == pytest.approx(optimum(X[rows:], y[rows:], 60), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("k", [0, 2, 3])
@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(0, 45), st.integers(0, 10), st.integers(0, 20))
def test_converged_is_true_with_outliers_near_collinear_columns_and_offsets(
    k, seed, nearness, offset, outlier
):
    X, y = classes(seed, k, rows=120) if k else numbers(seed, rows=120)
    X = np.round(X * 16) / 16  # So that the changes below are exact, and keep the optimum.
    best = optimum(X, y)
    if outlier > 5 and k:
        X, y, best, _ = with_huge_cell(X, y, 10.0**outlier)
    X[:, 2] = X[:, 1] + 2.0**-nearness * X[:, 2]
    X[:, 3] += 10.0**offset
    result = sj.fit(X, y, l2=0, loss=None if k else "squared")
    if nearness <= 26 and outlier <= 12:
        assert result.status == "converged"
    if result.status == "converged" and not any("exact combination" in n for n in result.notes):
        assert result.objective - result.gap <= best * (1 + 1e-8)
        assert result.objective == pytest.approx(best, rel=1e-6)


def test_a_fit_that_changes_its_coordinates_keeps_its_checkpoints_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    X, y = numbers()
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    X[0, 2:] = 1e10
    saved = sj.fit(X, y, loss="squared", out=tmp_path, report=False)
    assert saved.status == "converged"
    np.testing.assert_array_equal(saved.model.coef, sj.fit(X, y, loss="squared").model.coef)


def test_columns_too_close_to_tell_apart_are_named():
    X, y = numbers()
    X[:, 1] = X[:, 0] + 1e-13 * X[:, 1]
    result = sj.fit(X, y, loss="squared")
    assert result.status == "stalled"
    assert "'x1' is a combination of earlier columns" in result.notes[-1]


def test_a_sum_of_columns_with_huge_offsets_is_a_repeated_column():
    X, y = numbers()
    moved = X + 1e9
    moved[:, 3] = moved[:, 0] + moved[:, 1]
    result = sj.fit(moved, y, loss="squared")
    assert "'x3' is an exact combination of x0, x1" in result.notes[0]
    assert result.objective == pytest.approx(optimum(X[:, :3], y), rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["sparse", "streamed"])
def test_near_collinear_columns_in_other_layouts(layout):
    X, y = numbers(rows=4000)
    best, X[:, 1] = optimum(X, y), X[:, 0] + 1e-8 * X[:, 1]
    data = scipy.sparse.csr_array(X) if layout == "sparse" else X
    result = sj.fit(data, y, loss="squared", max_memory=None if layout == "sparse" else 1e5)
    assert (result.status, result.objective) == ("converged", pytest.approx(best, rel=1e-6))


@pytest.mark.slow
def test_beyond_a_dense_hessian_a_huge_cell_still_fools_nothing(monkeypatch):
    monkeypatch.setattr(curvature, "DENSE_STEP", 0)
    monkeypatch.setattr(attempts, "MOST_UNKNOWNS", 0)
    X, y, best, _ = with_huge_cell(*classes(k=2, rows=61), 99999999)  # A shape of its own.
    for loss in (None, sj.Loss(sj.LOGISTIC.value, target="binary")):
        result = sj.fit(X, y, l2=0, solver="lbfgs", loss=loss)
        assert (result.status, result.objective) == ("converged", pytest.approx(best, rel=1e-5))


@pytest.mark.parametrize("degree", [6, 12])
def test_a_polynomial_in_years_is_fitted_saved_and_predicted(degree, tmp_path):
    result = sj.fit(YEARS[:, None], WAVE, loss="squared", degree=degree)
    result.model.save(tmp_path / "model.npz")
    model, later = sj.load_model(tmp_path / "model.npz"), YEARS + 0.5
    right = np.polynomial.Polynomial.fit(YEARS, WAVE, degree)
    assert result.status == "converged"
    np.testing.assert_allclose(model.predict(later[:, None]), right(later), atol=1e-9)
    np.testing.assert_allclose([*model.intercept, *model.coef[0]], right.convert().coef, rtol=1e-6)


def test_a_polynomial_in_dates_without_an_intercept():
    days = pd.date_range("2024-01-01", periods=35)
    table = pd.DataFrame({"day": days, "y": WAVE})
    model = sj.fit(table, target="y", loss="squared", degree=6, intercept=False).model
    x = (days - pd.Timestamp(0)).days.to_numpy(float)
    A = x[:, None] * np.vander((x - x.mean()) / 17, 6)
    np.testing.assert_allclose(model.predict(table), sm.OLS(WAVE, A).fit().predict(), atol=1e-9)
    assert model.intercept == 0


def test_degree_ten_keeps_seven_digits_of_the_exact_solution():
    random = np.random.default_rng(0)
    x = random.uniform(-9, -3, 80)
    y = 0.85 + 0.05 * np.tanh(2 * (x + 6)) + 0.003 * random.normal(size=80)
    powers = np.array([[Fraction(value) ** p for p in range(11)] for value in x])
    system = np.column_stack([powers.T @ powers, powers.T @ [Fraction(value) for value in y]])
    for i in range(11):  # Gauss and Jordan, in fractions.
        row = system[i] / system[i, i]
        system -= np.outer(system[:, i], row)
        system[i] = row
    found = sj.fit(x[:, None], y, loss="squared", degree=10).coefficients()
    np.testing.assert_allclose([r["coefficient"] for r in found], system[:, -1].astype(float), 1e-8)


def test_products_of_two_columns_have_the_errors_of_plain_powers():
    X, y = classes(k=2, features=2, rows=200)
    a, b = (X + np.array([3, -2])).T
    right = sm.Logit(y, np.c_[a**0, a, b, a * a, a * b, b * b]).fit(disp=0)
    found = sj.fit(np.c_[a, b], y, l2=0, degree=2, tol=1e-12).coefficients()
    assert [row["term"] for row in found] == ["intercept", "x0", "x1", "x0^2", "x0*x1", "x1^2"]
    np.testing.assert_allclose([row["coefficient"] for row in found], right.params, rtol=1e-6)
    np.testing.assert_allclose([row["standard_error"] for row in found], right.bse, rtol=1e-6)


def test_cross_validation_centres_its_unpenalised_candidates():
    rows = np.arange(35)
    folds = [(rows[rows % 2 != i], rows[rows % 2 == i]) for i in range(2)]
    result = sj.cross_validate(
        YEARS[:, None], WAVE, loss="squared", degree=6, l2=[0, 1], folds=folds
    )
    fits = [(np.polynomial.Polynomial.fit(YEARS[a], WAVE[a], 6), b) for a, b in folds]
    right = np.mean([np.mean((p(YEARS[b]) - WAVE[b]) ** 2) for p, b in fits])
    assert (result.best["l2"], result.cv_score) == (0, pytest.approx(right))


@pytest.mark.slow
@pytest.mark.parametrize("size", [1e9, -1e15])
def test_solve_ignores_huge_rows_of_weight_zero(size):
    X, y = classes()

    def objective(rows):
        A = X.astype(np.float32)
        A[:rows] = size
        weights = np.where(np.arange(60) < 35, 0.0, 1.0)
        return sj.solve(sj.Problem(A, y, 3, penalty=sj.Penalty(l2=0.01), weights=weights)).objective

    assert math.isclose(objective(35), objective(0), rel_tol=1e-5)


def test_separation_names_the_level_the_column_or_the_combination():
    X, y = classes(k=2)
    table = pd.DataFrame(X, columns=list("abcd"))

    def note(table, y):
        result = sj.fit(table, y, l2=0)
        assert result.status == "separable"
        return result.notes[0]

    for rare in ("annex", "zone"):  # The reference level, and another.
        site = np.where(np.arange(60) == 1, rare, ["north", "south"] * 30)
        assert f"site={rare} never has the class 0 (in 1 row)" in note(table.assign(site=site), y)
    assert note(table, X[:, 2] > 0).endswith("the highest values of c have the class True.")
    assert note(table, X[:, 1] > X[:, 3]).endswith("a combination of b, d.")


def test_a_saved_polynomial_of_format_2_predicts_as_it_did():
    run = Path(__file__).parents[1] / "formats/2"
    expected = json.loads((run / "centred/expected.json").read_text())
    np.testing.assert_allclose(sj.load_model(run / "centred").predict(run / "rows.csv"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "own"), [("newton", False), ("lbfgs", False), ("cd", False), ("newton", True)]
)
def test_least_squares_with_a_column_that_only_one_row_has(solver, own):
    loss = sj.Loss(lambda h, y: sj.SQUARED.value(h, y), target="real") if own else "squared"
    for seed in range(8):
        X, y = numbers(seed)
        X[:, 3] = np.arange(60) == seed
        result = sj.fit(X, y, loss=loss, solver=solver)
        assert (result.status, result.objective) == ("converged", pytest.approx(optimum(X, y)))


@pytest.mark.parametrize("solver", ["gd", "fista"])
def test_an_offset_in_the_targets_excuses_no_poor_fit(solver):
    X, y = numbers()
    result = sj.fit(X, y + 1.7e9, loss="squared", solver=solver)
    assert result.status != "converged" or result.objective <= optimum(X, y) * (1 + 2e-6)


@pytest.mark.slow
def test_solve_in_float32_claims_nothing_about_columns_that_it_cannot_tell_apart():
    for seed, nearness in itertools.product(range(5), (1, 1e-2, 1e-3, 3e-4, 1e-4)):
        X, y = numbers(seed)
        best, X[:, 1] = optimum(X, y), X[:, 0] + nearness * X[:, 1]
        found = sj.solve(sj.Problem(X.astype(np.float32), y.astype(np.float32), 1, sj.SQUARED))
        converged = found.status == sj.Status.CONVERGED
        assert converged or nearness < 1e-2
        assert not converged or found.objective <= best * (1 + 1e-3)
