"""Where a hand-written gradient is most wrong, and what kind of mistake that looks like."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.fitting.gradcheck.slips import Slip, Slopes, slip_in_mean

Gradient = Float[np.ndarray, "r k"]  # A row per example, or for a batch a row per feature.
CLOSE = 1e-5  # Of the largest true entry. Entries that differ by less are equal.


@dataclasses.dataclass(frozen=True)
class Mistake:
    """The entry in which a gradient is furthest from the true one.

    Attributes:
        example: Its row in the data, counted from 1. None for the gradient of a batch.
        target: That example's target.
        output: Its place in h, which is its column in Θ, counted from 0.
        at: That output's value, or for a batch that weight's.
        found: What the gradient gives there.
        expected: What autodiff gives or, where that cannot be used, finite differences.
        kind: A usual slip: "no 1/m", "wrong divisor", "transpose", "missing one-hot",
            "missing target", "wrong axis", "logits", "not normalised" or "sigmoid". Otherwise
            "sign", "factor", "one output", "one class", "own class", "other classes",
            "not finite", "large outputs" or "other".
        explanation: The kind, as a sentence.
        feature: For the gradient of a batch, the entry's row in Θ, counted from 0.
    """

    example: int | None
    target: Any
    output: int
    at: float
    found: float
    expected: float
    kind: str
    explanation: str
    feature: int | None = None

    def __str__(self) -> str:
        if self.kind == "transpose":  # No single entry is to blame.
            return self.explanation
        entry = f"Θ[{self.feature}, {self.output}]. At {self.at:.6g}"
        if self.example is not None:
            entry = (
                f"output {self.output} of example {self.example:,}, whose target is "
                f"{self.target!r}. At h = {self.at:.6g}"
            )
        return (
            f"The worst entry is {entry} the gradient gives {self.found:.6g}, where "
            f"{self.expected:.6g} is right. {self.explanation}"
        )


def seen_only_at(weights: str, mistake: Mistake) -> Mistake:
    """A mistake, explained in the light of the only kind of weights that has shown it."""
    if weights == "extreme":
        explanation = (
            "It is right for ordinary outputs, and only large ones upset the loss or its gradient. "
            "If it takes exponentials, subtract the largest output of each example first."
        )
        return dataclasses.replace(mistake, kind="large outputs", explanation=explanation)
    if weights == "zero":
        kink = "It fails only at zero outputs, where the loss may have a kink."
        return dataclasses.replace(mistake, explanation=f"{mistake.explanation} {kink}")
    return mistake


def worst_entry(found: Gradient, expected: Gradient) -> tuple[int, int] | None:
    """The row and the column where two gradients differ most, or None if they agree."""
    if not _wrong(found, expected).any():
        return None
    errors = np.nan_to_num(abs(found - expected), nan=np.inf)
    return divmod(int(errors.argmax()), errors.shape[1])


def kind_in_examples(
    found: Slopes, expected: Slopes, slips: Sequence[Slip], y: np.ndarray, classes: tuple[Any, ...]
) -> tuple[str, str]:
    """A `Mistake`'s kind and explanation. `y` has class numbers if there are classes."""
    wrong, (m, k) = _wrong(found, expected), found.shape
    if named := _kind(found, expected, slips, classes, m, of_batch=False):
        return named
    if not classes or y.size > m or (y % 1).any():
        return "other", "The error is not a sign, a constant factor or confined to one output."
    y = y.ravel().astype(int)
    if len(affected := np.unique(y[wrong.any(axis=1)])) == 1 < len(np.unique(y)):
        return "one class", f"It is wrong only for examples of the class {classes[affected[0]]!r}."
    own = y[:, None] == np.arange(k)
    if len(classes) == k and not wrong[~own].any():
        return "own class", "It is wrong only in the output of each example's own class."
    if len(classes) == k and not wrong[own].any():
        return "other classes", "It is right only in the output of each example's own class."
    return "other", "The error is not a sign, a constant factor or confined to one class."


def kind_in_batch(
    found: Float[np.ndarray, "r c"],
    expected: Float[np.ndarray, "n k"],
    slips: Sequence[Slip],
    m: int,
    classes: tuple[Any, ...],
) -> tuple[str, str]:
    """The same for the gradient in Θ of the mean loss of m examples."""
    as_given, turned = (
        _kind(one, expected, slips, classes, m, of_batch=True)
        if one.shape == expected.shape
        else None
        for one in (found, found.T)
    )
    if found.shape == expected.shape and (as_given or not turned):
        other = "The error is not a sign, a constant factor, a usual slip or in one output alone."
        return as_given or ("other", other)
    explanation = (
        "It is transposed. The gradient is laid out as Θ is, with a row per feature and a column "
        "per output. Write X.T @ G, not G.T @ X, where G has each example's gradient as a row."
    )
    if _wrong(found.T, expected).any():
        explanation += f" That is not all. {turned[1] if turned else 'Its values are wrong too.'}"
    return "transpose", explanation


def _kind(
    found: Gradient,
    expected: Gradient,
    slips: Sequence[Slip],
    classes: tuple[Any, ...],
    m: int,
    of_batch: bool,
) -> tuple[str, str] | None:
    """The kinds that the gradients of examples and of a batch have in common."""
    rows, k = found.shape

    def scaled_by(factor: float) -> tuple[str, str]:
        if np.isclose(factor, -1, rtol=CLOSE):
            return "sign", "The sign is wrong in every entry. Return the uphill direction."
        if of_batch and (named := slip_in_mean(abs(factor), m, rows, k)):
            return named[0], f"{named[1]} The sign is wrong too." if factor < 0 else named[1]
        sizes = {k: "the number of outputs", m: "the number of examples"}
        hints = [f", which is {name}" for size, name in sizes.items() if np.isclose(factor, size)]
        hints += [
            f", or one over {name}" for size, name in sizes.items() if np.isclose(factor, 1 / size)
        ]
        hint = hints[0] if hints else ""
        return "factor", f"Every entry is the right one times the factor {factor:.6g}{hint}."

    if not np.isfinite(found).all():
        return "not finite", "It is not finite in some entries."
    if not found.any():
        return "factor", "It is 0 in every entry."
    if factor := _factor(found, expected):
        return scaled_by(factor)
    for kind, explanation, gradient in slips:
        if factor := _factor(found, gradient):
            also = "" if np.isclose(factor, 1) else f" That is not all. {scaled_by(factor)[1]}"
            return kind, explanation + also
    if k > 1 and len(outputs := np.flatnonzero(_wrong(found, expected).any(axis=0))) == 1:
        name = f", that of the class {classes[outputs[0]]!r}," if len(classes) == k else ""
        return "one output", f"Only output {outputs[0]}{name} is wrong."
    return None


def _factor(found: Gradient, expected: Gradient) -> float:
    """The number by which one is a multiple of the other, or 0 if there is none."""
    factor = float(np.sum(found * expected) / (np.sum(expected**2) or np.nan))
    return factor if factor and not _wrong(found / factor, expected).any() else 0.0


def _wrong(found: Gradient, expected: Gradient) -> np.ndarray:
    return ~(abs(found - expected) <= CLOSE * np.nan_to_num(abs(expected), posinf=0).max())
