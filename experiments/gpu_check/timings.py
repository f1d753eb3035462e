"""A sweep and a large probe, each beside what one would write in plain JAX.

Plain JAX keeps its default precision, which on a recent card is the faster TF32. Both sides start
from arrays on the host.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import softmax_jax as sj
from experiments.benchmarks.harness import embeddings, timed

BATCH_SIZE = 100
# Plain L-BFGS stops this near to our objective, which float32 can still resolve, or after so long.
NEAR, PATIENCE_SECONDS = 1e-5, 15

Parameters = tuple[jax.Array, jax.Array]


def timed_sweep(large: bool) -> Iterator[dict[str, Any]]:
    """Many learning rates, scored on validation rows after each epoch."""
    rows, width, count, epochs = (54_000, 784, 256, 10) if large else (4000, 64, 16, 3)
    X, y = embeddings(rows + rows // 10, width, 10)
    rates = np.geomspace(0.03, 30, count)
    yield {"work": f"{count} rates, {epochs} epochs, {rows} x {width}, 10 classes"}

    def ours() -> dict[str, Any]:
        grid = {"lr": rates, "batch_size": BATCH_SIZE, "epochs": epochs, "l2": 0}
        with jax.default_device(jax.devices()[0]):
            result = sj.sweep(X[:rows], y[:rows], validation=(X[rows:], y[rows:]), **grid)
        assert result.status == "finished", f"It ended as {result.status}."
        return {"validation_error": result.validation_error}

    def plain() -> dict[str, Any]:
        random, on_device = np.random.default_rng(0), jax.device_put((X, y))
        parameters = jnp.zeros((count, width, 10)), jnp.zeros((count, 10))
        for _ in range(epochs):
            batches = random.permutation(rows).reshape(-1, BATCH_SIZE)
            parameters, errors = _plain_epoch(parameters, rates, batches, *on_device)
        return {"validation_error": float(errors.min())}

    yield {"softmax_jax": _first_and_second(ours)}
    yield {"plain_jax": _first_and_second(plain)}


def timed_probe(large: bool) -> Iterator[dict[str, Any]]:
    """A linear probe on synthetic embeddings, to the optimum."""
    rows, width, classes = (200_000, 768, 1000) if large else (4000, 64, 20)
    X, y = embeddings(rows + rows // 20, width, classes)
    (X, X_test), (y, y_test), l2 = np.split(X, [rows]), np.split(y, [rows]), 0.01 / rows
    yield {"work": f"{rows} x {width}, {classes} classes, l2 = {l2:g}"}

    def ours() -> dict[str, Any]:
        with jax.default_device(jax.devices()[0]):
            result = sj.fit(X, y, l2=l2, test=(X_test, y_test))
        assert result.status == "converged", f"It ended as {result.status}."
        return {"objective": result.objective, "test_error": result.test_error}

    def plain() -> dict[str, Any]:
        began, on_device = time.perf_counter(), jax.device_put((X, y))
        parameters = jnp.zeros((width, classes)), jnp.zeros(classes)
        state, value = optax.lbfgs().init(parameters), np.inf
        while value > goal and time.perf_counter() - began < PATIENCE_SECONDS:
            parameters, state = _plain_lbfgs_step(parameters, state, *on_device, l2)
            value = float(optax.tree_utils.tree_get(state, "value"))
        error = float(_error(parameters, X_test, y_test))
        return {"objective": value, "arrived": value <= goal, "test_error": error}

    found = _first_and_second(ours)
    goal = found["objective"] * (1 + NEAR)
    yield {"softmax_jax": found}
    yield {"plain_jax": _first_and_second(plain)}


def _first_and_second(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    (first, _), (second, found) = timed(work), timed(work)
    return {"first_call_seconds": round(first, 3), "compiled_seconds": round(second, 3), **found}


def _loss(parameters: Parameters, X: jax.Array, y: jax.Array, l2: float = 0) -> jax.Array:
    W, b = parameters
    losses = optax.softmax_cross_entropy_with_integer_labels(X @ W + b, y)
    return losses.mean() + l2 / 2 * jnp.sum(W * W)


def _error(parameters: Parameters, X: jax.Array, y: jax.Array) -> jax.Array:
    W, b = parameters
    return jnp.mean((X @ W + b).argmax(axis=1) != y)


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, None, None, None))
def _plain_epoch(
    parameters: Parameters, lr: jax.Array, batches: jax.Array, X: jax.Array, y: jax.Array
) -> tuple[Parameters, jax.Array]:
    """The parameters after the batches, and their error on the rows that come after those."""

    def step(parameters: Parameters, rows: jax.Array) -> tuple[Parameters, None]:
        gradient = jax.grad(_loss)(parameters, X[rows], y[rows])
        return jax.tree.map(lambda value, slope: value - lr * slope, parameters, gradient), None

    parameters, _ = jax.lax.scan(step, parameters, batches)
    return parameters, _error(parameters, X[batches.size :], y[batches.size :])


@jax.jit
def _plain_lbfgs_step(
    parameters: Parameters, state: Any, X: jax.Array, y: jax.Array, l2: float
) -> tuple[Parameters, Any]:
    objective = functools.partial(_loss, X=X, y=y, l2=l2)
    value, gradient = optax.value_and_grad_from_state(objective)(parameters, state=state)
    updates, state = optax.lbfgs().update(
        gradient, state, parameters, value=value, grad=gradient, value_fn=objective
    )
    return optax.apply_updates(parameters, updates), state


TIMINGS = {timing.__name__: timing for timing in (timed_sweep, timed_probe)}
