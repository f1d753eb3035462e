"""Jobs whose time is mostly starting up, compiling or reading."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmarks.harness import at_most, command, in_turns, python, shared_file
from experiments.benchmarks.peers import best_thread_variables

FIT_SCRIPT = """
import sys
import joblib, pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pd.read_csv(sys.argv[1], index_col=0)
y = X.pop("chd")
columns = make_column_transformer((OneHotEncoder(), ["famhist"]), remainder=StandardScaler())
joblib.dump(make_pipeline(columns, LogisticRegression()).fit(X, y), sys.argv[2])
"""
PREDICT_SCRIPT = """
import sys
import joblib, pandas as pd
X = pd.read_csv(sys.argv[1], index_col=0)
pd.DataFrame(joblib.load(sys.argv[2]).predict_proba(X)).to_csv(sys.stdout)
"""


def small_command() -> Iterator[str]:
    """fit with its report, and predict, on 462 rows, after a fit of another table of 400"""
    heart, runs = shared_file("tables/heart.csv"), itertools.count()
    with tempfile.TemporaryDirectory() as folder:

        def fit(table: Path = heart) -> float:
            arguments = table, "--target", "chd", "--out", f"{folder}/{next(runs)}"
            return command("fit", *arguments, SOFTMAX_JAX_CACHE=folder).seconds

        other, saved = Path(folder, "other.csv"), Path(folder, "model.joblib")
        pd.read_csv(heart).head(400).to_csv(other, index=False)
        yield f"the first fit of all, with an empty cache: {fit(other):.1f} s"
        threads = best_thread_variables("-c", FIT_SCRIPT, heart, saved)
        ours, theirs = in_turns([fit, lambda: python("-c", FIT_SCRIPT, heart, saved, **threads)], 5)
        yield at_most(f"fit: {ours:.2f} s against a script's {theirs:.2f} s", ours / theirs, 1.5)
        ours, theirs = in_turns(
            [
                lambda: command("predict", f"{folder}/1", heart),
                lambda: python("-c", PREDICT_SCRIPT, heart, saved, **threads),
            ],
            5,
        )
        yield at_most(f"predict: {ours:.2f} s against {theirs:.2f} s", ours / theirs, 0.6)


def wide_csv() -> Iterator[str]:
    """fit on a CSV of 100 × 20,000, against the same numbers as .npz"""
    X = np.random.default_rng(0).normal(size=(100, 20_000)).round(4)
    y, runs = X[:, :20].sum(axis=1) > 0, itertools.count()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/wide.npz", X=X, y=y)
        pd.DataFrame(X).add_prefix("gene").assign(y=y).to_csv(f"{folder}/wide.csv", index=False)

        def fit(name: str, cache: str) -> float:
            target = ("--target", "y") if name.endswith("csv") else ()
            arguments = f"{folder}/{name}", *target, "--out", f"{folder}/{next(runs)}"
            return command("fit", *arguments, SOFTMAX_JAX_CACHE=f"{folder}/{cache}").seconds

        table, array = fit("wide.csv", "a"), fit("wide.npz", "b")
        yield at_most(f"with an empty cache: {table:.1f} s against {array:.1f} s", table / array, 2)
        table, array = in_turns([lambda: fit("wide.csv", "a"), lambda: fit("wide.npz", "b")], 3)
        yield at_most(f"compiled before: {table:.1f} s against {array:.1f} s", table / array, 2)


BENCHMARKS = (small_command, wide_csv)
