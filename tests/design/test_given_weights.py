"""Bounds, offsets, a centre and a start, against SciPy and against algebra."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from scipy.special import log_softmax

import softmax_jax as sj
from tests.parts import counts_for
from tests.samples import classes, numbers, objective

X, Y = classes()
A, Z = numbers()
RANDOM = np.random.default_rng(5)
CENTRE, OFFSET = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(60, 3))
TABLE = pd.DataFrame(X * [1, 10, 100, 0.1] + 5, columns=list("abcd"))


def by_scipy(l1=0, l2=0, bounds=(-np.inf, np.inf), centre=0, offset=0):
    """The least objective, with the weights above and below the centre as separate unknowns."""

    def value(v):
        up, down = v[:24].reshape(2, 4, 3)
        logs = log_softmax(X @ (centre + up - down) + v[24:] + offset, axis=1)
        return (
            -logs[np.arange(60), Y].mean() + l1 * v[:24].sum() + l2 / 2 * np.sum((up - down) ** 2)
        )

    low, high = (np.broadcast_to(side - centre, (4, 3)).ravel() for side in bounds)
    limits = [
        np.r_[np.maximum(a, 0), np.maximum(-b, 0), [end] * 3]
        for a, b, end in ((low, high, -np.inf), (high, low, np.inf))
    ]
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxfun": 10**6}
    return scipy.optimize.minimize(
        value, np.zeros(27), bounds=list(zip(*limits, strict=True)), options=options
    ).fun


CASES = [
    {"l2": 0.05, "bounds": (0, np.inf)},
    {"l2": 0, "bounds": (-0.3, 0.4)},
    {"l1": 0.02, "bounds": (0.1, np.inf)},
    {"l2": 0.3, "centre": CENTRE},
    {"l1": 0.1, "centre": CENTRE, "bounds": (-1, 1)},
    {"l2": 0.05, "offset": OFFSET},
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=" ".join)
@pytest.mark.parametrize(
    "solver", ["auto", *(pytest.param(s, marks=pytest.mark.slow) for s in ("owlqn", "fista"))]
)
def test_the_optimum_is_scipys_and_the_gap_bounds_the_way_to_it(case, solver):
    best, result = by_scipy(**case), sj.fit(X, Y, solver=solver, **case)
    assert (result.status, result.gap_kind) == ("converged", "duality gap")
    assert result.objective == pytest.approx(best, rel=2e-6)
    low, high = case.get("bounds", (-np.inf, np.inf))
    assert low <= result.model.coef.min() <= result.model.coef.max() <= high
    early = sj.fit(X, Y, solver=solver, max_iterations=2, **case)
    assert early.objective - early.gap <= best + 1e-9 < early.objective


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cd", pytest.param("prox-newton", marks=pytest.mark.slow)])
def test_non_negative_least_squares_is_scipys(solver):
    options = {"loss": "squared", "intercept": False, "tol": 1e-12, "solver": solver}
    result = sj.fit(A, Z, bounds=(0, None), **options)
    expected = scipy.optimize.nnls(A, Z)[0]
    np.testing.assert_allclose(result.model.coef[0], expected, atol=1e-7)
    assert (result.model.coef[0] == 0).tolist() == (expected == 0).tolist() != [False] * 4
    assert result.status == "converged"
    assert "lie on a bound" in result.notes[0]


@pytest.mark.slow
def test_bounds_by_name_are_in_the_inputs_units(cli):
    TABLE.assign(y=Z).to_csv("t.csv", index=False)
    flags = "--target y --loss squared --bounds b=,-0.5 --bounds c=0.01,0.02 --tol 1e-12 --json"
    printed = cli("fit", "t.csv", "--no-report", *flags.split())
    found = [row["coefficient"] for row in printed["coefficients"]]
    low, high = [-np.inf, -np.inf, -np.inf, 0.01, -np.inf], [np.inf, np.inf, -0.5, 0.02, np.inf]
    design = np.column_stack([np.ones(60), TABLE])
    expected = scipy.optimize.lsq_linear(design, Z, (low, high), "bvls").x
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    estimator = sj.LinearRegressor(bounds=({"c": 0.01}, {"b": -0.5, "c": 0.02}), tol=1e-12)
    np.testing.assert_allclose(estimator.fit(TABLE, Z).coef_, expected[1:], rtol=1e-6)


@pytest.mark.slow
def test_sgd_keeps_to_its_bounds_and_begins_at_the_centre():
    options = {"l2": 0.3, "centre": CENTRE, "bounds": (-1, 1)}
    result = sj.fit(X, Y, batch_size="full", lr=0.3, epochs=400, **options)
    assert result.objective == pytest.approx(by_scipy(**options), rel=1e-6)
    still = sj.fit(X, Y, batch_size="full", lr=1e-12, epochs=1, l2=0.3, centre=CENTRE)
    np.testing.assert_allclose(still.model.coef, CENTRE.T, atol=1e-9)


def test_a_model_as_the_centre_is_matched_by_its_names(tmp_path):
    names = np.array(["x", "y", "z"])[Y]
    earlier = sj.fit(TABLE, names, l2=0.1).model
    earlier.save(tmp_path / "m.npz")
    shuffled = {"data": TABLE[list("dcba")], "y": names, "classes": ["z", "x", "y"]}
    pinned = sj.fit(**shuffled, l2=1e9, centre=tmp_path / "m.npz").model
    np.testing.assert_allclose(pinned.coef, earlier.coef[[2, 0, 1], ::-1], rtol=1e-6)
    with pytest.raises(sj.InputError, match="other outputs"):
        sj.fit(TABLE, names == "x", centre=earlier)
    with pytest.raises(sj.InputError, match="other features"):
        sj.fit(TABLE.add_suffix("2"), names, centre=earlier)


def test_a_start_changes_the_way_but_not_the_optimum():
    first = sj.fit(TABLE, Y, l2=0.01, tol=1e-10)
    again = sj.fit(TABLE, Y, l2=0.01, start=first.model)
    assert again.iterations <= 2 < first.iterations
    assert again.objective == pytest.approx(first.objective)


def test_sgd_goes_on_from_a_saved_model():
    options = {"lr": 0.1, "batch_size": 10, "sampling": "order"}
    half, whole = (sj.fit(TABLE, Y, epochs=epochs, **options) for epochs in (3, 6))
    resumed = sj.fit(TABLE, Y, epochs=3, start=half.model, **options)
    np.testing.assert_allclose(resumed.model.coef, whole.model.coef, rtol=1e-9)


def test_an_offset_column_is_no_feature_and_is_needed_to_predict(cli):
    exposure = np.log(RANDOM.uniform(1, 9, 60))
    table = TABLE.assign(log_years=exposure, n=counts_for(X))
    table.to_csv("t.csv", index=False)
    table.drop(columns="log_years").to_csv("without.csv", index=False)
    flags = "--target n --loss poisson --offset log_years --test-fraction 0.25 --out m --json"
    result, model = cli("fit", "t.csv", "--no-report", *flags.split()), sj.load_model("m")
    assert model.features.names == list("abcd")
    means = np.exp(TABLE.to_numpy() @ model.coef[0] + model.intercept + exposure)
    rows = cli("predict", "m", "t.csv", "--json")["predictions"]
    np.testing.assert_allclose([row["prediction"] for row in rows], means)
    np.testing.assert_allclose(model.predict(TABLE, offset=0), means / np.exp(exposure))
    whole = cli("evaluate", "m", "t.csv", "--json")["deviance"]
    assert whole == pytest.approx(0.75 * result["train_deviance"] + 0.25 * result["test_deviance"])
    assert "log_years" in cli("predict", "m", "without.csv", status=2).stderr


@pytest.mark.slow
def test_an_offset_follows_its_rows_into_folds_minibatches_and_estimators():
    shift = RANDOM.normal(size=60) * 5
    for run, options in (
        (sj.cross_validate, {"l2": [0.01, 1], "folds": 3}),
        (sj.sweep, {"lr": [0.01, 0.1], "batch_size": 7}),
    ):
        moved = run(A, Z + shift, loss="squared", offset=shift, **options)
        plain = run(A, Z, loss="squared", **options)
        scores = [[row["validation_mse"] for row in one.ranking] for one in (moved, plain)]
        np.testing.assert_allclose(*scores, rtol=1e-5)
    estimator = sj.LinearRegressor().fit(A, Z + shift, offset=shift)
    expected = sj.LinearRegressor().fit(A, Z).predict(A) + shift
    np.testing.assert_allclose(estimator.predict(A, offset=shift), expected, atol=1e-6)
    with pytest.raises(sj.InputError, match="trained with an offset"):
        estimator.predict(A)


@pytest.mark.slow
def test_a_path_towards_a_centre_begins_at_it():
    first, last = sj.SoftmaxClassifier(centre=CENTRE).path(X, Y, count=2, reach=0.9)
    np.testing.assert_allclose(first.coef_, CENTRE.T, atol=1e-12)
    assert objective(last, X, Y) < objective(first, X, Y)


def test_a_run_folder_knows_its_centre(tmp_path):
    sj.fit(X, Y, l2=0.3, centre=CENTRE, out=tmp_path, report=False)
    with pytest.raises(sj.InputError, match="differs in centre"):
        sj.fit(X, Y, l2=0.3, centre=CENTRE + 1e-9, out=tmp_path, report=False)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": (1, 0)}, "no value"),
        ({"bounds": (np.nan, 0)}, "no value"),
        ({"bounds": (None, None)}, "bounds nothing"),
        ({"bounds": 0}, r"\(low, high\)"),
        ({"bounds": ([0, 1], None)}, "each of the 4 features"),
        ({"bounds": {"age": (0, 1)}}, "names 'age'"),
        ({"bounds": (0, 1), "solver": "newton"}, "bounds"),
        ({"bounds": (0, 1), "regulariser": "group"}, "cannot be combined"),
        ({"centre": CENTRE.T}, r"shape \(4, 3\)"),
        ({"centre": CENTRE, "l2": 0}, "there is none"),
        ({"start": "nowhere.npz"}, "nowhere.npz"),
        ({"offset": OFFSET[:, 0]}, "all classes share"),
        ({"offset": OFFSET[:, :2]}, "2 columns"),
        ({"offset": OFFSET[:9]}, "9 offsets"),
        ({"offset": OFFSET * np.inf}, "missing or infinite"),
        ({"offset": OFFSET, "test": (X, Y)}, "Only one of"),
        ({"offset": "exposure"}, "needs a table"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_bad_values_are_refused(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(X, Y, **options)


@pytest.mark.slow
def test_a_wild_offset_is_refused_for_counts_and_never_passes_as_converged(x64):
    wild = np.where(np.arange(60) == 0, 99.0, 0)
    with pytest.raises(sj.InputError, match="logarithm of the exposure"):
        sj.fit(X, counts_for(X), loss="poisson", offset=wild)
    problem = sj.Problem(X, counts_for(X), 1, sj.POISSON, offset=wild, origin=np.zeros((1, 5)))
    solution = sj.solve(problem, max_iterations=80)
    assert solution.status != sj.Status.CONVERGED or solution.gap <= 1e-6 * abs(solution.objective)


def test_a_row_without_its_offset_can_be_dropped():
    offset = np.where(np.arange(60) == 0, np.nan, OFFSET[:, 0])
    dropped = sj.fit(A, Z, loss="squared", offset=offset, gaps="drop")
    assert dropped.objective == pytest.approx(
        sj.fit(A[1:], (Z - offset)[1:], loss="squared").objective
    )


@pytest.mark.slow
def test_a_start_is_restated_against_another_reference_level():
    table = TABLE.assign(site=np.array(list("pqr"))[(Y + (np.arange(60) % 4 == 0)) % 3], y=Y == 0)
    earlier = sj.fit(table, target="y", l2=0.01).model
    for rows in (table, table[table["site"] != "p"]):
        still = sj.fit(rows, target="y", l2=0, start=earlier, lr=1e-12, epochs=1)
        np.testing.assert_allclose(still.model.outputs(rows), earlier.outputs(rows), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["start", "centre"])
def test_weights_far_from_the_optimum_do_not_keep_a_fit_from_it(option):
    incomes, y = np.exp(10 + X), Y == 0
    result = sj.fit(incomes, y, **{option: np.full(4, 0.1)})
    assert result.status == "converged"
    assert result.train_loss == pytest.approx(sj.fit(incomes, y).train_loss, rel=1e-5)


@pytest.mark.slow
def test_a_level_that_runs_off_on_its_unbounded_side_gets_a_note():
    site = np.array(["north", "south", "west"])[np.arange(60) % 3]
    table = TABLE.assign(site=site, n=counts_for(X) * (site != "west"))
    result = sj.fit(table, target="n", loss="poisson", bounds={"site": (None, 1)})
    assert "there would be no minimum" in " ".join(result.notes)


def test_ending_above_an_excellent_offset_is_not_divergence():
    result = sj.fit(X, Y, offset=8 * np.eye(3)[Y], start=CENTRE, lr=1e-9, epochs=1, l2=0)
    at_zero = np.log1p(2 * np.exp(-8))
    assert 2 * at_zero < result.objective < np.log(3)
    assert result.status == "finished"


def test_a_fit_starts_level_at_a_distant_centre_on_columns_far_from_zero():
    rows, y, centre = X[:, :2] * [7, 1] + [2000, 0], Y > 0, np.full((2, 1), 1e4)
    h = (rows - rows.mean(axis=0)) @ centre[:, 0]
    at_centre = np.mean(np.logaddexp(0, h) - y * h)
    assert sj.fit(rows, y, centre=centre, standardize=True).objective < 1.01 * at_centre


@pytest.mark.parametrize("solver", ["newton", pytest.param("lbfgs", marks=pytest.mark.slow)])
@pytest.mark.parametrize("given", ["start", "centre"])
def test_weights_that_all_classes_share_do_not_keep_a_fit_from_its_optimum(solver, given):
    good = sj.fit(X, Y, l2=0.3).model.coef.T
    weights = good + 0.1 if given == "start" else 9 * CENTRE
    result = sj.fit(X, Y, l2=0.3 if given == "start" else 1e-3, solver=solver, **{given: weights})
    assert result.status == "converged"


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [{"l2": 0.03}, {"l1": 0.01}])
def test_the_penalty_pulls_weights_off_their_bounds_in_a_model_with_a_working_set(penalty):
    rows, y = classes(k=5, rows=90, features=70)
    options = {"bounds": (-0.2, 0.2), "start": np.full((70, 5), 0.2), **penalty}
    result, other = (sj.fit(rows, y, solver=own, **options) for own in ("prox-newton", "fista"))
    assert result.status == "converged"
    assert result.objective == pytest.approx(other.objective, rel=2e-6)
