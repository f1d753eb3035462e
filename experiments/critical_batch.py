"""Steps to a target error against the batch size, with the rate tuned for each batch size."""

import numpy as np

import softmax_jax as sj
from experiments.common import Finding, main, panels

TARGET, SEEDS = 0.06, 9
SIZES = (1, 2, 4, 8, 16, 32, 64, 256, 1024)
RATES = sj.log_range(1 / 32, 32, 11)


def run(data: str = "digits", sizes: tuple[int, ...] = SIZES) -> Finding:
    budgets = {size: 100 + 2000 // size for size in sizes}
    result = sj.sweep(
        *sj.load(data).arrays(),
        trials=[
            {"batch_size": size, "lr": lr, "steps": budgets[size]} for size in sizes for lr in RATES
        ],
        sampling="replacement",
        l2=1e-3,  # Without a penalty, all large rates act alike, and none of them is the best.
        seeds=SEEDS,
        validation_fraction=0,
        record_at=np.unique(np.geomspace(10, max(budgets.values()), 60).round()),
    )
    steps = np.full((len(sizes), len(RATES), SEEDS), np.inf)
    trials = {trial["trial"]: trial for trial in result.trials}
    for row in result.curves:
        if row["train_error"] <= TARGET:
            trial = trials[row["trial"]]
            cell = sizes.index(trial["batch_size"]), RATES.index(trial["lr"]), trial["seed"]
            steps[cell] = min(steps[cell], row["step"])
    typical = np.median(steps, axis=2)
    fewest, best_lr = typical.min(axis=1), np.array(RATES)[typical.argmin(axis=1)]

    figure, (scaling, tuning) = panels(
        f"Steps to {TARGET:.0%} training error", "The rates that were tried"
    )
    scaling.loglog(sizes, fewest, "o-", label="at the best rate")
    scaling.loglog(
        sizes, fewest[0] * sizes[0] / np.array(sizes), ":", c="grey", label="perfect scaling"
    )
    scaling.set(xlabel="batch size", ylabel="steps", ylim=(fewest.min() / 2, None))
    grid, reached = np.array(np.meshgrid(sizes, RATES, indexing="ij")), np.isfinite(typical)
    tuning.loglog(sizes, best_lr, "o-", label="best")
    tuning.plot(*grid[:, reached], ".", c="grey", zorder=1, label="reached the target")
    tuning.plot(*grid[:, ~reached], "x", c="lightgrey", ms=4, label="did not in time")
    tuning.set(xlabel="batch size", ylabel="learning rate", ylim=(None, 20 * RATES[-1]))
    return {"batch_size": sizes, "steps": fewest, "best_lr": best_lr}, figure


if __name__ == "__main__":
    main(run)
