"""Searches over a user's metric, hyperparameters and stochastic solver."""

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, f1_score

import softmax_jax as sj
from tests.parts import SVRG, focal
from tests.samples import classes, objective, peer

X, Y = classes()
RARE = Y == 0
F1 = sj.Metric(
    lambda guess, y: jnp.concatenate([2 * guess * y, guess + y]),
    finish=lambda means: means[0] / means[1],
    name="f1",
    higher_is_better=True,
)
SPLIT = [(range(40), range(40, 60))]


def test_a_fit_reports_a_metric_as_scikit_learn_computes_it():
    weights = 1 + np.arange(60) % 3
    brier = sj.Metric(lambda p, y: jnp.sum((p - y) ** 2), name="brier", reads="probabilities")
    for metric, function, method in (
        (F1, f1_score, "predict"),
        (brier, brier_score_loss, "predict_proba"),
    ):
        result = sj.fit(X, RARE, weights=weights, metric=metric)
        expected = function(RARE, getattr(result.model, method)(X), sample_weight=weights)
        assert result.summary[f"train_{metric.name}"] == pytest.approx(expected)


@pytest.mark.slow
def test_both_searches_rank_by_a_metric_in_its_own_direction(tmp_path):
    swept = sj.sweep(
        X,
        RARE,
        l1=[0, 10],
        lr=0.1,
        batch_size=10,
        metric=F1,
        validation=(X, RARE),
        out=tmp_path / "a",
    )
    crossed = sj.cross_validate(
        X, RARE, l1=[0.001, 10], folds=SPLIT, metric=F1, rule="1se", out=tmp_path / "b"
    )
    for result in (swept, crossed):
        assert (result.metric, result.higher_is_better) == ("validation_f1", True)
        assert result.l1 < 10
        assert result.ranking[0]["validation_f1"] > result.ranking[1]["validation_f1"]
    assert swept.summary["validation_f1"] == pytest.approx(f1_score(RARE, swept.model.predict(X)))
    guess = peer(X[:40], RARE[:40], 0.001).predict(X[40:])
    assert crossed.cv_score == pytest.approx(f1_score(RARE[40:], guess))
    draws = np.random.default_rng(0).integers(20, size=(500, 20))
    bootstrap = np.std([f1_score(RARE[40:][rows], guess[rows]) for rows in draws])
    assert crossed.cv_standard_error == pytest.approx(bootstrap, rel=0.25)


def test_a_plain_function_is_a_metric_under_its_own_name(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def absolute_error(guess, y): return abs(guess - y).sum()")
    y = 100 * X[:, 0] ** 2
    np.savez("data.npz", X=X, y=y)
    command = "fit data.npz --loss squared --metric mine.py:absolute_error --out run --no-report"
    shown, errors = cli(*command.split()).stdout, abs(sj.load_model("run").predict(X) - y)
    assert f"Train absolute error: {errors.mean():.5g} " in " ".join(shown.split())


@pytest.mark.slow
def test_a_hyperparameter_is_an_axis_whose_values_share_one_program(compilations):
    same = {"loss": focal, "batch_size": 10, "validation_fraction": 0.2}
    sj.sweep(X, Y, params={"gamma": [0.5, 3.0]}, lr=[0.2, 0.5], **same)
    compilations.clear()
    swept = sj.sweep(X, Y, params={"gamma": [0, 1.5]}, lr=[0.1, 0.3], **same)
    assert not compilations
    for trial in swept.trials:
        alone = sj.fit(X, Y, params={"gamma": trial["gamma"]}, lr=trial["lr"], **same)
        assert (trial["objective"], trial["validation_loss"]) == pytest.approx(
            (alone.objective, alone.validation_loss)
        )
    plain = sj.fit(X, Y, lr=0.1, **same | {"loss": None})
    assert swept.trials[0]["objective"] == pytest.approx(plain.objective)


@pytest.mark.slow
def test_cross_validation_refits_with_the_chosen_hyperparameter():
    scaled = sj.Loss(
        lambda h, y, by: jnp.sum((h - y) ** 2), target="real", predict=lambda h, by: by * h
    )
    y = X[:, 0] + 0.1 * Y
    result = sj.cross_validate(X, y, loss=scaled, params={"by": [3, 1, 0.3]}, l2=[0.01, 0.1])
    assert result.best == {"degree": 1, "by": 1, "l1": 0, "l2": 0.01}
    assert np.mean((result.model.predict(X) - y) ** 2) == pytest.approx(result.train_mse)
    assert result.train_mse < 0.01


@pytest.mark.slow
def test_a_user_s_stochastic_solver_is_swept_over_its_own_settings():
    grid = {"lr": [0.1, 0.3], "batch_size": 5, "epochs": 40, "l2": 0.1, "validation": (X, Y)}
    own = sj.sweep(X, Y, solver=SVRG(), params={"trust": [0, 1]}, **grid)
    plain, reduced = ([t["objective"] for t in own.trials if t["trust"] == v] for v in (0, 1))
    assert plain == pytest.approx([trial["objective"] for trial in sj.sweep(X, Y, **grid).trials])
    assert reduced == pytest.approx([objective(peer(X, Y, 0, 0.1), X, Y, 0, 0.1)] * 2, rel=1e-7)


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (sj.fit, {"loss": focal, "params": {"gamma": 1, "gama": 2}}, "Did you mean 'gamma'"),
        (sj.fit, {"loss": focal, "params": {"gamma": [1, 2]}}, "finite number"),
        (sj.fit, {"loss": focal}, "gamma"),
        (sj.fit, {"params": {"gamma": 1}}, "but no loss, regulariser, metric"),
        (sj.fit, {"loss": lambda h, y, lr: lr * h.sum(), "params": {"lr": 1}}, "column 'lr'"),
        (sj.fit, {"metric": "loss"}, "reports .* anyway"),
        (sj.fit, {"metric": lambda guess, y: jnp.ones(2)}, "score of a metric"),
        (sj.sweep, {"loss": focal, "params": {"gamma": [1, np.nan]}}, "finite number"),
        (sj.sweep, {"solver": "newton"}, "StochasticSolver"),
        (sj.sweep, {"solver": SVRG, "momentum": 0.5}, "momentum= goes with"),
        (sj.sweep, {"solver": SVRG(), "optimizer": "adam"}, "optimizer= does not apply"),
        (sj.cross_validate, {"loss": focal, "params": {"gamma": [1, 2]}}, "cannot be compared"),
        (sj.cross_validate, {"regulariser": "group", "penalty": "l1"}, "regulariser= replaces"),
    ],
    ids=range(13),
)
def test_a_part_that_cannot_take_effect_is_refused(run, options, cause):
    with pytest.raises(sj.InputError, match=cause):
        run(X, Y, **options)


@pytest.mark.slow
def test_a_search_refuses_a_metric_that_is_never_a_number():
    undefined = sj.Metric(lambda guess, y: 0.0 * guess, finish=lambda mean: mean / mean, name="f")
    for search, grid in ((sj.cross_validate, {"folds": SPLIT}), (sj.sweep, {"batch_size": 10})):
        with pytest.raises(sj.InputError, match="f is not a number for any setting"):
            search(X, Y, l2=[0.1, 1], metric=undefined, **grid)


def test_a_search_refuses_to_vary_its_own_metric():
    def near(guess, y, reach):
        return abs(guess - y) > reach

    with pytest.raises(sj.InputError, match="Each value of reach makes another metric"):
        sj.cross_validate(X, Y, metric=near, params={"reach": [0, 1]})
