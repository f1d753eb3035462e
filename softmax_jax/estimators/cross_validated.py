"""Estimators that choose their own penalty."""

import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from softmax_jax.data.in_memory import require_same_index
from softmax_jax.data.sources import load
from softmax_jax.design.held_out import weighted_rows
from softmax_jax.engine.trainer import training
from softmax_jax.estimators.base import Classifier, Linear, Regressor, as_estimator
from softmax_jax.options import DEFAULT_TOL, CrossValidationOptions
from softmax_jax.search.cv.candidates import Candidates
from softmax_jax.search.cv.cross_validation import CrossValidation
from softmax_jax.search.folds import are_own, require_aligned_masks
from softmax_jax.solvers import Solver

SEEDS = 2**31


class CrossValidated(Linear):
    """Scores a grid on folds, then fits the chosen penalty to all rows."""

    cv: Any

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        **metadata: Any,
    ) -> Self:
        """Cross-validate and refit. Rows of one group stay in one fold.

        Under scikit-learn's metadata routing, a splitter gets whatever it has requested.
        """
        for_splitter = self._for_splitter(groups, sample_weight, metadata)
        groups = for_splitter["groups"]
        with as_estimator():
            require_same_index({"X": X, "groups": groups})
            data, keywords = self._prepared(X, y, sample_weight, offset, least_rows=2)
            data, folds = load(data, groups=groups), keywords["folds"]
            if are_own(folds):
                folds = list(check_cv(folds).split(data.X, data.y, **for_splitter))
                require_aligned_masks(X, folds)
            keywords |= {"folds": folds, "seed": 0 if are_own(folds) else _seed(keywords["seed"])}
            options = CrossValidationOptions(**keywords)
            search = CrossValidation(weighted_rows(data, options), options, for_report=False)
            with training(type(self).__name__, options) as trainer:
                result, _ = search.run(trainer)
            self._adopt(result)
        for note in search.notes:
            warnings.warn(note, UserWarning, stacklevel=2)
        for note in search.convergence_notes():
            warnings.warn(note, ConvergenceWarning, stacklevel=2)
        self.best_params_ = {k: v for k, v in (result.best or {}).items() if k != "degree"}
        self.cv_results_ = _columns(search.candidates, list(self.best_params_))
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Its own requests, and those of a splitter, which then decides about `groups`."""
        own = super().get_metadata_routing()
        router = MetadataRouter(owner=self)
        if hasattr(self.cv, "get_n_splits"):
            mapping = MethodMapping().add(caller="fit", callee="split")
            router.add(splitter=self.cv, method_mapping=mapping)
            if own.fit.requests["groups"] is None:
                own.fit.add_request(param="groups", alias=False)
        return router.add_self_request(own)

    def _for_splitter(
        self, groups: Any, sample_weight: Any, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        """The keywords of a splitter's `split`."""
        if not get_config()["enable_metadata_routing"]:
            if metadata:
                raise TypeError(
                    f"fit takes no {min(metadata)}. For a splitter's own metadata, call "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )
            return {"groups": groups}
        given = {"groups": groups, "sample_weight": sample_weight} | metadata
        requested = self.get_metadata_routing().consumes("fit", given)
        given = {name: given[name] for name in {*requested, *metadata} if given[name] is not None}
        routed = process_routing(self, "fit", **given).get("splitter", {})
        return {"groups": groups} | routed.get("split", {})


def _seed(random_state: Any) -> int:
    """A number as it is, or one drawn from a RandomState. None stands for NumPy's global one."""
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < SEEDS:
        return int(random_state)
    return int(check_random_state(random_state).randint(SEEDS - 1))


def _columns(candidates: Candidates, settings: list[str]) -> dict[str, np.ndarray]:
    """The columns of `cv_results_`, with an entry per candidate in the order tried."""
    rows, ranking, score = candidates.rows, candidates.ranking, candidates.ranking.column
    columns = {name: [row[name] for row in rows] for name in (*settings, "standard_error")}
    columns["mean_score"] = [row[score] for row in rows]
    columns["status"] = [row["status"] for row in rows]
    best_first = sorted(range(len(rows)), key=lambda place: ranking.key(rows[place]))
    columns["rank"] = list(1 + np.argsort(best_first))
    for trial in candidates.trials:
        columns.setdefault(f"split{trial['fold']}_score", []).append(trial[score])
    return {name: np.array(values) for name, values in columns.items()}


class SoftmaxClassifierCV(Classifier, CrossValidated):
    """A `SoftmaxClassifier` that chooses its own penalty by cross-validation.

        model = sj.SoftmaxClassifierCV().fit(X, y)
        model.l2_, model.cv_results_["mean_score"]

    Args:
        l1: Strengths of the L1 penalty to try.
        l2: Strengths of the L2 penalty to try. Every pair from the two lists is tried.
        cv: A number of shuffled, stratified folds (None is 5); a scikit-learn splitter; or pairs of
            indices.
        penalty: With neither list, the kind of automatic grid: "l2" (the default), "l1" or
            "elasticnet".
        l1_ratio: One share of L1 or several, by default 0.5. Alone, it chooses "elasticnet".
        metric: "loss" (the default), "error", "auc", "f1" or another by name, or a `Metric`.
        rule: "best", or "1se" for the strongest penalty within a standard error of the best.
        random_state: Decides the folds when `cv` is a number: a seed, a `RandomState`, or None for
            NumPy's global one.
        strength: Strengths of the regulariser to try. By default its grid is automatic.
        params: Hyperparameters of your own loss or regulariser. Each may be a list.
        label_smoothing: One amount, or a list to choose from.
        screen: Whether a large search leaves its fits at a loose gap once they cannot win.

    The other parameters are those of `SoftmaxClassifier`. After `fit`, `best_params_` holds the
    choice, and `cv_results_` every candidate's scores. Of losses and errors, lower is better.
    If several labels get different penalties, `l1_` or `l2_` lists them.
    """

    def __init__(
        self,
        l1: Any = None,
        l2: Any = None,
        cv: Any = 5,
        penalty: str | None = None,
        l1_ratio: Any = None,
        metric: Any = None,
        rule: str = "best",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = DEFAULT_TOL,
        class_weight: Any = None,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        regulariser: Any = None,
        strength: Any = None,
        params: dict[str, Any] | None = None,
        centre: Any = None,
        bounds: Any = None,
        label_smoothing: Any = None,
        screen: bool = True,
        threshold: float | str | None = None,
        calibrate: bool = False,
        weight_kind: str | None = None,
    ) -> None:
        self._remember(locals())


class LinearRegressorCV(Regressor, CrossValidated):
    """A `LinearRegressor` that chooses its own penalty by cross-validation.

    The default metric is the mean squared error. The parameters and attributes are those of
    `SoftmaxClassifierCV`, apart from those about classes.
    """

    def __init__(
        self,
        l1: Any = None,
        l2: Any = None,
        cv: Any = 5,
        penalty: str | None = None,
        l1_ratio: Any = None,
        metric: Any = None,
        rule: str = "best",
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = DEFAULT_TOL,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        loss: Any = None,
        regulariser: Any = None,
        strength: Any = None,
        params: dict[str, Any] | None = None,
        centre: Any = None,
        bounds: Any = None,
        screen: bool = True,
        weight_kind: str | None = None,
    ) -> None:
        self._remember(locals())
