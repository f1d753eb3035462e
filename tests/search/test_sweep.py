import csv
import json
import signal
from pathlib import Path

import filelock
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.models import storage
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.solvers.loop import Batch
from tests.samples import classes, wait_for

X, Y = classes(rows=200)
GRID = {
    "lr": [0.03, 0.3, 1e4],
    "batch_size": 20,
    "l2": [0, 0.01],
    "seeds": 2,
    "epochs": 4,
    "test_fraction": 0.2,
}


@pytest.fixture(scope="module")
def swept():
    return sj.sweep(X, Y, **GRID)


def test_each_trial_matches_the_same_run_alone(swept):
    for trial in swept.trials:
        alone = sj.fit(
            X,
            Y,
            epochs=4,
            test_fraction=0.2,
            validation_fraction=0.1,
            **{key: trial[key] for key in ("lr", "batch_size", "l2", "seed")},
        )
        assert trial["status"] == alone.status == ("diverged" if trial["lr"] == 1e4 else "finished")
        if alone.model is not None:
            for key in ("objective", "train_loss", "validation_loss", "validation_error"):
                assert trial[key] == pytest.approx(alone.summary[key], rel=1e-10)


def test_the_winner_has_the_best_mean_validation_score_and_alone_is_tested(swept):
    def mean(setting, key):
        return np.mean([t[key] for t in swept.trials if (t["lr"], t["l2"]) == setting])

    settings = [(lr, l2) for lr in (0.03, 0.3) for l2 in (0, 0.01)]
    best = min(settings, key=lambda s: (mean(s, "validation_error"), mean(s, "validation_loss")))
    assert (swept.best["lr"], swept.best["l2"], swept.seed) == (*best, 0)
    assert not any("test" in key for row in swept.trials + swept.history for key in row)
    assert swept.test_error < swept.baseline_error


def test_a_winner_on_the_edge_is_named():
    result = sj.sweep(X, Y, **GRID | {"lr": [1e-4, 1e-3, 1e-2], "metric": "loss"})
    assert result.on_edge == ["lr"]
    assert "largest" in result.notes[0]


def test_a_grid_too_large_for_memory_runs_in_chunks(swept, monkeypatch):
    sizes, batch_of = [], Batch.of
    monkeypatch.setattr("softmax_jax.search.sweep.batch_budget", lambda _: 10**6 * 0.4)
    monkeypatch.setattr(sj.Problem, "block_rows", lambda *_: 2000)
    monkeypatch.setattr(Batch, "of", lambda jobs: sizes.append(len(jobs)) or batch_of(jobs))
    chunked = sj.sweep(X, Y, **GRID)
    assert max(sizes) == 2
    np.testing.assert_allclose(chunked.model.coef, swept.model.coef, atol=1e-12)
    assert [row["status"] for row in chunked.ranking] == [row["status"] for row in swept.ranking]


def test_when_every_trial_diverges_there_is_no_model(cli, tmp_path):
    np.savez("data.npz", X=X, y=Y)
    options = (
        "--lr 1e4:1e6:3 --batch-size 20 --l2 0,0.01 --epochs 4 --test-fraction 0.2 --out run --json"
    )
    assert cli("sweep", "data.npz", *options.split(), status=1)["status"] == "diverged"
    assert not (tmp_path / "run/model.npz").exists()
    assert (tmp_path / "run/report.html").exists()


