"""Estimators with a given penalty."""

import copy
from typing import Any, Self

from softmax_jax.design.design import Design, Strengths
from softmax_jax.design.held_out import weighted_rows
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.engine.trainer import training
from softmax_jax.errors import InputError
from softmax_jax.estimators.base import Classifier, Linear, Regressor, as_estimator
from softmax_jax.fitting.fitting import fit_model
from softmax_jax.fitting.methods import check_params, design_for_fit, fingerprinted, path_solver
from softmax_jax.fitting.path import automatic_path, fit_path
from softmax_jax.options import DEFAULT_TOL, FitOptions
from softmax_jax.search.decisions import require_held_out_rows, with_decision_rule
from softmax_jax.solvers import Solver, StochasticSolver

PATH_POINTS = 100


class Single(Linear):
    """Fits once, or once per point of a path."""

    warm_start: bool
    start: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Minimise the objective. Warns with `ConvergenceWarning` if that falls short."""
        with as_estimator():
            data, keywords = self._prepared(X, y, sample_weight, offset)
            options = FitOptions(**keywords)
            design, strengths, solver = design_for_fit(weighted_rows(data, options), options)
            if self.warm_start and isinstance(solver, StochasticSolver):
                raise InputError(
                    "warm_start does not apply to SGD. To go on from a model, use start."
                )
            start = getattr(self, "model_", None) if self.warm_start else None
            require_held_out_rows(design, solver)
            train_set = TrainingSet(design, solver)
            with training(type(self).__name__, options) as trainer:
                result = fit_model(train_set, strengths, solver, trainer, start)
                return self._adopt(with_decision_rule(result, train_set, solver, trainer))

    def path(
        self,
        X: Any,
        y: Any,
        *,
        l1: Any = None,
        l2: Any = None,
        strength: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        count: int = PATH_POINTS,
        reach: float | None = None,
    ) -> list[Self]:
        """A fitted copy for each value of `l1`, `l2` or `strength`, each started from the last.

        The other penalties stay at this estimator's own. With no list, `count` values of l1, or of
        a regulariser's strength, run from λmax, where all weights are 0, down to `reach` times that
        (by default a thousandth).
        """
        lists = {"l1": l1, "l2": l2, "strength": strength}
        lists = {name: list(values) for name, values in lists.items() if values is not None}
        if len(lists) > 1:
            raise InputError("A path varies l1, l2 or strength. Set the others on the estimator.")
        if self.start is not None:
            raise InputError("A path begins at its strongest penalty, so start does not apply.")
        if lists and (count != PATH_POINTS or reach is not None):
            raise InputError("count and reach shape the automatic path, which a list replaces.")
        with as_estimator():
            blank = copy.copy(self)
            data, keywords = blank._prepared(X, y, sample_weight, offset)
            options = FitOptions(**keywords)
            if options.tunes_decisions:
                raise InputError("A path holds out no rows, so it cannot tune its decisions.")
            varied = next(iter(lists), "l1" if options.regulariser is None else "strength")
            own = {name: keywords[name] for name in Strengths._fields}
            design = Design.under(weighted_rows(data, options), options, **own | {varied: 1})
            solver = path_solver(options)
            check_params(design, [])
            solver = fingerprinted(solver, design, design.strengths(**own | {varied: 1}))
            train_set = TrainingSet(design, solver)
            with training(type(self).__name__, options) as trainer:
                if not lists:
                    mix = Strengths(**{varied: 1})
                    points = automatic_path(train_set, trainer, mix, count, reach)
                    lists[varied] = [getattr(point, varied) for point in points]
                path = [design.strengths(**own | {varied: value}) for value in lists[varied]]
                results = fit_path(train_set, path, solver, trainer)
            copies = [copy.copy(blank) for _ in results]
            for estimator, strengths, result in zip(copies, path, results, strict=True):
                estimator.__dict__.update(design.named(strengths))
                estimator._adopt(result)
            return copies


class SoftmaxClassifier(Classifier, Single):
    """A scikit-learn classifier that fits softmax or logistic regression to its optimum.

    Two classes get logistic regression, and more get softmax regression. If `y` is a matrix of 0
    and 1, each column gets its own logistic regression.

        model = sj.SoftmaxClassifier(l2=0.01).fit(X, y)
        model.predict_proba(X_new)

    Args:
        l1: The strength of the L1 penalty, against the mean loss.
        l2: The strength of the L2 penalty. With neither, it is 1/rows: scikit-learn's C = 1.
        fit_intercept: Whether the model has an intercept. It is never penalised.
        standardize: Whether the penalty applies to standardised features. `coef_` stays in the
            input's units.
        solver: "auto", a solver's name, or a solver object such as `SGD(lr=0.1)`.
        tol: The relative gap that counts as converged.
        class_weight: "balanced", or a weight per label.
        loss: A name, a `Loss` or a function, in place of the usual one.
        penalty_factors: A factor on both penalties per feature; 0 leaves a feature unpenalised.
        max_iter: The most iterations to take. By default it is the solver's own limit.
        warm_start: Whether `fit` starts from the last fit.
        regulariser: A further penalty: "group", a smooth function of W, or a `Regulariser`.
        strength: The regulariser's strength. By default 1/rows, and l1 and l2 are then 0.
        params: Hyperparameters of your own loss, regulariser or solver, or focal's gamma.
        centre: Weights to shrink towards, in place of 0: an n × k array, or a model.
        start: Weights to start from, in the same forms.
        bounds: (low, high) for all weights or by feature name. Either may be None.
        label_smoothing: The share of each target to spread evenly over all classes.
        threshold: For two classes, the probability from which `classes_[1]` is predicted, or the
            higher of two ordered ones. "f1", "balanced_error" or "error" chooses it on five folds.
        calibrate: Whether to correct the probabilities on five folds. `coef_` stays as fitted.
        weight_kind: "counts" or "sampling": how folds treat whole-number sample weights.

    After `fit` it has `coef_`, `intercept_`, `classes_`, `status_`, `gap_`, `objective_`, `l1_`,
    `l2_`, `strength_`, `n_iter_`, `history_`, and `model_`, which can be saved without pickle.
    """

    def __init__(
        self,
        l1: float | None = None,
        l2: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = DEFAULT_TOL,
        class_weight: Any = None,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        regulariser: Any = None,
        strength: float | None = None,
        params: dict[str, Any] | None = None,
        centre: Any = None,
        start: Any = None,
        bounds: Any = None,
        label_smoothing: Any = None,
        threshold: float | str | None = None,
        calibrate: bool = False,
        weight_kind: str | None = None,
    ) -> None:
        self._remember(locals())


class LinearRegressor(Regressor, Single):
    """A scikit-learn regressor for least squares, ridge, the lasso and the elastic net.

    It minimises the mean of ½(prediction − y)², by default with no penalty. Where least squares has
    many solutions, it returns the one of least norm. Its parameters and attributes are those of
    `SoftmaxClassifier`, apart from those about classes.

        model = sj.LinearRegressor(l1=0.1).fit(X, y)
    """

    def __init__(
        self,
        l1: float | None = None,
        l2: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = DEFAULT_TOL,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        regulariser: Any = None,
        strength: float | None = None,
        params: dict[str, Any] | None = None,
        centre: Any = None,
        start: Any = None,
        bounds: Any = None,
    ) -> None:
        self._remember(locals())
