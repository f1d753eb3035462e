"""Paths of penalties: where one begins, and how each fit starts from the one before it."""

import itertools
from collections.abc import Sequence

import numpy as np

from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.design.coordinates import Theta
from softmax_jax.design.design import Strengths
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.outcome import Outcome
from softmax_jax.engine.trainer import Trainer
from softmax_jax.errors import POSITIVE, InputError, spelled, within
from softmax_jax.fitting.fitting import fit_model, result_of
from softmax_jax.fitting.unpenalised import least_norm
from softmax_jax.runs.checkpoints import Checkpoints
from softmax_jax.runs.result import Result
from softmax_jax.runtime.compilation import compiled
from softmax_jax.solvers import ProximalNewton, Solver, choose

# A penalty that makes zeros runs from λmax down to this share of it, in this many points.
TALL_RATIO, WIDE_RATIO, SPARSE_COUNT = 1e-3, 1e-2, 20
# Any other starts at this many times the features' mean variance, where the weights are near 0.
TOP_VARIANCES, SMOOTH_RATIO, POINTS_PER_DECADE, MOST_SMOOTH_COUNT = 10, 1e-6, 2, 40
ABOVE = 1 + 1e-9  # So that rounding leaves every weight 0 at λmax.
_loss_and_gradient = compiled(Problem.loss_and_gradient)
_value, _prox = compiled(Penalty.value), compiled(Penalty.prox)


def automatic_path(
    train_set: TrainingSet,
    trainer: Trainer,
    mix: Strengths,
    count: int | None,
    reach: float | None = None,
) -> list[Strengths]:
    """Multiples of `mix` in equal ratios, strongest first, down to `reach` times the strongest."""
    within("count", 1 if count is None else count, 1, 10_000, whole=True)
    if reach is not None:
        within("reach", reach, POSITIVE, 1)
    train_set = train_set if train_set.conditioned else TrainingSet(train_set.design, None)
    design = train_set.design
    if mix.strength:
        top, makes_zeros = _top_strength(train_set, trainer)
    elif mix.l1:  # L1 has the unit of the target, and L2 none.
        mix = mix._replace(l1=mix.l1 * design.target_scale)
        top, makes_zeros = _largest_useful_l1(train_set, trainer) / mix.l1, True
    else:
        top, makes_zeros = TOP_VARIANCES * _variances(train_set).mean(), False
        if design.loss.counts:  # The curvature of their loss is their mean.
            top *= np.average(design.y.mean(axis=1), weights=train_set.weights)
    if makes_zeros:
        tall = train_set.row_weights.sum() > design.features.count
        reach, count = reach or (TALL_RATIO if tall else WIDE_RATIO), count or SPARSE_COUNT
    else:
        # If a few columns dominate the mean variance, the path must go on to suit the others.
        variances = _variances(train_set)
        typical = np.median(variances[variances > 0]) / variances.mean() if variances.any() else 1
        reach = reach or SMOOTH_RATIO * min(1, 10 * typical)
        count = count or min(1 + round(-POINTS_PER_DECADE * np.log10(reach)), MOST_SMOOTH_COUNT)
    top = top or 1  # At 0 the features explain nothing, and every penalty gives the same model.
    sizes = np.geomspace(top, top * reach, count).tolist()
    return [Strengths(*(share * size for share in mix)) for size in sizes]


def _largest_useful_l1(train_set: TrainingSet, trainer: Trainer) -> float:
    """λmax: the weakest L1 penalty under which every penalised weight is 0."""
    factors = train_set.design.factors
    if not factors.any():
        raise InputError("Every penalty factor is 0, so there is no penalty to vary.")
    pull = np.abs(_null_gradient(train_set, trainer)).max(axis=0)
    return float(np.max(pull[factors > 0] / factors[factors > 0])) * ABOVE


