"""Sparse, streamed, sharded and distributed runs reach what the plain run does."""

import json
import re
import socket

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.core.matrix import Stream
from softmax_jax.data.streaming import RowSource
from softmax_jax.search import placement
from softmax_jax.search.setup import prepare
from softmax_jax.search.task import Task
from tests.samples import classes, objective, peer, wait_for

X, Y = classes(rows=2003, features=6)
SWEEP = {"lr": [0.01, 0.1, 0.3], "batch_size": 64, "epochs": 2}


def losses(result):
    return [trial["train_loss"] for trial in result.trials]


@pytest.fixture(scope="module")
def plain():
    return objective(peer(X, Y, 0, 1 / 2003), X, Y, 0, 1 / 2003), losses(sj.sweep(X, Y, **SWEEP))


@pytest.fixture
def npy(tmp_path):
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", Y)
    return tmp_path / "X.npy", tmp_path / "y.npy"


@pytest.fixture
def thin(monkeypatch):
    monkeypatch.setattr(placement, "SMALL_CELLS", 0)
    monkeypatch.setattr(placement, "SPARSE_BLOCK_ROWS", 256)
    A, y = classes(rows=301, features=60)
    A *= np.random.default_rng(0).random(A.shape) < np.linspace(0, 0.4, 301)[:, None]
    return A, scipy.sparse.csr_array(A), y


@pytest.mark.parametrize(("solver", "l1"), [("lbfgs", 0), ("owlqn", 0.01), ("prox-newton", 0.01)])
def test_sparse_fits_reach_the_dense_optimum(solver, l1, thin):
    dense, sparse, y = thin
    model = sj.SoftmaxClassifier(l1=l1, l2=0.01, solver=solver).fit(sparse, y)
    assert model.status_ == "converged"
    assert objective(model, dense, y, l1, 0.01) == pytest.approx(
        objective(peer(dense, y, l1, 0.01), dense, y, l1, 0.01), rel=1e-6
    )


def test_sparse_sweeps_and_folds_equal_dense_ones(thin):
    dense, sparse, y = thin
    options = SWEEP | {"standardize": True}
    np.testing.assert_allclose(
        losses(sj.sweep(sparse, y, **options)), losses(sj.sweep(dense, y, **options)), rtol=1e-10
    )
    result = sj.cross_validate(
        sparse,
        y,
        l2=0.1,
        folds=[(range(200), range(200, 301)), (range(100, 301), range(100))],
        solver="lbfgs",
        tol=1e-12,
    )
    expected = objective(peer(dense[:200], y[:200], 0, 0.1), dense[200:], y[200:])
    assert result.trials[0]["validation_loss"] == pytest.approx(expected, rel=1e-6)


def test_a_wide_one_hot_table_stays_sparse():
    table = pd.DataFrame({"shop": [f"s{i % 3000}" for i in range(9000)], "age": np.arange(9000.0)})
    assert Task(*prepare(table, np.arange(9000) % 2)).placed(False).matrix.sparse


def test_a_file_over_the_budget_is_streamed_to_the_same_answers(npy, plain):
    options = {"labels": npy[1], "max_memory": "150kB"}
    assert isinstance(Task(*prepare(npy[0], **options)).placed(False).matrix.values, Stream)
    assert sj.fit(npy[0], **options).objective == pytest.approx(plain[0], rel=1e-9)
    np.testing.assert_allclose(losses(sj.sweep(npy[0], **SWEEP, **options)), plain[1], rtol=1e-10)


def test_one_read_serves_a_whole_team(npy, monkeypatch):
    monkeypatch.setattr("softmax_jax.search.epochs.team_budget", lambda _: 1e9)
    read, gather = [], RowSource.gather
    monkeypatch.setattr(
        RowSource,
        "gather",
        lambda self, rows, ahead: read.append(len(rows)) or gather(self, rows, ahead),
    )
    sj.sweep(npy[0], **SWEEP, labels=npy[1], max_memory="150kB")
    assert sum(read) == 2 * 29 * 64
    assert max(read) > 64


