"""Wide sparse data, more data than memory, many classes, and growth with size."""

import json
import tempfile
from collections.abc import Iterator

import jax
import numpy as np
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

import softmax_jax as sj
from experiments.benchmarks import harness
from experiments.benchmarks.harness import (
    Split,
    at_least,
    at_most,
    command,
    embeddings,
    python,
    timed,
)
from experiments.benchmarks.peers import scikit_learn_to
from experiments.benchmarks.races import Targets, both_races

STREAMED = """
import sys, time, numpy as np, softmax_jax as sj
data = sj.load(sys.argv[1] + "/X.npy", labels=sys.argv[1] + "/y.npy")
def seconds(epochs):
    began = time.perf_counter()
    sj.sweep(data, lr=sj.log_range(0.1, 10, 8), batch_size=500, epochs=epochs, l2=0,
             max_memory=sys.argv[2], validation_fraction=0.01)
    return time.perf_counter() - began
began = time.perf_counter()
fit = sj.fit(data, l2=1e-4, max_memory=sys.argv[2])
print(fit.objective, time.perf_counter() - began, seconds(3))
"""


def sparse() -> Iterator[str]:
    """20,000 × 100,000 with about 60 Zipf-distributed non-zeros a row, 20 classes, l2 = 1/m"""
    random, (m, n) = np.random.default_rng(0), (22_000, 100_000)
    frequencies = 1 / np.arange(1, n + 1)
    words = random.choice(n, m * 75, p=frequencies / frequencies.sum()).astype(np.int32)
    X = scipy.sparse.csr_matrix(
        (np.ones(m * 75, np.float32), (np.arange(m * 75, dtype=np.int32) // 75, words)), (m, n)
    )
    X.data[:] = 1
    y = (X @ random.normal(0, 0.5, (n, 20)) + random.gumbel(size=(m, 20))).argmax(axis=1)
    data = Split.last_rows(X, y, 2000)
    yield from both_races(data, 1 / len(data.y), turns=1, to_equal=Targets(1))
    with tempfile.TemporaryDirectory() as folder:
        dump_svmlight_file(data.X, data.y, f"{folder}/data.svm")
        usage = command(
            "fit", f"{folder}/data.svm", "--out", f"{folder}/run", SOFTMAX_JAX_CACHE=folder
        )
    yield at_most("peak memory of the command", usage.peak_gb, 1.5, " GB")


def streaming() -> Iterator[str]:
    """A 4 GB .npy (1,000,000 × 1,000, 10 classes) in the page cache, with max_memory 1GB"""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for name, array in zip("Xy", embeddings(1_000_000, 1000, 10, 0.15), strict=True):
            np.save(f"{folder}/{name}.npy", array)
        runtime = python("-c", "import softmax_jax as sj; sj.fit('digits')").anonymous_gb
        streamed, held = (python("-c", STREAMED, folder, budget) for budget in ("1GB", "20GB"))
    ours, plain = (list(map(float, usage.output.split()[-3:])) for usage in (streamed, held))
    yield (
        f"objectives {ours[0]:.10f} streamed and {plain[0]:.10f} in memory "
        f"({held.anonymous_gb:.1f} GB)"
    )
    yield at_most(
        f"anonymous memory, of which {runtime:.2f} GB is the runtime's",
        streamed.anonymous_gb,
        round(1 + runtime, 2),
        " GB",
    )
    for i, work in ((1, "certified fit"), (2, "8 learning rates × 3 epochs")):
        yield at_least(
            f"{work}, {ours[i]:.0f} s against {plain[i]:.0f} s", 100 * plain[i] / ours[i], 70, "%"
        )


def many_classes() -> Iterator[str]:
    """100,000 × 512 synthetic embeddings, 1,000 classes, l2 = 0.01/m; the whole command"""
    data = Split.last_rows(*embeddings(105_000, 512, 1000), 5000)
    X, y = data.X, data.y
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", X=X, y=y)
        usage = command(
            "fit",
            f"{folder}/data.npz",
            "--l2",
            1e-7,
            "--out",
            f"{folder}/run",
            "--json",
            SOFTMAX_JAX_CACHE=folder,
        )
        model = sj.load_model(f"{folder}/run")
    result = json.loads(usage.output[usage.output.index('{"') :].splitlines()[0])
    yield at_most(
        f"{result['status']} in {result['passes']} passes and {usage.seconds:.0f} s; peak memory",
        usage.peak_gb,
        3,
        " GB",
    )
    goal = harness.objective(model.coef, model.intercept, X, y, l2=1e-7)
    arrival = scikit_learn_to(goal, data, 1e-7, patience=3.05 * usage.seconds)
    yield f"our accuracy: {data.accuracy(model.coef, model.intercept):.2%}"
    yield at_least(f"scikit-learn after {arrival}", arrival.seconds / usage.seconds, 3)


def growth() -> Iterator[str]:
    """The time of an epoch with 10× the rows, and with 10× the trials"""
    X, y = embeddings(200_000, 256, 10)
    team = jax.jit(jax.vmap(lambda p, lr: sj.solve(p, sj.SGD(lr, 200, 1)).weights, (None, 0)))

    def seconds(rows: int, trials: int) -> float:
        inputs = jax.device_put((sj.Problem(X[:rows], y[:rows], 10), np.geomspace(0.01, 1, trials)))
        team(*inputs).block_until_ready()
        return timed(lambda: team(*inputs), 7)[0]

    base = seconds(20_000, 16)
    yield at_most("rows", seconds(200_000, 16) / base, 11)
    yield at_most("trials", seconds(20_000, 160) / base, 11)


BENCHMARKS = (sparse, streaming, many_classes, growth)
