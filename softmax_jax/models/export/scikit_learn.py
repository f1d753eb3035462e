"""A model's linear part as a fitted scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.svm import LinearSVC

from softmax_jax.errors import InputError
from softmax_jax.models.export.description import link_name
from softmax_jax.models.linear import LinearModel

CANNOT = "scikit-learn cannot express"


def estimator_of(model: LinearModel) -> Any:
    """The estimator that has the same link, with any calibration folded into its weights."""
    link, kind = link_name(model, "scikit-learn"), model.labels.kind
    W, b = model.linear_part()
    if model.has_offset:
        raise InputError(f"{CANNOT} an offset. Export the model to ONNX or JSON.")
    if kind == "ordinal" or (kind == "classes" and link == "sigmoid"):
        raise InputError(f"{CANNOT} the {model.loss} loss. Export the model to ONNX or JSON.")
    if link == "exp" and len(W) > 1:
        raise InputError(f"{CANNOT} several counts in one model. Export it to ONNX or JSON.")
    if kind == "real":
        # Only a fit tells a PoissonRegressor its link.
        blank = PoissonRegressor().fit([[0]], [1]) if link == "exp" else LinearRegression()
        return _with_weights(blank, model, *((W[0], float(b[0])) if len(W) == 1 else (W, b)))
    if kind != "multilabel":
        return _with_threshold(_classifier(model, W, b, np.array(model.classes)), model)
    per_label = [_classifier(model, W[[j]], b[[j]], np.arange(2)) for j in range(len(W))]
    if len(per_label) == 1:
        return per_label[0]
    one_vs_rest = OneVsRestClassifier(per_label[0])
    one_vs_rest.estimators_, one_vs_rest.n_features_in_ = per_label, W.shape[1]
    one_vs_rest.label_binarizer_ = LabelBinarizer().fit(np.eye(len(W), dtype=int))
    one_vs_rest.classes_ = one_vs_rest.label_binarizer_.classes_
    return one_vs_rest


def _classifier(model: LinearModel, W: np.ndarray, b: np.ndarray, classes: np.ndarray) -> Any:
    """Its classes are sorted, as scikit-learn's scorers assume."""
    order = np.argsort(classes)
    if len(W) == 1:
        W, b = np.vstack([0 * W, W]), np.append(0, b)
    W, b = W[order], b[order]
    if len(classes) == 2:
        W, b = W[1:] - W[0], b[1:] - b[0]
    estimator = LogisticRegression() if model.has_probabilities else LinearSVC()
    estimator.classes_ = classes[order]
    return _with_weights(estimator, model, W, b)


def _with_weights(estimator: Any, model: LinearModel, coef: np.ndarray, intercept: Any) -> Any:
    estimator.coef_, estimator.intercept_ = coef, intercept
    estimator.n_features_in_ = model.features.count
    if model.features.columns is not None and not model.features.sparse:
        estimator.feature_names_in_ = np.array(model.features.names, object)
    return estimator


def _with_threshold(estimator: Any, model: LinearModel) -> Any:
    if model.threshold is None:
        return estimator
    wrapper = FixedThresholdClassifier(
        FrozenEstimator(estimator),
        threshold=model.threshold,
        pos_label=model.classes[1],
        response_method="predict_proba",
    )
    return wrapper.fit(np.zeros((2, 1)), estimator.classes_)  # A frozen estimator learns nothing.
