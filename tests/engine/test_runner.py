"""Both runners resume from their checkpoints. That of epochs also drops trials, in any workers."""

import threading

import jax
import numpy as np
import pytest
from tqdm import tqdm

import softmax_jax as sj
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine import rounds, worker, worker_sizes
from softmax_jax.engine.epoch_runner import EpochRunner
from softmax_jax.engine.monitor import Monitor, Trial
from softmax_jax.engine.runner import run_stages
from softmax_jax.engine.trainer import Trainer
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runtime import threads
from softmax_jax.solvers.loop import Batch, Job
from tests.samples import classes, design_of

X, Y = classes()
pytestmark = pytest.mark.usefixtures("x64")


RATES = 0.01, 0.03, 0.1, 0.3, 1.0


def trials(checkpoints=None, **options):
    solver = sj.SGD(batch_size=10, epochs=6, optimizer="adam")
    train_set = TrainingSet(
        design_of(X, Y, solver="sgd", validation=(X[:20], Y[:20]), **options), solver
    )
    problem = train_set.problem(Strengths(l2=0.1))
    monitored = {
        "train": train_set.unpenalised,
        "validation": train_set.scored_on(train_set.design.data.validation),
    }
    return EpochRunner(
        [Trial(train_set, problem, solver.replace(lr=lr), None) for lr in RATES],
        Monitor.of(train_set, monitored, [solver]),
        Trainer(tqdm(disable=True), checkpoints or Checkpoints()),
        "trials",
    )


def paths(checkpoints=None):
    train_set = TrainingSet(design_of(X, Y), None)
    solver = sj.LBFGS().planned(train_set.unpenalised)
    stop = solver.stopping_rule(train_set.unpenalised, 1e-10, None)
    stages = [
        [Job(train_set.problem(Strengths(l2=l2 * factor)), stop, solver) for factor in (1, 2, 3, 4)]
        for l2 in (0.1, 0.01)
    ]
    starts = [np.zeros((3, 5))] * 4
    return run_stages(stages, starts, "paths", checkpoints or Checkpoints(), tqdm(disable=True))


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "LONGEST_ROUND_SECONDS", 0)
    monkeypatch.setattr(rounds, "FIRST_SMALL_ROUND", 1)


@pytest.fixture(params=[1, 2, 5], ids="{} cores".format)
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: request.param)
    monkeypatch.setattr(worker_sizes, "LEAST_WORKER_OUTPUTS", 1)
    return request.param


def outcomes(runner, dropped=(), stop_at=None):
    while runner.live and runner.epoch != stop_at:
        EpochRunner.take_epoch([runner])
        if runner.epoch == 2 and dropped:
            runner.drop(dropped)
        runner.save()
    return runner.outcomes


@pytest.mark.slow
@pytest.mark.parametrize("compiling", [0, 1e10], ids=["new workers", "padded workers"])
def test_survivors_end_as_they_would_have_in_any_workers(compiling, cores, monkeypatch):
    monkeypatch.setattr(worker_sizes, "COMPILING_WORK", compiling)
    pruned = outcomes(trials(), dropped=[0, 2, 3])
    monkeypatch.setattr(threads, "cores", lambda: 1)
    whole = outcomes(trials())
    for place in range(len(RATES)):
        epochs, status = (6, sj.Status.FINISHED) if place in (1, 4) else (2, sj.Status.PRUNED)
        assert pruned[place].status == status
        np.testing.assert_allclose(pruned[place].history, whole[place].history[:epochs], rtol=1e-9)
    for place in (1, 4):
        np.testing.assert_allclose(pruned[place].theta, whole[place].theta, rtol=1e-9)
        assert pruned[place].objective == pytest.approx(whole[place].objective, rel=1e-9)


@pytest.mark.parametrize("epoch", ["last", "best"])
def test_trials_resume_after_dropping_on_another_number_of_cores(
    epoch, cores, tmp_path, monkeypatch
):
    monkeypatch.setattr(Checkpoints, "due", True)
    unbroken = outcomes(trials(epoch=epoch), dropped=[0, 2])
    outcomes(trials(Checkpoints(tmp_path), epoch=epoch), dropped=[0, 2], stop_at=4)
    monkeypatch.setattr(threads, "cores", lambda: 3)
    resumed = trials(Checkpoints(tmp_path), epoch=epoch)
    assert (resumed.live, resumed.epoch) == ([1, 3, 4], 4)
    jax.tree.map(
        lambda a, b: np.testing.assert_equal(vars(a), vars(b)), outcomes(resumed), unbroken
    )


@pytest.mark.slow
def test_paths_resume_within_a_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    unbroken, save, saved_steps = paths(), Checkpoints.save, []

    def save_and_stop_once(checkpoints, name, header, arrays):
        save(checkpoints, name, header, arrays)
        saved_steps.append(len(arrays.get("history", ())))
        if saved_steps[-1] == 4 and saved_steps.count(4) == 1:
            raise InterruptedError

    monkeypatch.setattr(Checkpoints, "save", save_and_stop_once)
    with pytest.raises(InterruptedError):
        paths(Checkpoints(tmp_path))
    before = len(saved_steps)
    resumed = paths(Checkpoints(tmp_path))
    assert saved_steps[before] == 5
    jax.tree.map(lambda a, b: np.testing.assert_equal(vars(a), vars(b)), resumed, unbroken)


def test_dropping_every_trial_ends_the_run():
    assert [len(one.history) for one in outcomes(trials(), range(5)).values()] == [2] * 5


def test_each_core_gets_a_worker_in_the_caller_s_contexts(cores, monkeypatch):
    seen, epoch_scores = [], worker.epoch_scores

    def spying(*inputs):
        seen.append((threading.current_thread(), jax.enable_x64.value))
        return epoch_scores(*inputs)

    monkeypatch.setattr(worker, "epoch_scores", spying)
    outcomes(trials(), stop_at=1)
    assert [has_float64 for _, has_float64 in seen] == [True] * cores
    assert all((thread is threading.current_thread()) == (cores == 1) for thread, _ in seen)


def test_only_the_leaves_that_differ_get_an_axis():
    problem, solver = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=0.1)), sj.SGD(optimizer="momentum")
    stop = solver.stopping_rule(problem, None, None)
    batch = Batch.of([Job(problem, stop, solver.replace(momentum=m)) for m in (0.1, 0.5)])
    assert sum(batch.varying) == 1
    assert batch.job.solver.momentum.tolist() == [0.1, 0.5]
    assert batch.job.problem.X is X
