"""From a model's outputs to its predictions and probabilities, in NumPy."""

import dataclasses
from typing import Literal

import numpy as np
from jaxtyping import Float

from softmax_jax.core import row_scores
from softmax_jax.core.targets import CLASS_NUMBERS, TargetKind
from softmax_jax.models.formula import Formula, evaluated

Outputs = Float[np.ndarray, "m k"]


@dataclasses.dataclass(frozen=True)
class Link:
    """What a model keeps of its loss's `predict` and `probabilities`.

    Attributes:
        kind: The kind of target.
        probabilities: The name of a function that reads the outputs as log-odds, or a formula.
        predict: A formula for the predictions. Without one they are the likeliest class, the
            signs of the outputs, or the outputs themselves.
        counts: Whether the predictions are the means of counts.
        slope: After calibration, log-odds are read from slope·h + shift, with a number per output.
        shift: See `slope`.
        threshold: The probability from which the second of two classes is predicted.
    """

    kind: TargetKind
    probabilities: Literal["softmax", "sigmoid", "cumulative"] | Formula | None = None
    predict: Formula | None = None
    counts: bool = False
    slope: list[float] | None = None
    shift: list[float] | None = None
    threshold: float | None = None

    @property
    def can_calibrate(self) -> bool:
        """Whether the outputs are the log-odds of classes or labels that have no order."""
        return self.probabilities in ("softmax", "sigmoid")

    def calibrated(self, H: Outputs) -> Outputs:
        """The outputs after any calibration. The other methods take uncalibrated outputs."""
        return H if self.slope is None else H * np.array(self.slope) + np.array(self.shift)

    def predictions_of(self, H: Outputs) -> np.ndarray:
        """A class number per row, or a 0 or 1 or a number per output."""
        if self.threshold is not None:
            flagged = self.probabilities_of(H)[:, 1:] >= self.threshold
            return flagged if self.kind == "binary" else flagged[:, 0].astype(int)
        if self.predict is not None:
            return evaluated(self.predict, self.calibrated(H))
        if self.kind == "ordinal" and self.probabilities is None:
            return np.sum(H > 0, axis=1)
        if self.kind in CLASS_NUMBERS:
            return self.class_scores(H).argmax(axis=1)
        return H if self.kind == "real" else self.calibrated(H) > 0

    def probabilities_of(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        """A probability per class or per label. A single output stands for two classes."""
        if isinstance(self.probabilities, list):
            P = evaluated(self.probabilities, H)
            return np.hstack([1 - P, P]) if self.kind == "binary" else P
        if self.probabilities == "softmax":
            H = self.calibrated(H)
            E = np.exp(H - H.max(axis=1, keepdims=True))
            return E / E.sum(axis=1, keepdims=True)
        if self.probabilities == "cumulative":
            return np.exp(self.log_probabilities_of(H))
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-self._both_classes(H)))

    def log_probabilities_of(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        """Log-probabilities. If the outputs are log-odds, these do not underflow."""
        if self.probabilities == "softmax":
            H = self.calibrated(H)
            H = H - H.max(axis=1, keepdims=True)
            return H - np.log(np.exp(H).sum(axis=1, keepdims=True))
        if self.probabilities == "sigmoid":
            return -np.logaddexp(0, -self._both_classes(H))
        with np.errstate(divide="ignore"):
            if self.probabilities == "cumulative":
                return _between_thresholds(H)
            return np.log(self.probabilities_of(H))

    def log_losses(self, H: Outputs, y: np.ndarray) -> Float[np.ndarray, " m"]:
        """For each row, minus the log-probability of its target."""
        logs = self.log_probabilities_of(H)
        if self.kind != "multilabel":
            return row_scores.log_loss(logs, y)
        with np.errstate(divide="ignore"):
            of_log_odds = self.probabilities == "sigmoid"
            against = logs - self.calibrated(H) if of_log_odds else np.log1p(-np.exp(logs))
        return -np.where(y == 1, logs, against).sum(axis=1)

    def class_scores(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        """A number per class that is larger for a likelier one."""
        if isinstance(self.probabilities, list):
            return self.probabilities_of(H)
        return _between_thresholds(H) if self.kind == "ordinal" else self._both_classes(H)

    def _both_classes(self, H: Outputs) -> Float[np.ndarray, "m c"]:
        H = self.calibrated(H)
        return np.hstack([-H, H]) if self.kind == "binary" else H


def _between_thresholds(H: Outputs) -> Float[np.ndarray, "m c"]:
    """log(σ(a) − σ(b)) for each ordered class, where a and b are the outputs on its two sides."""
    ends = np.zeros((len(H), 1))
    above, below = np.hstack([ends, -np.logaddexp(0, -H)]), np.hstack([-np.logaddexp(0, H), ends])
    return above + below + np.hstack([ends, np.log(-np.expm1(np.diff(H, axis=1))), ends])
