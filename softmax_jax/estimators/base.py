"""What all four estimators share: scikit-learn's input checks, fitted attributes and methods."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from softmax_jax.core.conversions import allowing_float64
from softmax_jax.core.losses.builtin import SQUARED, as_loss
from softmax_jax.data.blocks import row_blocks
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.in_memory import (
    from_tensor,
    require_same_index,
    unmasked,
    with_declared_classes,
)
from softmax_jax.data.plain_rows import is_plain_array
from softmax_jax.data.sources import load
from softmax_jax.errors import InputError, as_keyword, spelling_options
from softmax_jax.fitting.fitting import advice
from softmax_jax.models.link import Outputs
from softmax_jax.models.model import times_weights
from softmax_jax.runs.result import Result
from softmax_jax.solvers.stopping import Status

# The options that scikit-learn has other names for.
OWN_NAMES = {
    "intercept": "fit_intercept",
    "max_iterations": "max_iter",
    "folds": "cv",
    "seed": "random_state",
}


@contextlib.contextmanager
def as_estimator() -> Iterator[None]:
    """For training: float64 is allowed, and messages name options as the estimators do."""
    with (
        allowing_float64(),
        spelling_options(lambda name, value: as_keyword(OWN_NAMES.get(name, name), value)),
    ):
        yield


def _plain(values: Any, what: str) -> Any:
    """Without what scikit-learn would misread: a tensor, a mask, or the type bfloat16."""
    values = unmasked(from_tensor(values), f"The values of {what}")
    is_bfloat16 = getattr(values, "dtype", None) == jnp.bfloat16
    return np.asarray(values).astype(np.float32) if is_bfloat16 else values


class Linear(BaseEstimator):
    """A linear model as an estimator."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _prepared(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, least_rows: int = 1
    ) -> tuple[Dataset, dict[str, Any]]:
        """The checked data, and the estimator's parameters as options of `fit` and its kin."""
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
        given = y
        # `load` looks for NaN, with a message that says where it is.
        X, y = validate_data(
            self,
            _plain(X, "X"),
            _plain(y, "y"),
            accept_sparse="csr",
            multi_output=True,
            ensure_all_finite=False,
            ensure_min_samples=least_rows,
        )
        y, loss = self._targets(y)
        if isinstance(sample_weight, numbers.Real):
            sample_weight = np.full(len(y), sample_weight)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        data = Dataset(X, y, sample_weight, name="X", offset=offset, names=names)
        is_ordinal = getattr(as_loss(loss), "target", None) == "ordinal"
        data = load(with_declared_classes(data, given) if is_ordinal else data)
        renamed = {own: name for name, own in OWN_NAMES.items()}
        options = {renamed.get(name, name): vars(self)[name] for name in self._get_param_names()}
        options.pop("warm_start", None)
        return data, options | {"data": data, "loss": loss}

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        """The checked targets, and the loss for them."""
        raise NotImplementedError

    def _adopt(self, result: Result) -> Self:
        assert result.model is not None
        self.model_ = result.model
        self.coef_: Any = result.model.coef
        self.intercept_: Any = result.model.intercept
        self.status_, self.gap_, self.objective_ = result.status, result.gap, result.objective
        self.l1_, self.l2_, self.strength_ = result.l1, result.l2, result.strength
        self.n_iter_, self.history_ = result.iterations, result.refit or result.history
        if note := advice(Status[result.status.upper()], result.gap_kind != "estimate"):
            warnings.warn(note, ConvergenceWarning, stacklevel=4)
        return self

    def _outputs(
        self, X: Any, offset: Any, convert: Callable[[Outputs], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Converted a block at a time, so that predicting many classes needs little memory."""
        if not (hasattr(self, "model_") and self._is_plain(X)):
            check_is_fitted(self)
            require_same_index({"X": X, "offset": offset})
            X = validate_data(self, _plain(X, "X"), accept_sparse="csr", reset=False)
        offset = None if offset is None else load(Dataset(X, name="X", offset=offset)).offset
        W = np.atleast_2d(self.coef_)
        added = self.model_.checked_offset(offset, X.shape[0], "X")
        blocks = row_blocks(X, len(W))
        outputs = (times_weights(X, rows, W) + self.intercept_ + added[rows] for rows in blocks)
        return np.concatenate([convert(H) for H in outputs])

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, which take longer than a row does, could find nothing."""
        return not hasattr(self, "feature_names_in_") and is_plain_array(X, self.n_features_in_)


class Classifier(ClassifierMixin, Linear):
    """Classes, or several 0/1 labels per row."""

    loss: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.classifier_tags.multi_label = True
        return tags

    def decision_function(self, X: Any, offset: Any = None) -> Float[np.ndarray, "m *k"]:
        """The calibrated logits, or for ordered classes the log-probabilities.

        Two classes give the log-odds of `classes_[1]`, less those of the threshold.
        """
        H = self._outputs(X, offset)
        link = self.model_.link
        if link.threshold is not None:
            logs = link.log_probabilities_of(H)
            odds = logs[:, 1] - logs[:, 0] - np.log(link.threshold) + np.log1p(-link.threshold)
        elif len(self.model_.classes) == 2:
            H = link.calibrated(H)
            odds = H[:, -1] - (H[:, 0] if H.shape[1] == 2 else 0)
        else:
            is_ordinal = self.model_.thresholds is not None
            return (link.class_scores(H) if is_ordinal else link.calibrated(H))[:, self._order]
        return odds if self._order[1] == 1 else -odds

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The most probable class, or a 0 or 1 per label."""
        check_is_fitted(self)
        return self._outputs(X, offset, self.model_.predictions).astype(self._label_dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of the predictions. A label distribution stands for its likeliest class."""
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight})
        y, predicted = _plain(y, "y"), self.predict(X, offset)
        if predicted.ndim == 1 and np.shape(y)[1:] == self.classes_.shape:
            y = self.classes_[np.argmax(y, axis=1)]
        return accuracy_score(y, predicted, sample_weight=from_tensor(sample_weight))

    def _has_probabilities(self) -> bool:
        loss = as_loss(self.loss)
        return loss is None or loss.probabilities is not None

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Float[np.ndarray, "m k"]:
        """A probability per entry of `classes_`."""
        H = self._outputs(X, offset)
        return self.model_.probabilities(H)[:, self._order]

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Float[np.ndarray, "m k"]:
        """The logarithm of `predict_proba`."""
        H = self._outputs(X, offset)
        return self.model_.link.log_probabilities_of(H)[:, self._order]

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        if getattr(as_loss(self.loss), "target", None) == "real":
            raise InputError("That loss is for regression. Use LinearRegressor.")
        y = y.toarray() if hasattr(y, "toarray") else y
        y = column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim == 2:
            self._label_dtype = y.dtype if np.isin(y, (0, 1)).all() else np.dtype(int)
            return y, self.loss
        if getattr(as_loss(self.loss), "target", None) == "binary" and y.dtype.kind == "f":
            self._label_dtype = y.dtype
            return y, self.loss  # They may be proportions.
        check_classification_targets(y)
        self._label_dtype = y.dtype
        return y, self.loss or ("logistic" if len(np.unique(y)) == 2 else "softmax")

    def _adopt(self, result: Result) -> Self:
        super()._adopt(result)
        self.threshold_ = self.model_.threshold
        classes, outputs = self.model_.classes, len(self.coef_)
        labels = np.array(classes, self._label_dtype) if classes else np.arange(outputs)
        # Scorers take the classes to be sorted, and a model has ordered ones from low to high.
        self._order = np.argsort(labels, kind="stable")
        self.classes_ = labels[self._order]
        return self


class Regressor(RegressorMixin, Linear):
    """One number per row, or several."""

    loss: Any

    def predict(self, X: Any, offset: Any = None) -> Float[np.ndarray, "m *k"]:
        """The predictions, shaped as the targets were."""
        check_is_fitted(self)
        predictions = self._outputs(X, offset, self.model_.link.predictions_of)
        return predictions[:, 0] if self.coef_.ndim == 1 else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions."""
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight})
        return r2_score(
            _plain(y, "y"), self.predict(X, offset), sample_weight=from_tensor(sample_weight)
        )

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        self._flat = y.ndim == 1
        loss = as_loss(self.loss) or SQUARED
        if loss.target != "real" and (loss.probabilities or loss.target != "classes"):
            raise InputError(f"The {loss.name} loss is for classes. Use SoftmaxClassifier.")
        # A plain function says nothing of its targets, which here are numbers.
        return np.asarray(y, np.float64), loss.replace(target="real")

    def _adopt(self, result: Result) -> Self:
        super()._adopt(result)
        if self._flat:
            self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])
        return self
