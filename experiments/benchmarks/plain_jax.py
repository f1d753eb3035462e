"""Whole sweeps against the training alone of a loop in plain JAX."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
from matplotlib.figure import Figure

from experiments.benchmarks.harness import (
    Split,
    at_least,
    embeddings,
    fashion_mnist_source,
    forget_compiled,
    images,
    in_turns,
    mnist_source,
    shared_file,
    timed,
)
from experiments.benchmarks.plain_loop import (
    ADAM,
    EMBEDDINGS,
    LARGE_BATCHES,
    MOMENTUM,
    SMALL_BATCHES,
    Grid,
    lowest_error,
)

FEW_ROWS, MANY_ROWS = 20_480, 54_000
FIGURE = Path("runs/benchmarks/batch_sizes.png")


def race(
    what: str, grid: Grid, data: Split, target: float, first_target: float | None = None
) -> Iterator[str]:
    """Both sides compiled and as first calls. Ours also runs with its default penalty."""
    forget_compiled()
    sweep, plain = functools.partial(grid.sweep, data), grid.plain(data)
    (ours_first, error), (plain_first, trained) = timed(sweep), timed(plain)
    (penalised := functools.partial(sweep, l2=None))()
    ours, theirs, at_defaults = in_turns([sweep, plain, penalised], 1 if plain_first > 25 else 3)
    theirs = min(theirs, plain_first)  # It is bound by memory, whose speed can halve for a while.
    errors = f"validation errors {error:.2%} and {lowest_error(data, trained):.2%}"
    yield at_least(f"{what}: {ours:.2f} s against {theirs:.2f} s, {errors}", theirs / ours, target)
    yield at_least(f"  with our default penalty, {at_defaults:.2f} s", theirs / at_defaults, None)
    first = f"  first calls, {ours_first:.1f} s against {plain_first:.1f} s"
    yield at_least(first, plain_first / ours_first, first_target)


def pixels(source: str | Path, rows: int) -> Split:
    """The first rows of some images, and a ninth as many for validation."""
    X, y, _, _ = images(source, rows + rows // 9)
    return Split.last_rows(X, y, rows // 9)


def small_batches() -> Iterator[str]:
    """SGD on 20,480 rows of Fashion-MNIST: 64 rates, batches of 1 to 256, 3 epochs"""
    data = pixels(fashion_mnist_source(), FEW_ROWS)
    yield from race("the sweep", SMALL_BATCHES, data, 7, first_target=2)
    mapped = SMALL_BATCHES.mapped_train(data)
    error = lowest_error(data, mapped())
    ours, first = in_turns([mapped, plain := SMALL_BATCHES.plain(data)], 1)
    theirs = min(first, timed(plain)[0])  # As in `race`.
    what = f"a vmap of train: {ours:.2f} s against {theirs:.2f} s, validation error {error:.2%}"
    yield at_least(what, theirs / ours, 5)


def large_batches() -> Iterator[str]:
    """SGD on 54,000 rows of Fashion-MNIST: 64 rates, batches of 50, 100 and 500, 10 epochs"""
    yield from race("the sweep", LARGE_BATCHES, pixels(fashion_mnist_source(), MANY_ROWS), 1.4)


def other_optimizers() -> Iterator[str]:
    """Momentum and Adam on 20,480 rows of Fashion-MNIST: 64 rates, 3 epochs"""
    data = pixels(fashion_mnist_source(), FEW_ROWS)
    yield from race("momentum, batches 4, 32 and 256", MOMENTUM, data, 4)
    yield from race("Adam, batches 32 and 256", ADAM, data, 1.8)


def clinc_sweep() -> Iterator[str]:
    """SGD on CLINC150's embeddings: 13 rates, batches of 2, 16 and 128, 3 epochs"""
    saved = np.load(shared_file("clinc150/minilm.npz"))
    order = np.random.default_rng(0).permutation(len(saved["y_train"]))
    X, y = saved["X_train"][order].astype(np.float32), saved["y_train"][order]
    yield from race("the sweep", EMBEDDINGS, Split.last_rows(X, y, len(y) // 10), 5)


def pruned_sweep() -> Iterator[str]:
    """192 trials of 10 epochs on MNIST, pruned against whole, as first calls"""
    data, found = pixels(mnist_source(), MANY_ROWS), []
    for prune in (True, False):
        forget_compiled()
        found.append(timed(functools.partial(LARGE_BATCHES.sweep, data, l2=None, prune=prune)))
    (pruned, its_error), (whole, error) = found
    errors = f"validation errors {its_error:.2%} and {error:.2%}"
    yield at_least(f"{pruned:.1f} s against {whole:.1f} s, {errors}", whole / pruned, 2.5)


def sweep_shapes() -> Iterator[str]:
    """Other shapes, on synthetic rows: batches of 4, 32 and 256, 3 epochs"""

    def grid(rates: int, seeds: int = 1) -> Grid:
        return Grid(np.geomspace(1, 30, rates), (4, 32, 256), seeds=seeds)

    def dense(rows: int, width: int, classes: int) -> Split:
        return Split.last_rows(*embeddings(rows + rows // 9, width, classes), rows // 9)

    yield from race("one trial", grid(1), dense(50_000, 512, 10), 1)
    yield from race("1,000 rates", grid(1000), dense(5000, 128, 10), 1)
    yield from race("two classes", grid(64), dense(20_000, 384, 2), 1)
    yield from race("1,000 classes", grid(4), dense(10_000, 256, 1000), 1)
    yield from race("20 columns", grid(64), dense(20_000, 20, 10), 1)
    yield from race("five seeds", grid(8, seeds=5), dense(10_000, 384, 20), 1)
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((5000, 20_000), density=0.002, dtype="f", rng=random).tocsr()
    y = (X @ random.normal(size=(20_000, 10))).argmax(axis=1)
    yield from race("sparse rows", grid(16), Split.last_rows(X, y, 500), 1)


def batch_size_figure() -> Iterator[str]:
    """The fastest of three calls at each batch size, in the race of small_batches"""
    data, sizes, seconds = pixels(fashion_mnist_source(), FEW_ROWS), 2 ** np.arange(9), []
    for size in sizes.tolist():
        grid = SMALL_BATCHES._replace(batch_sizes=[size])
        contestants = functools.partial(grid.sweep, data), grid.plain(data)
        seconds.append(np.min([in_turns(contestants, 1) for _ in range(3)], axis=0))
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
