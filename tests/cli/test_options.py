"""Every option changes the result or is refused, and no value of one gives a traceback."""

import json

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.model_selection import KFold

import softmax_jax as sj
from softmax_jax import api
from softmax_jax.cli import main
from tests.samples import classes

X, Y = classes(seed=1)
COMMANDS = {
    "fit": "fit t.csv --target y",
    "sweep": "sweep t.csv --target y --lr 0.1,1 --batch-size 10",
    "cv": "cv t.csv --target y",
    "predict": "predict model.npz t.csv",
    "evaluate": "evaluate model.npz t.csv",
    "gradcheck": "gradcheck t.csv --target y",
}
# A value for each option, other than its default.
VALUES = {
    "--l1": "0.05",
    "--l2": "0.5",
    "--solver": "lbfgs",
    "--tol": "0.1",
    "--max-iterations": "2",
    "--backtracking": "",
    "--lr": "0.03",
    "--batch-size": "20",
    "--optimizer": "adam",
    "--epochs": "3",
    "--steps": "7",
    "--epoch": "best",
    "--prune": "",
    "--extend": "",
    "--weight-decay": "0.5",
    "--label-smoothing": "0.2",
    "--classes": "2,0,1",
    "--offset": "n",
    "--bounds": "0,",
    "--centre": "model.npz",
    "--start": "model.npz",
    "--momentum": "0.5",
    "--schedule": "cosine",
    "--sampling": "replacement",
    "--no-shuffle": "",
    "--seed": "1",
    "--seeds": "2",
    "--metric": "mse",
    "--folds": "3",
    "--penalty": "l1",
    "--l1-ratio": "0.9",
    "--count": "3",
    "--rule": "1se",
    "--no-refit": "",
    "--degree": "2",
    "--weight-kind": "counts",
    "--target": "n",
    "--labels": "y.npy",
    "--weight": "n",
    "--gaps": "drop",
    "--split": "n=1",
    "--features": "a",
    "--drop": "a",
    "--categorical": "n",
    "--keep": "n",
    "--loss": "squared",
    "--regulariser": "group",
    "--strength": "0.1",
    "--param": "gamma=2",
    "--grad": "mine.py:doubled",
    "--no-intercept": "",
    "--standardize": None,
    "--class-weight": "1=5",
    "--penalty-factor": "a=0",
    "--test": "t.csv",
    "--test-labels": "y.npy",
    "--test-fraction": "0.25",
    "--validation": "t.csv",
    "--validation-labels": "y.npy",
    "--validation-fraction": "0.25",
    "--group": "n",
    "--split-seed": "1",
    "--format": "npy",
    "--missing": "3",
    "--decimal": ",",
    "--separator": ";",
    "--encoding": "utf-16",
    "--header-row": "2",
    "--sheet": "Sheet1",
    "--coordinator": "127.0.0.1:1",
    "--processes": "2",
    "--process-id": "1",
    "--slurm": "",
    "--text": "n",
    "--order": "n",
    "--positive": "1",
    "--reference": "y=2",
    "--threshold": "0.3",
    "--calibrate": "",
    "--explain": "2",
    "--augment": "mine.py:halved",
    "--record": "mine.py:largest",
    "--record-at": "3",
    "--trials": '[{"l2":0.5}]',
    "--batch-grad": "mine.py:doubled",
}
# These say where or how a result is made and shown, and must not change it.
SAME_RESULT = {"--json", "--out", "--device", "--max-memory", "--gradient"}
SAME_RESULT |= {"--callback", "--keep-models", "--no-screen", "--no-report"}
# These settle a doubt, without which the file is refused: test_table.py has such files.
FOR_DOUBTS = {"--case", "--date-order", "--stray-rows"}


