"""Sparse, streamed, sharded and distributed runs reach what the plain run does."""

import contextlib
import dataclasses
import json
import os
import re
import socket
import threading
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import softmax_jax as sj
from softmax_jax.core.matrix.rows import Matrix, Stream
from softmax_jax.runtime import cluster, limits, placement
from softmax_jax.runtime.streaming import RowSource
from softmax_jax.search.sweep import batch_width
from softmax_jax.solvers.preconditioner import empty
from softmax_jax.training.fold import Fold
from tests.samples import classes, design_of, objective, peer, wait_for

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


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "l1"), [("lbfgs", 0), ("owlqn", 0.01), ("prox-newton", 0.01)])
def test_sparse_fits_reach_the_dense_optimum(solver, l1, thin):
    dense, sparse, y = thin
    model = sj.SoftmaxClassifier(l1=l1, l2=0.01, solver=solver).fit(sparse, y)
    assert model.status_ == "converged"
    assert objective(model, dense, y, l1, 0.01) == pytest.approx(
        objective(peer(dense, y, l1, 0.01), dense, y, l1, 0.01), rel=1e-6
    )


@pytest.mark.slow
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
    assert design_of(table, np.arange(9000) % 2).placed(False).matrix.sparse


@pytest.mark.slow
def test_a_file_over_the_budget_is_streamed_to_the_same_answers(npy, plain):
    options = {"labels": npy[1], "max_memory": "150kB"}
    assert isinstance(design_of(npy[0], **options).placed(False).matrix.values, Stream)
    assert sj.fit(npy[0], **options).objective == pytest.approx(plain[0], rel=1e-9)
    np.testing.assert_allclose(losses(sj.sweep(npy[0], **SWEEP, **options)), plain[1], rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_streamed_pass_sees_every_row_once(dtype, monkeypatch):
    monkeypatch.setattr("softmax_jax.core.problem.CPU_BLOCK_BYTES", 0)  # Three blocks to a chunk.
    stored, theta = np.abs(20 * X).astype(dtype), np.linspace(0, 0.02, 18).reshape(6, 3)
    streamed = sj.Problem(Matrix(Stream(RowSource(stored, 40_000, 1))), Y, 3, intercept=False)
    gradient = jax.jit(streamed.loss_and_gradient)(theta.T)[1]
    np.testing.assert_allclose(gradient.T, sj.gradient(theta, 1.0 * stored.astype("f"), Y), 1e-4)


def test_the_next_rows_are_read_while_these_are_used():
    source, read = RowSource(X, 1e6, 1), []

    class Watched(np.ndarray):
        def __getitem__(self, which):
            read.append(threading.current_thread())
            return np.asarray(self)[which]

    source.X, rows = X.view(Watched), np.arange(200).reshape(2, 100)
    source.gather(rows[0], rows[1])
    np.testing.assert_array_equal(source.gather(rows[1], rows[:0]), X[100:200])
    assert [thread is threading.current_thread() for thread in read] == [True, False]


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_job_s_memory_limit_counts_as_the_machine_s(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("5000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CONTROL_GROUPS", tmp_path)
    assert limits.machine_memory.__wrapped__() == 5_000_000


def test_one_read_serves_a_whole_batch(npy, monkeypatch):
    monkeypatch.setattr("softmax_jax.search.sweep.batch_budget", lambda _: 1e9)
    read, gather = [], RowSource.gather
    monkeypatch.setattr(
        RowSource,
        "gather",
        lambda self, rows, ahead: read.append(len(rows)) or gather(self, rows, ahead),
    )
    sj.sweep(npy[0], **SWEEP, labels=npy[1], max_memory="150kB")
    batches = [rows for rows in read if rows % 64 == 0]  # The others are passes that score.
    assert sum(batches) == 2 * 29 * 64
    assert max(batches) > 64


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


def test_shards_as_pandas_writes_them_give_the_same_matrix(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(x0=np.arange(2003) % 7, label=Y)
    table = table.sort_values("label")  # Its index is now written as a column.
    table.loc[table.index[1000:], "x1"] = 1.0
    table[:0].to_parquet(tmp_path / "a.parquet")
    table[:1000].to_parquet(tmp_path / "b.parquet")
    table[1000:].astype({"x0": float, "x1": int}).iloc[:, ::-1].to_parquet(tmp_path / "c.parquet")
    np.testing.assert_array_equal(sj.load(tmp_path, target="label").X, table.drop(columns="label"))
    table[:1000].drop(columns="x3").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(sj.InputError, match=r"b\.parquet lacks the column 'x3'"):
        sj.load(tmp_path, target="label")
    assert sj.load(tmp_path, target="label", drop="x3").X.shape == (2003, 5)


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_an_incomplete_vector_is_located(bad, tmp_path):
    pd.DataFrame({"e": list(np.ones((5, 2), "f"))}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"e": [[0.1, 2.0]] * 3 + [bad]}).to_parquet(
        tmp_path / "b.parquet", row_group_size=2
    )
    with pytest.raises(sj.InputError, match=r"'e' of .*b\.parquet .* in row 4\."):
        sj.load(tmp_path)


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


def test_predicting_many_classes_holds_no_matrix_of_outputs():
    model, rows = sj.SoftmaxClassifier().fit(X, Y).model_, np.tile(X, (10, 1))
    labels = dataclasses.replace(model.labels, classes=tuple(range(1000)))
    coef = np.random.default_rng(0).normal(size=(1000, 6))
    model = dataclasses.replace(model, coef=coef, intercept=np.zeros(1000), labels=labels)
    tracemalloc.start()
    found, peak = model.predict(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(rows) * 1000
    np.testing.assert_array_equal(found[-2003:], (X @ coef.T).argmax(axis=1))


@pytest.mark.parametrize("intercept", [True, False])
def test_the_shared_preconditioner_inverts_a_centred_block_per_class(intercept, x64):
    theta = np.random.default_rng(0).normal(size=(3, 6 + intercept))
    ridge, A, y = np.linspace(0.01, 0.1, 6), X[:500], Y[:500]
    problem = sj.Problem(A, y, 3, penalty=sj.Penalty(l2=ridge), intercept=intercept)
    built = jax.jit(lambda: empty(problem, "shared").rebuilt(problem, theta).solve(theta))()
    A = np.pad(A, ((0, 0), (0, int(intercept))), constant_values=1)
    p = scipy.special.softmax(A @ theta.T, axis=1)
    weights = p * (1 - p) / 500
    spread = np.pad(A[:, :6].T * weights.sum(axis=1) @ A[:, :6], (0, int(intercept)))
    for w, g, found in zip(weights.T, theta, built, strict=True):
        centre = w @ A / w.sum()
        block = w.sum() * (spread / weights.sum() + np.outer(centre, centre))
        block += np.diag([*ridge, 0][: len(g)])
        np.testing.assert_allclose(found, np.linalg.solve(block, g), rtol=1e-5)


@pytest.mark.slow
def test_rows_and_trials_are_spread_over_devices(npy, plain, spawn):
    code = f"""
import json, sys, numpy, scipy.sparse, softmax_jax as sj
from softmax_jax.runtime import placement
from tests.samples import design_of
X, y = map(numpy.load, sys.argv[1:])
shards = design_of(X, y).placed(False).matrix.values.addressable_shards
fits = [sj.fit(X, y, solver="lbfgs").objective, sj.fit(X, y, max_memory="150kB").objective]
placement.SMALL_CELLS, placement.SPARSE_BLOCK_ROWS = 0, 256
wide = scipy.sparse.csr_array(numpy.pad(X, ((0, 0), (0, 24))))
fits.append(sj.fit(wide, y, solver="lbfgs").objective)
swept = [t["train_loss"] for t in sj.sweep(X, y, **{SWEEP}).trials]
print(json.dumps([[len(s.data) for s in shards], fits, swept]))
"""
    process = spawn("-c", code, *npy, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    out, errors = process.communicate(timeout=200)
    assert out, errors
    sizes, fits, swept = json.loads(out)
    assert sizes == [501] * 4
    assert fits == pytest.approx([plain[0]] * 3, rel=1e-6)
    np.testing.assert_allclose(swept, plain[1], rtol=1e-10)


def test_an_accelerator_trains_a_small_sweep_as_one_batch(monkeypatch, x64):
    fold = Fold(design_of(X, Y), sj.SGD())
    assert fold.unpenalised.rows == 2003  # Placed before the pretence begins.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(placement, "memory_budget", lambda _: 6e9)
    assert batch_width(fold, sj.SGD(), 1000) == 1000


def test_asking_for_a_missing_gpu(cli):
    if jax.default_backend() == "gpu":
        pytest.skip("there is one")
    assert "no GPU" in cli("fit", "digits", "--device", "gpu", status=2).stderr


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("solo", "solo"), ("a1,b[2-3]", "a1"), ("rack[1-2]-node[07,09-12],other", "rack1-node07")],
)
def test_slurm_s_first_host_coordinates(nodes, first, monkeypatch):
    for name, value in slurm_step(61_007, 1, nodes).items():
        monkeypatch.setenv(name, value)
    assert cluster._slurm_step() == (f"{first}:61007", 2, 1)


def slurm_step(port, process, nodes="127.0.0.1"):
    values = {"JOB_ID": 0, "STEP_ID": cluster.SLURM_PORTS.index(port), "PROCID": process}
    values |= {"STEP_NUM_TASKS": 2, "STEP_NODELIST": nodes}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def free_port():
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX would connect the processes over this machine's outside address")
    for port in np.random.default_rng(os.getpid()).permutation(cluster.SLURM_PORTS).tolist():
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


@pytest.mark.slow
def test_two_processes_sweep_their_own_shards(plain, spawn, tmp_path):
    table = pd.DataFrame({"embedding": list(X), "label": Y})
    for part, rows in enumerate(np.array_split(np.arange(2003), 8)):
        table.iloc[rows].to_parquet(tmp_path / f"part-{part}.parquet")
    code = f"""
import json, sys, jax, softmax_jax as sj
sj.connect()
own = jax.process_index()
for data, held in (("digits", 0.1 + own / 10), (([[own], [2]], [0, 1]), None)):
    try:
        sj.fit(data, test_fraction=held)
    except sj.InputError as error:
        print(error)
data = sj.load(sys.argv[1], target="label")
swept = [t["train_loss"] for t in sj.sweep(data, **{SWEEP}).trials]
print(json.dumps([swept, data.X.file.any(axis=1).tolist()]))
"""
    port = free_port()
    both = [spawn("-c", code, tmp_path, JAX_PLATFORMS="cpu", **slurm_step(port, i)) for i in (0, 1)]
    for process, others in zip(both, (slice(1260, None), slice(750)), strict=True):
        out, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        swept, unpacked = json.loads(out.splitlines()[-1])
        np.testing.assert_allclose(swept, plain[1], rtol=1e-10)
        assert not any(unpacked[others])
        assert re.findall(r"differ in (\w+)", out) == ["test_fraction", "features"]


@pytest.mark.slow
def test_two_processes_survive_a_kill_by_resuming(npy, plain, spawn, tmp_path):
    code = """
import sys, time
from softmax_jax.cli import main
from softmax_jax.training import moves
from softmax_jax.runs import checkpoints
from softmax_jax.runtime import placement
checkpoints.CHECKPOINT_SECONDS = 0
read, advance, pause = placement.read_rows, moves.advance, float(sys.argv.pop(1))
placement.read_rows = lambda X, r: print("read", r[0], len(r), file=sys.stderr) or read(X, r)
def slowly(job, run, until):
    print("from", run.state.iteration, file=sys.stderr)
    time.sleep(pause)
    return advance(job, run, until)
moves.advance = slowly
main()
"""

    def both(pause):
        command = ["fit", npy[0], "--labels", npy[1], "--solver", "gd", "--tol", 1e-9, "--json"]
        command += ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2]
        return [
            spawn("-c", code, pause, *command, "--device", "cpu", "--process-id", i, "--out", out)
            for i, out in enumerate((tmp_path / "host0", tmp_path / "host1"))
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
