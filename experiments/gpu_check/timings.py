"""Sweeps and a large probe, each beside what one would write in plain JAX.

Plain JAX keeps its default precision, which on a recent card is the faster TF32. The rows are
synthetic, with the shapes of those in `make bench`.
"""

import functools
import operator
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import softmax_jax as sj
from experiments.benchmarks.harness import Split, embeddings, forget_compiled, timed
from experiments.benchmarks.plain_loop import (
    ADAM,
    EMBEDDINGS,
    LARGE_BATCHES,
    MOMENTUM,
    SMALL_BATCHES,
    Grid,
    Parameters,
    lowest_error,
)

# Plain L-BFGS stops this near to our objective, which float32 can still resolve, or after so long.
NEAR, PATIENCE_SECONDS = 1e-5, 15


def timed_sweep(large: bool) -> Iterator[dict[str, Any]]:
    """SGD at batch sizes from 1 to 256, as a sweep and through a `vmap` of `train`."""
    grid, data = _sized(SMALL_BATCHES, 20_480, large)
    yield from _race(grid, data)
    yield {"vmap_of_train": _timed_training(grid.mapped_train(data), data)}


def timed_other_sweeps(large: bool) -> Iterator[dict[str, Any]]:
    """Large batches, momentum, Adam, many classes, and pruning."""
    races = {
        "large_batches": _sized(LARGE_BATCHES, 54_000, large),
        "momentum": _sized(MOMENTUM, 20_480, large),
        "adam": _sized(ADAM, 20_480, large),
        "many_classes": _sized(EMBEDDINGS, 13_500, large, width=384, classes=150),
    }
    for name, (grid, data) in races.items():
        yield {name: functools.reduce(operator.or_, _race(grid, data))}
    forget_compiled()
    yield {"large_batches_pruned": _timed_sweep(*races["large_batches"], prune=True)}


def _sized(
    grid: Grid, rows: int, large: bool, width: int = 784, classes: int = 10
) -> tuple[Grid, Split]:
    if not large:
        rows, width = rows // 10, width // 8
        grid = grid._replace(rates=grid.rates[::4], batch_sizes=grid.batch_sizes[:2])
    X, y = embeddings(rows + rows // 9, width, classes)
    return grid, Split.last_rows(X * 10, y, rows // 9)  # The rates suit rows as long as images.


def _race(grid: Grid, data: Split) -> Iterator[dict[str, Any]]:
    rows, width = data.X.shape
    work = f"{len(grid.rates)} rates, batches {grid.batch_sizes}, {grid.epochs} epochs"
    yield {"work": f"{grid.optimizer}, {work}, {rows} x {width}"}
    yield {"softmax_jax": _timed_sweep(grid, data)}
    yield {"plain_jax": _timed_training(grid.plain(data), data)}


def _timed_sweep(grid: Grid, data: Split, **more: Any) -> dict[str, Any]:
    with jax.default_device(jax.devices()[0]):
        return _first_and_second(lambda: {"validation_error": grid.sweep(data, **more)})


def _timed_training(train: Callable[[], list[Parameters]], data: Split) -> dict[str, Any]:
    found = _first_and_second(lambda: {"trained": train()})
    error = lowest_error(data, found.pop("trained"))
    return found | {"validation_error": error}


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
def _plain_lbfgs_step(
    parameters: Parameters, state: Any, X: jax.Array, y: jax.Array, l2: float
) -> tuple[Parameters, Any]:
    objective = functools.partial(_loss, X=X, y=y, l2=l2)
    value, gradient = optax.value_and_grad_from_state(objective)(parameters, state=state)
    updates, state = optax.lbfgs().update(
        gradient, state, parameters, value=value, grad=gradient, value_fn=objective
    )
    return optax.apply_updates(parameters, updates), state


TIMINGS = {timing.__name__: timing for timing in (timed_sweep, timed_other_sweeps, timed_probe)}
