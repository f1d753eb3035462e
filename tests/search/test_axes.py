"""Every setting is an axis, and each trial of a sweep is the fit with its settings."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

import softmax_jax as sj
from tests.samples import classes

X, Y = classes(rows=100)
HELD = classes(seed=0, rows=160)[0][100:], np.arange(60) % 3
DATA = {"data": X, "y": Y, "validation": HELD}


def by_numpy(lr, steps, size, update=None, smoothing=0.0):
    """θ after so many steps on batches in file order, with the intercepts in its last row."""
    A, targets = np.c_[X, np.ones(100)], (1 - smoothing) * np.eye(3)[Y] + smoothing / 3
    theta = np.zeros((5, 3))
    for step in range(steps):
        rows = slice(start := step % -(-100 // size) * size, start + size)
        gradient = A[rows].T @ (softmax(A[rows] @ theta, 1) - targets[rows]) / len(A[rows])
        theta = theta - lr * (update(theta, gradient, step + 1) if update else gradient)
    return theta


def adamw(decay, momentum):
    moments = np.zeros((2, 5, 3))

    def update(theta, gradient, step):
        rates = np.array([momentum, 0.999])[:, None, None]
        moments[:] = rates * moments + (1 - rates) * [gradient, gradient**2]
        mean, square = moments / (1 - rates**step)
        return mean / (np.sqrt(square) + 1e-8) + decay * theta * [[1], [1], [1], [1], [0]]

    return update


def test_adamw_and_smoothing_follow_their_formulas_for_a_budget_of_steps():
    axes = {"weight_decay": [0, 0.5], "momentum": [0.5, 0.9], "label_smoothing": [0, 0.3]}
    same = {"lr": 0.05, "batch_size": 30, "l2": 0, "sampling": "order", "steps": 10}
    result = sj.sweep(**DATA, **axes, **same, keep_models=True)
    assert len(result.trials) == 8
    for trial in result.trials:
        update = adamw(trial["weight_decay"], trial["momentum"])
        expected = by_numpy(0.05, 10, 30, update, trial["label_smoothing"])
        np.testing.assert_allclose(result.trial_model(trial).coef.T, expected[:4], atol=1e-7)
    assert [row["step"] for row in result.history[:3]] == [4, 8, 10]
    assert result.best.keys() >= axes.keys()


@pytest.mark.slow
def test_numbers_share_one_program_and_new_ones_do_not_compile(compilations):
    def run(shift):
        grid = {"momentum": [shift, 0.9], "label_smoothing": [0, shift], "l2": [shift, 1]}
        return sj.sweep(**DATA, lr=[shift, 1], batch_size=20, epochs=2, **grid)

    run(0.1)
    assert sum(one["fun_name"] == "jit(epoch)" for one in compilations) == 1
    compilations.clear()
    assert len(run(0.2).trials) == 16
    assert compilations == []


def warm_up(step, steps, warm=0.1):
    return jnp.minimum(1, (step + 1) / (warm * steps))


@pytest.mark.slow
def test_keywords_reach_a_users_optimizer_and_schedule_and_no_others():
    params = {"nesterov": [False, True], "warm": [0.2, 0.9]}
    kinds = {"optimizer": [optax.sgd, "adagrad"], "schedule": ["cosine", warm_up]}
    same = {"lr": 0.3, "batch_size": 20, "epochs": 2}
    result = sj.sweep(**DATA, **kinds, **same, momentum=0.5, params=params)
    found = {tuple(t[key] for key in (*kinds, *params, "momentum")): t for t in result.trials}
    assert len(found) == len(result.trials) == 9
    assert ("adagrad", "cosine", None, None, None) in found
    alone = sj.fit(
        **DATA, **same, optimizer="nesterov", momentum=0.5, schedule=warm_up, params={"warm": 0.9}
    )
    assert found["sgd", "warm_up", True, 0.9, 0.5]["objective"] == pytest.approx(alone.objective)
    assert len({trial["objective"] for trial in result.trials}) == 9


@pytest.mark.slow
def test_each_optimizer_has_its_own_rates_and_its_own_edge_note(cli, tmp_path):
    np.savez("d.npz", X=X, y=Y)
    rates = "--lr sgd=1e-5,1e-4 --lr adam=1e-4,0.1,30 --batch-size 10,30 --metric loss --no-report"
    result = cli("sweep", "d.npz", *rates.split(), "--json")
    tried = {(row["optimizer"], row["lr"]) for row in result["ranking"]}
    assert tried == {("sgd", 1e-5), ("sgd", 1e-4), ("adam", 1e-4), ("adam", 0.1), ("adam", 30)}
    adam, sgd = result["best_by_optimizer"]
    assert (adam["lr"], sgd["lr"]) == (0.1, 1e-4)
    assert sgd["note"] == "on the edge: the smallest batch_size, the largest lr"
    assert "lr" not in adam["note"]
    for row in result["best_by_batch_size"]:
        alike = [r for r in result["ranking"] if r["batch_size"] == row["batch_size"]]
        assert row["validation_loss"] == min(r["validation_loss"] for r in alike)
    assert "The best setting of each optimizer" in cli("sweep", "d.npz", *rates.split()).stdout


@pytest.mark.slow
def test_the_settings_within_a_standard_error_of_the_winner_are_marked():
    result = sj.sweep(X, Y, lr=sj.log_range(1e-3, 30, 12), batch_size=20, validation_fraction=0.4)
    error = result.validation_error
    assert result.standard_error == pytest.approx(np.sqrt(error * (1 - error) / 39))
    close = [
        row["status"] == "finished" and row["validation_error"] <= error + result.standard_error
        for row in result.ranking
    ]
    assert [row["within_noise"] for row in result.ranking] == close
    assert 1 < sum(close) == result.within_noise < 12
    assert f"within noise {sum(close)} of 12 settings" in repr(result)


def test_the_history_has_the_norms_of_the_gradient_and_of_the_weights():
    result = sj.fit(X, Y, lr=0.3, batch_size=30, epochs=2, l2=0.1)
    W, A = result.model.coef.T, np.c_[X, np.ones(100)]
    gradient = A.T @ (result.model.predict_proba(X) - np.eye(3)[Y]) / 100
    gradient[:4] += 0.1 * W
    last = result.history[-1]
    expected = [np.linalg.norm(gradient), np.linalg.norm(W)]
    assert [last["gradient_norm"], last["weight_norm"]] == pytest.approx(expected)


def test_the_best_epoch_is_the_model_of_a_run_that_ends_there():
    same = {"batch_size": 20, "metric": "loss", "epoch": "best"}
    result = sj.sweep(**DATA, lr=[0.01, 3], epochs=8, keep_models=True, **same)
    for trial in result.trials:
        losses = [row["validation_loss"] for row in result.history if row["lr"] == trial["lr"]]
        assert (trial["best_epoch"], trial["validation_loss"]) == (
            np.argmin(losses) + 1,
            min(losses),
        )
        short = sj.fit(**DATA, lr=trial["lr"], batch_size=20, epochs=trial["best_epoch"])
        np.testing.assert_allclose(result.trial_model(trial).coef, short.model.coef, atol=1e-9)
        assert trial["objective"] == pytest.approx(short.objective)
    assert result.best_epoch < 8
    single = sj.fit(**DATA, lr=result.lr, epochs=8, **same)
    assert (single.best_epoch, single.objective) == (
        result.best_epoch,
        pytest.approx(result.objective),
    )


@pytest.mark.slow
def test_the_callback_gets_every_trial_once_per_epoch_and_the_folder_every_model(tmp_path):
    calls, saved = [], {"out": tmp_path, "report": False}
    grid = {"lr": [0.1, 1e4], "batch_size": [20, 50], "seeds": 2, "epochs": 3, "l2": 0}
    result = sj.sweep(**DATA, **grid, callback=calls.append, keep_models=True, **saved)
    assert [[row["epoch"] for row in rows] for rows in calls] == [[e] * 8 for e in (1, 2, 3)]
    seen = sorted((row for rows in calls for row in rows), key=lambda row: row["trial"])
    assert seen == result.history
    loaded = sj.load_run(tmp_path)
    for trial in result.trials:
        scores = sj.evaluate(loaded.trial_model(trial["trial"]), *HELD)
        assert scores["log_loss"] == pytest.approx(trial["validation_loss"])
    assert result.diverged == 4


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (sj.sweep, {"steps": 5, "epochs": 5}, "not both"),
        (sj.sweep, {"steps": 0}, "steps= must be"),
        (sj.sweep, {"momentum": [0.5, 1]}, "below 1"),
        (sj.sweep, {"weight_decay": [0.1, -1]}, "at least 0"),
        (sj.sweep, {"weight_decay": 0.1, "optimizer": "adam"}, "adamw"),
        (sj.sweep, {"label_smoothing": [0, 1.5]}, "below 1"),
        (sj.sweep, {"schedule": ["cosine", "cosin"]}, "Did you mean"),
        (sj.sweep, {"lr": {"adm": 0.1}, "optimizer": ["sgd", "adam"]}, "Did you mean 'adam'"),
        (sj.sweep, {"params": {"b1": [0.5]}}, "names 'b1'"),
        (sj.sweep, {"epoch": 3}, "Did you mean epochs=3"),
        (sj.sweep, {"callback": "log"}, "takes a function"),
        (sj.sweep, {"prune": True, "lr": 0.1}, "no two such"),
        (sj.sweep, {"prune": True, "epochs": 1}, "only one"),
        (sj.sweep, {"extend": True}, "Name its folder"),
        (sj.fit, {"epochs": 2, "epoch": "best"}, "validation rows"),
        (sj.fit, {"callback": print}, "goes with epochs"),
        (sj.fit, {"label_smoothing": [0, 0.1]}, "finite number"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_bad_values_are_refused(run, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        run(X, Y, **options)
