"""Sweeps that were never trained, whose curves follow a formula."""

import itertools

import numpy as np

import softmax_jax as sj

USUAL = {"optimizer": "sgd", "batch_size": 10, "lr": 0.1, "l1": 0.0, "l2": 0.0}
STEPS = (0, 10, 20, 40, 80)


def grid(**axes):
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def loss(setting, seed, step):
    """It falls faster with a higher rate, and from 100 on it overflows."""
    if setting["lr"] >= 100:
        return 10.0 ** (5 * step) if step < 50 else None
    floor = 0.1 + setting["l2"] + 0.2 * (setting["optimizer"] == "sgd")
    return float(floor + (2 + 0.1 * seed**2) / (1 + setting["lr"] * step))


def sweep(settings, seeds=1, steps=STEPS, rows="validation", **details):
    metric, trials, curves, ranking = f"{rows}_loss", [], [], []
    for setting in (USUAL | own for own in settings):
        status = "diverged" if setting["lr"] >= 100 else "finished"
        for seed in range(seeds):
            for step in steps:
                value, examples = loss(setting, seed, step), step * setting["batch_size"]
                row = {"trial": len(trials), "step": step, "epoch": examples / 100}
                row |= {"examples": examples, "train_loss": value, metric: value}
                curves.append(row | {"norm": step * setting["lr"], "bias": [step, 0]})
            trials.append({"trial": len(trials), **setting, "seed": seed, "status": status})
        ranking.append(setting | {"status": status, metric: loss(setting, 0, steps[-1])})
    ranking.sort(key=lambda row: row[metric] or np.inf)
    details |= {"recorded": ["norm", "bias"], "record_at": True}
    tables = {"trials": trials, "curves": curves, "ranking": ranking}
    summary = {"status": "finished", "metric": metric, "best": ranking[0]}
    return sj.Result(summary=summary, tables=tables, details=details, run={"kind": "sweep"})
