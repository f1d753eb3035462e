"""Sweeps against the ten lines that a JAX user writes: a `vmap` of a `scan` over autodiff steps."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
from jax.experimental.sparse import BCOO
from matplotlib.figure import Figure

import softmax_jax as sj
from experiments.benchmarks.harness import (
    Split,
    at_least,
    embeddings,
    fashion_mnist_source,
    images,
    in_turns,
    mnist_source,
    shared_file,
    timed,
)

Parameters = tuple[jax.Array, jax.Array]
OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": functools.partial(optax.sgd, momentum=0.9),
    "adam": optax.adam,
}
SMALL_BATCHES, FEW_ROWS = (1, 4, 16, 64, 256), 20_480
FIGURE = Path("runs/benchmarks/batch_sizes.png")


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


class Race(NamedTuple):
    """A grid of rates, batch sizes and seeds. The test rows of `data` are its validation rows."""

    data: Split
    rates: np.ndarray
    batch_sizes: Sequence[int]
    epochs: int
    optimizer: str = "sgd"
    seeds: int = 1

    def ours(self, l2: float | None = 0, **more: Any) -> float:
        """A whole sweep, scoring included, and its winner's validation error."""
        X, y, *validation = self.data
        grid = {"lr": self.rates, "batch_size": list(self.batch_sizes), "seeds": self.seeds}
        same = {"epochs": self.epochs, "optimizer": self.optimizer, "validation": (*validation,)}
        result = sj.sweep(X, y, **grid, **same, l2=l2, **more)
        assert result.status == "finished", f"It ended as {result.status}."
        return result.validation_error

    def plain(self) -> Callable[[], list[Parameters]]:
        """The peer's training alone, with its data on the device already."""
        X, y = self.data.X, jnp.asarray(self.data.y, jnp.int32)
        X = BCOO.fromdense(X.toarray(), n_batch=1) if scipy.sparse.issparse(X) else jnp.asarray(X)
        same = {"classes": int(y.max()) + 1, "epochs": self.epochs, "optimizer": self.optimizer}
        rates = jnp.asarray(self.rates, jnp.float32)
        return lambda: [
            plain_loop(X, y, rates, seed, size=size, **same)
            for size in self.batch_sizes
            for seed in range(self.seeds)
        ]

    def lowest_error(self, trained: Sequence[Parameters]) -> float:
        """The validation error of the best of some models."""
        models = (zip(np.asarray(W), np.asarray(b), strict=True) for W, b in trained)
        return 1 - max(self.data.accuracy(W.T, b) for own in models for W, b in own)

    def lines(self, what: str, target: float, first_target: float | None = None) -> Iterator[str]:
        """Both sides compiled and as first calls. Ours also runs with its default penalty."""
        jax.clear_caches()
        plain = self.plain()
        (ours_first, error), (plain_first, trained) = timed(self.ours), timed(plain)
        (penalised := functools.partial(self.ours, l2=None))()
        turns = 1 if plain_first > 20 else 3
        ours, theirs, at_defaults = in_turns([self.ours, plain, penalised], turns)
        errors = f"validation errors {error:.2%} and {self.lowest_error(trained):.2%}"
        yield at_least(
            f"{what}: {ours:.2f} s against {theirs:.2f} s, {errors}", theirs / ours, target
        )
        yield at_least(
            f"  with our default penalty, {at_defaults:.2f} s", theirs / at_defaults, None
        )
        first = f"  first calls, {ours_first:.1f} s against {plain_first:.1f} s"
        yield at_least(first, plain_first / ours_first, first_target)


