"""Where a hand-written gradient is most wrong, and what kind of mistake that looks like."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

Slopes = Float[np.ndarray, "m k"]
CLOSE = 1e-5  # Of the largest true entry. Entries that differ by less are equal.


@dataclasses.dataclass(frozen=True)
class Mistake:
    """The entry in which a gradient is furthest from the true one.

    Attributes:
        example: Its row in the data, counted from 1.
        target: That example's target.
        output: Its place in h, counted from 0.
        at: That output's value.
        found: What the gradient gives there.
        expected: What autodiff gives or, where that cannot be used, finite differences.
        kind: "sign", "factor", "one output", "one class", "own class", "other classes",
            "not finite", "large outputs" or "other".
        explanation: The kind, as a sentence.
    """

    example: int
    target: Any
    output: int
    at: float
    found: float
    expected: float
    kind: str
    explanation: str

    def __str__(self) -> str:
        return (
            f"The worst entry is output {self.output} of example {self.example:,}, whose target is "
            f"{self.target!r}. At h = {self.at:.6g} the gradient gives {self.found:.6g}, where "
            f"{self.expected:.6g} is right. {self.explanation}"
        )


def worst_entry(found: Slopes, expected: Slopes) -> tuple[int, int] | None:
    """Its row and column, or None if the two agree."""
    if not _wrong(found, expected).any():
        return None
    errors = np.nan_to_num(abs(found - expected), nan=np.inf)
    return divmod(int(errors.argmax()), errors.shape[1])


def kind_of_mistake(
    found: Slopes, expected: Slopes, y: np.ndarray, classes: tuple[Any, ...]
) -> tuple[str, str]:
    """A `Mistake`'s kind and explanation. `y` has class numbers if there are classes."""
    wrong, (m, k) = _wrong(found, expected), found.shape
    if not np.isfinite(found).all():
        return "not finite", "It is not finite in some entries."
    factor = float(np.sum(found * expected) / (np.sum(expected**2) or np.nan))
    if not _wrong(found, -expected).any():
        return "sign", "The sign is wrong in every entry."
    if not found.any():
        return "factor", "It is 0 in every entry."
    if factor and not _wrong(found / factor, expected).any():
        sizes = {k: "the number of outputs", m: "the number of examples"}
        hints = [f"which is {name}" for size, name in sizes.items() if np.isclose(factor, size)]
        hints += [
            f"or one over {name}" for size, name in sizes.items() if np.isclose(factor, 1 / size)
        ]
        return "factor", ", ".join(
            [f"Every entry is the right one times the factor {factor:.6g}", *hints[:1]]
        ) + "."
    if k > 1 and len(outputs := np.flatnonzero(wrong.any(axis=0))) == 1:
        name = f", that of the class {classes[outputs[0]]!r}," if len(classes) == k else ""
        return "one output", f"Only output {outputs[0]}{name} is wrong."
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


def _wrong(found: Slopes, expected: Slopes) -> np.ndarray:
    return ~(abs(found - expected) <= CLOSE * np.nan_to_num(abs(expected), posinf=0).max())
