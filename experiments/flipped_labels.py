"""Wrong labels, found by the gradient of the validation loss in each training row's weight."""

import jax
import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows


def run(data: str = "digits", flipped_share: float = 0.1) -> Finding:
    X, y = unit_rows(data)
    random, k = np.random.default_rng(0), int(y.max()) + 1
    order = random.permutation(len(y))
    train, validation, test = np.split(order, [len(y) // 2, 3 * len(y) // 4])
    flipped = np.arange(len(train)) < flipped_share * len(train)
    labels = (y[train] + flipped * random.integers(1, k, len(train))) % k

    @jax.jit
    def losses(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The validation loss and the test loss of the fit with these sample weights."""
        fit = sj.solve(
            sj.Problem(X[train], labels, k, penalty=sj.Penalty(l2=1e-3), weights=weights)
        )
        each = jax.vmap(sj.cross_entropy)(X @ fit.weights + fit.intercept, y)
        return each[validation].mean(), each[test].mean()

    with jax.enable_x64(True):
        (_, before), harm = jax.value_and_grad(losses, has_aux=True)(np.ones(len(train)))
        harm = np.asarray(harm)
        most_harmful = np.argsort(-harm)
        suspects = most_harmful[: flipped.sum()]
        after = losses(1.0 * ~np.isin(np.arange(len(train)), suspects))[1]

    figure, (spread, search) = panels(
        "The gradient in each row's weight", "Checking rows in that order"
    )
    bins = np.linspace(harm.min(), harm.max(), 40)
    for rows, name in ((~flipped, "right label"), (flipped, "flipped label")):
        spread.hist(1000 * harm[rows], 1000 * bins, alpha=0.7, log=True, label=name)
    spread.set(xlabel="gradient × 1,000", ylabel="rows")
    checked = np.arange(1, len(train) + 1) / len(train)
    search.plot(checked, np.cumsum(flipped[most_harmful]) / flipped.sum(), label="by the gradient")
    search.plot([0, 1], [0, 1], ":", c="grey", label="at random")
    search.set(xlabel="share of rows checked", ylabel="share of flipped labels found")
    return {
        "flipped": flipped.sum(),
        "found": flipped[suspects].sum(),
        "test_loss": {"with_them": float(before), "without_suspects": float(after)},
    }, figure


if __name__ == "__main__":
    main(run)
