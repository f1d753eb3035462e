"""A screened search chooses as tight fits would, and reports the gaps that it really has."""

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.search.cv import screening
from tests.samples import classes

PENALTIES = np.geomspace(1, 1e-6, 13)


@pytest.fixture(autouse=True)
def even_when_small(monkeypatch):
    monkeypatch.setattr(screening, "LEAST_WORK", 0)


def both(seed, **options):
    data = classes(seed, k=4, rows=240, features=24)
    options = {"solver": "lbfgs", "l2": PENALTIES} | options
    return [sj.cross_validate(*data, screen=screen, **options) for screen in (True, False)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"metric": "error"}, {"rule": "1se"}, {"validation_fraction": 0.3}, {"l2": None}],
    ids=str,
)
def test_the_choice_is_that_of_tight_fits(options):
    for seed in range(4):
        loose, tight = both(seed, **options)
        assert loose.choices == tight.choices
        assert len(loose.ranking) == len(tight.ranking)
        assert loose.cv_score == pytest.approx(tight.cv_score, rel=1e-3)
        assert loose.status == "converged"
        assert loose.relative_gap <= 1e-6
        assert not any("converge" in note for note in loose.notes)


def test_each_trial_has_a_true_gap_and_is_converged_only_within_the_tolerance():
    loose, tight = both(0, tol=1e-8)
    assert {trial["status"] for trial in loose.trials} == {"screened", "converged"}
    assert {trial["status"] for trial in tight.trials} == {"converged"}
    for ours, best in zip(loose.trials, tight.trials, strict=True):
        assert -best["gap"] <= ours["objective"] - best["objective"] <= ours["gap"]
        assert (ours["status"] == "screened") == (ours["gap"] > 1e-8 * ours["objective"])
        steps = [step for step in loose.history if step["trial"] == ours["trial"]]
        assert (np.diff([step["passes"] for step in steps]) > 0).all()
    assert not any("screened" in note for note in loose.notes)
    assert len(loose.history) < 0.7 * len(tight.history)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"l2": None, "penalty": "l1", "solver": "auto"},
        {"label_smoothing": [0, 0.1]},
        {"label_smoothing": [0, 0.1], "rule": "1se"},
        {"l2": [1, 0.1, 0.01, 0]},
    ],
    ids=str,
)
def test_other_paths_choose_alike_too(options):
    loose, tight = both(1, **options)
    assert loose.best == tight.best
    # Under L1 with an even number of classes, a shift of all classes can leave the optimum equal.
    ours, theirs = (one.model.coef - one.model.coef.mean(axis=0) for one in (loose, tight))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("count", [33, 40])
def test_more_points_than_one_product_scores(count):
    loose, tight = both(0, l2=np.geomspace(1, 1e-4, count), validation_fraction=0.3)
    assert loose.best == tight.best
    assert loose.cv_standard_error == pytest.approx(tight.cv_standard_error, rel=1e-3)
