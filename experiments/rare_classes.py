"""On heavy-tailed classes, gradient descent stalls on the rare ones, and Adam does not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

FEATURES, STEPS = 64, 100
NAMES = {"sgd": "gradient descent", "momentum": "with momentum", "adam": "Adam"}
RATES = np.array(sj.log_range(1 / 64, 8, 19))


def run(groups: int = 8) -> Finding:
    # Each group has twice the classes of the one before, and each of them has half the rows.
    doubling = 2 ** np.arange(groups)
    class_sizes = np.repeat(doubling[::-1], doubling)
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = np.random.default_rng(0).uniform(size=(len(y), FEATURES))
    subsets = {
        "all": np.full(len(y), True),
        "common": class_sizes[y] == class_sizes.max(),
        "rare": class_sizes[y] == 1,
    }

    def curves_of(optimizer: str, lr: jax.Array) -> dict[str, jax.Array]:
        return sj.train(
            jnp.zeros((FEATURES, len(class_sizes))),
            X,
            y,
            optimizer=optimizer,
            lr=lr,
            batch_size="full",
            steps=STEPS,
            record={name: partial(sj.loss, X=X[rows], y=y[rows]) for name, rows in subsets.items()},
            record_at=range(STEPS + 1),
        )[1]

    tuned, numbers = [], {}
    for optimizer in NAMES:
        curves = jax.vmap(partial(curves_of, optimizer))(RATES)
        # A rate that oscillates can end low by luck, so the worst of the last ten steps counts.
        best = np.nanargmin(curves["all"][:, -10:].max(axis=1))
        tuned.append({name: curve[best] for name, curve in curves.items()})
        losses = {name: curves[name][best, -10:].mean() for name in subsets}
        numbers[optimizer] = {"lr": RATES[best], **losses}

    figure, axes = panels(
        f"All {len(class_sizes)} classes",
        f"The commonest, with {class_sizes.max()} rows",
        f"The {doubling[-1]} rarest, with a row each",
    )
    for ax, name in zip(axes, subsets, strict=True):
        sj.plot_curves(*tuned, y=name, labels=list(NAMES.values()), ax=ax)
        ax.set(ylabel="training loss", ylim=(-0.2, 10))
    return numbers, figure


if __name__ == "__main__":
    main(run)
