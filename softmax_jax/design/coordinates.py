"""All shifting and scaling between the user's units and those that a solver works in."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from softmax_jax.core.layout import Layout
from softmax_jax.design.design import Design, Vector

Theta = Float[np.ndarray, "k d"]
Coefficients = tuple[Float[np.ndarray, "k n"], Float[np.ndarray, " outputs"]]


@dataclasses.dataclass(frozen=True)
class Coordinates:
    """A solver sees the features (X − shift)·scale and the targets y − level.

    Attributes:
        penalty_scale: The penalty applies to the weights of the features X·penalty_scale.
        divisor: A model's coefficients apply to the features X/divisor.
        layout: Where the weights and the intercepts lie in θ.
        origin: What θ is measured from, if not from zero.
    """

    shift: Vector | None
    scale: Float[np.ndarray, "..."]
    level: Float[np.ndarray, " k"]
    penalty_scale: Float[np.ndarray, "..."]
    divisor: float
    layout: Layout
    origin: Theta | None = None

    @classmethod
    def as_penalised(cls, design: Design, moments: tuple[Vector, Vector] | None) -> "Coordinates":
        """The coordinates that define the objective. Any `moments` standardise the columns."""
        features, intercept = design.features, design.options.intercept
        shift, scale = None, np.asarray(1 / features.divisor)
        if moments is not None:
            mean, deviation = moments
            scale = 1 / np.where(features.numeric & (deviation > 0), deviation, features.divisor)
            shift = mean * features.numeric if intercept else None
        layout = Layout(features.count, design.labels.outputs, intercept, design.loss.ordered)
        return cls(shift, scale, np.zeros(layout.outputs), scale, features.divisor, layout)

    def conditioned(self, design: Design) -> "Coordinates":
        """Coordinates for the same objective in which nothing overflows or loses digits.

        They depend on the design alone, so all training sets share one matrix. A regulariser's
        prox needs all weights scaled alike, so with one the columns keep their relative sizes.
        """
        shift, scale = design.ordinary_size
        if design.regulariser is not None:
            typical_size = np.sqrt(np.mean((self.penalty_scale / scale) ** 2))
            scale = self.penalty_scale * 2.0 ** -np.round(np.log2(typical_size))
        return dataclasses.replace(self, shift=shift, scale=scale, level=design.centred_targets[0])

    @property
    def weight_unit(self) -> Float[np.ndarray, "..."]:
        """What a weight of 1 in θ amounts to for the penalty."""
        return np.asarray(self.scale / self.penalty_scale)

    def absolute(self, theta: Any) -> Theta:
        """θ measured from zero."""
        return np.asarray(theta, np.float64) + (0 if self.origin is None else self.origin)

    def relative(self, theta: Theta) -> Theta:
        """The inverse of `absolute`."""
        return theta if self.origin is None else theta - self.origin

    def coefficients(self, theta: Any) -> Coefficients:
        """θ as a model's coefficients and intercepts."""
        rows = self.layout.by_output(self.absolute(theta))
        if not self.layout.intercept:
            return rows * self.scale * self.divisor, np.zeros(len(rows))
        W = rows[: len(theta), :-1] * self.scale
        return W * self.divisor, rows[:, -1] + self.level - self._at_shift(W)

    def theta(
        self, coef: Float[np.ndarray, "r n"], intercept: Float[np.ndarray, " outputs"]
    ) -> Theta:
        """The inverse of `coefficients`."""
        W = np.broadcast_to(coef / self.divisor, (len(intercept), coef.shape[1]))
        rows = W / self.scale
        if self.layout.intercept:
            rows = np.column_stack([rows, intercept - self.level + self._at_shift(W)])
        return self.relative(self.layout.packed(rows))

    def bound(self, coef: Vector) -> Float[np.ndarray, "..."]:
        """A bound on each feature's coefficients as one on the weights of θ."""
        weights = coef / self.divisor / self.scale
        return weights if self.origin is None else weights - self.origin[:, : len(coef)]

    def _at_shift(self, W: Float[np.ndarray, "k n"]) -> Any:
        return 0 if self.shift is None else W @ self.shift
