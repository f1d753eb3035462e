"""XLA's buffer plans for large problems, which are compiled and never run."""

import jax
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.core import certificate, gap_estimates
from softmax_jax.core.losses.builtin import as_loss
from softmax_jax.engine import programs, worker
from softmax_jax.runtime.compilation import Compiled
from tests.samples import classes

pytestmark = pytest.mark.optimised


def planned_bytes(lowered):
    return lowered.compile().memory_analysis().temp_size_in_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "features", "outputs", "loss"),
    [(250_000, 63, 64, "softmax"), (200_000, 19, 200, "focal"), (2_000_000, 19, 50, "ordinal")],
)
def test_the_gap_of_an_unpenalised_fit_has_room_on_a_small_card(rows, features, outputs, loss, x64):
    X, y = jax.ShapeDtypeStruct((rows, features), "f8"), jax.ShapeDtypeStruct((rows,), "i4")
    problem = sj.Problem(X, y, outputs, as_loss(loss), platform="gpu")
    proved = certificate.certifiable(problem)
    gap = jax.jit(certificate.duality_gap if proved else gap_estimates.estimated_gap)
    assert planned_bytes(gap.lower(problem, np.zeros(problem.shape))) < 3e9


@pytest.mark.slow
def test_a_sweep_by_auc_stays_within_its_budget_and_scores_as_single_fits_do(monkeypatch):
    X, y = classes(rows=12_000, features=200, k=5)
    same = {"metric": "auc", "batch_size": 2000, "epochs": 1, "validation_fraction": 0.5}
    plans, call = [], Compiled.__call__

    def planning(program, *inputs):
        if program in (worker.epoch_scores, programs.checked_progress):
            plans.append(planned_bytes(program.lower(*inputs)))
        return call(program, *inputs)

    monkeypatch.setattr(Compiled, "__call__", planning)
    rates = sj.log_range(0.001, 1, 59)
    trials = sj.sweep(X, y, lr=rates, max_memory="80MB", **same).trials
    assert 0 < max(plans) < 80e6 / 4  # The share of the trials.
    for trial in (trials[0], trials[-1]):
        alone = sj.fit(X, y, solver="sgd", lr=trial["lr"], **same)
        assert trial["validation_auc"] == pytest.approx(alone.summary["validation_auc"], rel=1e-9)
