"""The numbers of a trained model, in the units of the user's own data."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from softmax_jax.data.checks.profile import Profile
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import Labels
from softmax_jax.errors import InputError
from softmax_jax.models.link import Link, Outputs


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class LinearModel:
    """The coefficients and what they mean, which is all that a file or an export holds.

    The outputs are (features.matrix(data) / features.divisor) @ coef.T + intercept + offset.
    `Model` adds the methods that take data.

    Attributes:
        coef: A row per output, a column per entry of `features.names`. The outputs for ordered
            classes share one row.
        intercept: One per output.
        features: How columns become the matrix.
        labels: What the outputs mean.
        loss: The name of the loss that it was trained with.
        link: How that loss turns outputs into predictions and probabilities.
        reading: Options that its table was read with, and that new tables are read with too.
        centred: For a polynomial, the same model about its columns' centres. That one
            computes the outputs, because a sum of plain powers can lose all its digits.
        has_offset: Whether it was trained with an offset, which new data must then have too.
        class_weighted: Whether class weights have shifted the probabilities, with no calibration.
        profile: For a table, the ranges of its columns in training.
        means: The features' means in training, which `explain` measures effects from. They are 0
            for words and sparse features.
    """

    coef: Float[np.ndarray, "k n"]
    intercept: Float[np.ndarray, " k"]
    features: Features
    labels: Labels
    loss: str
    link: Link
    reading: dict[str, Any] = dataclasses.field(default_factory=dict)
    centred: "Self | None" = None
    has_offset: bool = False
    class_weighted: bool = False
    profile: Profile | None = None
    means: Float[np.ndarray, " n"] | None = None

    def __repr__(self) -> str:
        outputs, features = self.labels.outputs, self.features.count
        return f"<Model: {self.loss} loss, {features:,} features, {outputs:,} outputs>"

    @property
    def is_valid(self) -> bool:
        """Whether it can predict: its numbers are finite, and any thresholds are in order."""
        in_order = self.thresholds is None or (np.diff(self.thresholds) >= 0).all()
        return bool(in_order and np.isfinite(self.coef).all() and np.isfinite(self.intercept).all())

    @property
    def classes(self) -> tuple[Any, ...]:
        """The user's labels, in the order of `predict_proba`'s columns."""
        return self.labels.classes

    @property
    def thresholds(self) -> Float[np.ndarray, " j"] | None:
        """For ordered classes, the tⱼ in P(class ≤ j) = σ(tⱼ − xw). Otherwise None."""
        return -self.intercept if self.labels.kind == "ordinal" else None

    @property
    def threshold(self) -> float | None:
        """The probability from which the second of two classes is predicted, if one was set."""
        return self.link.threshold

    @property
    def has_probabilities(self) -> bool:
        """Whether the loss says which probabilities the outputs stand for."""
        return self.link.probabilities is not None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, apart from its coefficients and features."""
        centred = self.centred and self.centred.replace(**changes)
        return dataclasses.replace(self, centred=centred, **changes)

    def linear_part(self) -> tuple[Float[np.ndarray, "r n"], Float[np.ndarray, " k"]]:
        """The weights and intercepts that turn `matrix` into calibrated outputs."""
        model, slope = self.centred or self, np.array(self.link.slope or [1])
        W = model.coef * slope[:, None] / model.features.divisor
        return W, self.link.calibrated(model.intercept[None])[0]

    def in_plain_powers(self) -> Self:
        """With the coefficients that centred products give once they are multiplied out."""
        if self.features.centring is None:
            return self
        plain = self.restated(dataclasses.replace(self.features, centring=None))
        return dataclasses.replace(plain, centred=self)

    def restated(self, features: Features) -> Self:
        """The same function of the data, with its products about the centres of other features."""
        model = self.centred or self
        if model.features.centring == features.centring:
            return model
        coef = np.broadcast_to(model.coef, (self.labels.outputs, features.count))
        rows = np.column_stack([coef, model.intercept]) @ model.features.restating(
            features.centring
        )
        return dataclasses.replace(
            model, coef=rows[: len(self.coef), :-1], intercept=rows[:, -1], features=features
        )

    def predictions(self, H: Outputs) -> np.ndarray:
        """The predictions that some outputs stand for, in the user's own labels."""
        return self.labels.decode(self.link.predictions_of(H))

    def probabilities(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        """The probabilities that some outputs stand for."""
        if not self.has_probabilities:
            raise InputError(f"A model trained with the {self.loss} loss gives no probabilities.")
        return self.link.probabilities_of(H)
