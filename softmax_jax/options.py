"""Every option of `fit`, `sweep`, `cross_validate`, `few_shot` and `gradcheck`, declared once.

These classes give the functions their signatures and docstrings, and the commands their flags.
This file imports no JAX, so that `--help` is quick.
"""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from softmax_jax.data.in_memory import from_tensor
from softmax_jax.data.reading import NAMES_OR_VALUES, Reading, are_names
from softmax_jax.declaration import option
from softmax_jax.errors import POSITIVE, InputError, UnknownOptionError, one_of, spelled, within

if TYPE_CHECKING:
    from softmax_jax.core.losses.loss import Loss
    from softmax_jax.core.metrics import Metric
    from softmax_jax.core.regularisers import Regulariser
    from softmax_jax.solvers import Solver
    from softmax_jax.solvers.stochastic.sgd import Optimizer, Schedule

    Metrics = str | Metric | Callable[..., Any] | Sequence[Any] | None

Numbers = float | Sequence[float]
Function = Callable[..., Any]
DEFAULT_TOL = 1e-6
DATA = "A name, a path, a DataFrame, a matrix, or whatever else `load` takes."
THRESHOLD_METRICS = ("f1", "balanced_error", "error")
CLASS_METRICS = "log_loss, auc, average_precision, balanced_error, f1, top5_error"
SAMPLINGS = ("shuffle", "order", "replacement")
HYPERPARAMETER_OPTIONS = ("label_smoothing", "momentum", "weight_decay")
WEIGHTS = "a model, a run folder, or an n × k array or .npy file"
STARTS = f"{WEIGHTS}, or an initialiser (key, shape, dtype)"
AUGMENT = "A function (key, X, y) that returns the minibatch to train on."
LOSSES = (
    "softmax, logistic, multilabel, squared, poisson, ordinal, focal, or your own. By default the "
    "labels decide."
)
MOMENTUM = "For momentum, nesterov, adam and adamw; by default 0.9. Alone, it selects momentum."
WEIGHT_DECAY = "For adamw; by default 0.01. Alone, it selects adamw."
SCHEDULES = "constant (the default), linear, cosine, exponential, inverse-sqrt, or your own."
OPTIMIZERS = "sgd (the default), momentum, nesterov, adam, adamw, adagrad, or any from optax."
# The options that define a model, apart from the strength of its penalty. A run records them.
MODEL_OPTIONS = (
    *("loss", "regulariser", "params", "gradient", "intercept", "standardize", "degree"),
    *("class_weight", "penalty_factors", "weight_kind", "metric", "label_smoothing"),
    *("threshold", "calibrate"),
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class DataOptions(Reading):
    """The data, and how it becomes the inputs of a loss."""

    data: Any = option(dataclasses.MISSING, DATA)
    y: Any = option(None, "The labels, if the data has none of its own.")
    _: dataclasses.KW_ONLY
    weights: Any = option(None, "Sample weights, if the data has none of its own.")
    loss: str | Loss | Function | None = option(None, LOSSES, "code")
    classes: Sequence[Any] | None = option(
        None, "All classes in order: for the ordinal loss, from the lowest up.", "names", "A,B,C"
    )
    label_smoothing: Numbers | None = option(
        None, "The share of each target to spread evenly over all classes.", float
    )
    params: Mapping[str, Any] | None = option(
        None,
        "Keywords for the loss, regulariser, metric, optimizer, schedule or solver that has them, "
        "such as focal's gamma. A search takes lists.",
        "params",
        flag="--param",
    )
    intercept: bool = option(True, "Fit an intercept.", bool)
    standardize: bool | None = option(
        None,
        "Whether to scale number columns to variance 1. By default only tables are scaled.",
        bool,
        flag="--standardize/--no-standardize",
    )
    degree: Any = option(1, "Add the products of number columns up to this degree.", int)
    class_weight: str | Mapping[Any, float] | None = option(
        None,
        "balanced, or a weight for each label. It multiplies the sample weights.",
        "weights",
        "balanced|LABEL=W",
    )
    max_memory: float | str | None = option(
        None,
        "A size such as 8GB. Data that would take over half of it is streamed. By default half of "
        "the memory, or a GPU's.",
        str,
        "SIZE",
    )

    unused: ClassVar[tuple[str, ...]] = ("keep",)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, from_tensor(value))
        super().__post_init__()
        if useless := [name for name in self.unused if self.is_set(name)]:
            raise UnknownOptionError(f"{spelled(useless[0])} has no use here.")
        for name, field in self.__dataclass_fields__.items():
            is_switch = field.type in ("bool", "bool | None")  # Annotations are text in this file.
            if is_switch and not isinstance(value := getattr(self, name), bool | np.bool_ | None):
                raise InputError(f"{spelled(name)} must be True or False, not {value!r}.")
        object.__setattr__(self, "class_weight", _by_name(self.class_weight, even_numbers=True))
        if not isinstance(self.class_weight, str | Mapping | None):
            raise InputError(f"{spelled('class_weight')} takes balanced, or weights by label.")
        if not isinstance(self.params, Mapping | None):
            raise InputError(f"{spelled('params')} takes a dictionary, not {self.params!r}.")

    def reading(self) -> dict[str, Any]:
        """Those options of `load` that are set."""
        given = {name: getattr(self, name) for name in Reading.declarations() if self.is_set(name)}
        return {name: value for name, value in given.items() if name not in self.row_values()}

    def row_values(self) -> dict[str, Any]:
        """What was given beside the data with a value for each row, apart from the labels."""
        either = {name: getattr(self, name) for name in NAMES_OR_VALUES}
        return {name: values for name, values in either.items() if not are_names(values)}

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """`params`, with those options that reach a loss or an optimizer in the same way."""
        params = dict(self.params or {})
        for name in HYPERPARAMETER_OPTIONS:
            if (value := getattr(self, name, None)) is not None:
                if name in params:
                    raise InputError(f"Give {name} as {spelled(name)} or in {spelled('params')}.")
                params[name] = value
        return params

    def with_hyperparameters(self, values: Mapping[str, Any]) -> Self:
        """A copy that has only these, as for one setting of a search."""
        unset: Any = {name: None for name in HYPERPARAMETER_OPTIONS if hasattr(self, name)}
        return dataclasses.replace(self, **unset, params=values)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TrainingOptions(DataOptions):
    """What every way of training shares: the rest of the model, held-out rows, the run folder."""

    regulariser: str | Regulariser | Function | None = option(
        None,
        "A further penalty: group for the group lasso, or your own. With one, "
        "l1 and l2 default to 0.",
        "code",
    )
    penalty_factors: Sequence[float] | Mapping[str, float] | None = option(
        None,
        "A factor on l1 and l2 for each feature, or for some by name. 0 leaves one unpenalised.",
        "weights",
        "COL=F",
        "--penalty-factor",
    )
    centre: Any = option(None, f"Weights to shrink towards, in place of 0: {WEIGHTS}.", str, "PATH")
    bounds: Any = option(
        None,
        "The lowest and the highest weight, for all features or by name. Either may be left out.",
        "bounds",
    )
    metric: Metrics = option(None, f"More scores to report: {CLASS_METRICS}, or your own.", "codes")
    positive: Any = option(None, "Of two classes, the one that is modelled.", str, "CLASS")
    reference: Mapping[Any, Any] | None = option(
        None,
        "The level of a category, or the class of the target, that the others are compared with.",
        "levels",
    )
    threshold: float | str | None = option(
        None,
        "Predict the positive class from this probability on. f1, balanced_error or error chooses "
        "it on held-out rows.",
        "word",
        "P|METRIC",
    )
    calibrate: bool | None = option(
        None, "Correct the probabilities to match the frequencies in held-out rows.", bool
    )
    gradient: Literal["closed-form", "autodiff"] = option(
        "closed-form", "Whether to differentiate by hand or by JAX.", ("closed-form", "autodiff")
    )
    weight_kind: Literal["counts", "sampling"] | None = option(
        None,
        "Whether weights count cases that are alike, or are sampling weights. That decides "
        "standard errors, intervals and splits.",
        ("counts", "sampling"),
    )
    groups: Any = option(None, "A value per row. Equal values stay on one side of every split.")
    test: Any = option(None, "Data to score once, at the end.", str, "DATA")
    test_labels: Any = option(
        None, "The labels of test data that has none, as an .npy file does.", str, "FILE"
    )
    test_fraction: float | None = option(
        None, "The share of the rows to hold out as test data.", float
    )
    validation: Any = option(None, "Data to choose settings on.", str, "DATA")
    validation_labels: Any = option(
        None, "The labels of validation data that has none.", str, "FILE"
    )
    validation_fraction: float | None = option(
        None, "The share of the rows to hold out as validation data.", float
    )
    split_seed: int = option(0, "The seed that decides which rows are held out.", int)
    seed: int = option(0, "The seed of the minibatches and random starts, or of the folds.", int)
    out: str | Path | None = option(
        None,
        "The run folder to save to, or to resume from. The command's default is under runs/.",
        str,
        "DIR",
    )
    report: bool = option(True, "Draw the report of a run that is saved.", bool)
    progress: bool | None = option(None, "Whether to show a bar. By default, on a terminal.")
    command_line: str | None = None  # No option: the command passes what was typed, for run.json.

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "penalty_factors", _by_name(self.penalty_factors))
        object.__setattr__(self, "metric", _sole_value("metric", self.metric))
        one_of("gradient", self.gradient, ("closed-form", "autodiff"))
        for name in ("seed", "split_seed"):
            within(name, getattr(self, name), 0, 2**31, whole=True)
        object.__setattr__(self, "calibrate", self.calibrate or None)
        if isinstance(self.threshold, str):
            one_of("threshold", self.threshold, THRESHOLD_METRICS)
        elif self.threshold is not None:
            within("threshold", self.threshold, POSITIVE, 1)
        if self.reference is not None and not (
            isinstance(self.reference, Mapping) and self.reference
        ):
            raise InputError(f"{spelled('reference')} takes a level for each of some columns.")

    @property
    def metrics(self) -> list[Any]:
        """`metric` as a list."""
        if isinstance(self.metric, list | tuple):
            return list(self.metric)
        return [] if self.metric is None else [self.metric]

    @property
    def asked_metrics(self) -> list[Any]:
        """Those, or else the one that chooses the threshold."""
        return self.metrics or ([self.threshold] if isinstance(self.threshold, str) else [])

    @property
    def tunes_decisions(self) -> bool:
        """Whether a threshold or a calibration is to be chosen, which needs held-out rows."""
        return bool(self.calibrate) or isinstance(self.threshold, str)

    def settings(self, *more: str) -> dict[str, Any]:
        """The model's options and some more, for run.json. The data's show in its fingerprint."""
        return {name: getattr(self, name) for name in (*MODEL_OPTIONS, *more)}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ToleranceOptions(TrainingOptions):
    """For training to the optimum."""

    solver: str | Solver | type[Solver] = option(
        "auto",
        "auto, newton, lbfgs, prox-newton, owlqn, group-lbfgs, cd, fista, prox, gd, subgradient, "
        "or your own. A single fit also takes sgd.",
        "code",
    )
    tol: float = option(
        DEFAULT_TOL, "The relative gap to the optimum that counts as converged.", float
    )
    max_iterations: int | None = option(
        None, "The limit on the solver's steps. Each solver has its own default.", int
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EpochOptions(TrainingOptions):
    """For training on minibatches."""

    epochs: int | None = option(None, "Passes over the data, for SGD. By default 10.", int)
    steps: int | None = option(None, "The number of updates, in place of epochs.", int)
    momentum: Numbers | None = option(None, MOMENTUM, float)
    weight_decay: Numbers | None = option(None, WEIGHT_DECAY, float)
    schedule: Any = option(None, SCHEDULES, "code")
    sampling: str | None = option(None, "How minibatches are drawn. By default shuffle.", SAMPLINGS)
    start: Any = option(None, f"Weights to start from: {STARTS}.", "code", "PATH|FILE.py:NAME")
    augment: Any = option(None, AUGMENT, "code", "FILE.py:NAME")
    record: Any = option(
        None,
        "Functions of the weights (W, b) by name, whose values become curves.",
        "codes",
        "FILE.py:NAME,…",
    )
    record_at: int | Sequence[int] | None = option(
        None,
        "The steps of the curves, where 0 is the start, or the number of steps between them. By "
        "default each epoch's end.",
        "steps",
    )
    epoch: Literal["last", "best"] | None = option(
        None, "Keep the last epoch (the default), or the best on validation rows.", ("last", "best")
    )
    callback: Function | None = option(
        None, "A function to call after each epoch, with a row for each trial in training.", "code"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.epoch, int):
            raise InputError(
                f"{spelled('epoch')} is last or best. Did you mean {spelled('epochs', self.epoch)}?"
            )
        one_of("epoch", "last" if self.epoch is None else self.epoch, ("last", "best"))
        if self.epochs is not None and self.steps is not None:
            raise InputError(f"Give {spelled('epochs')} or {spelled('steps')}, not both.")
        if not (self.callback is None or callable(self.callback)):
            raise InputError(f"{spelled('callback')} takes a function, not {self.callback!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitOptions(ToleranceOptions, EpochOptions):
    """The options of `fit`."""

    l1: float | None = option(None, "The strength of the L1 penalty.", float)
    l2: float | None = option(
        None,
        "The strength of the L2 penalty. A classifier without another penalty gets 1/rows, or on "
        "text 0.1/rows.",
        float,
    )
    strength: float | None = option(None, "The regulariser's strength. By default 1/rows.", float)
    backtracking: bool | None = option(
        None, "For gd, prox and fista: search for each step's length, in place of 1/L.", bool
    )
    lr: float | None = option(
        None, "The learning rate. By default 0.1 for SGD, and otherwise 1/L.", float
    )
    batch_size: int | str | None = option(None, "Rows per update, or full. By default 100.", "size")
    optimizer: Optimizer | None = option(None, OPTIMIZERS, "code")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SweepOptions(EpochOptions):
    """The options of `sweep`."""

    data: Any = option("digits", DATA)
    _: dataclasses.KW_ONLY
    lr: Numbers | Mapping[Any, Numbers] | None = option(
        None,
        "Learning rates, for all optimizers or by optimizer. By default 7 from 0.001 to 1.",
        "rates",
    )
    batch_size: int | str | Sequence[int | str] | None = option(
        None, "Batch sizes, where full means all rows. By default 25, 100 and 400.", "sizes"
    )
    l1: Numbers | None = option(None, "Strengths of the L1 penalty.", "floats")
    l2: Numbers | None = option(
        None, "Strengths of the L2 penalty. By default as in fit.", "floats"
    )
    strength: Numbers | None = option(None, "Strengths of the regulariser.", "floats")
    optimizer: Optimizer | Sequence[Optimizer] | None = option(None, OPTIMIZERS, "codes")
    momentum: Numbers | None = option(None, MOMENTUM, "floats")
    weight_decay: Numbers | None = option(None, WEIGHT_DECAY, "floats")
    schedule: Schedule | Sequence[Schedule] | None = option(None, SCHEDULES, "codes")
    label_smoothing: Numbers | None = option(None, "Amounts of label smoothing.", "floats")
    solver: Any = option(
        None, "Stochastic solvers of your own, beside or in place of sgd.", "codes"
    )
    sampling: Any = option(
        None, f"How minibatches are drawn: {', '.join(SAMPLINGS)}. By default shuffle.", "codes"
    )
    loss: Any = option(None, f"{LOSSES} Several must take the same targets.", "codes")
    start: Any = option(None, f"One or several starts, each {STARTS}.", "starts")
    augment: Any = option(None, f"{AUGMENT} Several are an axis.", "codes", "FILE.py:NAME,…")
    trials: Sequence[Mapping[str, Any]] | None = option(
        None,
        "A list of settings to train in place of a grid, such as `sample` makes. The other options "
        "apply to all of them.",
        "trials",
    )
    validation_fraction: float | None = option(
        None,
        "The share of the rows to hold out as validation data, by default 0.1. With 0, all rows "
        "train.",
        float,
    )
    seeds: int | Sequence[int] = option(1, "How many seeds to average over.", int)
    metric: Metrics = option(
        None,
        f"What to rank by: error (the default), loss, mse, {CLASS_METRICS}, or your own. Of a "
        "list, all are reported and the first ranks.",
        "codes",
    )
    prune: bool = option(False, "Stop the worse trials early, by successive halving.", bool)
    keep_models: bool = option(False, "Keep the model of every trial, not only the best.", bool)
    extend: bool = option(
        False,
        "Add these values and seeds to the sweep in the run folder, and train only those.",
        bool,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("solver", "sampling", "loss", "start", "augment"):
            object.__setattr__(self, name, _sole_value(name, getattr(self, name)))


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CrossValidationOptions(ToleranceOptions):
    """The options of `cross_validate`."""

    folds: int | Iterable[tuple[Any, Any]] | None = option(
        None, "How many stratified folds. By default the validation data if any, or else 5.", int
    )
    l1: Numbers | None = option(
        None, "Strengths of the L1 penalty, in place of the automatic grid.", "floats"
    )
    l2: Numbers | None = option(
        None, "Strengths of the L2 penalty, in place of the automatic grid.", "floats"
    )
    strength: Numbers | None = option(
        None, "Strengths of the regulariser, in place of the automatic grid.", "floats"
    )
    penalty: Literal["l2", "l1", "elasticnet"] | None = option(
        None, "The kind of automatic grid. By default l2.", ("l2", "l1", "elasticnet")
    )
    l1_ratio: Numbers | None = option(
        None,
        "Shares of L1 in the penalty, by default 0.5. Alone, they select the elastic net.",
        "floats",
    )
    count: int | None = option(
        None, "The size of the automatic grid. By default two per decade for l2, or else 20.", int
    )
    degree: int | Sequence[int] = option(1, "Polynomial degrees.", "integers")
    label_smoothing: Numbers | None = option(None, "Amounts of label smoothing.", "floats")
    metric: Metrics = option(
        None,
        f"What to choose by: loss (the default), error, mse, {CLASS_METRICS}, or your own. Of a "
        "list, all are reported and the first chooses.",
        "codes",
    )
    rule: Literal["best", "1se"] = option(
        "best", "1se takes the simplest model within a standard error of the best.", ("best", "1se")
    )
    refit: bool = option(True, "Train the final model on the validation rows too.", bool)
    screen: bool = option(
        True, "Stop a fit of a large search early, once its setting cannot win.", bool
    )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FewShotOptions(ToleranceOptions):
    """The options of `few_shot`."""

    shots: int | Sequence[int] = option(5, "Training rows per class.", "integers")
    episodes: int = option(20, "How many draws of those rows to average over.", int)
    ways: int | None = option(None, "Classes per episode, drawn at random. By default all.", int)
    l2: Numbers | None = option(None, "Strengths of the L2 penalty. By default 1/rows.", "floats")
    seed: int = option(0, "The seed of the draws.", int)

    unused = (
        *("keep", "out", "report", "classes", "weight_kind", "regulariser", "centre", "bounds"),
        *("validation", "validation_labels", "validation_fraction"),
        *("order", "positive", "reference", "threshold", "calibrate"),
    )


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GradcheckOptions(DataOptions):
    """The options of `gradcheck`."""

    data: Any = option("digits", DATA)
    _: dataclasses.KW_ONLY
    grad: Function | None = option(
        None, "Your own gradient of one example's loss in its outputs h.", "code"
    )
    batch_grad: Function | None = option(
        None, "Your own gradient of the mean loss in Θ, as a function (theta, X, y).", "code"
    )
    batch_size: int = option(100, "How many rows to check on.", int)
    seed: int = option(0, "The seed of the rows, the weights and the finite differences.", int)

    unused = ("keep", "group", "order", "offset")


def is_axis(given: Any) -> bool:
    """Whether it is several values that are not numbers. A list of rows of weights is one value."""
    if isinstance(given, Mapping):
        return True
    return type(given) in (list, tuple) and not any(
        isinstance(one, numbers.Number | list) or getattr(one, "ndim", 2) < 2 for one in given
    )


def _sole_value(name: str, given: Any) -> Any:
    """A list of one as its value, since the command line gives every value as a list."""
    if not is_axis(given) or isinstance(given, Mapping):
        return given
    if not given:
        raise InputError(f"{spelled(name)} needs at least one value.")
    return given[0] if len(given) == 1 else given


def _by_name(values: Any, even_numbers: bool = False) -> Any:
    """A pandas Series as a dictionary, if its index names its values. Anything else as it is."""
    if not (hasattr(values, "to_dict") and getattr(values, "ndim", 0) == 1):
        return values
    only_counts = values.index.tolist() == list(range(len(values)))
    return values if only_counts and not even_numbers else values.to_dict()
