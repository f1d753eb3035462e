"""Lists of trials, quasi-random samples, and the axes that are not numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.metrics import f1_score

import softmax_jax as sj
from softmax_jax.search.sweeps import batches
from tests.parts import SVRG
from tests.samples import classes

X, Y = classes()
SAME = {"validation": classes(seed=1), "batch_size": 16, "epochs": 3}
SMALL, LARGE = jax.nn.initializers.normal(0.01), jax.nn.initializers.normal(1.0)


def hinge(h, y, margin):
    own = sj.one_hot(y, len(h), h.dtype)
    return jnp.sum((1 - own) * jnp.maximum(h - own @ h + margin, 0) ** 2)


@pytest.mark.slow
def test_a_note_names_a_setting_that_a_trial_does_not_read():
    trials = [{"optimizer": name, "weight_decay": 0.5} for name in ("adam", "adamw")]
    result = sj.sweep(X, Y, trials=trials, **SAME)
    assert [trial["weight_decay"] for trial in result.trials] == [None, 0.5]
    assert "weight_decay does not apply to 1 of the listed trials" in " ".join(result.notes)


@pytest.mark.slow
def test_listed_trials_keep_their_order_equal_single_fits_and_share_programs(monkeypatch):
    trials = [
        {"lr": 0.3},
        {"optimizer": "adam", "lr": 0.01},
        {"lr": 0.05, "l2": 0.5, "start": LARGE},
        {"momentum": 0.5, "batch_size": 30, "steps": 5},
        {"optimizer": "adam", "lr": 0.02, "momentum": 0.8},
    ]
    widths, usual = [], batches.batch_width
    monkeypatch.setattr(batches, "batch_width", lambda *a: widths.append(a[2]) or usual(*a))
    result = sj.sweep(X, Y, trials=trials, **SAME)
    assert widths == [2, 2, 1]
    assert [one["lr"] for one in result.trials] == [0.3, 0.01, 0.05, 0.1, 0.02]
    assert [one["momentum"] for one in result.trials] == [None, 0.9, None, 0.5, 0.8]
    for trial, found in zip(trials, result.trials, strict=True):
        options = SAME | trial | ({"epochs": None} if "steps" in trial else {})
        assert found["objective"] == pytest.approx(sj.fit(X, Y, **options).objective, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        (
            "start",
            [None, SMALL, LARGE, np.ones((4, 3))],
            ["zeros", "normal-2", "normal-3", "custom"],
        ),
        ("sampling", ["order", "replacement"], ["order", "replacement"]),
        ("loss", ["softmax", "focal"], ["softmax", "focal"]),
        ("solver", ["sgd", SVRG], ["sgd", "svrg"]),
        ("augment", [None, lambda key, X, y: (2 * X, y)], ["none", "custom"]),
    ],
)
def test_each_value_on_an_axis_trains_as_it_would_alone(name, values, labels):
    result = sj.sweep(X, Y, lr=0.2, **SAME, **{name: values})
    assert [trial[name] for trial in result.trials] == labels
    for value, trial in zip(values, result.trials, strict=True):
        alone = sj.fit(X, Y, lr=0.2, **SAME, **{name: value})
        assert trial["objective"] == pytest.approx(alone.objective, rel=1e-10)
        if trial["trial"] == result.best_trial:
            np.testing.assert_allclose(result.model.coef, alone.model.coef, atol=1e-10)
            assert result.model.loss == alone.model.loss


@pytest.mark.slow
def test_a_hyperparameter_goes_only_to_the_losses_that_take_it():
    losses = {"mine": hinge, "usual": "softmax"}
    grid = {"params": {"margin": [1, 2]}, "label_smoothing": 0.1, "lr": 0.05}
    result = sj.sweep(X, Y, loss=losses, **grid, **SAME)
    found = [(one["loss"], one["margin"], one["label_smoothing"]) for one in result.trials]
    assert found == [("mine", 1, None), ("mine", 2, None), ("usual", None, 0.1)]


def test_a_hyperparameter_may_have_the_name_of_an_axis_that_is_not_in_use():
    def level(step, steps, start):
        return start

    result = sj.sweep(X, Y, lr=1, schedule=level, params={"start": [0.1, 0.2]}, **SAME)
    plain = sj.sweep(X, Y, lr=[0.1, 0.2], **SAME)
    assert [t["objective"] for t in result.trials] == [t["objective"] for t in plain.trials]


@pytest.mark.slow
def test_without_held_out_rows_all_rows_train_and_the_training_score_ranks():
    grid = {"batch_size": 16, "epochs": 3, "metric": ["loss", "f1", "auc"]}
    result = sj.sweep(X, Y, lr=[0.01, 0.5], validation_fraction=0, **grid)
    alone = sj.fit(X, Y, lr=0.5, **grid)
    assert (result.metric, result.rows, result.within_noise) == ("train_loss", 60, None)
    assert result.train_loss == pytest.approx(alone.train_loss)
    assert result.train_f1 == pytest.approx(f1_score(Y, alone.model.predict(X), average="macro"))
    assert result.ranking[0]["train_auc"] == pytest.approx(alone.train_auc)
    assert result.validation_loss is None


def test_the_first_metric_ranks_a_cross_validation_too():
    result = sj.cross_validate(X, Y, l2=[0.1, 1], folds=3, metric=["auc", "f1"])
    assert result.metric == "validation_auc"
    assert 0 < result.ranking[0]["validation_f1"] < 1


def test_a_sample_is_even_in_the_logarithm_and_begins_with_the_shorter_one():
    ranges = {"lr": (1e-4, 1), "batch_size": (2, 64), "optimizer": ["sgd", "adam"], "l2": 0}
    trials = sj.sample(32, **ranges)
    counts = np.histogram(np.log10([trial["lr"] for trial in trials]), 8, (-4, 0))[0]
    assert counts.tolist() == [4] * 8
    assert [trial["optimizer"] for trial in trials].count("adam") == 16
    assert all(type(t["batch_size"]) is int and 2 <= t["batch_size"] <= 64 for t in trials)
    assert trials[:5] == sj.sample(5, **ranges) != sj.sample(5, seed=1, **ranges)
    with pytest.raises(sj.InputError, match="above 0"):
        sj.sample(4, momentum=(0, 0.9))


def test_a_second_initialiser_of_the_same_name_joins_the_first(tmp_path):
    saved = {"out": tmp_path, "report": False, "lr": 0.1} | SAME
    sj.sweep(X, Y, start=[SMALL, None], **saved)
    grown = sj.sweep(X, Y, start=[SMALL, None, LARGE], extend=True, **saved)
    assert [trial["start"] for trial in grown.trials] == ["normal", "zeros", "normal-3"]


@pytest.mark.slow
def test_a_list_grows_by_trials_and_by_seeds(tmp_path):
    trials = sj.sample(5, lr=(0.01, 1), optimizer=["sgd", optax.lion])
    saved = {"out": tmp_path, "report": False} | SAME
    sj.sweep(X, Y, trials=trials[:3], **saved)
    grown = sj.sweep(X, Y, trials=trials[2:], seeds=2, extend=True, **saved)
    whole = sj.sweep(X, Y, trials=trials, seeds=2, **SAME)
    assert [trial["lr"] for trial in grown.trials[:3]] == [trial["lr"] for trial in trials[:3]]
    assert grown.ranking == [pytest.approx(row) for row in whole.ranking]
    with pytest.raises(sj.InputError, match="is a list"):
        sj.sweep(X, Y, lr=3, extend=True, **saved)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"),
    [("start", LARGE), ("sampling", "order"), ("loss", "focal"), ("solver", SVRG)],
)
def test_a_grid_grows_along_a_new_axis(name, value, tmp_path):
    saved = {"out": tmp_path, "report": False} | SAME
    earlier = sj.sweep(X, Y, lr=[0.1, 0.2], **saved)
    grown = sj.sweep(X, Y, extend=True, **saved, **{name: value})
    alone = sj.sweep(X, Y, lr=[0.1, 0.2], **SAME, **{name: value})
    objectives = [trial["objective"] for trial in earlier.trials + alone.trials]
    assert [trial["objective"] for trial in grown.trials] == pytest.approx(objectives)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trials": [{"lr": 1}, {"batchsize": 2}]}, "Trial 1 .* Did you mean 'batch_size'"),
        ({"trials": [{"seed": 1}]}, "Give seeds= to the whole sweep"),
        ({"trials": []}, "list of settings"),
        ({"trials": {"lr": 1}}, "list of settings"),
        ({"trials": [{"lr": -1}]}, "lr="),
        ({"trials": [{"lr": 1}], "lr": 2}, "would apply to none"),
        ({"trials": [{"lr": 1, "optimizer": optax.adam(0.1)}]}, "own learning rate"),
        ({"loss": ["softmax", "squared"]}, "same kind of target"),
        ({"loss": ["softmax", "focal"], "metric": "loss"}, "cannot be compared"),
        ({"solver": ["sgd", "lbfgs"]}, "StochasticSolver"),
        ({"sampling": ["order", "random"]}, "sampling="),
        ({"metric": [lambda p, y: p == y, lambda p, y: p != y]}, "two called custom"),
        ({"validation_fraction": 0, "epoch": "best"}, "validation rows"),
        ({"validation_fraction": 0, "calibrate": True}, "validation rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_any_epoch(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.sweep(X, Y, callback=pytest.fail, **options)
