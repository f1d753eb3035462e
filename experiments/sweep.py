"""How the best learning rate moves with the batch size."""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels, unit_rows


def run(data: str = "digits", sizes: tuple[int, ...] = (2, 8, 32, 128)) -> Finding:
    rates = sj.log_range(0.01, 30, 29)
    result = sj.sweep(
        *unit_rows(data),
        lr=rates,
        batch_size=sizes,
        l2=0,
        seeds=5,
        epochs=5,
        metric="loss",
        validation_fraction=0.3,
    )

    figure, (curves, optimum) = panels("Validation loss after 5 epochs", "The best learning rate")
    best = []
    for size in sizes:
        rows = [row for row in result.ranking if row["batch_size"] == size]
        best.append(rows[0]["lr"])
        rows.sort(key=lambda row: row["lr"])
        curves.loglog(
            rates, np.array([row["validation_loss"] for row in rows], float), label=f"batch {size}"
        )
    curves.set(xlabel="learning rate", ylabel="loss")
    optimum.loglog(sizes, best, "o-", label="measured")
    optimum.loglog(
        sizes, best[0] * np.array(sizes) / sizes[0], ":", color="grey", label="in proportion"
    )
    optimum.set(xlabel="batch size", ylabel="learning rate")
    return {"batch_size": sizes, "best_lr": best}, figure


if __name__ == "__main__":
    main(run)
