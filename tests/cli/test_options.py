"""Every option changes the result, or is refused where that is expected.

No value of an option gives a traceback.
"""

import json
import re
import shutil

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.model_selection import KFold

import softmax_jax as sj
from softmax_jax.cli import main
from tests.samples import classes

X, Y = classes(seed=1)
COMMANDS = {
    "fit": "fit t.csv --target y --no-report",
    "sweep": "sweep t.csv --target y --no-report --lr 0.1,1 --batch-size 10",
    "cv": "cv t.csv --target y --no-report",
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
    "--metric": "balanced_error",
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
    "--param": "gamma=1",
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
    "--positive": "0",
    "--reference": "y=2",
    "--threshold": "0.3",
    "--calibrate": "",
    "--explain": "2",
    "--augment": "mine.py:halved",
    "--record": "mine.py:largest",
    "--record-at": "3",
    "--trials": '[{"l2":0.5}]',
    "--batch-grad": "mine.py:unchanged",
}
# These say where or how a result is made and shown, and must not change it.
SAME_RESULT = {"--json", "--out", "--device", "--max-memory", "--gradient"}
SAME_RESULT |= {"--callback", "--keep-models", "--no-screen", "--no-report"}
# The only options that may be refused with those values, each with words from its refusal.
REFUSED = {
    "--labels": "goes with an .npy",
    "--format": "needs a table|another format",
    "--sheet": "goes with a workbook",
    "--decimal": "is not a number",
    "--separator": "has no column",
    "--header-row": "has no column",
    "--encoding": "is not text in utf-16",
    "--offset": "cannot see an offset",
    "--param": "names 'gamma'",
    "--strength": "goes with --regulariser",
    "--positive": "is for two classes",
    "--threshold": "needs two classes",
    "--weight-kind": "there are none",
    "--test-labels": "goes with --test",
    "--validation-labels": "goes with --validation",
    "--coordinator": "A distributed run needs",
    "--processes": "A distributed run needs",
    "--process-id": "A distributed run needs",
    "--slurm": "not a Slurm job step",
}
REFUSED_BY = {
    "fit": {
        "--backtracking": "goes with gd",
        "--record": "goes with epochs",
        "--record-at": "goes with epochs",
        "--epoch": "goes with epochs",
        "--seed": "draws nothing at random",
        "--split-seed": "goes with --test-fraction",
        "--order": "but none are",
    },
    "evaluate": {"--target": "training did not have"},
    "sweep": {"--solver": "must be a StochasticSolver", "--extend": "Name its folder"},
    "cv": {"--no-refit": "needs a fixed validation split", "--split-seed": "goes with --test-"},
}
# Those that are refused only for want of another option must work in these commands.
WORKS_WITH = {
    "--offset": "fit two.csv --target y",
    "--param": "fit t.csv --target y --loss focal",
    "--strength": "fit t.csv --target y --regulariser group",
    "--positive": "fit two.csv --target y",
    "--threshold": "fit two.csv --target y --metric f1",
    "--weight-kind": "fit two.csv --target y --weight n --l2 0 --drop b",
    "--backtracking": "fit t.csv --target y --solver gd",
    "--record": "fit t.csv --target y --batch-size 20",
    "--record-at": "fit t.csv --target y --batch-size 20",
    "--seed": "fit t.csv --target y --batch-size 20",
    "--epoch": "fit t.csv --target y --lr 3 --validation-fraction 0.25",
    "--split-seed": "fit t.csv --target y --test-fraction 0.25",
    "--order": "fit t.csv --target y --test-fraction 0.25",
    "--no-refit": "cv t.csv --target y --validation-fraction 0.25",
}
# These settle a doubt, without which the file is refused: test_table.py has such files.
FOR_DOUBTS = {"--case", "--date-order", "--stray-rows"}


def options_of(command):
    options = [p for p in main.commands[command].params if p.param_type_name == "option"]
    return {option.opts[0]: option for option in options}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    # The table is read thousands of times, and each column adds to that.
    table = pd.DataFrame(X[:, :2], columns=list("ab")).assign(n=1 + np.arange(60) % 7, y=Y)
    table.loc[5, "b"] = np.nan
    text = table.to_csv(index=False, lineterminator="\n").encode()
    # An odd number of bytes cannot be UTF-16, and the last line does not need its end.
    (folder / "t.csv").write_bytes(text if len(text) % 2 else text[:-1])
    table.assign(y=Y % 2).to_csv(folder / "two.csv", index=False)
    np.save(folder / "y.npy", Y)
    (folder / "mine.py").write_text(
        "def doubled(h, y): return 2 * h\n"
        "def unchanged(theta, X, y): return theta\n"
        "def ignored(rows): pass\n"
        "def halved(key, X, y): return X / 2, y\n"
        "def largest(theta): return theta[0].max()\n"
    )
    sj.fit(folder / "t.csv", target="y").model.save(folder / "model.npz")
    return folder


