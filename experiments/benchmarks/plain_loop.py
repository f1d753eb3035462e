"""The ten lines that a JAX user writes, a `vmap` of a `scan` over autodiff steps, and our sweep."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
from jax.experimental.sparse import BCOO

import softmax_jax as sj
from experiments.benchmarks.harness import Split

Parameters = tuple[jax.Array, jax.Array]
OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": functools.partial(optax.sgd, momentum=0.9),
    "adam": optax.adam,
}


@functools.partial(jax.jit, static_argnames=("classes", "size", "epochs", "optimizer"))
def plain_loop(
    X: Any,
    y: jax.Array,
    rates: jax.Array,
    seed: int,
    classes: int,
    size: int,
    epochs: int,
    optimizer: str,
) -> Parameters:
    """The weights and intercepts for each rate. A last, short minibatch is left out."""

    def loss(parameters: Parameters, rows: jax.Array) -> jax.Array:
        W, b = parameters
        if isinstance(X, BCOO):  # Each row is padded to the longest.
            H = jnp.einsum("be,bek->bk", X.data[rows], W[X.indices[rows, :, 0]])
        else:
            H = X[rows] @ W
        return optax.softmax_cross_entropy_with_integer_labels(H + b, y[rows]).mean()

    def train(lr: jax.Array) -> Parameters:
        def step(carry: Any, rows: jax.Array) -> tuple[Any, None]:
            change, state = method.update(jax.grad(loss)(carry[0], rows), carry[1])
            return (optax.apply_updates(carry[0], change), state), None

        method, start = (
            OPTIMIZERS[optimizer](lr),
            (jnp.zeros((X.shape[1], classes)), jnp.zeros(classes)),
        )
        return jax.lax.scan(step, (start, method.init(start)), batches)[0][0]

    keys = jax.random.split(jax.random.key(seed), epochs)
    orders = jax.vmap(lambda key: jax.random.permutation(key, len(y)))(keys)
    batches = orders[:, : len(y) // size * size].reshape(-1, size)
    return jax.vmap(train)(rates)


class Grid(NamedTuple):
    """What both sides train. The test rows of a `Split` serve as validation rows."""

    rates: np.ndarray
    batch_sizes: Sequence[int]
    epochs: int = 3
    optimizer: str = "sgd"
    seeds: int = 1

    def sweep(self, data: Split, l2: float | None = 0, **more: Any) -> float:
        """A whole sweep, scoring included, and its winner's validation error."""
        grid = {"lr": self.rates, "batch_size": list(self.batch_sizes), "seeds": self.seeds}
        same = {"epochs": self.epochs, "optimizer": self.optimizer, "l2": l2, **more}
        result = sj.sweep(data.X, data.y, validation=(data.X_test, data.y_test), **grid, **same)
        assert result.status == "finished", f"It ended as {result.status}."
        return result.validation_error

    def plain(self, data: Split) -> Callable[[], list[Parameters]]:
        """The peer's training alone, with its data on the device already."""
        X, y = data.X, jnp.asarray(data.y, jnp.int32)
        X = BCOO.fromdense(X.toarray(), n_batch=1) if scipy.sparse.issparse(X) else jnp.asarray(X)
        same = {"classes": int(y.max()) + 1, "epochs": self.epochs, "optimizer": self.optimizer}
        rates = jnp.asarray(self.rates, jnp.float32)
        return lambda: [
            plain_loop(X, y, rates, seed, size=size, **same)
            for size in self.batch_sizes
            for seed in range(self.seeds)
        ]

    def mapped_train(self, data: Split) -> Callable[[], list[Parameters]]:
        """The same training through a user's own `vmap` of `sj.train`."""
        X, y = jax.device_put((data.X, data.y))
        start = jnp.zeros((X.shape[1], y.max() + 1)), jnp.zeros(y.max() + 1)
        same = {"epochs": self.epochs, "optimizer": self.optimizer}

        @functools.partial(jax.jit, static_argnums=2)
        def mapped(X: jax.Array, y: jax.Array, size: int) -> Parameters:
            train = functools.partial(sj.train, start, X, y, batch_size=size, **same)
            return jax.vmap(lambda lr: train(lr=lr)[0])(self.rates)

        return lambda: [mapped(X, y, size) for size in self.batch_sizes]


def lowest_error(data: Split, trained: Sequence[Parameters]) -> float:
    """The validation error of the best of some models."""
    models = (zip(np.asarray(W), np.asarray(b), strict=True) for W, b in trained)
    return 1 - max(data.accuracy(W.T, b) for own in models for W, b in own)


SMALL_BATCHES = Grid(np.geomspace(3e-4, 0.3, 64), (1, 4, 16, 64, 256))
LARGE_BATCHES = Grid(np.geomspace(0.01, 1, 64), (50, 100, 500), epochs=10)
MOMENTUM = Grid(np.geomspace(1e-4, 0.1, 64), (4, 32, 256), optimizer="momentum")
ADAM = Grid(np.geomspace(1e-4, 0.03, 64), (32, 256), optimizer="adam")
EMBEDDINGS = Grid(np.geomspace(0.1, 100, 13), (2, 16, 128))