def options_of(command):
    options = [p for p in main.commands[command].params if p.param_type_name == "option"]
    return {option.opts[0]: option for option in options}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A command's exit status and the numbers of its result."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "_with_report", lambda result: result)
    table = pd.DataFrame(X, columns=list("abcd")).assign(n=1 + np.arange(60) % 7, y=Y)
    table.loc[5, "b"] = np.nan
    table.to_csv("t.csv", index=False)
    np.save("y.npy", Y)
    (tmp_path / "mine.py").write_text(
        "def doubled(h, y): return 2 * h\n"
        "def halved(key, X, y): return X / 2, y\n"
        "def largest(theta): return theta[0].max()\n"
    )
    sj.fit("t.csv", target="y").model.save("model.npz")

    def outcome(command, *words):
        done = CliRunner().invoke(main, [*COMMANDS[command].split(), *words, "--json"])
        assert isinstance(done.exception, SystemExit | None), (words, done.exception)
        if done.exit_code == 2:
            return 2, None
        result = json.loads(done.stdout)
        if command == "gradcheck":
            return done.exit_code, [row["vs_differences"] for row in result["rows"]]
        kept = ("objective", "coefficients", "ranking", "test_loss", "validation_loss", "log_loss")
        more = ("train_loss", "error_high", "curves")
        return done.exit_code, [
            result.get(key) for key in (*kept, "predictions", "iterations", *more)
        ]

    return outcome


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_changes_the_result_or_is_refused(command, run):
    plain, idle = run(command), []
    assert plain[0] == 0
    for name in options_of(command).keys() - SAME_RESULT - FOR_DOUBTS:
        words = ["--no-standardize"] if VALUES[name] is None else [name, *VALUES[name].split()]
        if run(command, *words) == plain:
            idle.append(name)
    assert idle == []


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_no_value_gives_a_traceback_and_an_empty_one_is_refused(command, run):
    for name, option in options_of(command).items():
        if not option.is_flag:
            assert name == "--missing" or run(command, name, "")[0] == 2, name
            for value in ("-1", "nan", "1e999", "9" * 30, "=", "a,", "1:2", "0:1:3"):
                run(command, name, value)


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (sj.fit, {"solver": "sgd", "tol": 1e-3}, "tol"),
        (sj.fit, {"epochs": 3, "max_iterations": 3}, "max_iterations"),
        (sj.fit, {"optimizer": "adagrad", "momentum": 0.5}, "momentum"),
        (sj.fit, {"solver": sj.SGD(momentum=0.5)}, "momentum"),
        (sj.fit, {"solver": sj.SGD(seed=1), "seed": 2}, "seed"),
        (sj.fit, {"sampling": "order", "seed": 2}, "seed"),
        (sj.fit, {"optimizer": optax.adam(0.1), "lr": 0.5}, "lr"),
        (sj.fit, {"solver": sj.SGD(0.5, optimizer=optax.adam(0.1))}, "lr"),
        (sj.fit, {"solver": sj.OrthantWise(preconditioner="blocks")}, "preconditioner"),
        (sj.fit, {"l2": 0, "penalty_factors": [0, 1, 1, 1]}, "Penalty factors"),
        (sj.fit, {"weights": Y + 1, "weight_kind": "counts"}, "weight_kind="),
        (sj.fit, {"weights": Y + 0.5, "weight_kind": "counts", "l2": 0}, "whole"),
        (sj.fit, {"intercept": "no"}, "True or False"),
        (sj.fit, {"class_weight": [1, 2, 3]}, "class_weight"),
        (sj.sweep, {"optimizer": optax.adam(0.1), "lr": [0.1, 1]}, "lr"),
        (sj.sweep, {"optimizer": ["sgd", optax.adam(0.1)]}, "lr"),
        (sj.sweep, {"optimizer": ["sgd", "adagrad"], "momentum": 0.5}, "momentum"),
        (sj.sweep, {"batch_size": "full", "seeds": 2}, "seed"),
        (sj.sweep, {"seeds": [1, 2], "seed": 3}, "seed"),
        (sj.sweep, {"validation": (X, Y), "split_seed": 1}, "split_seed="),
        (sj.cross_validate, {"penalty": "l1", "l1_ratio": 0.3}, "l1_ratio="),
        (sj.cross_validate, {"l2": [1, 2], "penalty": "l1"}, "penalty"),
        (sj.cross_validate, {"l2": [1, 2], "count": 4}, "count"),
        (sj.cross_validate, {"validation_fraction": 0.2, "seed": 1}, "seed"),
        (sj.cross_validate, {"validation_fraction": 0.2, "folds": 3}, "not both"),
        (sj.cross_validate, {"folds": KFold()}, "pairs"),
        (sj.cross_validate, {"folds": [([0.5, 1], [2])]}, "numbers from 0 to 59"),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value)[:30],
)
def test_an_option_that_another_makes_idle_is_refused(run, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        run(X, Y, **options)


def test_a_seed_beside_a_solver_object_is_its_seed():
    beside = sj.fit(X, Y, solver=sj.SGD(batch_size=10), seed=1)
    assert beside.objective == sj.fit(X, Y, solver=sj.SGD(batch_size=10, seed=1)).objective
    assert beside.objective != sj.fit(X, Y, solver=sj.SGD(batch_size=10)).objective


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"lr": 0.1, "momentum": 0.5}, {"optimizer": optax.adam(0.1)}])
def test_a_sweep_of_one_setting_is_that_fit(options, tmp_path):
    same = {"batch_size": 10, "validation_fraction": 0.1} | options
    swept = sj.sweep(X, Y, out=tmp_path, **same)
    assert swept.objective == pytest.approx(sj.fit(X, Y, **same).objective, rel=1e-10)
    assert [trial["lr"] for trial in swept.trials] == [options.get("lr")]


