"""Estimators that choose their own penalty."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv

from softmax_jax.data.in_memory import require_same_index
from softmax_jax.data.sources import load
from softmax_jax.estimators.base import Classifier, Linear, Regressor
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.search.cross_validation import make_splits, refitted, require_aligned_masks
from softmax_jax.search.selection import Selection
from softmax_jax.search.space import Space
from softmax_jax.solvers import Solver
from softmax_jax.training.methods import path_solver
from softmax_jax.training.setup import weighted_rows


class CrossValidated(Linear):
    """Scores a grid on folds, then fits the chosen penalty to all rows."""

    l1: Any
    l2: Any
    cv: Any
    penalty: str | None
    l1_ratio: Any
    metric: str | None
    rule: str
    solver: str | Solver
    random_state: int | None

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cross-validate and refit. Rows of one group stay in one fold."""
        require_same_index({"X": X, "groups": groups})
        given, setup = self._prepared(X, y, sample_weight, least_rows=2)
        given = load(given, groups=groups)
        data, notes = weighted_rows(given), list[str]()
        folds: Any = 5 if self.cv is None else self.cv
        if not isinstance(folds, int | np.integer):
            folds = list(check_cv(folds).split(given.X, given.y, groups))
            require_aligned_masks(X, folds)
        splits = make_splits(data, setup, folds, self.random_state or 0, notes)
        space = Space(
            self.l1, self.l2, self.penalty, self.l1_ratio, metric=self.metric, rule=self.rule
        )
        optimiser = self._optimiser()
        with optimiser.bar:
            selection = Selection(data, setup, splits, space, path_solver(self.solver), optimiser)
            self._adopt(refitted(selection, data, setup))
        for category, messages in ((UserWarning, notes), (ConvergenceWarning, selection.notes)):
            for message in messages:
                warnings.warn(message, category, stacklevel=3)
        self.cv_results_ = _columns(selection, len(splits))
        return self


def _columns(selection: Selection, folds: int) -> dict[str, np.ndarray]:
    """An entry per candidate, in the order tried. Lower scores are better."""
    scores = {(t["l1"], t["l2"], t["fold"]): t[selection.metric] for t in selection.trials}
    ranked = {(c["l1"], c["l2"]): (rank + 1, c) for rank, c in enumerate(selection.ranking)}
    points = list(dict.fromkeys(key[:2] for key in scores))
    names = {
        "l1": "l1",
        "l2": "l2",
        "mean_score": selection.metric,
        "standard_error": "standard_error",
    }
    columns = {name: [ranked[point][1][key] for point in points] for name, key in names.items()}
    columns |= {"rank": [ranked[point][0] for point in points]}
    columns |= {f"split{i}_score": [scores[*point, i] for point in points] for i in range(folds)}
    return {name: np.array(values) for name, values in columns.items()}


class SoftmaxClassifierCV(Classifier, CrossValidated):
    """`SoftmaxClassifier` with its penalty chosen by cross-validation.

    Args:
        l1: Strengths of the L1 penalty to try.
        l2: Strengths of the L2 penalty to try. The two lists are crossed.
        cv: A number of shuffled, stratified folds (None is 5); a scikit-learn splitter; or pairs of
            indices.
        penalty: With neither list, the kind of automatic grid: "l2" (the default), "l1" or
            "elasticnet".
        l1_ratio: One share l1/(l1 + l2) or several, by default 0.5. Alone, it chooses "elasticnet".
        metric: "loss" (the default) or "error".
        rule: "best", or "1se" for the strongest penalty within a standard error of the best.
        random_state: Decides the folds when `cv` is a number.

    The other parameters are those of `SoftmaxClassifier`. After `fit`, `l1_` and `l2_` hold the
    choice, and `cv_results_` every candidate's scores, of which lower is better.
    """

    def __init__(
        self,
        l1: Any = None,
        l2: Any = None,
        cv: Any = 5,
        penalty: str | None = None,
        l1_ratio: Any = None,
        metric: str | None = None,
        rule: str = "best",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        class_weight: Any = None,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self._remember(locals())


class LinearRegressorCV(Regressor, CrossValidated):
    """`LinearRegressor` with its penalty chosen by MSE, as in `SoftmaxClassifierCV`."""

    def __init__(
        self,
        l1: Any = None,
        l2: Any = None,
        cv: Any = 5,
        penalty: str | None = None,
        l1_ratio: Any = None,
        metric: str | None = None,
        rule: str = "best",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self._remember(locals())
