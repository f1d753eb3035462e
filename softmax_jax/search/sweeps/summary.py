"""A sweep's result: its winner, the noise around that, the best of each kind, and the edges."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.errors import spelled
from softmax_jax.fitting.fitting import epoch_gap
from softmax_jax.models.model import Model
from softmax_jax.runs.result import Result, Row, Table
from softmax_jax.scoring.measuring import standard_error
from softmax_jax.search.grid import edge_notes, edges
from softmax_jax.search.sweeps.standings import Standings

COMPARED = ("optimizer", "batch_size")


def summarised(standings: Standings, model: Model | None, notes: list[str]) -> Result:
    """The result of a sweep whose trials have all ended. `model` is that of the winner."""
    plan = standings.plan
    ranking = standings.plan.ranking
    row, trial, _ = standings.winner()
    trials = [one for own in standings.trials.values() for one in own]
    result = Result().adding(
        status=row["status"],
        trial_count=len(trials),
        diverged=sum(one["status"] == "diverged" for one in trials),
        notes=notes,
        model=model,
        curves=sorted(standings.curves, key=operator.itemgetter("trial")),
        trial_models=standings.models,
    )
    if model is None or row["status"] == "diverged":
        standardize = spelled("standardize", True)
        note = f"Every setting diverged. Use smaller learning rates, or {standardize}."
        entries = ranking.entries(standings.rows, trials, standings.history)
        return result.noting(note).adding(**entries, best_trial=trial["trial"])
    if row["status"] == "pruned":
        result = result.noting(
            "Every setting that went on diverged, so the model is one that was stopped."
        )
    train_set = plan.train_set(row)
    names = list(plan.settings[0])
    row_count = len(plan.design.y)
    theta = np.asarray(train_set.theta(model), train_set.unpenalised.dtype)
    noise = _noise(standings, row, theta)
    gap = epoch_gap(train_set.problem(Strengths.of(row)), theta)
    rows, within_noise = ranking.within_noise(standings.rows, noise)
    entries = ranking.entries(rows, trials, standings.history)
    sides = _edges_of(row, rows, names, row_count)
    scores = [name for name in row if name.startswith(f"{ranking.split}_")]
    return result.noting(*edge_notes(row, sides)).adding(
        **entries,
        **_best_of_each(entries["ranking"], names, row_count),
        best={name: row[name] for name in names},
        best_trial=trial["trial"],
        on_edge=list(sides),
        **{name: value for name, value in trial.items() if name != "trial"},
        **{f"mean_{name}": row[name] for name in scores},
        standard_error=noise,
        within_noise=within_noise,
        gap=gap,
        gap_kind=None if math.isnan(gap) else "duality gap",
    )


def _noise(standings: Standings, winner: Row, theta: Theta) -> float:
    """The standard error of the winner's score. A score on the training rows has none."""
    plan, trials = standings.plan, standings.trials[standings.plan.place_of(winner)]
    if (validation := standings.monitor.monitored.get("validation")) is None:
        return math.nan
    over_seeds = plan.ranking.standard_error(trials) if len(plan.seeds) > 1 else 0
    return math.hypot(standard_error(plan.train_set(winner), validation, theta), over_seeds)


def _edges_of(best: Row, ranking: Table, axes: Sequence[str], rows: int) -> dict[str, str]:
    """The axes on which a setting is at an end of its optimizer's grid, each with that end."""
    alike = [row for row in ranking if row["optimizer"] == best["optimizer"]]
    grid = {
        name: list({row[name] for row in alike} - {None}) for name in axes if best[name] is not None
    }
    return edges(best, grid, rows)


def _best_of_each(ranking: Table, axes: Sequence[str], rows: int) -> dict[str, Table]:
    """The best setting for each optimizer and for each batch size, each with its own edge note.

    `ranking` has the best setting first.
    """
    tables = {}
    for name in COMPARED:
        best: dict[object, Row] = {}
        for row in ranking:
            best.setdefault(row[name], row)
        table = []
        for row in best.values():
            others = [axis for axis in axes if axis != name and row["status"] != "diverged"]
            sides = _edges_of(row, ranking, others, rows)
            ends = ", ".join(f"the {side} {axis}" for axis, side in sides.items())
            table.append({name: row[name]} | row | {"note": ends and f"on the edge: {ends}"})
        if len(table) > 1:
            tables[f"best_by_{name}"] = table
    return tables
