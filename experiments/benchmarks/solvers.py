"""Time to the optimum."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from sklearn import datasets
from sklearn.linear_model import lasso_path
from sklearn.utils import shuffle
from threadpoolctl import threadpool_limits

import softmax_jax as sj
from experiments.benchmarks import harness
from experiments.benchmarks.harness import Missing, Split, at_least, at_most, objective, timed
from experiments.benchmarks.peers import (
    SAME,
    TOLERANCES,
    adelie_path,
    best_threads,
    glmnet_path,
    loosest,
    small_scikit_learn_to,
)
from experiments.benchmarks.races import Targets, both_races


def mnist() -> Iterator[str]:
    """MNIST to the optimum at l2 = 1/m"""
    data = harness.images(harness.mnist_source())
    yield from both_races(data, 1 / len(data.y), turns=3, to_equal=Targets(10, 5))
    with tempfile.TemporaryDirectory() as folder:
        usage = harness.command(
            "fit", harness.mnist_source(), "--out", f"{folder}/run", SOFTMAX_JAX_CACHE=folder
        )
    yield at_most(
        f"the whole command takes {usage.seconds:.1f} s; its peak memory", usage.peak_gb, 1.2, " GB"
    )


def mnist_newton_cg() -> Iterator[str]:
    """The same against newton-cg at tol 1e-5, as a user would set it"""
    data, solver = harness.images(harness.mnist_source()), {"solver": "newton-cg", "tol": 1e-5}
    yield from both_races(data, 1 / len(data.y), 3, at_defaults=Targets(15, 6), solver=solver)


def fashion_mnist() -> Iterator[str]:
    """Fashion-MNIST to the optimum at l2 = 1/m"""
    data = harness.images(harness.fashion_mnist_source())
    yield from both_races(data, 1 / len(data.y), turns=3, to_equal=Targets(10, 5))


def embeddings() -> Iterator[str]:
    """50,000 × 512 synthetic embeddings, 100 classes, l2 = 0.01/m"""
    data = Split.last_rows(*harness.embeddings(55_000, 512, 100), 5000)
    yield from both_races(data, 0.01 / len(data.y), turns=1, to_equal=Targets(4))


def small_tables() -> Iterator[str]:
    """Four fifths of digits and of breast cancer, unscaled, at l2 = 1/m"""
    for load in (datasets.load_digits, datasets.load_breast_cancer):
        X, y = shuffle(*load(return_X_y=True), random_state=0)
        data = Split.last_rows(X, y, len(y) // 5)
        yield load.__name__.removeprefix("load_")
        yield from both_races(
            data, 1 / len(data.y), turns=21, to_equal=Targets(1), peer_to=small_scikit_learn_to
        )


def l1_path() -> Iterator[str]:
    """A multinomial L1 path: the first 10,000 MNIST rows, 30 values down to 0.01·λmax"""
    data = harness.images(harness.mnist_source(), 10_000)
    X, y = data.X, data.y

    def ours(tol: float) -> list[sj.SoftmaxClassifier]:
        return sj.SoftmaxClassifier(tol=tol).path(X, y, count=30, reach=0.01)

    def values(path: list[sj.SoftmaxClassifier]) -> np.ndarray:
        return np.array([objective(m.coef_, m.intercept_, X, y, m.l1) for m in path])

    first, tight = timed(lambda: ours(1e-6))
    theirs, found = glmnet_path(X, y, [model.l1 for model in tight])
    reached = np.array(
        [objective(c[:, 1:], c[:, 0], X, y, m.l1) for c, m in zip(found, tight, strict=True)]
    )
    goal = np.maximum(reached, values(tight) * (1 + SAME))
    yield (
        f"glmnet: {theirs:.1f} s, ending up to {np.max(reached / values(tight)) - 1:.0e} above "
        f"the optimum; last accuracy {data.accuracy(found[-1, :, 1:], found[-1, :, 0]):.2%}"
    )
    yield (
        f"every point certified to 1e-6: {timed(lambda: ours(1e-6))[0]:.1f} s (first call "
        f"{first:.1f} s); last accuracy {data.accuracy(tight[-1].coef_, tight[-1].intercept_):.2%}"
    )
    seconds, tol = loosest(ours, lambda path: bool((values(path) <= goal).all()), TOLERANCES, 3)
    yield at_least(
        f"to glmnet's objectives, compiled, {seconds:.1f} s at tol {tol:g}", theirs / seconds, 2
    )


def group_path() -> Iterator[str]:
    """A grouped multinomial path: the first 10,000 MNIST rows, 30 values down to 0.01·λmax"""
    data = harness.images(harness.mnist_source(), 10_000)
    X, y = data.X, data.y

    def ours(tol: float) -> list[sj.SoftmaxClassifier]:
        return sj.SoftmaxClassifier(regulariser="group", tol=tol).path(X, y, count=30, reach=0.01)

    def values(found: Any) -> np.ndarray:
        losses = [objective(c[:, 1:], c[:, 0], X, y) for c in found]
        return losses + strengths * np.linalg.norm(np.array(found)[..., 1:], axis=1).sum(axis=1)

    def our_values(path: list[sj.SoftmaxClassifier]) -> np.ndarray:
        return values([np.column_stack([model.intercept_, model.coef_]) for model in path])

    first, tight = timed(lambda: ours(1e-6))
    strengths, best = np.array([model.strength for model in tight]), None
    peers = {"glmnet": functools.partial(glmnet_path, kind="grouped"), "adelie": adelie_path}
    for name, peer in peers.items():
        try:
            theirs, found = peer(X, y, strengths.tolist())
        except Missing as reason:
            yield f"{name} is left out: {reason}"
            continue
        above = np.max(values(found) / our_values(tight)) - 1
        yield (
            f"{name}: {theirs:.1f} s, ending up to {above:.0e} above the optimum; last accuracy "
            f"{data.accuracy(found[-1, :, 1:], found[-1, :, 0]):.2%}, against our "
            f"{data.accuracy(tight[-1].coef_, tight[-1].intercept_):.2%}"
        )
        if best is None or theirs < best[0]:
            best = theirs, np.maximum(values(found), our_values(tight) * (1 + SAME))
    if best is None:
        raise Missing("there is no peer")
    theirs, goal = best
    later = timed(lambda: ours(1e-6))[0]
    yield at_least(f"every point certified to 1e-6, compiled, {later:.1f} s", theirs / later, 1)
    yield at_least(f"the same on a first call, {first:.1f} s", theirs / first, 1)
    seconds, tol = loosest(ours, lambda path: bool((our_values(path) <= goal).all()), TOLERANCES)
    yield at_least(
        f"to the faster peer's objectives, {seconds:.1f} s at tol {tol:g}", theirs / seconds, 1
    )


def implicit_gradient() -> Iterator[str]:
    """A held-out loss and its gradient through a fit, against that fit alone, compiled"""
    X, y, _, _ = harness.images(harness.mnist_source())
    cancer = datasets.load_breast_cancer()
    standard = (cancer.data - cancer.data.mean(axis=0)) / cancer.data.std(axis=0)
    with jax.enable_x64(True):
        for name, A, labels, rows, term, strength in (
            ("MNIST, 10,000 rows, l2", X, y, 10_000, "l2", 1e-3),
            ("MNIST, 2,000 rows, l1", X, y, 2000, "l1", 5e-3),
            ("breast cancer, l2", standard, cancer.target, 400, "l2", 1e-2),
        ):
            yield from _gradient_race(name, np.float64(A[: 2 * rows]), labels, rows, term, strength)


def _gradient_race(
    name: str, X: np.ndarray, y: np.ndarray, rows: int, term: str, strength: float
) -> Iterator[str]:
    def held_out_loss(strengths: Any, weights: Any, X: Any) -> Any:
        penalty = sj.Penalty(**{term: strengths})
        fit = sj.solve(
            sj.Problem(X[:rows], y[:rows], y.max() + 1, penalty=penalty, weights=weights)
        )
        return jax.vmap(sj.cross_entropy)(
            X[rows:] @ fit.weights + fit.intercept, y[rows : len(X)]
        ).mean()

    inputs = jax.device_put((np.full(X.shape[1], strength), np.ones(rows), X))
    both = jax.jit(held_out_loss), jax.jit(jax.value_and_grad(held_out_loss, (0, 1)))
    assert np.isfinite(both[0](*inputs) + both[1](*inputs)[1][0]).all()
    alone, with_gradient = (timed(functools.partial(f, *inputs), 5)[0] for f in both)
    what = f"{name} per feature and a weight per row: {with_gradient:.3g} s against {alone:.3g} s"
    yield at_most(what, with_gradient / alone, 2)


def lasso() -> Iterator[str]:
    """A lasso path: 10,000 × 1,000, neighbouring columns correlated, 100 values to 0.001·λmax"""
    try:
        from skglm import Lasso
    except ImportError as error:
        raise Missing("skglm is not installed") from error
    for correlation in (0.6, 0.95):
        yield from _lasso_race(correlation, Lasso)


def _lasso_race(correlation: float, skglm_lasso: Any) -> Iterator[str]:
    random = np.random.default_rng(0)
    X = random.normal(size=(10_000, 1000))
    for j in range(1, 1000):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    y = X @ (random.normal(size=1000) * (random.random(1000) < 0.2))
    y += random.normal(size=len(y)) * y.std() / 3
    X, y = X - X.mean(axis=0), y - y.mean()  # scikit-learn's path fits no intercept.
    columns = np.asfortranarray(X)
    first, path = timed(lambda: sj.LinearRegressor(fit_intercept=False).path(X, y))
    strengths = np.array([model.l1 for model in path])

    def values(W: np.ndarray) -> np.ndarray:
        return np.mean((X @ W - y[:, None]) ** 2, axis=0) / 2 + strengths * np.abs(W).sum(axis=0)

    def seconds(run: Callable[[float], np.ndarray], repeats: int) -> float:
        return loosest(run, lambda W: bool((values(W) <= goal).all()), TOLERANCES, repeats)[0]

    goal = values(np.transpose([model.coef_ for model in path])) * (1 + SAME)
    ours = seconds(
        lambda tol: np.transpose(
            [m.coef_ for m in sj.LinearRegressor(fit_intercept=False, tol=tol).path(X, y)]
        ),
        3,
    )

    def scikit_learn(tol: float) -> np.ndarray:
        return lasso_path(columns, y, alphas=strengths, tol=tol, precompute=True, max_iter=10**5)[1]

    def skglm(count: int) -> None:
        """At its default tolerance, whatever objective that gives: tighter is only slower."""
        skglm_lasso(fit_intercept=False).path(columns, y, strengths[:count])

    with threadpool_limits(best_threads(lambda: scikit_learn(1e-4))):
        peers = {"scikit-learn": seconds(scikit_learn, 3)}
    with threadpool_limits(best_threads(lambda: skglm(10))):  # The trial also compiles it.
        peers["skglm"] = timed(lambda: skglm(len(strengths)))[0]
    theirs = ", ".join(f"{name} {value:.2f} s" for name, value in peers.items())
    what = f"correlation {correlation}: {ours:.2f} s compiled (first call {first:.1f} s); {theirs}"
    yield at_least(what, min(peers.values()) / ours, 1)


BENCHMARKS = (
    mnist,
    mnist_newton_cg,
    fashion_mnist,
    embeddings,
    small_tables,
    l1_path,
    group_path,
    lasso,
    implicit_gradient,
)
