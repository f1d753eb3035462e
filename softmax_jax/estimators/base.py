"""What all four estimators share: scikit-learn's input checks, fitted attributes and methods."""

import dataclasses
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from softmax_jax.core.losses import LOSSES, as_loss
from softmax_jax.data.dataset import Dataset, row_blocks
from softmax_jax.data.in_memory import require_same_index, unmasked
from softmax_jax.data.sources import load
from softmax_jax.errors import InputError
from softmax_jax.models.model import Outputs
from softmax_jax.solvers.loop import Status
from softmax_jax.training.driver import progress_bar
from softmax_jax.training.fitting import ADVICE, Fitted
from softmax_jax.training.optimise import Optimiser
from softmax_jax.training.setup import Setup


def _plain(values: Any, what: str) -> Any:
    """Without what scikit-learn would misread: a mask, or the type bfloat16."""
    values = unmasked(values, f"The values of {what}")
    is_bfloat16 = getattr(values, "dtype", None) == jnp.bfloat16
    return np.asarray(values).astype(np.float32) if is_bfloat16 else values


class Linear(BaseEstimator):
    """A linear model as an estimator."""

    fit_intercept: bool
    standardize: bool
    penalty_factors: Any
    tol: float
    max_iter: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _prepared(
        self, X: Any, y: Any, sample_weight: Any, least_rows: int = 1
    ) -> tuple[Dataset, Setup]:
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight})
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
        setup = Setup(
            loss,
            intercept=self.fit_intercept,
            standardize=self.standardize,
            class_weight=getattr(self, "class_weight", None),
            penalty_factors=self._factors(),
        )
        return load(Dataset(X, y, sample_weight, name="X")), setup

    def _factors(self) -> Any:
        """The penalty factors, with any names of a frame's columns turned into the model's own."""
        factors, names = self.penalty_factors, getattr(self, "feature_names_in_", ())
        own = {name: f"x{place}" for place, name in enumerate(names)}
        if not hasattr(factors, "items") or not own.keys() & set(factors.keys()):
            return factors
        return {own.get(name, name): factor for name, factor in factors.items()}

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        """The checked targets, and the loss for them."""
        raise NotImplementedError

    def _optimiser(self) -> Optimiser:
        return Optimiser(self.tol, self.max_iter, progress_bar(None, type(self).__name__))

    def _adopt(self, fitted: Fitted) -> Self:
        self.model_, summary = fitted.model, fitted.summary
        self.coef_: Any = fitted.model.coef
        self.intercept_: Any = fitted.model.intercept
        self.status_, self.gap_, self.objective_ = (
            summary["status"],
            summary["gap"],
            summary["objective"],
        )
        self.l1_, self.l2_, self.n_iter_ = summary["l1"], summary["l2"], summary["iterations"]
        self.history_ = fitted.tables["history"]
        if advice := ADVICE.get(Status[self.status_.upper()]):
            in_python = advice.replace("--max-iterations", "max_iter").replace(
                "--solver auto", "solver='auto'"
            )
            warnings.warn(
                in_python.replace("--l2 ", "l2=").replace("--", ""),
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    def _outputs(self, X: Any, convert: Callable[[Outputs], np.ndarray] = np.asarray) -> np.ndarray:
        """Converted a block at a time, so that predicting many classes needs little memory."""
        check_is_fitted(self)
        X, W = (
            validate_data(self, _plain(X, "X"), accept_sparse="csr", reset=False),
            np.atleast_2d(self.coef_),
        )
        blocks = (X[rows] @ W.T + self.intercept_ for rows in row_blocks(X, len(W)))
        return np.concatenate([convert(H) for H in blocks])


class Classifier(ClassifierMixin, Linear):
    """Classes, or several 0/1 labels per row."""

    loss: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.classifier_tags.multi_label = True
        return tags

    def decision_function(self, X: Any) -> Float[np.ndarray, "m *k"]:
        """The logits; for two classes, the log-odds of the second."""
        H = self._outputs(X)
        return (
            H[:, -1] - (H[:, 0] if H.shape[1] == 2 else 0) if len(self.model_.classes) == 2 else H
        )

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class, or a 0 or 1 per label."""
        check_is_fitted(self)
        return self._outputs(X, self.model_.labels.decode).astype(self._label_dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions."""
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight})
        return super().score(X, _plain(y, "y"), sample_weight)

    def _has_probabilities(self) -> bool:
        return self.loss is None or getattr(as_loss(self.loss), "name", "") in LOSSES

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Float[np.ndarray, "m k"]:
        """A probability per entry of `classes_`."""
        H = self._outputs(X)
        return self.model_.probabilities(H)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "m k"]:
        """The logarithm of `predict_proba`."""
        H = self._outputs(X)
        return self.model_.log_probabilities(H)

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        if getattr(as_loss(self.loss), "target", None) == "real":
            raise InputError("That loss is for regression. Use LinearRegressor.")
        y = y.toarray() if hasattr(y, "toarray") else y
        y = column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim == 2:
            self._label_dtype = y.dtype if np.isin(y, (0, 1)).all() else np.dtype(int)
            return y, self.loss
        check_classification_targets(y)
        self._label_dtype = y.dtype
        return y, self.loss or ("logistic" if len(np.unique(y)) == 2 else "softmax")

    def _adopt(self, fitted: Fitted) -> Self:
        classes = fitted.model.classes
        self.classes_ = (
            np.array(classes, self._label_dtype) if classes else np.arange(len(fitted.model.coef))
        )
        return super()._adopt(fitted)


class Regressor(RegressorMixin, Linear):
    """One number per row, or several."""

    def predict(self, X: Any) -> Float[np.ndarray, "m *k"]:
        """The predictions, shaped as the targets were."""
        H = self._outputs(X)
        return H[:, 0] if self.coef_.ndim == 1 else H

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        require_same_index({"X": X, "y": y, "sample_weight": sample_weight})
        return super().score(X, _plain(y, "y"), sample_weight)

    def _targets(self, y: np.ndarray) -> tuple[np.ndarray, Any]:
        self._flat = y.ndim == 1
        loss = as_loss(getattr(self, "loss", None)) or LOSSES["squared"]
        if loss.target != "real" and (loss.name in LOSSES or loss.target != "classes"):
            raise InputError(f"The {loss.name} loss is for classes. Use SoftmaxClassifier.")
        # A plain function says nothing of its targets, which here are numbers.
        return np.asarray(y, np.float64), dataclasses.replace(loss, target="real")

    def _adopt(self, fitted: Fitted) -> Self:
        super()._adopt(fitted)
        if self._flat:
            self.coef_, self.intercept_ = self.coef_[0], float(self.intercept_[0])
        return self
