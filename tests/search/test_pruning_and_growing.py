"""Stopping trials early and adding trials later leave every other trial as it would have been."""

import numpy as np
import optax
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.runs import files
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.search.sweeps import batches
from tests.parts import SVRG
from tests.samples import classes

X, Y = classes(rows=200)
SAME = {"data": X, "y": Y, "metric": "loss", "validation_fraction": 0.3, "report": False}
RATES = sj.log_range(0.002, 5, 16)
AXES = ("optimizer", "batch_size", "lr", "l2", "label_smoothing", "seed")


class Stop(Exception):
    pass


def stop_at(epoch):
    def callback(rows):
        if rows[0]["epoch"] == epoch:
            raise Stop

    return callback


def scores(result):
    return {tuple(t.get(key) for key in AXES): t["validation_loss"] for t in result.trials}


def test_the_best_quarter_goes_on_and_ends_as_it_would_have():
    grid, calls = {"lr": RATES, "batch_size": 20, "seeds": 2}, []
    whole = sj.sweep(**SAME, **grid)
    pruned = sj.sweep(**SAME, **grid, prune=True, callback=calls.append)

    def best_at(epoch, rates, count):
        rows = [row for row in whole.history if row["epoch"] == epoch]
        means = {lr: np.mean([r["validation_loss"] for r in rows if r["lr"] == lr]) for lr in rates}
        return set(sorted(rates, key=means.get)[:count])

    second = best_at(1, RATES, 4)
    last = best_at(3, second, 2)
    for trial in pruned.trials:
        epochs = 10 if trial["lr"] in last else 3 if trial["lr"] in second else 1
        assert (trial["epochs_run"], trial["status"] == "pruned") == (epochs, epochs < 10)
        then = [r for r in whole.history if (r["lr"], r["seed"]) == (trial["lr"], trial["seed"])]
        assert trial["validation_loss"] == pytest.approx(then[epochs - 1]["validation_loss"], 1e-9)
    assert [len(rows) for rows in calls] == [32, 8, 8] + [4] * 7
    assert {row["lr"] for row in pruned.ranking[:2]} == last


@pytest.mark.slow
@pytest.mark.parametrize("epoch", [1, 2, 4])
def test_a_pruned_sweep_that_keeps_its_best_epochs_resumes(epoch, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    grid = {"lr": RATES, "batch_size": [20, 70], "seeds": 2, "prune": True, "epoch": "best"}
    with pytest.raises(Stop):
        sj.sweep(**SAME, **grid, out=tmp_path, callback=stop_at(epoch))
    calls = []
    resumed = sj.sweep(**SAME, **grid, out=tmp_path, callback=calls.append)
    whole = sj.sweep(**SAME, **grid)
    assert resumed.tables == whole.tables
    np.testing.assert_array_equal(resumed.model.coef, whole.model.coef)
    assert calls[0][0]["epoch"] == epoch


def assert_same_sweep(found, expected):
    """All tables agree row by row, up to rounding, and so do the winner and its model."""
    assert (found.best, found.best_trial) == (expected.best, expected.best_trial)
    np.testing.assert_allclose(found.model.coef, expected.model.coef, atol=1e-12)
    for name in ("trials", "history", "ranking"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(r.tables[name]) for r in (found, expected)))


def room_for(trials, monkeypatch):
    monkeypatch.setattr(batches, "batch_width", lambda rows, solver, size, *_: min(size, trials))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("room", "more"),
    [(4, {"prune": True}), (2, {"prune": True, "epoch": "best"}), (4, {})],
    ids=["past one rung", "past both rungs", "without pruning"],
)
def test_the_memory_budget_changes_no_table_and_no_report(room, more, monkeypatch):
    grid = {"lr": RATES, "batch_size": 20, "seeds": 2, **more}
    all_at_once, in_parts = [], []
    free = sj.sweep(**SAME, **grid, callback=all_at_once.extend)
    room_for(room, monkeypatch)
    assert_same_sweep(sj.sweep(**SAME, **grid, callback=in_parts.extend), free)
    reported = [sorted((r["trial"], r["epoch"]) for r in rows) for rows in (all_at_once, in_parts)]
    assert reported[0] == reported[1]


@pytest.mark.slow
def test_a_sweep_resumes_under_another_budget_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    grid = {"lr": RATES, "batch_size": 20, "seeds": 2, "prune": True}
    free = sj.sweep(**SAME, **grid)
    for room, epoch in ((4, 2), (2, 3), (2, 5)):
        room_for(room, monkeypatch)
        with pytest.raises(Stop):
            sj.sweep(**SAME, **grid, out=tmp_path, callback=stop_at(epoch))
    room_for(16, monkeypatch)
    assert_same_sweep(sj.sweep(**SAME, **grid, out=tmp_path), free)


@pytest.mark.slow
def test_a_pruned_sweep_grows_alike_when_it_is_streamed_a_trial_at_a_time(tmp_path):
    A, y = classes(rows=2000)
    same = SAME | {"data": A, "y": y, "batch_size": 200, "prune": True}

    def grown(**more):
        sj.sweep(**same, **more, lr=RATES[:12:3])
        return sj.sweep(**same, **more, lr=RATES[1::3], seeds=2, extend=True)

    tight = grown(out=tmp_path / "tight", max_memory="100kB")
    assert_same_sweep(tight, grown(out=tmp_path / "free"))


def trained(calls):
    return {tuple(row.get(key) for key in ("lr", "seed")) for rows in calls for row in rows}


