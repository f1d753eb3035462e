"""Choosing a link's calibration and threshold, from its outputs for rows that did not train it."""

import dataclasses

import numpy as np
import scipy
from jaxtyping import Float

from softmax_jax.core.class_scores import best_cut
from softmax_jax.errors import InputError, spelled
from softmax_jax.models.intervals import RowValues, Sample
from softmax_jax.models.link import Link, Outputs

LEAST_SLOPE = 1e-6  # Calibrating never reverses the order of the rows.


def calibrated(link: Link, H: Outputs, y: np.ndarray, sample: Sample) -> Link:
    """The link with the slope and shift that make these targets likeliest.

    Two classes and each label get Platt's scaling. More classes get one slope and a shift each.
    """
    weights = sample.shares * sample.cases.sum()  # They add up to the number of cases.
    Y = _as_matrix(y, H.shape[1])
    if link.kind != "multilabel" and Y.shape[1] <= 2:
        _require_both_classes(Y[:, -1], weights, spelled("calibrate", True))
    if link.probabilities == "sigmoid":
        each = [_platt(H[:, j], Y[:, j], weights) for j in range(H.shape[1])]
        slope, shift = np.transpose(each)
    elif H.shape[1] == 2:
        one, of_second = _platt(H[:, 1] - H[:, 0], Y[:, 1], weights)
        slope, shift = np.full(2, one), np.array([0, of_second])
    else:
        smoothing = 2 / (weights.sum() + 2)
        one, shift = _likeliest(H, (1 - smoothing) * Y + smoothing / H.shape[1], weights, prior=1)
        slope = np.full(len(shift), one)
    return dataclasses.replace(link, slope=slope.tolist(), shift=shift.tolist())


def with_best_threshold(
    link: Link, H: Outputs, y: np.ndarray, weights: RowValues, metric: str
) -> Link:
    """The link with the threshold that is best for a metric, midway between two of these rows."""
    p = link.probabilities_of(H)[:, 1]
    truth = _as_matrix(y, H.shape[1])[:, -1]
    _require_both_classes(truth, weights, spelled("threshold", metric))
    cut = min(best_cut(p, truth, weights / weights.sum(), metric), 1)
    below = p[p < cut].max(initial=0)
    midway = (cut + below) / 2
    return dataclasses.replace(link, threshold=float(midway if midway > below else cut))


def _as_matrix(y: np.ndarray, outputs: int) -> Float[np.ndarray, "m c"]:
    if y.ndim == 2:
        return y
    return 1.0 * (y[:, None] == (np.arange(outputs) if outputs > 1 else 1))


def _require_both_classes(truth: RowValues, weights: RowValues, option: str) -> None:
    if not (weights @ truth and weights @ (1 - truth)):
        raise InputError(
            f"{option} needs both classes among the held-out rows, but they have only one. Hold "
            "out more rows, or cross-validate."
        )


def _platt(h: RowValues, truth: RowValues, weights: RowValues) -> tuple[float, float]:
    """Platt's slope and shift. His smoothed targets keep the slope finite."""
    positives, negatives = weights @ truth, weights @ (1 - truth)
    target = truth * (positives + 1) / (positives + 2) + (1 - truth) / (negatives + 2)
    slope, shift = _likeliest(np.c_[0 * h, h], np.c_[1 - target, target], weights, prior=0)
    return slope, float(shift[1] - shift[0])


def _likeliest(
    H: Outputs, Y: Outputs, weights: RowValues, prior: float
) -> tuple[float, Float[np.ndarray, " k"]]:
    """The slope and shifts for a softmax, with a normal prior of this precision on the shifts."""
    H = H - H.mean(axis=1, keepdims=True)
    centre = np.zeros(H.shape[1]) if prior else np.average(H, 0, weights)
    size = float(np.sqrt(np.average((H - centre) ** 2, 0, weights).mean())) or 1.0
    Z = (H - centre) / size
    shares = weights / weights.sum()
    prior = prior / weights.sum()

    def cost(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shift = unknowns[0], unknowns[1:]
        logs = scipy.special.log_softmax(slope * Z + shift, axis=1)
        excess = shares[:, None] * (np.exp(logs) - Y)
        value = prior * shift @ shift / 2 - shares @ np.sum(Y * logs, axis=1)
        return value, np.append(np.sum(excess * Z), excess.sum(axis=0) + prior * shift)

    bounds = [(LEAST_SLOPE * size, None)] + [(None, None)] * H.shape[1]
    start, tight = np.append(1.0, np.zeros(H.shape[1])), {"ftol": 1e-14, "gtol": 1e-9}
    found = scipy.optimize.minimize(
        cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=tight
    ).x
    return float(found[0] / size), found[1:] - found[0] / size * centre
