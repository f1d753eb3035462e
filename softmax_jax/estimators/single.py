"""Estimators with a given penalty."""

import copy
from typing import Any, Self

from softmax_jax.errors import InputError
from softmax_jax.estimators.base import Classifier, Linear, Regressor
from softmax_jax.runtime.compilation import in_float64
from softmax_jax.search.fit import task_for
from softmax_jax.solvers import SGD, Solver
from softmax_jax.training.fitting import train
from softmax_jax.training.fold import Fold
from softmax_jax.training.methods import make_solver, path_solver
from softmax_jax.training.path import automatic_grid, fit_path
from softmax_jax.training.setup import weighted_rows


class Single(Linear):
    """Fits once, or once per point of a path."""

    l1: float | None
    l2: float | None
    solver: str | Solver
    warm_start: bool

    @in_float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Minimise the objective. Warns with `ConvergenceWarning` if that falls short."""
        data, setup = self._prepared(X, y, sample_weight)
        task, optimiser = task_for(weighted_rows(data), setup, self.l1, self.l2), self._optimiser()
        start = getattr(self, "model_", None) if self.warm_start else None
        solver = make_solver(self.solver, tol=self.tol, max_iterations=self.max_iter)
        if self.warm_start and isinstance(solver, SGD):
            raise InputError("SGD always starts from zero, so warm_start does not apply.")
        with optimiser.bar:
            fitted = train(task, *task.strengths(self.l1, self.l2), solver, optimiser, start)
        return self._adopt(fitted)

    @in_float64
    def path(
        self,
        X: Any,
        y: Any,
        *,
        l1: Any = None,
        l2: Any = None,
        sample_weight: Any = None,
        count: int = 100,
        reach: float | None = None,
    ) -> list[Self]:
        """A fitted copy for each value of `l1` or of `l2`, each started from its neighbour.

        The other penalty stays at this estimator's own. With neither, `count` values of l1 run
        from λmax, where all weights are 0, down to `reach` times that (by default a thousandth).
        """
        if l1 is not None and l2 is not None:
            raise InputError("A path varies l1 or l2. Set the other on the estimator.")
        if (l1 is not None or l2 is not None) and (count != 100 or reach is not None):
            raise InputError("count and reach shape the automatic path, which l1 or l2 replaces.")
        blank, solver = copy.copy(self), path_solver(self.solver)
        data, setup = blank._prepared(X, y, sample_weight)
        task, optimiser = task_for(weighted_rows(data), setup, 1, 1), self._optimiser()
        fold = Fold(task, solver)
        with optimiser.bar:
            if l1 is None and l2 is None:
                l1 = [
                    strength
                    for strength, _ in automatic_grid(fold, optimiser, "l1", 1, count, reach)
                ]
            pairs = (
                [(value, self.l2) for value in l1]
                if l2 is None
                else [(self.l1, value) for value in l2]
            )
            strengths = [task.strengths(*pair) for pair in pairs]
            fits = fit_path(fold, strengths, solver, optimiser)
        copies = [copy.copy(blank) for _ in fits]
        for estimator, fitted in zip(copies, fits, strict=True):
            estimator.l1, estimator.l2 = fitted.summary["l1"], fitted.summary["l2"]
            estimator._adopt(fitted)
        return copies


class SoftmaxClassifier(Classifier, Single):
    """Softmax regression; logistic for two classes; independent logistics for a 0/1 matrix.

    Args:
        l1: The strength of the L1 penalty, against the mean loss.
        l2: That of the L2 penalty. With neither, 1/rows: scikit-learn's C = 1.
        fit_intercept: Whether the model has one. It is never penalised.
        standardize: Whether the penalty applies to standardised features. `coef_` stays in the
            input's units.
        solver: "auto", a solver's name, or a solver object such as `SGD(lr=0.1)`.
        tol: The relative gap that counts as converged.
        class_weight: "balanced", or a weight per label.
        loss: A name, a `Loss` or a function, in place of the usual one.
        penalty_factors: A factor on both penalties per feature; 0 leaves a feature unpenalised.
        max_iter: By default the solver's own limit.
        warm_start: Whether `fit` starts from the last fit.

    After `fit` it has `coef_`, `intercept_`, `classes_`, `status_`, `gap_`, `objective_`, `l1_`,
    `l2_`, `n_iter_`, `history_`, and `model_`, which can be saved without pickle.
    """

    def __init__(
        self,
        l1: float | None = None,
        l2: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        class_weight: Any = None,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._remember(locals())


class LinearRegressor(Regressor, Single):
    """Least squares, ridge, lasso and elastic net: ½(h − y)², by default with no penalty.

    Its parameters and attributes are those of `SoftmaxClassifier`, without the classes. Where
    least squares has many solutions, it returns the shortest.
    """

    def __init__(
        self,
        l1: float | None = None,
        l2: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        loss: Any = None,
        penalty_factors: Any = None,
        max_iter: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self._remember(locals())
