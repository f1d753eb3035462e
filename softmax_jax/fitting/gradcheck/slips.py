"""The usual slips in the gradient of a linear model, as the numbers that each would give."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Real

from softmax_jax.errors import spelled

Slopes = Float[np.ndarray, "m k"]


class Slip(NamedTuple):
    """A `Mistake`'s kind and explanation, and the gradient of someone who makes it."""

    kind: str
    explanation: str
    gradient: np.ndarray


def slips_in_outputs(
    H: Slopes, slopes: Slopes, y: Real[np.ndarray, "m ..."], exclusive: bool
) -> Iterator[Slip]:
    """Wrong slopes for a loss whose right ones are a prediction less the target.

    `exclusive` says whether each output stands for one of several classes.
    """
    target = np.eye(H.shape[1])[y] if exclusive and y.ndim == 1 else y.reshape(len(y), -1)
    if target.shape != H.shape:
        return
    Z = slopes + target
    yield Slip(
        "logits",
        "It subtracts the target from the outputs h themselves. Turn them into predictions first, "
        "as in the formula.",
        H - target,
    )
    if not exclusive:
        yield Slip("missing target", "It is the prediction alone. Subtract the target y.", Z)
        return
    mend = "Subtract the one-hot label e_y, which is 1 at the example's own class and 0 elsewhere."
    yield Slip("missing one-hot", f"It uses the probabilities z alone. {mend}", Z)
    if y.ndim == 1:
        yield Slip(
            "missing one-hot", f"It subtracts the class number y from z. {mend}", Z - y[:, None]
        )
        yield Slip(
            "missing one-hot",
            "It subtracts 1 from whole columns, as Z[:, y] does. Subtract it from one entry in "
            "each row: Z[np.arange(m), y].",
            Z - target.any(axis=0),
        )
    mend = "Sum over each example's classes, with axis=1 and keepdims=True."
    for axis, over in {0: "the examples", None: "the whole batch"}.items():
        wrong = scipy.special.softmax(H, axis)
        yield Slip("wrong axis", f"Its softmax sums over {over}. {mend}", wrong - target)
    yield Slip(
        "not normalised",
        "It uses exp(h) as the probabilities. Divide them by their sum.",
        np.exp(H) - target,
    )
    yield Slip(
        "sigmoid",
        "It takes a sigmoid of each output. Take their softmax, or check a logistic gradient with "
        f"{spelled('loss', 'logistic')}.",
        scipy.special.expit(H) - target,
    )


def slip_in_mean(factor: float, m: int, n: int, k: int) -> tuple[str, str] | None:
    """The kind and explanation for a batch's gradient that is `factor` times the right one."""
    mend = f"Divide the sum once by m = {m:,}, the number of rows of X."
    if np.isclose(factor, m) and m > 1:
        return "no 1/m", f"It is the sum over the examples, not their mean. {mend}"
    divisors = {
        f"k = {k:,}, the number of outputs": k,
        f"n = {n:,}, the number of features": n,
        "m twice": m * m,
        "m·k, as a mean over all entries does": m * k,
        "m − 1": m - 1,
    }
    names = [name for name, by in divisors.items() if by != m and np.isclose(factor * by, m)]
    return ("wrong divisor", f"It divides by {', or by '.join(names)}. {mend}") if names else None
