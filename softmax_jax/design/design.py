"""A data set made ready for training: one matrix, numbered labels, and the model's parts."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from softmax_jax.core.metrics import Metric
from softmax_jax.core.named_metrics import DEVIANCE, ERROR, as_metric
from softmax_jax.core.part import Part
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels import unseen
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.moments import moments, typical_values
from softmax_jax.design import parts
from softmax_jax.design.given_weights import GivenWeights, Initialiser, given_weights
from softmax_jax.design.held_out import target_kind
from softmax_jax.design.links import link_of
from softmax_jax.design.weights import bounds_of, class_weights, feature_groups, penalty_factors
from softmax_jax.errors import InputError, spelled, within
from softmax_jax.models.intervals import RATES, Sample
from softmax_jax.options import TrainingOptions
from softmax_jax.runs.identity import array_digest
from softmax_jax.runtime.devices import platform_for
from softmax_jax.runtime.limits import in_bytes, require_memory
from softmax_jax.runtime.placement import placed

Vector = Float[np.ndarray, " n"]
RowValues = Float[np.ndarray, " m"]
BYTES_PER_WEIGHT = 100  # With a solver's state and history.
TRIED_ROWS = 100
TEXT_PENALTY = 0.1  # Of the usual default. A whole text has the length of one standardised number.


class Strengths(NamedTuple):
    """How strong each term of the penalty is. `strength` is that of the regulariser."""

    l1: float = 0.0
    l2: float = 0.0
    strength: float = 0.0

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Strengths":
        """The strengths in a row of a table of results."""
        return cls(*(row.get(name, 0.0) for name in cls._fields))


class Design:
    """The training rows as one matrix and their labels as numbers. All training sets share them.

    Args:
        data: From `load_data`.
        options: With a single degree, and a single value for each hyperparameter.
        penalised: Whether there will be a penalty. If not, each category drops a reference level.
        free_products: Whether products of columns will have no penalty. The model is then the same
            wherever they are centred.
        learned_from: For a single fold, each row's weight in what the features learn: the means
            that fill gaps or centre products, and the vocabularies.

    Attributes:
        metrics: The loss, the error or the MSE, the deviance of counts, and any that was asked for.
        plain_metrics: The same, without regard to any threshold.
        notes: What the user should know about the data and the options.
    """

    def __init__(
        self,
        data: Dataset,
        options: TrainingOptions,
        penalised: bool = True,
        free_products: bool = False,
        learned_from: RowValues | None = None,
    ) -> None:
        self.data, self.options, notes = data, options, list(data.notes)
        self.labels = learn_labels(data, target_kind(options))
        self.y = self.labels.encode(data)
        if self.labels.kind == "ordinal" and not options.intercept:
            raise InputError(
                "The thresholds between ordered classes are intercepts, so "
                f"{spelled('intercept', False)} does not apply."
            )
        size = options.max_memory
        self.max_memory = None if size is None else in_bytes("max_memory", size)
        self.free_products = free_products
        self.features = self._learn_features(penalised, learned_from)
        self._take_parts(options.hyperparameters)
        self.centre = given_weights("centre", options.centre, self.features, self.labels, notes)
        self.start = self.start_of(getattr(options, "start", None), notes)
        self.bounds = bounds_of(options.bounds, self.features)
        self.factors = penalty_factors(options.penalty_factors, self.features)
        is_table = self.features.columns is not None
        self.standardize = is_table if options.standardize is None else options.standardize
        # Where it can, the matrix keeps its gaps, and each training set fills them in.
        self.keeps_gaps = self.has_gaps and options.degree == 1 and not self.features.sparse
        self.X = self.features.matrix(data, notes, self.keeps_gaps)
        parts.check_targets(data, self.y, data, self.labels, self.loss)
        for part in data.held_out.values():  # Refuse them now, not after days of training.
            y = self.labels.encode(part, held_out=True)
            parts.check_targets(part, y, data, self.labels, self.loss)
            notes += unseen.notes(part.name, np.asarray(part.y), y)
            self.features.matrix(part.take(np.arange(min(len(part), TRIED_ROWS))), [])
        self.notes = tuple(notes)
        self._placed: dict[tuple[bool, bool, int], Problem] = {}

    @classmethod
    def under(cls, data: Dataset, options: TrainingOptions, **given: float | None) -> "Design":
        """The design for a fit with the given `l1`, `l2` and `strength`, which may be None."""
        named = {name: value for name, value in given.items() if value is not None}
        for name, value in named.items():
            within(name, value, 0)
        if options.regulariser is None and "strength" in named:
            raise InputError(f"{spelled('strength')} goes with {spelled('regulariser')}.")
        by_default = options.regulariser is None and not named and _needs_penalty(data, options)
        has_elastic_net = by_default or bool(named.get("l1") or named.get("l2"))
        if options.penalty_factors is not None and not has_elastic_net:
            raise InputError(
                f"Penalty factors multiply the L1 and L2 penalties, but there are none. Give "
                f"{spelled('l1')} or {spelled('l2')}."
            )
        regularised = options.regulariser is not None and named.get("strength") != 0
        penalised = has_elastic_net or regularised
        if options.centre is not None and not penalised:
            raise InputError(
                f"{spelled('centre')} is what a penalty shrinks towards, but there is none. Give "
                f"{spelled('l2')}."
            )
        return cls(data, options, penalised, free_products=not penalised)

    def strengths(
        self, l1: float | None = None, l2: float | None = None, strength: float | None = None
    ) -> Strengths:
        """The strengths, with defaults for None. A strength of 1/rows is scikit-learn's C = 1."""
        for name, value in {"l1": l1, "l2": l2, "strength": strength}.items():
            within(name, 0 if value is None else value, 0)
        weights = self.weights()
        rows = len(self.y) if weights is None else max(weights.sum(), np.count_nonzero(weights))
        if self.regulariser is not None:
            strength = 1 / rows if strength is None else strength
        elif l1 is None and l2 is None and _needs_penalty(self.data, self.options):
            is_text = self.labels.kind != "real" and self.features.word_count
            l2 = (TEXT_PENALTY if is_text else 1) / rows
        return Strengths(*(float(value or 0) for value in (l1, l2, strength)))

    def named(self, strengths: Strengths) -> dict[str, float]:
        """Strengths as columns of a table. Without a regulariser there are two."""
        return dict(list(strengths._asdict().items())[: 2 if self.regulariser is None else 3])

    def start_of(self, given: Any, notes: list[str]) -> GivenWeights | Initialiser | None:
        """What a value of the option `start` stands for."""
        if callable(given):
            return Initialiser(given, (self.features.count, len(self.labels.names)))
        return given_weights("start", given, self.features, self.labels, notes)

    def with_params(self, params: Mapping[str, Any], loss: Any = None) -> "Design":
        """The same design with other hyperparameters, or another loss. It shares the matrix."""
        other = copy.copy(self)
        if loss is not None:
            other.options = dataclasses.replace(self.options, loss=loss)
        other._take_parts(params)
        return other

    @property
    def parts(self) -> list[Part]:
        """The loss, any regulariser, and the metrics."""
        return [part for part in (self.loss, self.regulariser, *self.metrics) if part is not None]

    @property
    def param_names(self) -> set[str]:
        """The hyperparameters that those parts take from the user."""
        names = set().union(*(part.param_names for part in self.parts)) - {"feature_groups"}
        return names | {"label_smoothing"} if self.loss.soft_targets else names

    @property
    def has_likelihood(self) -> bool:
        """Whether the loss is a negative log-likelihood of the targets as they were given."""
        return self.loss.likelihood and not self.loss.label_smoothing

    def settings(self) -> dict[str, Any]:
        """What run.json records of the weights that the user gave."""
        arrays = {
            "centre": self.centre and self.centre.numbers(),
            "start": self.start and self.start.numbers(),
            "bounds": self.bounds and np.array(self.bounds),
        }
        return {name: array_digest(array) for name, array in arrays.items() if array is not None}

    @property
    def has_gaps(self) -> bool:
        """Whether any number is missing."""
        return any(c.missing for c in self.features.columns or () if c.is_number)

    @property
    def suits_any_fold(self) -> bool:
        """Whether the matrix holds nothing that was learned from the rows, as a vocabulary is."""
        has_means = self.features.centring is not None and not self.free_products
        has_means |= self.has_gaps and not self.keeps_gaps
        return not has_means and not self.features.word_count

    def problem(self, strengths: Strengths) -> Problem:
        """A problem on the host that has only the shapes and terms of the real one."""
        regulariser = self.regulariser if strengths.strength else None
        penalty = Penalty(strengths.l1 or None, strengths.l2 or None, regulariser=regulariser)
        penalty = penalty.replace(bounds=self.bounds)
        return Problem(
            self.X,
            self.y,
            self.labels.outputs,
            self.loss,
            penalty,
            intercept=self.options.intercept,
            autodiff=self.options.gradient == "autodiff",
            offset=self.data.offset,
        )

    def placed(self, for_trials: bool, buffered: bool = False, trials: int = 1) -> Problem:
        """The matrix and the labels where the solvers read them, with no scaling or penalty.

        Args:
            trials: How many models will train on them at once, which decides the device.
        """
        if (key := (for_trials, buffered, trials)) not in self._placed:
            problem = self.problem(Strengths())
            problem = problem.replace(platform=platform_for(problem, trials))
            self._placed[key] = placed(
                problem, self.max_memory, for_trials=for_trials, buffered=buffered
            )
        return self._placed[key].replace(loss=self.loss, penalty=Penalty())

    @functools.cached_property
    def ordinary_size(self) -> tuple[Vector | None, Vector]:
        """A centre and a scale that make each column of ordinary size."""
        centre, spread = typical_values(self.X, self.options.intercept)
        return centre, 2.0 ** -np.round(np.log2(spread))

    @functools.cached_property
    def centred_targets(self) -> tuple[Float[np.ndarray, " k"], np.ndarray]:
        """A typical target if the loss allows taking it off, or else zeros; and y less that."""
        allowed = self.loss.quadratic and self.options.intercept
        level = typical_values(self.y, True)[0] if allowed else None
        return (np.zeros(self.labels.outputs), self.y) if level is None else (level, self.y - level)

    @functools.cached_property
    def target_scale(self) -> float:
        """For least squares, the size of what is left to explain without features. Otherwise 1."""
        if not self.loss.quadratic:
            return 1.0
        left = self.y if self.data.offset is None else self.y - self.data.offset
        means, deviations = moments(left, self.data.weights)
        squares = deviations**2 if self.options.intercept else deviations**2 + means**2
        return float(np.sqrt(squares.mean())) or 1.0

    def weights(self, counts: RowValues | None = None) -> RowValues | None:
        """Each row's weight: its sample weight × its count in a training set × its class weight."""
        weights, rule = self.data.weights, self.options.class_weight
        if counts is not None:
            weights = counts if weights is None else counts * weights
        if rule is None:
            return weights
        if not self.labels.classes or self.y.ndim > 1:
            raise InputError(
                "Class weights need one class per row. Use sample weights for other targets."
            )
        weights = np.ones(len(self.y)) if weights is None else weights
        return weights * class_weights(rule, self.labels.classes, self.y, weights)[self.y]

    def known_rows(self, part: Dataset) -> tuple[np.ndarray, Sample]:
        """The targets of held-out rows, and their sample. A row of a new class has no weight."""
        y = self.labels.encode(part, held_out=True)
        sample = Sample.of(part, self.labels, grouped=self.data.groups is not None)
        if y.ndim > 1:
            return y, sample
        known = y != unseen.UNSEEN
        return np.where(known, y, 0), dataclasses.replace(sample, weights=sample.weights * known)

    @functools.cached_property
    def unseen_shares(self) -> dict[str, float]:
        """For each held-out part, the share of its weight in classes that training never saw."""
        return {
            name: 1 - self.known_rows(part)[1].weights.sum() / part.row_weights.sum()
            for name, part in self.data.held_out.items()
        }

    def named_scores(
        self, split: str, scores: Sequence[float] | np.ndarray, unseen: float | None = None
    ) -> dict[str, float]:
        """A score for each of the metrics, under names such as `test_error`.

        Args:
            scores: Those of the rows whose class training saw.
            unseen: The share of the other rows, which are errors. By default that of the split.
        """
        unseen = self.unseen_shares.get(split, 0) if unseen is None else unseen
        named = {}
        for metric, score in zip(self.metrics, map(float, scores), strict=True):
            is_rate = metric.name in RATES
            named[f"{split}_{metric.name}"] = score + unseen * (1 - score) if is_rate else score
        return named

    def criterion(self, default: Metric) -> Metric:
        """The one of `metrics` that a search ranks by. For regression the error is the MSE."""
        if default is ERROR:  # The threshold's metric is the one that predictions are tuned for.
            default = as_metric(next(iter(self.options.asked_metrics), default))
        usual = DEVIANCE if self.loss.counts else default
        asked = as_metric(next(iter(self.options.metrics), usual))
        parts.check_criterion(asked, self.options, self.labels)
        return next((one for one in self.metrics if one.name == asked.name), self.metrics[1])

    def _learn_features(self, penalised: bool, weights: RowValues | None) -> Features:
        data, degree, intercept = self.data, self.options.degree, self.options.intercept
        within("degree", degree, 1, 1001, whole=True)
        weighted = data.replace(weights=self.weights() if weights is None else weights)
        features = Features.learn(weighted, degree, not penalised, intercept)
        if not features.count:
            raise InputError(f"No column of {data.name} varies, so there is nothing to fit.")
        if degree > 1 and not features.numeric.any():
            raise InputError(
                f"{spelled('degree')} multiplies number columns, but {data.name} has none."
            )
        n, k = features.count, self.labels.outputs
        require_memory(BYTES_PER_WEIGHT * n * k, f"Fitting {n:,} features × {k:,} outputs")
        # Bounds apply to plain powers, and without an intercept a column's zero has a meaning.
        if self.options.bounds is not None or not (intercept or self.free_products):
            return features
        return features.centred(weighted, intercept, at_means=not self.free_products)

    def _take_parts(self, params: Mapping[str, Any]) -> None:
        """Set the loss, its link, the regulariser and the metrics, under some hyperparameters."""
        options, labels = self.options, self.labels
        self.loss = parts.loss_for(options.loss, params, labels, self.y)
        self.link = link_of(self.loss, labels.outputs)
        parts.check_decisions(options, labels, self.link)
        if not isinstance(options.threshold, str | None):
            self.link = dataclasses.replace(self.link, threshold=float(options.threshold))
        groups = feature_groups(self.features)
        self.regulariser = parts.regulariser_for(options.regulariser, params, labels, groups)
        asked = options.asked_metrics
        self.plain_metrics = parts.metrics_for(asked, params, labels, self.y, self.loss)
        self.metrics = parts.under_threshold(self.plain_metrics, options.threshold, asked)


def _needs_penalty(data: Dataset, options: TrainingOptions) -> bool:
    """Whether there is a default penalty. Classes may be separable, and text has many words."""
    return target_kind(options) != "real" or "text" in data.schema.kinds.values()
