"""The runner of stochastic solvers. It takes trials through their epochs, on all cores."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float

from softmax_jax.engine import outcome, snapshots, worker_sizes
from softmax_jax.engine.monitor import Monitor, Trial
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.engine.worker import Worker
from softmax_jax.runtime import threads
from softmax_jax.runtime.placement import on_device, trial_devices
from softmax_jax.solvers.loop import Batch, Job, Run, concatenated, members_of
from softmax_jax.solvers.stopping import Status, highest_sane


class EpochRunner:
    """A batch of trials that share their minibatches, split among a worker for each core.

    Args:
        name: The name of its checkpoint.
        width: The trials are padded to this number, to share the programs of a larger batch.
        survivors: How many will go on after the first `drop`, if there is to be one.

    Attributes:
        live: The places of the trials that have not ended.
        outcomes: How the others ended, by their places.
    """

    def __init__(
        self,
        trials: Sequence[Trial],
        monitor: Monitor,
        trainer: Trainer,
        name: str,
        width: int = 0,
        survivors: int = 0,
    ) -> None:
        self.monitor, self.trainer, self.name = monitor, trainer, name
        problem, solver = trials[0].problem, trials[0].solver
        stop = solver.stopping_rule(problem, None, None)
        recorder = monitor.curves.recorder(solver)
        self._jobs = [
            Job(problem, stop.replace(metrics=train_set.design.metrics), solver, recorder)
            for train_set, problem, solver, _ in trials
        ]
        self.limit = int(stop.limit)
        self.is_threaded = worker_sizes.suits_threads(problem)
        self.live = list(range(len(trials)))
        self.outcomes = dict[int, Outcome]()
        width = max(width, len(trials))
        self._alone = width == 1
        self._worker_size = worker_sizes.first_size(problem, width, survivors)
        self._batch = Batch(self._jobs[0]) if self._alone else Batch.of(self._jobs)
        self._monitored = on_device(list(monitor.monitored.values()))
        self._history: list[Float[np.ndarray, "trials columns"]] = []
        zero = np.zeros(problem.shape, problem.dtype)
        # Each trial's start. If the best epoch is kept, its weights then take that place.
        self._thetas = np.array([zero if t.start is None else t.start for t in trials], zero.dtype)
        self._keeps_best = monitor.options.epoch == "best"
        self._best_costs = np.full(len(trials), np.nan)
        self._workers: list[Worker] = []
        self._work_shown = 0
        if not self._restore():
            self._form_workers()

    @property
    def epoch(self) -> int:
        """How many epochs the live trials have been through."""
        return len(self._history)

    @staticmethod
    def take_epoch(runners: Sequence["EpochRunner"]) -> None:
        """Take all workers of some runners through their next epoch."""
        blanks = [
            np.full((len(one._jobs), outcome.FIRST_SCORE + len(one.monitor.columns)), np.nan)
            for one in runners
        ]
        by_runner = [
            [functools.partial(one._train, worker, rows) for worker in one._workers]
            for one, rows in zip(runners, blanks, strict=True)
        ]
        # Workers of different runners come first, so that their programs compile side by side.
        tasks = [task for turn in itertools.zip_longest(*by_runner) for task in turn if task]
        threads.run_together(tasks, all(one.is_threaded for one in runners))
        for one, rows in zip(runners, blanks, strict=True):
            one._end_epoch(rows)

    def history_of(self, place: int) -> Float[np.ndarray, "epochs columns"]:
        """A trial's history so far, whether or not it has ended."""
        if place in self.outcomes:
            return self.outcomes[place].history
        return np.array([rows[place] for rows in self._history], float)

    def latest(self, place: int) -> Float[np.ndarray, " columns"]:
        """A trial's row of history for the latest epoch."""
        return self._history[-1][place]

    def drop(self, places: Collection[int]) -> None:
        """End some trials as `pruned`. The others form new workers, and end as they would have.

        The history has their scores already, so the dropped trials get no check.
        """
        run = self._live_run()
        ceilings = highest_sane(run.progress)
        for place, ended, ceiling in zip(self.live, self._outcomes(run), ceilings, strict=True):
            if place in places:
                kept = self.monitor.kept_epoch(ended.history)
                is_sane = ended.history[kept, outcome.FIRST_SCORE] <= ceiling
                status = Status.PRUNED if is_sane else Status.DIVERGED
                self.outcomes[place] = ended.replace(objective=np.nan, status=status)
        staying = [i for i, place in enumerate(self.live) if place not in places]
        self.live = [self.live[i] for i in staying]
        self._worker_size = worker_sizes.size_after_pruning(
            self._jobs[0].problem, self._worker_size, len(self.live), self.limit - self.epoch
        )
        self._form_workers(members_of(run, np.array(staying, int)))

    def save(self) -> None:
        """Show the progress, and write a checkpoint if one is due or all trials have ended."""
        checkpoints = self.trainer.checkpoints
        self._show()
        many_have_ended = not self.live and not self._alone
        if checkpoints.folder is None or not (checkpoints.due or many_have_ended):
            return
        arrays = snapshots.packed_outcomes(list(self.outcomes.values()))
        arrays["history"] = np.array(self._history)
        if self.live:
            arrays |= snapshots.packed_run(self._live_run())
        if self.live and self._keeps_best:
            arrays |= {"best_costs": self._best_costs, "best_thetas": self._thetas}
        header = {"live": self.live, "ended": list(self.outcomes), "worker_size": self._worker_size}
        checkpoints.save(self.name, header, arrays)

    def _form_workers(self, run: Run | None = None) -> None:
        """Share out the live trials, and their runs if they have begun."""
        count, size, self._workers = len(self.live), self._worker_size, []
        size += 0 if self._alone else -size % trial_devices()
        # The last trial is repeated as padding.
        shares = np.minimum(np.arange(math.ceil(count / size) * size), count - 1).reshape(-1, size)
        for own in shares:
            worker = Worker(self._batch, np.array(self.live)[own], self._jobs[0], self._monitored)
            self._workers.append(worker)
            if run is not None:
                worker.resume(members_of(run, own))

    def _train(self, worker: Worker, rows: Float[np.ndarray, "trials columns"]) -> None:
        """Have a worker take an epoch, and write the rows of its trials. This runs on a thread."""
        places = worker.places
        if not self._history:
            worker.start(self._thetas[places])
        rows[places] = measured = worker.take_epoch()
        if self._keeps_best:
            costs = self.monitor.costs(measured)
            is_better = ~(costs >= self._best_costs[places])  # A first epoch always is.
            self._best_costs[places[is_better]] = costs[is_better]
            self._thetas[places[is_better]] = worker.thetas()[is_better]
        if self.epoch + 1 == self.limit:
            worker.check(self._thetas[places] if self._keeps_best else None)

    def _end_epoch(self, rows: Float[np.ndarray, "trials columns"]) -> None:
        self._history.append(rows)
        if self.epoch == self.limit:
            self.outcomes |= dict(zip(self.live, self._outcomes(self._live_run()), strict=True))
            self.live, self._workers = [], []

    def _live_run(self) -> Run:
        """The runs of the live trials, on the host."""
        return members_of(
            concatenated([worker.saved() for worker in self._workers]), slice(len(self.live))
        )

    def _outcomes(self, run: Run) -> list[Outcome]:
        """The outcomes of the live trials, as they stand."""
        thetas = self._thetas[self.live] if self._keeps_best else np.asarray(run.state.theta)
        histories = np.array(self._history, float).swapaxes(0, 1)[self.live]
        curves = list(map(np.asarray, run.curves))
        return outcome.outcomes_of(thetas, run.progress, list(histories), curves)

    def _show(self) -> None:
        """The bar counts epochs, of which an ended trial has none left."""
        work = len(self.outcomes) * self.limit + len(self.live) * self.epoch
        self.trainer.bar.update(work - self._work_shown)
        self._work_shown = work

    def _restore(self) -> bool:
        """Take up the checkpoint, if there is one."""
        if (saved := self.trainer.checkpoints.load(self.name)) is None:
            return False
        header, arrays = saved
        self.live, self._history = header["live"], list(arrays["history"])
        self.outcomes = dict(zip(header["ended"], snapshots.unpacked_outcomes(arrays), strict=True))
        self._worker_size = header["worker_size"]  # Another size could round differently.
        if "best_costs" in arrays:
            self._best_costs[:], self._thetas[:] = arrays["best_costs"], arrays["best_thetas"]
        self._form_workers()
        if self.live:
            worker = self._workers[0]
            run = snapshots.unpacked_run(worker.layout(self._thetas[worker.places]), arrays)
            self._form_workers(snapshots.on_host(run))
        self._show()
        return True