@pytest.mark.slow
def test_the_demo_writes_a_whole_run_folder(cli, tmp_path):
    result = cli("sweep", "--out", "run", "--json")
    assert result["test_error"] < 0.08
    written = {str(path.relative_to(tmp_path / "run")) for path in (tmp_path / "run").rglob("*")}
    assert written >= {
        "run.json",
        "model.npz",
        "report.html",
        "history.csv",
        "figures/heat_map.png",
        "figures/learning_curves.png",
    }
    with open("run/trials.csv") as file:
        trials = list(csv.DictReader(file))
    assert len(trials) == 21
    assert trials[0].keys() >= {
        "lr",
        "batch_size",
        "l2",
        "seed",
        "status",
        "train_loss",
        "validation_error",
    }
    assert cli("sweep", "--out", "run", "--json") == result


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_sweep_resumes_to_the_results_of_an_unbroken_one(
    stop, status, cli, spawn, tmp_path
):
    np.savez("data.npz", X=X, y=Y)
    command = [
        "sweep",
        "data.npz",
        "--lr",
        "0.01,0.1",
        "--batch-size",
        "20",
        "--optimizer",
        "adam",
        "--seeds",
        "2",
        "--epochs",
        "40",
        "--json",
        "--out",
    ]
    code = """
import time
from softmax_jax.cli import main
from softmax_jax.runs import checkpoints
from softmax_jax.training import moves
checkpoints.CHECKPOINT_SECONDS, watch = 0, moves.watch
moves.watch = lambda *given: time.sleep(0.04) or watch(*given)
main()
"""
    process = spawn("-c", code, *command, "broken")
    wait_for(lambda: len(list(tmp_path.glob("broken/checkpoints/*.npz"))) == 2)
    process.send_signal(stop)
    assert process.wait() == status
    assert "Traceback" not in process.stderr.read()
    assert not (tmp_path / "broken/results.json").exists()
    assert cli(*command, "broken") == cli(*command, "whole") | {"folder": "broken"}
    for name in ("trials.csv", "history.csv", "coefficients.csv"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not (tmp_path / "broken/checkpoints").exists()


class Stop(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (sj.fit, {"solver": "lbfgs", "tol": 1e-12}),
        (sj.cross_validate, {"l2": [0.1, 0.01, 0.001], "folds": 3}),
    ],
)
def test_fits_and_cross_validation_resume_from_their_checkpoints(
    run, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr("softmax_jax.reports.page.report", lambda result: None)
    monkeypatch.setattr("softmax_jax.training.runner.ROUND_SECONDS", 0)
    monkeypatch.setattr(Checkpoints, "due", True)
    saves, save = [], Checkpoints.save

    def counted(*given):
        save(*given)
        saves.append(given[1])
        if len(saves) == stop_at:
            raise Stop

    monkeypatch.setattr(Checkpoints, "save", counted)
    stop_at = None
    whole, total = run(X, Y, out=tmp_path / "whole", **settings), len(saves)
    stop_at = total + total // 2
    with pytest.raises(Stop):
        run(X, Y, out=tmp_path / "broken", **settings)
    resumed = run(X, Y, out=tmp_path / "broken", **settings)
    assert (resumed.summary, resumed.tables) == (whole.summary, whole.tables)
    assert len(saves) <= 2 * total + 1  # The first half was not done again.


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("softmax_jax.reports.page.report", lambda result: None)
    return sj.sweep(X, Y, **GRID, out=tmp_path / "run").folder


def test_other_settings_data_or_processes_never_touch_a_run(saved, tmp_path):
    before = {path: path.read_bytes() for path in saved.iterdir()}
    with pytest.raises(sj.InputError, match="differs in epochs"):
        sj.sweep(X, Y, **GRID | {"epochs": 5}, out=saved)
    with pytest.raises(sj.InputError, match="differs in data"):
        sj.sweep(X + 1e-9, Y, **GRID, out=saved)
    with filelock.FileLock(saved / ".lock"), pytest.raises(sj.InputError, match="Another process"):
        sj.sweep(X, Y, **GRID, out=saved)
    with pytest.raises(sj.InputError, match="not empty"):
        sj.sweep(X, Y, **GRID, out=tmp_path)
    assert {path: path.read_bytes() for path in saved.iterdir()} == before


def test_an_edited_function_is_another_setting(saved, tmp_path):
    sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.5, out=tmp_path / "own")
    sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.5, out=tmp_path / "own")
    with pytest.raises(sj.InputError, match="differs in code"):
        sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.25, out=tmp_path / "own")


def test_files_are_versioned_and_hold_no_pickles(saved):
    with np.load(saved / "model.npz", allow_pickle=False) as arrays:
        assert json.loads(arrays["header"].tobytes())["format_version"] == 2
    run = json.loads((saved / "run.json").read_text())
    (saved / "run.json").write_text(json.dumps(run | {"format_version": 99}))
    with pytest.raises(sj.InputError, match="Upgrade"):
        sj.load_run(saved)
    np.savez(saved / "model.npz", header=np.array([Stop()], object))
    with pytest.raises(sj.InputError, match="Could not read"):
        sj.load_model(saved)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(TypeError), storage.atomic(tmp_path / "file") as file:
        file.writelines(["new", None])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --lr 0.1,-1", "--lr must be"),
        ("sweep --lr nan", "--lr must be"),
        ("sweep --lr 0:1:5", "log range"),
        ("sweep --batch-size 0", "--batch-size must be"),
        ("sweep --optimizer adamm", "Did you mean 'adam'"),
        ("sweep --validation-fraction 1.5", "between 0 and 1"),
        ("sweep --lr 1e-3:1:2000 --l2 1e-9:1:2000", "the limit is"),
        ("fit digits --epochs 0", "--epochs must be"),
        ("fit digits --tol 0", "tol must be"),
        ("fit digits --l2 -1", "l2 must be"),
        ("fit digits --solver newton --l1 0.1", "--solver auto"),
        ("fit digits --solver cd", "prox-newton"),
        ("fit digits --solver lbfgs --epochs 3", "goes with sgd"),
        ("fit digits --loss logistic", "--loss softmax"),
        ("fit digits --degree 9", "polynomial terms"),
        ("fit digits --max-memory lots", "a size such as"),
        ("fit digits --processes 2", "--coordinator"),
        ("fit nowhere.csv", "no file or folder"),
        ("cv digits --solver sgd", "sweep"),
        ("cv digits --folds 1", "number of folds"),
        ("predict nowhere digits", "No such file"),
        ("report .", "not a run folder"),
    ],
)
def test_bad_options_get_a_message_and_leave_nothing(arguments, message, cli, tmp_path):
    assert message in cli(*arguments.split(), status=2).stderr
    assert not list(tmp_path.iterdir())


def test_bad_input_found_late_does_not_hold_the_folder(tmp_path):
    with pytest.raises(sj.InputError, match="label 7"):
        sj.cross_validate(X, Y, test=(X, Y + 7), out=tmp_path)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_runs_of_every_format_version_open_whole(version, tmp_path):
    run = Path(__file__).parents[1] / "formats" / str(version)
    result, expected = sj.load_run(run), json.loads((run / "expected.json").read_text())
    np.testing.assert_allclose(result.model.predict_proba(run / "rows.csv"), expected, rtol=1e-12)
    assert (result.status, len(result.trials), result.model.classes) == (
        "converged",
        8,
        ("no", "yes"),
    )
    assert (
        "Validation loss" in sj.report(result, out=tmp_path / "page.html", formats=()).read_text()
    )
