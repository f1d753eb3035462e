"""Data that is streamed from its file gives the answers of data in memory."""

import threading

import jax
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.core.matrix import block_size
from softmax_jax.core.matrix.rows import Matrix, Stream
from softmax_jax.runtime.streaming import RowSource
from tests.runtime.samples import SWEEP, X, Y, losses
from tests.samples import design_of


@pytest.mark.slow
def test_a_file_over_the_budget_is_streamed_to_the_same_answers(npy, plain):
    options = {"labels": npy[1], "max_memory": "150kB"}
    assert isinstance(design_of(npy[0], **options).placed(False).matrix.values, Stream)
    assert sj.fit(npy[0], **options).objective == pytest.approx(plain[0], rel=1e-9)
    np.testing.assert_allclose(losses(sj.sweep(npy[0], **SWEEP, **options)), plain[1], rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_a_streamed_pass_sees_every_row_once(dtype, monkeypatch):
    monkeypatch.setattr(block_size, "CPU_BLOCK_BYTES", 0)  # Three blocks to a chunk.
    stored, theta = np.abs(20 * X).astype(dtype), np.linspace(0, 0.02, 18).reshape(6, 3)
    streamed = sj.Problem(Matrix(Stream(RowSource(stored, 40_000, 1))), Y, 3, intercept=False)
    gradient = jax.jit(streamed.loss_and_gradient)(theta.T)[1]
    np.testing.assert_allclose(gradient.T, jax.jit(sj.gradient)(theta, stored.astype("f"), Y), 1e-4)


def test_the_next_rows_are_read_while_these_are_used():
    source, read = RowSource(X, 1e6, 1), []

    class Recording(np.ndarray):
        def __getitem__(self, which):
            read.append(threading.current_thread())
            return np.asarray(self)[which]

    source.X, rows = X.view(Recording), np.arange(200).reshape(2, 100)
    source.gather(rows[0], rows[1])
    np.testing.assert_array_equal(source.gather(rows[1], rows[:0]), X[100:200])
    assert [thread is threading.current_thread() for thread in read] == [True, False]


def test_one_read_serves_a_whole_batch(npy, monkeypatch):
    monkeypatch.setattr("softmax_jax.search.sweeps.batches.batch_budget", lambda _: 1e9)
    read, gather = [], RowSource.gather
    monkeypatch.setattr(
        RowSource,
        "gather",
        lambda self, rows, ahead: read.append((rows >= 0).sum()) or gather(self, rows, ahead),
    )
    sj.sweep(npy[0], **SWEEP, labels=npy[1], max_memory="150kB")
    batches = [rows for rows in read if rows % 64 == 0]  # The others are passes that score.
    assert sum(batches) == 2 * 29 * 64
    assert max(batches) > 64
