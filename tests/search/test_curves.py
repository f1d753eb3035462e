"""Curves of fits and sweeps equal those of `train`, and outlast resuming, pruning and growing."""

import csv
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.runs import checkpoints
from softmax_jax.runtime import placement
from tests.samples import classes

X, Y = classes()
HELD = classes(seed=1)
RECORD = {"norm": lambda pair: jnp.linalg.norm(pair[0]), "b": lambda pair: pair[1]}
SWEEP = {"validation": HELD, "batch_size": 16, "record": RECORD, "report": False}
NORMAL = jax.nn.initializers.normal(0.5)


def dropout(key, X, y):
    return X * jax.random.bernoulli(key, 0.8, X.shape) / 0.8, y


def curve(result, trial, name):
    return [row[name] for row in result.curves if row["trial"] == trial]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_trial_is_train_with_its_start_and_its_augmentation(precision):
    rows, tolerance = X.astype(precision), 1e-5 if precision == "float32" else 1e-10
    same = {
        "start": NORMAL,
        "augment": dropout,
        "l2": 0.01,
        "steps": 11,
        "record_at": [0, 3, 4, 11],
    }
    result = sj.sweep(rows, Y, lr=[0.1, 0.5], seeds=[2, 3], **SWEEP, **same)

    def held_out_loss(pair):
        return jax.vmap(sj.cross_entropy)(HELD[0] @ pair[0] + pair[1], HELD[1]).mean()

    record = RECORD | {"validation_loss": held_out_loss}
    for trial in result.trials:
        with jax.enable_x64(precision == "float64"):
            theta = np.zeros((4, 3), precision), np.zeros(3, precision)
            own = {"lr": trial["lr"], "seed": trial["seed"], "batch_size": 16}
            curves = sj.train(theta, rows, Y, record=record, **own, **same)[1]
        for name, values in curves.items():
            np.testing.assert_allclose(curve(result, trial["trial"], name), values, atol=tolerance)
    assert curve(result, 0, "examples") == [0, 48, 60, 168]
    assert curve(result, 0, "epoch") == [0, 0.75, 1, 2.75]


class Noisy(sj.StochasticSolver):
    def step(self, problem, state):
        def update(theta, batch):
            noise = jax.random.normal(batch.key, theta.shape) * jnp.ones(theta.shape)
            return theta - self.lr * (batch.gradient(theta) + noise)

        return state.replace(theta=self.epoch(problem, state, update, state.theta))


def jittered(step, steps):
    return jax.random.uniform(jax.random.fold_in(jax.random.key(0), step.astype(int)))


@pytest.mark.slow
@pytest.mark.parametrize("own", [{"solver": Noisy}, {"schedule": jittered}], ids=min)
def test_own_code_draws_the_same_numbers_with_and_without_x64(own):
    def probe(pair):
        return jnp.sum(pair[0] * jax.random.normal(jax.random.key(1), (4, 3)))

    rows, zeros = X.astype("f"), (np.zeros((4, 3), "f"), np.zeros(3, "f"))
    same = {"batch_size": 16, "steps": 7, "record": probe, "record_at": 3} | own
    swept = curve(sj.sweep(rows, Y, lr=[0.1, 0.3], l2=0, validation=HELD, **same), 1, "probe")

    def trained(lr):
        return sj.train(zeros, rows, Y, lr=lr, **same)[1]["probe"]

    slopes = []
    for x64 in (False, True):
        with jax.enable_x64(x64):
            np.testing.assert_allclose(trained(0.3), swept, rtol=1e-4)
            slopes.append(jax.grad(lambda lr: trained(lr)[-1])(0.3))
    np.testing.assert_allclose(*slopes, rtol=1e-4)


@pytest.mark.slow
def test_recording_changes_no_training_and_by_default_follows_the_epochs():
    grid = {"lr": [0.1, 1], "optimizer": "adam", "epochs": 3} | SWEEP
    plain = sj.sweep(X, Y, **grid | {"record": None})
    by_epoch, by_step = sj.sweep(X, Y, **grid), sj.sweep(X, Y, **grid, record_at=1)
    assert plain.trials == by_epoch.trials == by_step.trials
    assert curve(plain, 1, "step") == [4, 8, 12]
    for name in ("train_loss", "validation_error"):
        assert curve(plain, 1, name) == [row[name] for row in plain.history[3:]]
        assert curve(by_step, 1, name)[3::4] == pytest.approx(curve(plain, 1, name))
    assert curve(by_step, 1, "norm")[3::4] == curve(by_epoch, 1, "norm")


def test_a_shorter_trial_records_the_steps_that_it_reaches_and_none_may_pass_the_longest():
    grid = SWEEP | {"lr": 0.1, "batch_size": [16, 30, "full"], "epochs": 2}
    result = sj.sweep(X, Y, **grid, record_at=[3, 8])
    assert [curve(result, trial, "step") for trial in range(3)] == [[3, 8], [3], []]
    with pytest.raises(sj.InputError, match="step 9, which is outside the run"):
        sj.sweep(X, Y, **grid, record_at=[3, 9])