def test_a_finite_trial_keeps_its_scores_although_it_diverged():
    result = sj.sweep(X, Y, lr=[0.1, 1e3], batch_size=10, l2=0)
    setting, trial = result.ranking[-1], result.trials[-1]
    assert setting["status"] == trial["status"] == "diverged"
    assert setting["validation_loss"] == trial["validation_loss"] > 10


@pytest.mark.slow
def test_own_folds_number_the_rows_as_they_were_given():
    rows, kept = np.arange(60), np.arange(60) % 10 != 9
    masks = [(rows % 2 == i, rows % 2 != i) for i in range(2)]
    numbers = [[rows[mask & kept] for mask in pair] for pair in masks]
    gappy = np.where(kept[:, None], X, np.nan)
    scores = [
        sj.cross_validate(A, Y, l2=0.1, tol=1e-12, **options).cv_score
        for A, options in [
            (X, {"folds": numbers}),
            (X, {"folds": iter(masks), "weights": 1.0 * kept}),
            (gappy, {"folds": masks, "gaps": "drop"}),
        ]
    ]
    assert scores == pytest.approx([scores[0]] * 3)


def test_a_series_of_factors_or_a_mask_keeps_its_index():
    table = pd.DataFrame(X, columns=list("abcd"))
    factors = pd.Series([0, 1, 1, 1], list("dcba"))
    by_place = sj.fit(X, Y, l2=1, penalty_factors=[1, 1, 1, 0]).model.coef
    named = sj.fit(table, Y, l2=1, penalty_factors=factors, standardize=False)
    estimator = sj.SoftmaxClassifier(l2=1, penalty_factors=factors).fit(table, Y)
    np.testing.assert_allclose([named.model.coef, estimator.coef_], [by_place] * 2, atol=1e-9)
    mask = (table["a"] > 0).sort_values()
    with pytest.raises(sj.InputError, match="index"):
        sj.cross_validate(table, Y, folds=[(mask, ~mask)])
    with pytest.raises(sj.InputError, match="index"):
        estimator.score(table, pd.Series(Y)[::-1])


def test_a_jax_scalar_is_a_number():
    assert sj.fit(X, Y, l2=jnp.asarray(0.5)).objective == sj.fit(X, Y, l2=0.5).objective
