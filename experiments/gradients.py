"""The closed form Xᵀ(Z − I_y)/B equals autodiff. What does each cost as n, k and B grow?"""

import functools
import timeit

import jax
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

USUAL = {"n": 784, "k": 10, "B": 100}
METHODS = {"closed form": jax.jit(sj.gradient), "autodiff": jax.jit(jax.grad(sj.loss))}


def compare(n: int, k: int, B: int) -> tuple[float, list[float]]:
    random = np.random.default_rng(0)
    inputs = jax.device_put(
        (
            random.normal(size=(n, k)) / n**0.5,
            random.normal(size=(B, n)),
            random.integers(k, size=B),
        )
    )
    ours, theirs = (np.asarray(method(*inputs)) for method in METHODS.values())
    calls = [
        functools.partial(lambda f: f(*inputs).block_until_ready(), f) for f in METHODS.values()
    ]
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max()), [
        min(timeit.repeat(call, number=1, repeat=20)) for call in calls
    ]


def run(factors: tuple[float, ...] = (0.25, 1, 4, 16, 64)) -> Finding:
    figure, axes = panels("Features, n", "Classes, k", "Batch size, B")
    errors, ratios = [], []
    for ax, (name, usual) in zip(axes, USUAL.items(), strict=True):
        sizes = [round(usual * factor) for factor in factors]
        found, seconds = zip(*(compare(**USUAL | {name: size}) for size in sizes), strict=True)
        errors += found
        ratios += [autodiff / closed for closed, autodiff in seconds]
        ax.loglog(sizes, 1e6 * np.array(seconds), "o-", label=list(METHODS))
        ax.set(xlabel=name, ylabel="µs per gradient")
    return {
        "largest_relative_difference": max(errors),
        "median_time_ratio": np.median(ratios),
    }, figure


if __name__ == "__main__":
    main(run)
