"""The best learning rate against the batch size, when every run takes the same number of steps."""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows


def run(
    data: str = "digits", sizes: tuple[int, ...] = (1, 4, 16, 64, 256), steps: int = 300
) -> Finding:
    result = sj.sweep(
        *unit_rows(data),
        lr=sj.log_range(0.01, 30, 29),
        batch_size=sizes,
        steps=steps,
        l2=0,
        seeds=5,
        metric="loss",
        validation_fraction=0.3,
    )
    best = sorted(result.best_by_batch_size, key=lambda row: row["batch_size"])
    rates, losses = ([row[key] for row in best] for key in ("lr", "validation_loss"))

    figure, (optimum, reached) = panels("The best learning rate", f"Its loss after {steps} steps")
    optimum.loglog(sizes, rates, "o-", label="measured")
    optimum.loglog(
        sizes, rates[0] * np.array(sizes) / sizes[0], ":", c="grey", label="in proportion"
    )
    optimum.set(xlabel="batch size", ylabel="learning rate", ylim=(None, 4 * max(rates)))
    reached.semilogx(sizes, losses, "o-")
    reached.set(xlabel="batch size", ylabel="validation loss", ylim=(0, None))
    return {"batch_size": sizes, "best_lr": rates, "validation_loss": losses}, figure


if __name__ == "__main__":
    main(run)