@pytest.mark.parametrize("vectors", [True, False])
def test_parquet_shards(vectors, tmp_path, plain):
    table = pd.DataFrame({"embedding": list(X)}) if vectors else pd.DataFrame(X).add_prefix("x")
    table = table.assign(id=np.arange(2003), label=np.array(list("abc"))[Y])
    for part, rows in enumerate(np.array_split(np.arange(2003), 3)):
        table.iloc[rows].to_parquet(tmp_path / f"part-{part}.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    result = sj.fit(tmp_path, target="label", standardize=False, max_memory="150kB")
    assert result.objective == pytest.approx(plain[0], rel=1e-9)
    assert np.mean(result.model.predict(tmp_path) != table["label"]) == pytest.approx(
        result.train_error
    )
    assert (
        vectors
        or (result.model.predict(table.iloc[:, ::-1]) == result.model.predict(tmp_path)).all()
    )


def test_nothing_of_size_rows_by_classes_is_held(x64):
    m, n, k = 200_000, 256, 1000
    task = sj.Problem(
        jax.ShapeDtypeStruct((m, n), "float32"),
        jax.ShapeDtypeStruct((m,), "int32"),
        k,
        penalty=sj.Penalty(l2=1e-4),
    )
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator's blocks are larger than this problem")
    assert sj.solve.lower(task).compile().memory_analysis().temp_size_in_bytes < 4 * min(
        m * k, k * n * n
    )


def test_rows_and_trials_are_spread_over_devices(npy, plain, spawn):
    code = f"""
import json, sys, softmax_jax as sj
from softmax_jax.search import setup, task
data = dict(data=sys.argv[1], labels=sys.argv[2])
placed = task.Task(*setup.prepare(sys.argv[1], labels=sys.argv[2])).placed(False)
shards = placed.matrix.values.addressable_shards
fits = [sj.fit(**data, max_memory=size).objective for size in (None, "150kB")]
swept = [t["train_loss"] for t in sj.sweep(**data, **{SWEEP}).trials]
print(json.dumps([[len(s.data) for s in shards], fits, swept]))
"""
    out, errors = spawn("-c", code, *npy, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").communicate(
        timeout=200
    )
    assert out, errors
    sizes, fits, swept = json.loads(out)
    assert sizes == [501] * 4
    assert fits == pytest.approx([plain[0]] * 2, rel=1e-9)
    np.testing.assert_allclose(swept, plain[1], rtol=1e-10)


def test_asking_for_a_missing_gpu(cli):
    if jax.default_backend() == "gpu":
        pytest.skip("there is one")
    assert "no GPU" in cli("fit", "digits", "--device", "gpu", status=2).stderr


def test_two_processes_survive_a_kill_by_resuming(npy, plain, spawn, tmp_path):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX would connect the processes over this machine's outside address")
    code = """
import sys, time
from softmax_jax.cli import main
from softmax_jax.data.streaming import RowSource
from softmax_jax.search import driver, folder
folder.CHECKPOINT_SECONDS = 0
rows, advance, pause = RowSource.rows, driver._advance, float(sys.argv.pop(1))
RowSource.rows = lambda self, *span: print("read", *span, file=sys.stderr) or rows(self, *span)
def slowly(job, run, until):
    print("from", run.state.iteration, file=sys.stderr)
    time.sleep(pause)
    return advance(job, run, until)
driver._advance = slowly
main()
"""

    def both(pause):
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = [
                "--coordinator",
                f"127.0.0.1:{free.getsockname()[1]}",
                "--processes",
                2,
                "--device",
                "cpu",
            ]
        command = [
            "fit",
            npy[0],
            "--labels",
            npy[1],
            "--solver",
            "gd",
            "--tol",
            1e-9,
            "--json",
            *cluster,
        ]
        return [
            spawn("-c", code, pause, *command, "--process-id", i, "--out", tmp_path / f"host{i}")
            for i in (0, 1)
        ]

    first, second = both(0.5)
    wait_for(lambda: list(tmp_path.glob("host0/checkpoints/*.npz")) or first.poll() is not None)
    second.kill()
    assert first.wait(timeout=60) != 0

    (out, log), (silent, other_log) = (process.communicate(timeout=120) for process in both(0))
    assert out, log
    assert json.loads(out)["objective"] == pytest.approx(plain[0], rel=1e-8)
    assert "{" not in silent
    assert not (tmp_path / "host1").exists()
    assert [re.findall("read .*", text) for text in (log, other_log)] == [
        ["read 0 1002"],
        ["read 1002 1002"],
    ]
    assert "from 0" not in log
