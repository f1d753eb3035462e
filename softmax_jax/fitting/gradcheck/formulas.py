"""The gradient of each loss as it is written on a blackboard."""

from collections.abc import Callable
from typing import Any, NamedTuple

from softmax_jax.core.losses.loss import Loss


class Formulas(NamedTuple):
    """One example's gradient in its outputs h, a batch's in Θ, and what their symbols mean."""

    example: str
    batch: str
    symbols: str


BY_ROWS = "G has each example's gradient as a row."
SIGMOID = Formulas("σ(h) − y", "Xᵀ(σ(XΘ) − Y)/m", "σ(h) is 1/(1 + exp(−h)).")
FORMULAS = {
    "softmax": Formulas(
        "z − e_y",
        "Xᵀ(Z − I_y)/m",
        "z is softmax(h) and e_y is the one-hot label. Z and I_y have them as rows.",
    ),
    "logistic": SIGMOID,
    "multilabel": SIGMOID,
    "squared": Formulas("h − y", "Xᵀ(XΘ − Y)/m", "The loss is ½‖h − y‖²."),
    "poisson": Formulas("exp(h) − y", "Xᵀ(exp(XΘ) − Y)/m", "The loss is Σ exp(h) − y·h."),
    "ordinal": Formulas(
        "−σ(−a) − r in a, and σ(b) + r in b",
        "XᵀG1/m in the weights, and Gᵀ1/m in the intercepts",
        f"a is h[y − 1], b is h[y] and r is 1/(exp(a − b) − 1). {BY_ROWS}",
    ),
    "focal": Formulas(
        "(1 − p)^γ·(1 − γ·p·log(p)/(1 − p))·(z − e_y)",
        "XᵀG/m",
        f"z is softmax(h), e_y is the one-hot label and p is z[y]. {BY_ROWS}",
    ),
}


def formulas_of(loss: Loss, grad: Callable[..., Any] | None, weighted: bool) -> Formulas:
    """For a user's loss, the name of its gradient `grad` stands in for a formula."""
    own = f"jax.grad({name_of(loss.value)})" if grad is None else name_of(grad)
    formulas = FORMULAS.get(loss.name, Formulas(f"{own}(h, y)", "XᵀG/m", BY_ROWS))
    sentences = [formulas.symbols]
    if loss.label_smoothing:
        sentences.append(f"The targets are smoothed by {loss.label_smoothing:g}.")
    if weighted:
        sentences.append("Each row counts by its weight, and m is the sum of the weights.")
    return formulas._replace(symbols=" ".join(sentences))


def name_of(function: Callable[..., Any]) -> str:
    """What its author called a function, also if some of its arguments have been filled in."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))