def fashion(rows: int) -> Split:
    """The first rows of Fashion-MNIST, and the next ninth as many for validation."""
    X, y, _, _ = images(fashion_mnist_source(), rows + rows // 9)
    return Split.last_rows(X, y, rows // 9)


def rates(lowest: float, highest: float, count: int = 64) -> np.ndarray:
    return np.geomspace(lowest, highest, count)


def small_batches() -> Iterator[str]:
    """SGD on 20,480 rows of Fashion-MNIST: 64 rates, batches of 1 to 256, 3 epochs"""
    race = Race(fashion(FEW_ROWS), rates(3e-4, 0.3), SMALL_BATCHES, 3)
    yield from race.lines("the sweep", 7, 2)
    X, y = jax.device_put(race.data[:2])
    start, plain = (jnp.zeros((784, 10)), jnp.zeros(10)), race.plain()

    @functools.partial(jax.jit, static_argnums=2)
    def mapped(X: jax.Array, y: jax.Array, size: int) -> Parameters:
        train = functools.partial(sj.train, start, X, y, batch_size=size, epochs=race.epochs)
        return jax.vmap(lambda lr: train(lr=lr)[0])(race.rates)

    trained = jax.block_until_ready([mapped(X, y, size) for size in SMALL_BATCHES])
    ours, theirs = in_turns([lambda: [mapped(X, y, size) for size in SMALL_BATCHES], plain], 1)
    what = f"{ours:.2f} s against {theirs:.2f} s, validation error {race.lowest_error(trained):.2%}"
    yield at_least(f"a vmap of train: {what}", theirs / ours, 5)


def large_batches() -> Iterator[str]:
    """SGD on 54,000 rows of Fashion-MNIST: 64 rates, batches of 50, 100 and 500, 10 epochs"""
    yield from Race(fashion(54_000), rates(3e-3, 1), (50, 100, 500), 10).lines("the sweep", 1.4)


def other_optimizers() -> Iterator[str]:
    """Momentum and Adam on 20,480 rows of Fashion-MNIST: 64 rates, 3 epochs"""
    data = fashion(FEW_ROWS)
    momentum = Race(data, rates(1e-4, 0.1), (4, 32, 256), 3, "momentum")
    yield from momentum.lines("momentum, batches 4, 32 and 256", 4)
    yield from Race(data, rates(1e-4, 0.03), (32, 256), 3, "adam").lines(
        "Adam, batches 32 and 256", 1.8
    )


def clinc_sweep() -> Iterator[str]:
    """SGD on CLINC150's embeddings: 13 rates, batches of 2, 16 and 128, 3 epochs"""
    saved = np.load(shared_file("clinc150/minilm.npz"))
    order = np.random.default_rng(0).permutation(len(saved["y_train"]))
    X, y = saved["X_train"][order].astype(np.float32), saved["y_train"][order]
    race = Race(Split.last_rows(X, y, len(y) // 10), rates(0.1, 100, 13), (2, 16, 128), 3)
    yield from race.lines("the sweep", 5)


def pruned_sweep() -> Iterator[str]:
    """192 trials of 10 epochs on MNIST, pruned against whole, as first calls"""
    X, y, _, _ = images(mnist_source())
    race, found = Race(Split.last_rows(X, y, 6000), rates(0.01, 1), (50, 100, 500), 10), []
    for prune in (True, False):
        jax.clear_caches()
        found.append(timed(functools.partial(race.ours, prune=prune)))
    (pruned, its_error), (whole, error) = found
    what = (
        f"{pruned:.1f} s against {whole:.1f} s, validation errors {its_error:.2%} and {error:.2%}"
    )
    yield at_least(what, whole / pruned, 2.5)


def sweep_shapes() -> Iterator[str]:
    """Other shapes, on synthetic rows: batches of 4, 32 and 256, 3 epochs"""

    def race(rows: int, width: int, classes: int, count: int, seeds: int = 1) -> Race:
        data = Split.last_rows(*embeddings(rows + rows // 9, width, classes), rows // 9)
        return Race(data, rates(1, 30, count), (4, 32, 256), 3, seeds=seeds)

    yield from race(50_000, 512, 10, 1).lines("one trial", 1)
    yield from race(5000, 128, 10, 1000).lines("1,000 rates", 1)
    yield from race(20_000, 384, 2, 64).lines("two classes", 1)
    yield from race(10_000, 256, 1000, 4).lines("1,000 classes", 1)
    yield from race(20_000, 20, 10, 64).lines("20 columns", 1)
    yield from race(10_000, 384, 20, 8, seeds=5).lines("five seeds", 1)
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((5000, 20_000), density=0.002, dtype="f", rng=random).tocsr()
    y = (X @ random.normal(size=(20_000, 10))).argmax(axis=1)
    sparse = Race(Split.last_rows(X, y, 500), rates(0.1, 10, 16), (4, 32, 256), 3)
    yield from sparse.lines("sparse rows", 1)


def batch_size_figure() -> Iterator[str]:
    """A sweep at each batch size: 64 rates, 3 epochs on 20,480 rows of Fashion-MNIST"""
    data, sizes, seconds = fashion(FEW_ROWS), 2 ** np.arange(9), []
    for size in sizes.tolist():
        race = Race(data, rates(3e-4, 0.3), [size], 3)
        contestants = race.ours, race.plain()
        in_turns(contestants, 1)
        seconds.append(in_turns(contestants, 1 if size < 8 else 3))
        yield f"batch {size}: {seconds[-1][0]:.2f} s against {seconds[-1][1]:.2f} s"
    figure = Figure((6.4, 3.4), dpi=120, layout="constrained")
    axes, (ours, theirs) = figure.subplots(), np.transpose(seconds)
    axes.loglog(sizes, theirs, "o-", color="0.45", label="plain JAX: vmap of scan, training alone")
    axes.loglog(sizes, ours, "o-", label="sj.sweep, with all its scoring")
    ticks = [0.5, 1, 2, 5, 10, 20]
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_yticks(ticks, map(str, ticks))
    axes.set(xlabel="batch size", ylabel="seconds", title="64 learning rates on Fashion-MNIST")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    FIGURE.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(FIGURE)
    yield f"drawn in {FIGURE}"


BENCHMARKS = (
    *(small_batches, large_batches, other_optimizers, clinc_sweep),
    *(pruned_sweep, sweep_shapes, batch_size_figure),
)