@pytest.fixture
def run(files, tmp_path, monkeypatch):
    """A command's exit status, and the numbers of its result or else its refusal."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))

    def outcome(command, *words):
        usual = command.split()
        if words and words[0] in usual:  # Some options add up when they are given twice.
            place = usual.index(words[0])
            del usual[place : place + 2]
        done = CliRunner().invoke(main, [*usual, *words, "--json"])
        assert isinstance(done.exception, SystemExit | None), (words, done.exception)
        if done.exit_code == 2:
            return 2, done.stderr
        result = json.loads(done.stdout)
        if usual[0] == "gradcheck":
            return done.exit_code, [row["vs_differences"] for row in result["rows"]]
        kept = ("objective", "coefficients", "ranking", "test_loss", "validation_loss", "log_loss")
        more = ("train_loss", "train_balanced_error", "train_f1", "error_high", "curves")
        return done.exit_code, [
            result.get(key) for key in (*kept, "predictions", "iterations", *more)
        ]

    return outcome


def words_for(name):
    return ["--no-standardize"] if VALUES[name] is None else [name, *VALUES[name].split()]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_changes_the_result_unless_it_is_to_be_refused(command, run):
    plain, expected, wrong = run(COMMANDS[command]), REFUSED | REFUSED_BY.get(command, {}), {}
    assert plain[0] == 0
    for name in sorted(options_of(command).keys() - SAME_RESULT - FOR_DOUBTS):
        status, found = run(COMMANDS[command], *words_for(name))
        if status == 2 and not (name in expected and re.search(expected[name], found)):
            wrong[name] = found
        elif status != 2 and name in expected:
            wrong[name] = "was not refused"
        elif (status, found) == plain:
            wrong[name] = "changed nothing"
    assert wrong == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKS_WITH)
def test_an_option_that_needs_another_works_beside_it(name, run):
    command = f"{WORKS_WITH[name]} --no-report"
    without, (status, found) = run(command), run(command, *words_for(name))
    assert (without[0], status) == (0, 0), found
    assert found != without[1]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "sweep", "cv"])
def test_options_for_where_and_how_are_accepted_and_change_nothing(command, run):
    plain = run(COMMANDS[command])
    own = {"sweep": ["--keep-models", "--callback mine.py:ignored"], "cv": ["--no-screen"]}
    for number, words in enumerate(["--max-memory 1GB", *own.get(command, [])]):
        assert run(COMMANDS[command], *words.split(), "--out", f"run{number}") == plain, words


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_no_value_gives_a_traceback_and_an_empty_one_is_refused(command, run):
    for name, option in options_of(command).items():
        if not option.is_flag:
            assert name == "--missing" or run(COMMANDS[command], name, "")[0] == 2, name
            for value in ("-1", "nan", "1e999", "9" * 30, "=", "a,", "1:2", "0:1:3"):
                run(COMMANDS[command], name, value)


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
        (sj.fit, {"solver": "gd", "backtracking": "no"}, "True or False"),
        (sj.fit, {"progress": "no"}, "True or False"),
        (sj.cross_validate, {"refit": "no"}, "True or False"),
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


@pytest.mark.slow
def test_a_seed_beside_a_solver_object_is_its_seed():
    beside = sj.fit(X, Y, solver=sj.SGD(batch_size=10), seed=1)
    assert beside.objective == sj.fit(X, Y, solver=sj.SGD(batch_size=10, seed=1)).objective
    assert beside.objective != sj.fit(X, Y, solver=sj.SGD(batch_size=10)).objective


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"lr": 0.1, "momentum": 0.5}, {"optimizer": optax.adam(0.1)}])
def test_a_sweep_of_one_setting_is_that_fit(options, tmp_path):
    same = {"batch_size": 10, "validation_fraction": 0.1} | options
    swept = sj.sweep(X, Y, out=tmp_path, report=False, **same)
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


@pytest.mark.slow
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
