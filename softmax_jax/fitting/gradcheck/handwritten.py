"""Calling a gradient that a user wrote, in NumPy or in JAX, without tracing it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Real

from softmax_jax.core.hyperparameters import keywords_for
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, raised, spelled
from softmax_jax.fitting.gradcheck.formulas import name_of

Shape = tuple[int, ...]
# What code that is written for JAX's arrays raises when it gets NumPy's, which have no `.at`.
NEEDS_JAX = AttributeError, jax.errors.JAXTypeError


@dataclasses.dataclass(frozen=True)
class Handwritten:
    """A user's gradient, with methods that take a `Problem` and a point as a closed form does.

    Attributes:
        function: Of (h, y), or of (theta, X, y).
        flat_targets: Whether the user gave one target per row, as a vector.
    """

    function: Callable[..., Any]
    flat_targets: bool

    def of_examples(self, batch: Problem, H: Float[ArrayLike, "m k"]) -> Float[np.ndarray, "m k"]:
        """A function (h, y) at each row of outputs."""
        H, k = np.asarray(H), batch.outputs
        shapes: list[Shape] = [(k,), ()] if k == 1 else [(k,)]
        examples = zip(H, smoothed_targets(batch, H), strict=True)
        slopes = [self._result("grad", batch, {"h": h, "y": y}, shapes) for h, y in examples]
        return np.reshape(slopes, H.shape)

    def by_chain_rule(
        self, batch: Problem, theta: Float[ArrayLike, "r d"]
    ) -> Float[ArrayLike, "r d"]:
        """The gradient in θ that follows from a function (h, y)."""
        X, (W, b) = np.asarray(batch.X), batch.split(jnp.asarray(theta))
        H = X @ np.asarray(W).T + (0 if b is None else np.asarray(b))
        slopes = self.of_examples(batch, np.broadcast_to(H, (len(X), batch.outputs)))
        slopes = slopes * np.asarray(batch.shares(), slopes.dtype)[:, None]
        pulled = slopes.sum(axis=1, keepdims=True) if batch.shared_weights else slopes
        in_weights = (pulled.T @ X).astype(slopes.dtype)
        return batch.join(jnp.asarray(in_weights), jnp.asarray(slopes.sum(axis=0)))

    def of_batch(self, batch: Problem, theta: Float[ArrayLike, "k n"]) -> Float[np.ndarray, "r c"]:
        """A function (theta, X, y), laid out as θ is. A transposed result stays transposed."""
        (k, n), y = batch.shape, np.asarray(batch.y)
        given = {"theta": np.asarray(theta).T, "X": batch.X, "y": y}
        if self.flat_targets:
            given["y"] = y.ravel()
        shapes: list[Shape] = [(n, k), (k, n), (n,)] if k == 1 else [(n, k), (k, n)]

        def result(**changed: Any) -> np.ndarray:
            return np.atleast_2d(self._result("batch_grad", batch, given | changed, shapes).T)

        try:
            return result()
        except InputError as refusal:
            # The weights of a single output are as often a vector as a column.
            if k == 1 and (found := _unless_refused(result, theta=np.ravel(theta))) is not None:
                return found
            one_hot = y[:, None] == np.arange(k) if y.ndim == 1 and k > 1 else None
            if one_hot is None or _unless_refused(result, y=one_hot.astype(float)) is None:
                raise
            raise InputError(
                f"{refusal} It runs on one-hot labels, so a one-hot may be missing: y holds "
                "class numbers, and np.eye(k)[y] turns them into I_y."
            ) from refusal

    def _result(
        self, option: str, batch: Problem, given: dict[str, Any], shapes: list[Shape]
    ) -> Float[np.ndarray, "..."]:
        """What the function returns, or a refusal unless that is numbers in one of some shapes."""
        keywords = keywords_for(self.function, batch.loss.params, batch.dtype)
        try:
            returned = _called(self.function, list(given.values()), keywords)
        except Exception as error:  # A user's own code can raise anything.
            file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
            raise self._refusal(option, given, raised(error, file)) from error
        try:
            result = np.asarray(returned)
        except (TypeError, ValueError):  # Such as for a pair of a loss and a gradient.
            result = np.asarray(None)
        if result.dtype.kind in "fiu" and result.shape in shapes:
            return result.astype(np.float32 if result.dtype == np.float32 else np.float64)
        found = "None" if returned is None else f"a {type(returned).__name__}"
        if result.dtype.kind in "fiu":
            found = f"the shape {result.shape}"
        wanted = f"It must return only the gradient, as real numbers in the shape {shapes[0]}"
        raise self._refusal(option, given, f"returned {found}. {wanted}")

    def _refusal(self, option: str, given: dict[str, Any], outcome: str) -> InputError:
        shapes = ", ".join(f"{name} {np.shape(value)}" for name, value in given.items())
        return InputError(
            f"{spelled(option)} is called as {name_of(self.function)}({', '.join(given)}), with "
            f"the shapes {shapes}. It {outcome.rstrip('. ')}."
        )


def smoothed_targets(batch: Problem, H: Float[np.ndarray, "m k"]) -> Real[np.ndarray, "m ..."]:
    """Each example's target as the loss's functions get it."""
    if batch.loss.label_smoothing is None:
        return np.asarray(batch.y)
    return np.asarray(jax.vmap(batch.loss.smoothed)(jnp.asarray(H), jnp.asarray(batch.y)))


def _called(function: Callable[..., Any], arrays: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a function on NumPy copies, which it may change. If that fails, give it JAX's arrays."""

    def copied(array: Any) -> Any:
        # The index () leaves an array as it is, and makes a single number a hashable scalar.
        return np.array(array, order="C")[()]

    in_numpy = {name: copied(v) if isinstance(v, jax.Array) else v for name, v in keywords.items()}
    with jax.default_matmul_precision("highest"):
        try:
            return function(*map(copied, arrays), **in_numpy)
        except NEEDS_JAX:
            return function(*map(jnp.asarray, arrays), **keywords)


def _unless_refused(result: Callable[..., np.ndarray], **changed: Any) -> np.ndarray | None:
    try:
        return result(**changed)
    except InputError:
        return None