@pytest.mark.slow
def test_growing_trains_only_the_new_trials_and_equals_the_whole_grid(tmp_path):
    same, calls = SAME | {"batch_size": 20, "epochs": 3}, []
    sj.sweep(**same, lr=[0.01, 0.3], out=tmp_path)
    grown = sj.sweep(**same, lr=[0.1], seeds=2, out=tmp_path, extend=True, callback=calls.append)
    assert trained(calls) == {(0.1, 0), (0.1, 1), (0.01, 1), (0.3, 1)}
    whole = sj.sweep(**same, lr=[0.01, 0.3, 0.1], seeds=2)
    assert scores(grown) == pytest.approx(scores(whole))
    assert (grown.best, len(grown.history)) == (whole.best, len(whole.history))
    np.testing.assert_allclose(grown.model.coef, whole.model.coef)
    calls.clear()
    for options in ({"lr": 0.1, "extend": True}, {"lr": [0.01, 0.3, 0.1], "seeds": 2}):
        assert (
            sj.sweep(**same, **options, out=tmp_path, callback=calls.append).trials == grown.trials
        )
    assert calls == []


@pytest.mark.slow
def test_growing_along_new_axes_keeps_every_model_and_survives_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    same = SAME | {"batch_size": 20, "epochs": 3, "keep_models": True}
    first = sj.sweep(**same, lr=[0.01, 0.3], out=tmp_path)
    more = {"label_smoothing": 0.2, "lr": {"adam": 0.02}, "out": tmp_path, "extend": True}
    with pytest.raises(Stop):
        sj.sweep(**same, **more, callback=stop_at(3))
    assert sj.load_run(tmp_path).trials == first.trials
    calls = []
    grown = sj.sweep(**same, **more, callback=calls.append)
    assert [len(rows) for rows in calls] == [4]
    whole = sj.sweep(**same, lr={"sgd": [0.01, 0.3], "adam": 0.02}, label_smoothing=[0, 0.2])
    assert scores(grown) == pytest.approx(scores(whole))
    np.testing.assert_array_equal(
        sj.load_run(tmp_path).trial_model(1).coef, first.trial_model(1).coef
    )


@pytest.mark.slow
def test_an_earlier_trial_whose_model_is_gone_is_trained_again(tmp_path):
    same = SAME | {"batch_size": 20, "epochs": 3, "out": tmp_path}
    first = sj.sweep(**same, lr=[0.01, 0.3])
    (tmp_path / files.MODEL_FILE).unlink()
    grown = sj.sweep(**same, lr=1e-4, extend=True)
    assert grown.best == first.best
    np.testing.assert_allclose(grown.model.coef, first.model.coef)


def test_only_the_axes_of_a_finished_sweep_can_grow(tmp_path):
    def tilted(scale):
        return lambda h, y: sj.cross_entropy(scale * h, y)

    same = SAME | {"batch_size": 20, "epochs": 3, "out": tmp_path, "lr": 0.1, "loss": tilted(1)}
    with pytest.raises(sj.InputError, match="no finished sweep"):
        sj.sweep(**same, extend=True)
    first = sj.sweep(**same)
    for change, cause in (
        ({"epochs": 4}, "differs in epochs"),
        ({"y": Y[::-1]}, "differs in data"),
        ({"loss": tilted(2)}, "your own code has changed"),
    ):
        with pytest.raises(sj.InputError, match=cause):
            sj.sweep(**same | change | {"lr": 1}, extend=True)
    assert sj.load_run(tmp_path).trials == first.trials


def test_equal_errors_are_pruned_by_their_losses():
    y = np.arange(200) % 3
    apart = X + 20 * np.eye(4)[y]
    result = sj.sweep(apart, y, lr=[1e-4, 1e-3, 0.01, 0.1], batch_size=20, prune=True)
    assert {row["validation_error"] for row in result.history} == {0}
    assert result.lr == 0.1


@pytest.mark.slow
def test_a_trial_that_has_blown_up_when_it_is_stopped_cannot_win():
    result = sj.sweep(X, X[:, 0], loss="squared", lr=[1e3, 1e6], batch_size=20, prune=True)
    assert (result.status, result.best, result.diverged) == ("diverged", None, 2)


@pytest.mark.slow
def test_a_new_axis_gets_a_default_value_only_if_earlier_trials_used_it(tmp_path):
    same = SAME | {"batch_size": 20, "epochs": 2, "out": tmp_path, "lr": 0.1}
    sj.sweep(**same)
    grown = sj.sweep(**same, momentum=0.5, extend=True)
    tried = [(trial["optimizer"], trial["momentum"]) for trial in grown.trials]
    assert tried == [("sgd", None), ("momentum", 0.5)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "term"),
    [
        ({"optimizer": optax.adam}, "label_smoothing"),
        ({"optimizer": optax.adam}, "l2"),
        ({"solver": SVRG}, "l1"),
    ],
)
def test_a_sweep_with_code_of_one_s_own_grows_by_a_new_term(own, term, tmp_path):
    same = SAME | own | {"batch_size": 20, "epochs": 2, "lr": 0.1, "l2": 0}
    sj.sweep(**same, out=tmp_path)
    grown = sj.sweep(**same | {term: 0.1}, out=tmp_path, extend=True)
    whole = sj.sweep(**same | {term: [0, 0.1]})
    losses = [[trial["validation_loss"] for trial in run.trials] for run in (grown, whole)]
    assert losses[0] == pytest.approx(losses[1])
