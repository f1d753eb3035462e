"""For unpenalised fits: which columns repeat others, and how sure each coefficient is."""

import numpy as np
from jaxtyping import Float

from softmax_jax.core.curvature import hessian
from softmax_jax.core.losses import LOSSES
from softmax_jax.data import hosts
from softmax_jax.data.dataset import row_blocks
from softmax_jax.search.compilation import compiled
from softmax_jax.search.fold import Fold
from softmax_jax.search.model import Model
from softmax_jax.search.result import Table

MOST_UNKNOWNS = 4000
ALIAS_TOLERANCE = 1e-9  # What is left of a column, relative to its length, beside earlier ones.
_hessian = compiled(hessian)


def relations(fold: Fold) -> dict[int, Float[np.ndarray, " d"]]:
    """For each column that is a combination of earlier ones, a change to a row of θ that sets
    it to −1 and leaves all outputs as they are. The intercept counts as the first column."""
    n, d = fold.unpenalised.features, fold.unpenalised.shape[1]
    weights = np.ones(len(fold.task.y)) if fold.weights is None else fold.weights
    R, roots = np.zeros((0, d)), np.sqrt(weights)
    for rows in row_blocks(np.broadcast_to(0, (len(roots), min(d, 256))), own=True):
        R = np.asarray(np.linalg.qr(np.vstack([R, roots[rows, None] * fold.design(rows)]), "r"))
    R = hosts.joined(R)
    basis, kept, aliased = np.zeros((len(R), len(R))), list[int](), list[int]()
    for column in [*range(n, d), *range(n)]:
        rest, Q = R[:, column], basis[: len(kept)]
        for _ in range(2):
            rest = rest - (Q @ rest) @ Q
        if np.linalg.norm(rest) <= ALIAS_TOLERANCE * np.linalg.norm(R[:, column]):
            aliased.append(column)
        else:
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(column)
    changes = -np.eye(d)[aliased]
    if aliased and kept:
        changes[:, kept] = np.linalg.lstsq(R[:, kept], R[:, aliased], rcond=None)[0].T
    return dict(zip(aliased, changes, strict=True))


def shortest(fold: Fold, theta: Float[np.ndarray, "k d"]) -> Float[np.ndarray, "k d"]:
    """Of all θ with the same outputs, the one that a vanishing L2 penalty would choose."""
    if not (found := relations(fold)):
        return theta
    n, changes = fold.unpenalised.features, np.array(list(found.values()))
    units = fold.scale / fold.penalised_scale
    amounts = np.linalg.lstsq((changes[:, :n] * units).T, (theta[:, :n] * units).T, rcond=None)[0]
    return theta - amounts.T @ changes


def with_inference(
    fold: Fold, theta: Float[np.ndarray, "k d"], optimal: bool, notes: list[str]
) -> tuple[Model, Table]:
    """The model with 0 for each column that repeats others, and its table of Wald statistics.

    Weights count as repeated rows. The statistics are left out unless θ is `optimal`.
    """
    task, found = fold.task, relations(fold)
    names, n = [*task.features.names, "intercept"], task.features.count
    for column, change in found.items():
        theta = theta + np.outer(theta[:, column], change)
        parts = [names[i] for i in np.flatnonzero(np.abs(change[:n]) > 1e-7) if i != column]
        what = f"an exact combination of {', '.join(parts[:8])}" if parts else "constant"
        notes.append(f"{names[column]!r} is {what}, so its coefficient is set to 0.")
    model = fold.model(theta)
    if not optimal or task.loss.name not in LOSSES:
        return model, []
    reference = int(task.loss.shift_invariant)
    if reference:
        notes.append(
            "The coefficient table compares each class with the reference class "
            f"{task.labels.names[0]!r}."
        )
    values = np.column_stack([model.coef, model.intercept])
    values = values[reference:] - reference * values[0]
    errors, freedom = _standard_errors(
        fold, theta, sorted(set(range(theta.shape[1])) - set(found)), model
    )
    order = [*range(task.features.count, theta.shape[1]), *range(task.features.count)]
    statistics = _wald(values[:, : theta.shape[1]], errors, freedom)
    return model, [
        {
            "output": output,
            "term": names[j],
            **{key: column[i, j] for key, column in statistics.items()},
        }
        for i, output in enumerate(task.labels.names[reference:])
        for j in order
    ]


def _standard_errors(
    fold: Fold, theta: Float[np.ndarray, "k d"], kept: list[int], model: Model
) -> tuple[Float[np.ndarray, "c d"], float]:
    """In the input's units, with NaN outside `kept`; and the degrees of freedom."""
    task, (k, d) = fold.task, theta.shape
    outputs = range(int(task.loss.shift_invariant), k)
    entries = np.array([c * d + j for c in outputs for j in kept])
    problem = fold.unpenalised.in_precision(np.float64)
    weights = np.ones(len(task.y)) if fold.weights is None else fold.weights
    information = np.asarray(_hessian(problem, theta, entries)) * weights.sum()
    size = np.sqrt(np.diag(information))
    covariance = (
        np.linalg.pinv(information / size / size[:, None], 1e-15, hermitian=True)
        / size
        / size[:, None]
    )
    # Row j says how coefficient j follows from a row of θ.
    to_input = np.diag(
        np.append(np.broadcast_to(fold.scale * task.features.divisor, task.features.count), 1)
    )[:d, :d]
    if fold.shift is not None:
        to_input[-1, :-1] = -fold.shift * fold.scale
    T, own = (
        to_input[np.ix_(kept, kept)],
        covariance.reshape(len(outputs), len(kept), len(outputs), len(kept)),
    )
    variances = np.full((len(outputs), d), np.nan)
    variances[:, kept] = [np.sum(T @ own[i, :, i] * T, axis=1) for i in range(len(outputs))]
    if task.labels.kind != "real":
        return np.sqrt(variances), np.inf
    freedom = weights.sum() - len(kept)
    outputs_by_block = model.output_blocks(task.data, [], own=True)
    squares = np.sum([weights[rows] @ (H - task.y[rows]) ** 2 for rows, H in outputs_by_block], 0)
    noise = hosts.summed(squares) / (freedom if freedom > 0 else np.nan)
    return np.sqrt(variances * noise[:, None]), freedom


def _wald(values: np.ndarray, errors: np.ndarray, freedom: float) -> dict[str, np.ndarray]:
    """z, two-sided p and the 95% interval: by Student's t, the normal at infinite freedom."""
    from scipy.special import stdtr, stdtrit

    with np.errstate(all="ignore"):
        z, reach = values / errors, stdtrit(min(freedom, 1e15), 0.975) * errors
    p = 2 * stdtr(min(freedom, 1e15), -np.abs(z))
    return {
        "coefficient": values,
        "standard_error": errors,
        "z": z,
        "p_value": p,
        "ci_low": values - reach,
        "ci_high": values + reach,
    }
