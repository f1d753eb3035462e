"""scikit-learn adapters. They hold no training code of their own."""

from softmax_jax.estimators.cross_validated import LinearRegressorCV, SoftmaxClassifierCV
from softmax_jax.estimators.single import LinearRegressor, SoftmaxClassifier

__all__ = ["LinearRegressor", "LinearRegressorCV", "SoftmaxClassifier", "SoftmaxClassifierCV"]