def test_a_fit_records_a_table_in_the_units_of_training_and_saves_its_curves(tmp_path):
    table = pd.DataFrame(X * [1, 10, 100, 1000] + 5, columns=list("abcd")).assign(y=Y)
    same = {"batch_size": 16, "l2": 0.1, "record": RECORD, "record_at": 5, "start": NORMAL}
    result = sj.fit(table, target="y", out=tmp_path, report=False, seed=4, **same)
    with jax.enable_x64(True):
        arrays = sj.load(table, target="y").arrays()
        curves = sj.train((np.zeros((4, 3)), np.zeros(3)), *arrays, seed=4, **same)[1]
    np.testing.assert_allclose(curve(result, 0, "norm"), curves["norm"])
    assert sj.load_run(tmp_path).curves == result.curves
    with (tmp_path / "curves.csv").open() as file:
        assert [json.loads(row["b"]) for row in csv.DictReader(file)] == curve(result, 0, "b")
    assert not (tmp_path / "report.html").exists()
    with pytest.raises(sj.InputError, match="differs in record"):
        sj.fit(table, target="y", out=tmp_path, seed=4, **same | {"record": {"norm": len}})


def test_pruned_trials_keep_their_curves_and_survivors_get_those_of_the_whole_sweep():
    grid = SWEEP | {"lr": sj.log_range(0.001, 1, 6), "record_at": 3}
    whole, pruned = sj.sweep(X, Y, **grid), sj.sweep(X, Y, **grid, prune=True)
    assert {trial["epochs_run"] for trial in pruned.trials} == {1, 3, 10}
    for trial in pruned.trials:
        ours, theirs = (curve(result, trial["trial"], "norm") for result in (pruned, whole))
        assert len(ours) == {1: 1, 3: 4, 10: 14}[trial["epochs_run"]]
        assert ours == pytest.approx(theirs[: len(ours)])


class Stop(Exception):
    pass


@pytest.mark.slow
def test_a_resumed_and_then_grown_sweep_has_the_curves_of_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    grid, epochs = SWEEP | {"record_at": 3, "augment": dropout, "start": NORMAL}, []

    def stop_once(rows):
        epochs.append(rows[0]["epoch"])
        if len(epochs) == 5:
            raise Stop

    with pytest.raises(Stop):
        sj.sweep(X, Y, lr=[0.1, 0.2], out=tmp_path, callback=stop_once, **grid)
    sj.sweep(X, Y, lr=[0.1, 0.2], out=tmp_path, callback=stop_once, **grid)
    assert epochs[5] > 1
    grown = sj.sweep(X, Y, lr=[0.3, 0.4], out=tmp_path, extend=True, **grid)
    whole = sj.sweep(X, Y, lr=[0.1, 0.2, 0.3, 0.4], **grid)
    assert len(grown.curves) == 4 * 14
    for name in ("trial", "step", "norm", "b", "validation_loss"):
        np.testing.assert_allclose(*([row[name] for row in r.curves] for r in (grown, whole)))


@pytest.mark.slow
@pytest.mark.parametrize("augment", [None, dropout])
def test_sparse_and_streamed_rows_give_the_curves_of_dense_ones(augment, monkeypatch):
    monkeypatch.setattr(placement, "SMALL_CELLS", 0)
    rows, y = classes(rows=700, features=40)
    rows = rows * (abs(rows) > 1.5)
    same = {"batch_size": 32, "epochs": 2, "record": RECORD, "record_at": 5, "augment": augment}
    dense = curve(sj.fit(rows, y, **same), 0, "norm")
    assert curve(sj.fit(scipy.sparse.csr_array(rows), y, **same), 0, "norm") == pytest.approx(dense)
    assert curve(sj.fit(rows, y, max_memory="300KB", **same), 0, "norm") == pytest.approx(dense)


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (sj.sweep, {"record": {"n": lambda pair: float(pair[1][0])}}, "'n' cannot be used"),
        (sj.sweep, {"record": {"train_loss": RECORD["norm"]}}, "another name"),
        (sj.sweep, {"augment": lambda key, X, y: (X[1:], y[1:])}, "changes the shape"),
        (sj.sweep, {"start": lambda key, shape, dtype: jnp.zeros(2)}, "initialiser"),
        (sj.fit, {"record": RECORD}, "goes with epochs"),
        (sj.fit, {"solver": "sgd", "record_at": 0}, "record_at="),
    ],
)
def test_bad_input_is_refused_before_any_epoch(run, options, cause):
    watching = {"callback": pytest.fail} if run is sj.sweep else {}
    with pytest.raises(sj.InputError, match=cause):
        run(X, Y, **options, **watching)


def test_an_initialiser_leaves_the_optimum_where_it_is():
    started = sj.fit(X, Y, start=jax.nn.initializers.normal(1e-3), seed=1)
    assert started.objective == pytest.approx(sj.fit(X, Y).objective, rel=1e-6)


@pytest.mark.slow
def test_the_command_takes_them_all_as_flags(cli, tmp_path):
    np.savez("data.npz", X=X, y=Y)
    (tmp_path / "mine.py").write_text(
        "import jax\n"
        "small, large = jax.nn.initializers.normal(0.01), jax.nn.initializers.normal(1)\n"
        "def norm(pair): return (pair[0] ** 2).sum()\n"
        "def halved(key, X, y): return X / 2, y\n"
    )
    (tmp_path / "trials.json").write_text('[{"lr": 0.5}, {"lr": 0.1, "batch_size": 20}]')
    flags = "--start mine.py:small,mine.py:large --record mine.py:norm --record-at 0,2"
    flags += " --augment mine.py:halved --trials trials.json --metric auc,f1 --no-report"
    found = cli("sweep", "data.npz", *flags.split(), "--out", "run", "--json")
    assert [row["norm"] > 1 for row in found["curves"] if not row["step"]] == [False, True] * 2
    assert {row["start"] for row in found["ranking"]} == {"small", "large"}
    assert found["metric"] == "validation_auc"
    assert "validation_f1" in found
    assert not (tmp_path / "run/report.html").exists()
