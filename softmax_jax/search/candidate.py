"""What cross-validation knows about one setting while it is being fitted."""

import dataclasses
from collections.abc import Callable, Iterator

from softmax_jax.models.model import Model
from softmax_jax.runs.result import Row, Table
from softmax_jax.training.coordinates import Theta
from softmax_jax.training.fold import Fold

# Makes the folds, by their numbers, in groups that share a matrix.
FoldGroups = Callable[[], Iterator[dict[int, Fold]]]


@dataclasses.dataclass
class Candidate:
    """A degree, any hyperparameters and a penalty, with their fits on the folds.

    Attributes:
        groups: The folds that it is fitted on.
        tol: The tolerance of its latest fits.
        trials: The ranking's row for each fold.
        thetas: Each fold's weights, while its fits may still be tightened.
        error_over_rows: For a single split, the standard error of its score.
        model: The mean of the folds' models.
    """

    settings: Row
    groups: FoldGroups
    tol: float
    trials: Table = dataclasses.field(default_factory=list)
    thetas: dict[int, Theta] = dataclasses.field(default_factory=dict)
    error_over_rows: float = float("nan")
    model: Model = dataclasses.field(init=False)

    def starts(self, folds: dict[int, Fold]) -> list[Theta | None]:
        """Where its fits on some folds left off."""
        return [self.thetas[number].astype(float) for number in folds]

    def add_to_mean(self, model: Model, number: int, folds: int) -> None:
        """Take in a fold's model. That of fold 0 begins a new mean."""
        coef, intercept = model.coef / folds, model.intercept / folds
        if number:
            coef, intercept = coef + self.model.coef, intercept + self.model.intercept
        self.model = dataclasses.replace(model, coef=coef, intercept=intercept, centred=None)

    def release(self) -> None:
        """Free the folds' matrix and weights, once its fits are final."""
        self.groups, self.thetas = lambda: iter(()), {}
