"""Screening: a path is first fitted loosely, and only the points that could win are fitted tightly.

A fit within a relative gap g of its optimum has outputs within about √g of the optimum's, in
relative terms, and so has its score. docs/mathematics.md gives the reasoning and the evidence.
"""

import math
from collections.abc import Callable, Sequence

from softmax_jax.core.certificate import certifiable
from softmax_jax.core.problem import Problem
from softmax_jax.runs.result import Row, Table
from softmax_jax.search.ranking import Ranking

SCREENED = "screened"  # The status of a fit that met a looser tolerance, and was left there.
LOOSE_TOLERANCES = (1e-2, 1e-4)
# A score may move by so many times √g of its size. One that counts errors moves in jumps.
SMOOTH_LEEWAY, ROUGH_LEEWAY = 0.5, 2.0
SMOOTH_METRICS = ("loss", "log_loss", "deviance")
STANDARD_ERRORS = 10  # The size of a score near 0 counts as this many standard errors.
# Multiplications in one pass for every point and fold. A smaller search is quick in any case.
LEAST_WORK = 1e8


def pays(problem: Problem, fits: int) -> bool:
    """Whether so many fits like this one are worth screening. Only a proven gap bounds a score."""
    work = fits * problem.pass_size
    return work >= LEAST_WORK and certifiable(problem) and not problem.loss.quadratic


def next_tolerance(reached: float, tol: float) -> float:
    """The tolerance to try after `reached`, on the way down to the user's `tol`."""
    return max([tol, *(loose for loose in LOOSE_TOLERANCES if loose < reached)])


def marked(trial: Row) -> Row:
    """The row of a trial that was fitted to a looser tolerance than the user's."""
    return trial | {"status": SCREENED} if trial["status"] == "converged" else trial


def leeway(row: Row, trials: Table, ranking: Ranking) -> float:
    """How far a candidate's score may still move."""
    loose = [trial for trial in trials if trial["status"] == SCREENED]
    if not loose:
        return 0
    gap = max(one["gap"] / abs(one["objective"]) if one["objective"] else 1 for one in loose)
    size = max(abs(row[ranking.column]), STANDARD_ERRORS * row["standard_error"])
    is_smooth = ranking.metric.name in SMOOTH_METRICS
    room = (SMOOTH_LEEWAY if is_smooth else ROUGH_LEEWAY) * math.sqrt(gap) * size
    return room if room > 0 else math.inf  # A score of exactly 0, or NaN, says nothing.


def undecided(
    ranking: Ranking, path: Sequence[Row], leeway_of: Callable[[Row], float]
) -> list[Row]:
    """The candidates on a path, simplest first, whose fits must be tightened next.

    Once there are none, both rules choose as they would among tight fits.
    """
    cost, best = ranking.cost, min(path, key=ranking.key)
    loose = [row for row in path if leeway_of(row)]
    if leeway_of(best):
        return [best]
    if rivals := [row for row in loose if not cost(row) - leeway_of(row) > cost(best)]:
        return rivals
    limit = cost(best) + best["standard_error"]
    within = next((row for row in path if cost(row) - leeway_of(row) <= limit), best)
    return [within] if cost(within) + leeway_of(within) > limit else []
