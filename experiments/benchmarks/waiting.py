"""What a user waits for: a whole script, new numbers of rows, and the prediction for one row."""

import functools
import tempfile
import timeit
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import softmax_jax as sj
from experiments.benchmarks.harness import at_most, in_turns, python, shared_file
from experiments.benchmarks.peers import best_thread_variables
from experiments.benchmarks.real_data import banking_queries, minilm_embeddings

OURS = """
from softmax_jax import SoftmaxClassifier
def classifier(rows, C): return SoftmaxClassifier(l2=1 / (C * rows))
"""
THEIRS = """
from sklearn.linear_model import LogisticRegression
def classifier(rows, C): return LogisticRegression(C=C, max_iter=10_000)
"""
# Each script prints the seconds of its fits and their mean test accuracy.
CURVE = """
import sys, time
import numpy as np
with np.load(sys.argv[1]) as arrays:
    X, y, X_test, y_test = (arrays[name] for name in ("X_train", "y_train", "X_test", "y_test"))
X, order = X.astype("float32"), np.random.default_rng(0).permutation(len(y))
seconds, accuracies = 0, []
for share in np.linspace(1, 0.1, int(sys.argv[2]))[::-1]:
    rows = np.sort(order[: round(share * len(y))])
    subset, began = (X[rows], y[rows]), time.perf_counter()
    model = classifier(len(rows), C=100).fit(*subset)
    seconds += time.perf_counter() - began
    accuracies.append(model.score(X_test, y_test))
print(seconds, np.mean(accuracies))
"""
MANY_FITS = """
import sys, time
import numpy as np
random, k, seconds, accuracies = np.random.default_rng(0), int(sys.argv[1]), 0, []
for rows in random.integers(100, 2001, 200):
    X = random.normal(size=(rows + 500, 12))
    y = (X @ random.normal(size=(12, k)) + random.gumbel(size=(len(X), k))).argmax(axis=1)
    began = time.perf_counter()
    model = classifier(rows, C=1).fit(X[:rows], y[:rows])
    seconds += time.perf_counter() - began
    accuracies.append(model.score(X[rows:], y[rows:]))
print(seconds, np.mean(accuracies))
"""
CALLS = 200


def _run(script: str, *arguments: object, **environment: str) -> list[float]:
    """The seconds of the process and of its fits, and their accuracy."""
    usage = python("-c", script, *arguments, **environment)
    return [usage.seconds, *map(float, usage.output.split()[-2:])]


def _line(what: str, ours: float, theirs: float, target: float) -> str:
    return at_most(f"{what}, {ours:.2f} s against {theirs:.2f} s", ours / theirs, target)


def script() -> Iterator[str]:
    """A script that fits CLINC150 at C = 100, and a learning curve of 12 sizes after it"""
    data, turns = shared_file("clinc150/minilm.npz"), []
    threads = best_thread_variables("-c", THEIRS + CURVE, data, 1)
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            ours = [_run(OURS + CURVE, data, n, SOFTMAX_JAX_CACHE=cache) for n in (1, 1, 12)]
        theirs = _run(THEIRS + CURVE, data, 1), _run(THEIRS + CURVE, data, 12, **threads)
        turns.append([*ours, *theirs])
    empty, second, curve, peer, peer_curve = np.median(turns, axis=0)
    yield f"the whole process, at default threads: accuracy {second[2]:.2%} against {peer[2]:.2%}"
    yield _line("  with an empty cache", empty[0], peer[0], 1.2)
    yield _line("  a second run", second[0], peer[0], 0.8)
    yield f"the learning curve: mean accuracy {curve[2]:.2%} against {peer_curve[2]:.2%}"
    yield _line("  its fits", curve[1], peer_curve[1], 1)


def many_small_fits() -> Iterator[str]:
    """200 fits of 100 to 2,000 rows × 12, in a script's second run"""
    for classes in (2, 3):
        threads = best_thread_variables("-c", THEIRS + MANY_FITS, classes)
        with tempfile.TemporaryDirectory() as cache:
            first = _run(OURS + MANY_FITS, classes, SOFTMAX_JAX_CACHE=cache)
            scripts = (OURS, {"SOFTMAX_JAX_CACHE": cache}), (THEIRS, threads)
            turns = [[_run(s + MANY_FITS, classes, **e) for s, e in scripts] for _ in range(3)]
        ours, theirs = np.median(turns, axis=0)
        yield (
            f"{classes} classes: accuracy {ours[2]:.2%} against {theirs[2]:.2%}; our first run's "
            f"fits take {first[1]:.1f} s"
        )
        yield _line("  the fits alone", ours[1], theirs[1], 2)
        yield _line("  the whole process", ours[0], theirs[0], 2)


def one_row() -> Iterator[str]:
    """predict_proba of one text, one row of a table and one row of an array"""
    (texts, intents), embeddings = banking_queries("train"), minilm_embeddings("banking77")
    table = pd.read_csv(shared_file("tables/heart.csv"), index_col=0)
    chd, row, vector = table.pop("chd"), table[:1], embeddings.X_test[:1]
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    columns = make_column_transformer((OneHotEncoder(), ["famhist"]), remainder=StandardScaler())
    for what, X, y, steps, one, for_peer in (
        ("a text", texts, intents, [words], texts[0], texts[:1]),
        ("a table's row as a dict", table, chd, [columns], row.to_dict("records")[0], row),
        ("the same as a DataFrame", table, chd, [columns], row, row),
        ("an array's row", embeddings.X, embeddings.y, [], vector, vector),
    ):
        model, peer = sj.fit(X, y).model, LogisticRegression()
        peer = (make_pipeline(*steps, peer) if steps else peer).fit(X, y)
        pairs = (model, one), (peer, for_peer)
        calls = [timeit.Timer(functools.partial(own.predict_proba, x)) for own, x in pairs]
        seconds = in_turns([functools.partial(call.timeit, CALLS) for call in calls], 5)
        ours, theirs = (1000 * total / CALLS for total in seconds)
        yield at_most(f"{what}, {ours:.3f} ms against {theirs:.3f} ms", ours / theirs, 1)


BENCHMARKS = (script, many_small_fits, one_row)
