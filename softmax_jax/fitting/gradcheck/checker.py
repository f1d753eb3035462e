"""The rows and weights at which `gradcheck` compares gradients, and what it finds there."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from softmax_jax.core.problem import Problem
from softmax_jax.design import audit
from softmax_jax.design.design import Design
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.errors import InputError
from softmax_jax.fitting.gradcheck import diagnosis
from softmax_jax.fitting.gradcheck.diagnosis import Mistake, worst_entry
from softmax_jax.fitting.gradcheck.errors import (
    PER_BATCH,
    PER_EXAMPLE,
    compare,
    finite_differences,
    in_precision,
)
from softmax_jax.fitting.gradcheck.handwritten import Handwritten, smoothed_targets
from softmax_jax.fitting.gradcheck.slips import Slip, slips_in_outputs
from softmax_jax.runs.result import Table
from softmax_jax.solvers import GradientDescent

# The largest output under each kind of weights.
OUTPUT_SIZES = {"zero": 0.0, "random": 3.0, "extreme": 1e4}
# A loss that grows exponentially, as Poisson's does, would rightly overflow at the extreme size. It
# is recognised by how much it grows from the random size to this one, and is checked at this one.
EXPONENTIAL_SIZE, EXPONENTIAL_GROWTH = 30.0, 1e6
STEP = 1e-4
VANISHING = 0.01  # A gradient in the outputs whose entries are all smaller.
SHOWN_ENTRIES = 10


class Checker:
    """Some rows of a design, and the functions to compare on them.

    Args:
        design: The data, and the loss without any gradient of the user's.
        grad: A user's gradient of one example, if any.
        batch_grad: A user's gradient of the batch, if any. It sees no intercept and no weights.
        random: It draws the rows, the points and the directions.
        size: The number of rows.
    """

    def __init__(
        self,
        design: Design,
        grad: Callable[..., Any] | None,
        batch_grad: Callable[..., Any] | None,
        random: Generator,
        size: int,
    ) -> None:
        self.design, self.random = design, random
        loss, flat_targets = design.loss, np.asarray(design.data.y).ndim == 1
        self.levels = {"example": PER_EXAMPLE, "batch": PER_BATCH}
        if batch_grad is not None:
            own = Handwritten(batch_grad, flat_targets)
            self.levels = {"batch": PER_BATCH._replace(closed_form=own.of_batch)}
        elif grad is not None:
            try:  # If JAX can trace it, it is checked just as training would run it.
                loss = audit.traced(loss.replace(grad=grad), design.labels.outputs, design.y)
            except InputError:
                own = Handwritten(grad, flat_targets)
                self.levels["example"] = PER_EXAMPLE._replace(closed_form=own.of_examples)
                self.levels["batch"] = PER_BATCH._replace(closed_form=own.by_chain_rule)
        train_set = TrainingSet(design, GradientDescent())
        self.rows = rows = np.sort(random.permutation(len(design.y))[:size])
        n, intercept = design.features.count, design.options.intercept and not batch_grad
        self.block = train_set.on_host(design.X[rows])[:, : n + intercept]
        self.by_output = train_set.layout.by_output
        # Every number is a float32, so that both precisions see the same problem.
        X = self.block[:, :n].astype(np.float32)
        y = design.y[rows] if loss.takes_class_numbers else design.y[rows].reshape(len(rows), -1)
        y = y.astype(np.float32).astype(float) if loss.target == "real" else y
        shares = None if train_set.weights is None or batch_grad else train_set.weights[rows]
        self.batch = Problem(X, y, design.labels.outputs, loss, weights=shares, intercept=intercept)
        self.exact = in_precision(self.batch, "float64")

    def run(self) -> tuple[Table, Mistake | None, Table]:
        """The `rows`, `mistake` and `entries` of a `GradientCheck`."""
        table, mistake, entries = [], None, []
        by_example = "example" in self.levels
        for weights, size in OUTPUT_SIZES.items():
            H, theta, unit = self._point(size)
            H = self._partly_near_targets(H) if weights == "random" else H
            # Each level's point, and a step that moves the outputs by about STEP.
            points = {"example": (H, STEP), "batch": (theta, STEP * unit)}
            for level, functions in self.levels.items():
                point, step = points[level]
                found = compare(functions, self.batch, point.astype(np.float32), step, self.random)
                table += [{"level": level, "weights": weights, **row} for row in found]
            if weights == "random":
                entries = self._example_entries(H) if by_example else self._batch_entries(theta)
            # At zero many mistakes look alike, so that is the last place to look for one.
            failed = any(not row["passed"] for row in table if row["weights"] == weights)
            if failed and (mistake is None or weights == "random"):
                seen = self._example_mistake(H) if by_example else self._batch_mistake(theta)
                mistake = diagnosis.seen_only_at(weights, seen) if seen else mistake
        table.sort(key=lambda row: (row["dtype"], row["level"] == "batch"))
        return table, mistake, entries

    def _point(self, size: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Outputs up to a size, a θ that gives them, and the scale of θ for outputs of size 1."""
        batch, theta = self.batch, self.random.normal(size=self.batch.shape)
        if batch.shared_weights:
            theta[:, batch.features :] = 0
        H = self.block @ self.by_output(theta).T
        unit = float(1 / (np.abs(H).max() or 1))
        if size > EXPONENTIAL_SIZE and self._grows_exponentially(H * unit):
            size = EXPONENTIAL_SIZE
        H, theta = H * size * unit, theta * size * unit
        # If every example is confidently right, z − e_y is all rounding. Make them wrong instead.
        if size > EXPONENTIAL_SIZE and abs(self._slopes(H)).max() < VANISHING:
            H, theta = -H, -theta
        if batch.shared_weights:  # Thresholds must be in order, and far enough apart for float32.
            thresholds = (batch.outputs - 1) / 2 - np.arange(batch.outputs)
            theta[0, batch.features :] = thresholds * max(1, size / 10)
            H += theta[0, batch.features :]
        return H, theta, unit

    def _partly_near_targets(self, H: np.ndarray) -> np.ndarray:
        """Move every other example to its target, where a loss such as Huber's changes its form."""
        loss, y = self.batch.loss, np.asarray(self.batch.y)
        predicts_outputs = loss.target == "real" and loss.predict is None and y.shape == H.shape
        if not predicts_outputs or self._grows_exponentially(H / OUTPUT_SIZES["random"]):
            return H
        return H + y * (np.arange(len(H)) % 2)[:, None]

    def _grows_exponentially(self, H: np.ndarray) -> bool:
        """Whether the loss does so along some outputs, of which the largest has the size 1."""
        near, far = (
            np.max(np.abs([PER_EXAMPLE.value(self.exact, sign * size * H) for sign in (1, -1)]))
            for size in (OUTPUT_SIZES["random"], EXPONENTIAL_SIZE)
        )
        return bool(EXPONENTIAL_GROWTH * near < far < np.inf)

    def _example_entries(self, H: np.ndarray) -> Table:
        """The gradient of the first example, or of the one where it is most wrong."""
        found, expected = self._gradients("example", H)
        row, _ = worst_entry(found, expected) or (0, 0)
        columns, loss = {"h": H[row]}, self.batch.loss
        if self._exclusive and loss.probabilities is not None:
            columns["z"] = np.asarray(loss.probabilities_of(jnp.asarray(H[row])))
            y = smoothed_targets(self.batch, H)[row]
            columns["e_y"] = y if y.ndim else np.arange(self.batch.outputs) == y
        columns |= {"closed_form": found[row], "autodiff": expected[row]}
        example, target = self._in_data(row)
        return [
            {"example": example, "target": target, "output": output}
            | {name: float(column[output]) for name, column in columns.items()}
            for (output,) in _largest(expected[row])
        ]

    def _batch_entries(self, theta: np.ndarray) -> Table:
        found, expected = (one.T for one in self._gradients("batch", theta))
        found = found if found.shape == expected.shape else found.T
        columns = {"theta": theta.T, "closed_form": found, "autodiff": expected}
        return [
            {"feature": feature, "output": output}
            | {name: float(column[feature, output]) for name, column in columns.items()}
            for feature, output in _largest(expected)
        ]

    def _example_mistake(self, H: np.ndarray) -> Mistake | None:
        """What is wrong with the gradient of single examples at these outputs, if anything."""
        found, expected = self._gradients("example", H)
        if not np.isfinite(expected).all() or worst_entry(found, expected) is None:
            expected = self._differences(H)
        if (worst := worst_entry(found, expected)) is None:
            return None
        y, classes = self.design.y[self.rows], self.design.labels.classes
        named = diagnosis.kind_in_examples(found, expected, self._slips(H, expected), y, classes)
        at, ours, theirs = (float(array[worst]) for array in (H, found, expected))
        return Mistake(*self._in_data(worst[0]), worst[1], at, ours, theirs, *named)

    def _batch_mistake(self, theta: np.ndarray) -> Mistake | None:
        """The same for a user's gradient of the batch. Here matrices are n × k, as the user's."""
        X = np.asarray(self.exact.X)
        found, expected = (one.T for one in self._gradients("batch", theta))
        H, m = X @ theta.T, len(X)
        slopes = self._slopes(H)
        upright = found if found.shape == expected.shape else found.T
        if upright is found and not (np.isfinite(expected).all() and worst_entry(found, expected)):
            slopes = self._differences(H)
            expected = X.T @ slopes / m
        if (worst := worst_entry(upright, expected)) is None and upright is found:
            return None
        slips = [slip._replace(gradient=X.T @ slip.gradient / m) for slip in self._slips(H, slopes)]
        if theta.shape == theta.T.shape:
            swapped = self._gradients("batch", theta.T)[1]
            mend = "It takes Θ to have a row per output, but Θ is n × k. Write X @ theta."
            slips += [Slip("transpose", mend, gradient) for gradient in (swapped, swapped.T)]
        named = diagnosis.kind_in_batch(found, expected, slips, m, self.design.labels.classes)
        feature, output = worst = worst or (0, 0)
        at, ours, theirs = (float(array[worst]) for array in (theta.T, upright, expected))
        return Mistake(None, None, output, at, ours, theirs, *named, feature)

    def _gradients(self, level: str, point: np.ndarray) -> list[np.ndarray]:
        """What the closed form and autodiff give in float64."""
        return [np.asarray(one(self.exact, point), np.float64) for one in self.levels[level][1:]]

    def _slopes(self, H: np.ndarray) -> np.ndarray:
        """Each example's gradient by autodiff."""
        return np.asarray(PER_EXAMPLE.autodiff(self.exact, H))

    def _differences(self, H: np.ndarray) -> np.ndarray:
        """Each example's gradient by finite differences."""
        steps = STEP * np.eye(self.batch.outputs)
        return finite_differences(PER_EXAMPLE.value, self.exact, H, steps).T / STEP

    def _slips(self, H: np.ndarray, slopes: np.ndarray) -> list[Slip]:
        return list(slips_in_outputs(H, slopes, smoothed_targets(self.batch, H), self._exclusive))

    @property
    def _exclusive(self) -> bool:
        return self.design.labels.kind == "classes"

    def _in_data(self, row: int) -> tuple[int, Any]:
        """Where a row of the batch stands in the data, counted from 1, and its target there."""
        example, data = self.rows[row], self.design.data
        target = np.asarray(data.y)[example : example + 1].tolist()[0]
        return int(data.row_positions[example]) + 1, target


def _largest(gradient: np.ndarray) -> list[list[int]]:
    """The indices of its few largest entries, in their own order."""
    places = np.sort(np.argsort(-abs(gradient), axis=None)[:SHOWN_ENTRIES])
    return list(np.transpose(np.unravel_index(places, gradient.shape)).tolist())
