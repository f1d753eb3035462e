"""The runner pauses between rounds, drops members, and resumes from one kind of checkpoint."""

import jax
import numpy as np
import pytest
from tqdm import tqdm

import softmax_jax as sj
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.solvers.loop import Batch, Job
from softmax_jax.training import runner as runner_module
from softmax_jax.training.design import Strengths
from softmax_jax.training.fold import Fold
from softmax_jax.training.runner import Runner
from softmax_jax.training.trainer import Trainer
from tests.samples import classes, design_of

X, Y = classes()
pytestmark = pytest.mark.usefixtures("x64")


def trials(checkpoints=None):
    solver = sj.SGD(batch_size=10, epochs=6, optimizer="adam")
    fold = Fold(design_of(X, Y), solver)
    runs = [
        (fold.problem(Strengths(l2=0.1)), solver.replace(lr=lr)) for lr in (0.01, 0.03, 0.1, 0.3)
    ]
    trainer = Trainer(tqdm(disable=True), checkpoints or Checkpoints())
    metrics, start = [fold.design.metrics] * 4, np.zeros((3, 5))
    return trainer.epochs(
        runs, metrics, [start] * len(runs), None, "trials", watched=[fold.unpenalised]
    )


def paths(checkpoints=None):
    fold, solver = Fold(design_of(X, Y), None), sj.LBFGS()
    stop = solver.stopping_rule(fold.unpenalised, 1e-10, None)
    stages = [
        [Job(fold.problem(Strengths(l2=l2 * factor)), stop, solver) for factor in (1, 2, 3, 4)]
        for l2 in (0.1, 0.01)
    ]
    starts = [np.zeros((3, 5))] * 4
    return Runner(stages, starts, "paths", checkpoints or Checkpoints(), tqdm(disable=True))


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(runner_module, "LONGEST_ROUND_SECONDS", 0)
    monkeypatch.setattr(runner_module, "FIRST_SMALL_ROUND", 1)


def drop_at_step_two(runner, stop_at=None):
    for _ in runner.rounds():
        if len(runner.history) == 2 and len(runner.position.live) == 4:
            runner.drop([0, 2])
        if len(runner.history) == stop_at:
            break
    return runner.outcomes


@pytest.mark.parametrize("make", [trials, pytest.param(paths, marks=pytest.mark.slow)])
def test_survivors_end_as_they_would_have_and_the_dropped_say_where_they_stood(make):
    whole, pruned = make().finish(), drop_at_step_two(make())
    for member in (1, 3):
        assert [one.status for one in pruned[member]] == [one.status for one in whole[member]]
        assert pruned[member][-1].objective == pytest.approx(whole[member][-1].objective, rel=1e-9)
    for member in (0, 2):
        (outcome,) = pruned[member]
        assert outcome.status == sj.Status.PRUNED
        np.testing.assert_array_equal(outcome.history, whole[member][0].history[:2])
        assert make is trials or outcome.objective > whole[member][0].objective


@pytest.mark.parametrize("make", [trials, pytest.param(paths, marks=pytest.mark.slow)])
def test_a_runner_resumes_after_dropping(make, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", True)
    unbroken = drop_at_step_two(make())
    drop_at_step_two(make(Checkpoints(tmp_path)), stop_at=4)
    resumed = make(Checkpoints(tmp_path))
    next(rounds := resumed.rounds())
    assert (resumed.position.live, len(resumed.history)) == ([1, 3], 4)
    list(rounds)
    jax.tree.map(lambda a, b: np.testing.assert_equal(vars(a), vars(b)), resumed.outcomes, unbroken)


def test_dropping_every_member_ends_the_run():
    runner = trials()
    for _ in runner.rounds():
        runner.drop(range(4))
    assert [len(outcome.history) for (outcome,) in runner.outcomes] == [1] * 4


def test_only_the_leaves_that_differ_get_an_axis():
    problem, solver = sj.Problem(X, Y, 3, penalty=sj.Penalty(l2=0.1)), sj.SGD(optimizer="momentum")
    stop = solver.stopping_rule(problem, None, None)
    batch = Batch.of([Job(problem, stop, solver.replace(momentum=m)) for m in (0.1, 0.5)])
    assert sum(batch.varying) == 1
    assert batch.job.solver.momentum.tolist() == [0.1, 0.5]
    assert batch.job.problem.X is X