def solve_path(
    train_sets: Sequence[TrainingSet],
    path: Sequence[Strengths],
    solver: Solver | None,
    trainer: Trainer,
    name: str,
    starts: Sequence[Theta | None],
) -> list[tuple[Solver, list[Outcome]]]:
    """For each penalty, in the order given, the solver and the outcome on each training set."""
    order = sorted(range(len(path)), key=lambda i: (-sum(path[i]), i))
    found: dict[int, tuple[Solver, list[Outcome]]] = {}
    # A term that is absent is compiled away, so a 0 starts a stretch of its own.
    stretches = itertools.groupby(order, lambda i: tuple(map(bool, path[i])))
    for number, (_, members) in enumerate(stretches):
        points = list(members)
        problems = [[train_set.problem(path[i]) for i in points] for train_set in train_sets]
        method = solver or choose(problems[0][0])
        first, centred = problems[0][0], train_sets[0].design.centre is not None
        needs_null = first.penalty.has_regulariser_prox or (centred and first.penalty.has_kinks)
        if starts[0] is None and needs_null:
            # From any other point, the weights at λmax would only come close to 0.
            starts = [_null_model(train_set, trainer) for train_set in train_sets]
        elif starts[0] is None:
            starts = [one.best_start(own[0]) for one, own in zip(train_sets, problems, strict=True)]
        stretch = f"{name}-{number}"
        if any(least_norm.is_underdetermined(train_set, first) for train_set in train_sets):
            solved = []
            for i, train_set in enumerate(train_sets):
                fit, _ = least_norm.solve(train_set, method, trainer, f"{stretch}-{i}", starts[i])
                solved.append([fit] * len(points))
        else:
            solved = trainer.paths(problems, method, stretch, starts)
        starts = [np.nan_to_num(own[-1].theta) for own in solved]
        found |= {i: (method, [own[place] for own in solved]) for place, i in enumerate(points)}
    return [found[i] for i in range(len(path))]


def fit_path(
    train_set: TrainingSet, path: Sequence[Strengths], solver: Solver | None, trainer: Trainer
) -> list[Result]:
    """A result for each penalty."""
    penalised = [strengths for strengths in path if any(strengths)]
    solved = solve_path([train_set], penalised, solver, trainer, "path", [None])
    results = {
        strengths: result_of(train_set, strengths, method, outcome)
        for strengths, (method, (outcome,)) in zip(penalised, solved, strict=True)
    }
    return [
        results.get(strengths) or fit_model(train_set, strengths, solver, trainer)
        for strengths in path
    ]


def _variances(train_set: TrainingSet) -> np.ndarray:
    """Those of the features as the penalty sees them."""
    return (train_set.moments[1] * train_set.coordinates.penalty_scale) ** 2


def _null_model(train_set: TrainingSet, trainer: Trainer) -> Theta:
    """The best θ whose penalised weights are all 0."""
    # Any L1 penalty above λmax leaves that model, and shares the program of a lasso path.
    problem, design = train_set.problem(Strengths(l1=1e100)), train_set.design
    problem = problem.replace(penalty=problem.penalty.replace(bounds=None))
    shifted = problem.offset is not None or problem.origin is not None
    if design.loss.quadratic and not problem.penalty.free and not shifted:
        # The answer is the mean target, which saves compiling a second solver.
        theta = np.zeros(problem.shape)
        theta[:, problem.features :] = np.average(train_set.y, 0, train_set.weights)[:, None]
        return theta
    exact = trainer.replace(tol=1e-13, max_iterations=None, checkpoints=Checkpoints())
    theta = exact.solve(problem, ProximalNewton(), "null", None).theta
    trainer.bar.update(-1)
    return theta


def _null_gradient(train_set: TrainingSet, trainer: Trainer) -> np.ndarray:
    """The loss's gradient at the null model, in the penalty's units."""
    problem = train_set.problem(Strengths(l1=1e100))
    theta = _null_model(train_set, trainer)
    gradient = np.asarray(_loss_and_gradient(problem.in_precision(np.float64), theta)[1])
    return gradient[:, : problem.features] / train_set.coordinates.weight_unit


def _top_strength(train_set: TrainingSet, trainer: Trainer) -> tuple[float, bool]:
    """Where a regulariser's path begins, and whether it is like a norm, which has a λmax."""
    penalty = Penalty(regulariser=train_set.design.regulariser)
    descent = -_null_gradient(train_set, trainer)
    at_zero = float(_value(penalty, 0 * descent))

    def rise(W: np.ndarray) -> float:
        return float(_value(penalty, W)) - at_zero

    if not descent.any():
        return 0, True
    # The weights at the top of an L2 path, and the strength at which R balances the loss there.
    W = descent / (TOP_VARIANCES * _variances(train_set).mean())
    if not 0 < rise(W) < np.inf:
        raise InputError(f"This regulariser has no automatic grid. Give {spelled('strength')}.")
    balance = float(np.sum(descent * W)) / rise(W)
    if not penalty.has_regulariser_prox or not np.isclose(rise(2 * W), 2 * rise(W)):
        return balance, False
    # λmax is the shortest step after which prox leaves nothing that R would penalise.
    low, high = balance / 2, balance * 1e6
    while high > low * ABOVE:
        middle = np.sqrt(low * high)
        gone = rise(np.asarray(_prox(penalty, descent, middle))) <= 1e-12 * rise(descent)
        low, high = (low, middle) if gone else (middle, high)
    return float(high) * ABOVE, True
