"""How a sweep's trials are packed into batches, and how those go through their epochs together."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from softmax_jax.runs.result import Row, Table
from softmax_jax.runtime.placement import batch_budget
from softmax_jax.search import pruning
from softmax_jax.search.ranking import Ranking
from softmax_jax.solvers import StochasticSolver
from softmax_jax.training.epochs import Watcher
from softmax_jax.training.fold import Fold
from softmax_jax.training.runner import Runner

# What one trial keeps in memory: copies of θ, without and with an optimizer's state, and of a
# block's outputs.
PLAIN_COPIES, STATEFUL_COPIES, OUTPUT_COPIES = 4, 8, 3


@dataclasses.dataclass(frozen=True)
class Heat:
    """Settings that share a program, under some seeds. They are pruned against each other.

    Attributes:
        solver: That of the first setting.
        width: How many trials a batch has room for. There is a batch for each seed.
        trials: For each seed, a row per setting with the trial's number, setting and seed.
        contested: Whether its worse settings are to be stopped early.
    """

    solver: StochasticSolver
    width: int
    trials: list[Table]
    contested: bool


def heats(
    fold: Fold,
    solver: StochasticSolver,
    settings: Table,
    seeds: Sequence[int],
    first: int,
    prune: bool,
) -> Iterator[Heat]:
    """Settings that can share a program, in equal parts that fit in memory.

    Trials are numbered from `first`. To be pruned, a part must have all its seeds in memory at
    once, and is spread over the whole grid.
    """
    width = batch_width(fold, solver, len(settings), len(seeds) if prune else 1)
    count = math.ceil(len(settings) / width)
    for i in range(count):
        part = settings[i::count] if prune else settings[i * width : (i + 1) * width]
        trials = []
        for seed in seeds:
            trials.append([{"trial": n, **one, "seed": seed} for n, one in enumerate(part, first)])
            first += len(part)
        for together in [trials] if prune else [[one] for one in trials]:
            yield Heat(solver, width, together, prune)


def batch_width(fold: Fold, solver: StochasticSolver, trials: int, batches: int = 1) -> int:
    """How many trials train at once: all, or equal parts that fit the memory budget."""
    problem = fold.unpenalised
    rows = max(problem.block_rows(), min(solver.batch_size or 0, problem.rows))
    outputs = OUTPUT_COPIES * rows * problem.outputs * problem.dtype.itemsize
    each = batches * _state_bytes(fold, solver) + outputs
    fitting = max(1, batch_budget(fold.design.max_memory) // each)
    return math.ceil(trials / math.ceil(trials / fitting))


def waves(fold: Fold, all_heats: Iterable[Heat]) -> Iterator[list[Heat]]:
    """As many heats at a time as can keep their weights in memory."""
    wave, size, budget = list[Heat](), 0, batch_budget(fold.design.max_memory)
    for heat in all_heats:
        own = heat.width * len(heat.trials) * _state_bytes(fold, heat.solver)
        if wave and size + own > budget:
            yield wave
            wave, size = [], 0
        wave.append(heat)
        size += own
    if wave:
        yield wave


def train_together(
    wave: Sequence[tuple[Heat, list[Runner]]],
    watcher: Watcher,
    ranking: Ranking,
    report: Callable[[Table], None],
) -> None:
    """Take every runner through one epoch after another, reporting and pruning in between."""
    rounds = {runner: runner.rounds() for _, runners in wave for runner in runners}
    for epoch in range(1, max(runner.limit for runner in rounds) + 1):
        rows: Table = []
        for heat, runners in wave:
            for trials, runner in zip(heat.trials, runners, strict=True):
                # A runner that was resumed may be ahead of the others.
                if not runner.finished and len(runner.history) < epoch <= runner.limit:
                    next(rounds[runner])
                    rows += _latest(trials, runner, heat.solver, watcher)
        report(rows)
        for heat, runners in wave:
            if heat.contested and epoch in pruning.rungs(runners[0].limit):
                pruning.prune(runners, epoch, watcher, ranking)
    for remaining in rounds.values():
        list(remaining)


def _latest(trials: Table, runner: Runner, solver: StochasticSolver, watcher: Watcher) -> list[Row]:
    measured = zip(runner.position.live, runner.history[-1], strict=False)  # The rest is padding.
    return [trials[i] | watcher.row(solver, len(runner.history), row) for i, row in measured]


def _state_bytes(fold: Fold, solver: StochasticSolver) -> int:
    copies = PLAIN_COPIES if getattr(solver, "optimizer", None) == "sgd" else STATEFUL_COPIES
    return copies * math.prod(fold.unpenalised.shape) * fold.unpenalised.dtype.itemsize
