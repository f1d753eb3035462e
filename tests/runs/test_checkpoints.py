"""A run that was stopped resumes to the results of one that was not."""

import functools
import signal
import types

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.runs import checkpoints
from softmax_jax.runs.checkpoints import Checkpoints
from tests.samples import classes, wait_for

X, Y = classes(rows=200)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_sweep_resumes_to_the_results_of_an_unbroken_one(
    stop, status, cli, spawn, tmp_path
):
    np.savez("data.npz", X=X, y=Y)
    options = "--lr 0.01,0.1 --batch-size 20 --optimizer adam --seeds 2 --epochs 40 --json --out"
    command = ["sweep", "data.npz", "--no-report", *options.split()]
    code = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # Tests in the background ignore it.
from softmax_jax.cli import main
from softmax_jax.runs import checkpoints
from softmax_jax.engine import worker
checkpoints.CHECKPOINT_SECONDS, watch = 0, worker.epoch_scores
worker.epoch_scores = lambda *given: time.sleep(0.04) or watch(*given)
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
    run = functools.partial(run, report=False)
    monkeypatch.setattr("softmax_jax.engine.rounds.LONGEST_ROUND_SECONDS", 0)
    monkeypatch.setattr("softmax_jax.engine.rounds.FIRST_SMALL_ROUND", 1)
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


@pytest.mark.slow
def test_every_seed_and_batch_size_resumes_from_its_own_checkpoint(tmp_path, monkeypatch):
    now, epochs = [0], []
    monkeypatch.setattr(checkpoints, "time", types.SimpleNamespace(monotonic=lambda: now[0]))

    def stop_once(rows):
        now[0] += 2 * checkpoints.CHECKPOINT_SECONDS
        epochs.append(rows[0]["epoch"])
        if epochs == [1, 2, 3]:
            raise KeyboardInterrupt

    grid = {"lr": [0.01, 0.1], "batch_size": [10, 20], "seeds": 2, "epochs": 4, "report": False}
    with pytest.raises(KeyboardInterrupt):
        sj.sweep(X, Y, **grid, callback=stop_once, out=tmp_path)
    sj.sweep(X, Y, **grid, callback=stop_once, out=tmp_path)
    assert epochs == [1, 2, 3, 3, 4]
