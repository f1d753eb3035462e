"""Real embeddings and text, raced at each side's defaults and to an equal objective."""

import csv
import functools
import tempfile
from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import softmax_jax as sj
from experiments.benchmarks.harness import (
    Split,
    at_least,
    at_most,
    command,
    forget_compiled,
    in_turns,
    shared_file,
    timed,
)
from experiments.benchmarks.peers import ENOUGH_ITERATIONS, at_its_best
from experiments.benchmarks.races import Targets, both_races
from experiments.benchmarks.text_encoder import e5_embeddings

PENALTIES = np.geomspace(1e-3, 1e-9, 13)


def minilm_embeddings(name: str) -> Split:
    with np.load(shared_file(f"{name}/minilm.npz")) as arrays:
        X, X_test = (arrays[part].astype(np.float32) for part in ("X_train", "X_test"))
        return Split(X, arrays["y_train"].astype(int), X_test, arrays["y_test"].astype(int))


# Each set, and our targets for 4 rows per class, and for all rows or a search.
EMBEDDINGS = {
    "Banking77 through MiniLM": (functools.partial(minilm_embeddings, "banking77"), 2, 3),
    "CLINC150 through MiniLM": (functools.partial(minilm_embeddings, "clinc150"), 1.5, 2),
    "Banking77 through E5": (e5_embeddings, 1.5, 2),
}


def banking_queries(part: str) -> tuple[list[str], list[str]]:
    with shared_file(f"banking77/{part}.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["category"] for row in rows]


def few_rows(data: Split, shots: int) -> Split:
    random = np.random.default_rng(0)
    drawn = [random.choice(np.flatnonzero(data.y == c), shots, False) for c in np.unique(data.y)]
    return data._replace(X=data.X[np.concatenate(drawn)], y=data.y[np.concatenate(drawn)])


def _races(name: str, data: Split, C: float, target: float, turns: int) -> Iterator[str]:
    yield name
    for line in both_races(data, 1 / (C * len(data.y)), turns, at_defaults=Targets(target)):
        yield f"  {line}"


def probes() -> Iterator[str]:
    """Linear probes at C = 100, on all rows and on 4 of each class"""
    for name, (load, few_target, target) in EMBEDDINGS.items():
        yield from _races(name, data := load(), 100, target, turns=3)
        yield from _races("4 rows per class", few_rows(data, 4), 100, few_target, turns=9)


def text() -> Iterator[str]:
    """Banking77 as TF-IDF of words and word pairs, at C = 30"""
    (texts, labels), (test_texts, test_labels) = map(banking_queries, ("train", "test"))
    words, classes = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), np.unique(labels)
    y, y_test = (np.searchsorted(classes, part) for part in (labels, test_labels))
    data = Split(words.fit_transform(texts), y, words.transform(test_texts), y_test)
    yield from _races("TF-IDF", data, 30, 1.5, turns=2)


def text_search() -> Iterator[str]:
    """`cv` on Banking77's CSV files, against the same search in a scikit-learn pipeline"""
    train, test = (shared_file(f"banking77/{part}.csv") for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        options = "--target", "category", "--test", test, "--out", f"{folder}/run"
        ours = command("cv", train, *options, SOFTMAX_JAX_CACHE=f"{folder}/cache")
        result = sj.load_run(f"{folder}/run")
    yield f"the whole command, empty cache: {ours.seconds:.0f} s, {ours.peak_gb:.1f} GB"
    yield at_most("its test error", 100 * result.test_error, 10.5, "%")
    penalties = [row["l2"] for row in result.ranking]
    theirs, search = timed(lambda: _pipeline_search(penalties, result.rows, result.folds))
    error = 1 - np.mean(search.predict((held := banking_queries("test"))[0]) == held[1])
    yield at_least(
        f"GridSearchCV at its default tolerance takes {theirs:.0f} s, for an error of {error:.2%}",
        theirs / ours.seconds,
        1,
    )


def _pipeline_search(penalties: list[float], rows: int, folds: int) -> GridSearchCV:
    """The same features, folds and penalties, with a process on each core."""
    words = TfidfVectorizer(
        token_pattern=r"[^\W_]+|[$£€]", ngram_range=(1, 2), sublinear_tf=True, smooth_idf=False
    )
    pipeline = make_pipeline(words, LogisticRegression(max_iter=ENOUGH_ITERATIONS))
    grid = {"logisticregression__C": [folds / ((folds - 1) * rows * l2) for l2 in penalties]}
    splits = StratifiedKFold(folds, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=splits, n_jobs=-1)
    with threadpool_limits(1):  # Its refit is faster on one thread.
        return search.fit(*banking_queries("train"))


def probe_search() -> Iterator[str]:
    """13 penalties on one split, then the refit, against a warm-started loop"""
    for name, (load, _, target) in EMBEDDINGS.items():
        yield from _search_race(name, load(), target)


def _search_race(name: str, data: Split, target: float) -> Iterator[str]:
    X, y, X_test, y_test = data
    train, held = train_test_split(np.arange(len(y)), test_size=0.1, stratify=y, random_state=0)
    ours = functools.partial(sj.SoftmaxClassifierCV(l2=PENALTIES, cv=[(train, held)]).fit, X, y)
    peer = LogisticRegression(max_iter=ENOUGH_ITERATIONS)

    def loop(X: np.ndarray) -> None:
        walker, losses = LogisticRegression(max_iter=ENOUGH_ITERATIONS, warm_start=True), []
        X_train, X_held = X[train], X[held]
        for l2 in PENALTIES:
            walker.set_params(C=1 / (l2 * len(train))).fit(X_train, y[train])
            losses.append(log_loss(y[held], walker.predict_proba(X_held)))
        peer.set_params(C=1 / (PENALTIES[np.argmin(losses)] * len(y))).fit(X, y)

    forget_compiled()
    first, model = timed(ours)
    later, theirs = in_turns([ours, at_its_best(data, loop)[0]], 2)
    yield (
        f"{name}: we choose l2 {model.l2_:.1e}, accuracy {model.score(X_test, y_test):.2%}; the "
        f"loop takes {theirs:.1f} s, {1 / (peer.C * len(y)):.1e}, {peer.score(X_test, y_test):.2%}"
    )
    yield at_least(f"  compiled, {later:.1f} s", theirs / later, target)
    yield at_least(f"  first call, {first:.1f} s", theirs / first, None)


BENCHMARKS = (probes, probe_search, text, text_search)
