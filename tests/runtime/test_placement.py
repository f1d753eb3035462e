"""Sparse data and several devices give the answers of dense data on one device."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import softmax_jax as sj
from softmax_jax.design.training_set import TrainingSet
from softmax_jax.runtime import placement
from softmax_jax.search.sweeps.batches import batch_width
from tests.runtime.samples import SWEEP, X, Y, losses, with_head_starts
from tests.samples import classes, design_of, objective, peer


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
def test_rows_and_trials_are_spread_over_devices(npy, plain, spawn):
    code = f"""
import json, sys, numpy, scipy.sparse, softmax_jax as sj
from softmax_jax.runtime import placement
from tests.runtime.samples import SWEEP, X, Y, losses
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
    train_set = TrainingSet(design_of(X, Y), sj.SGD())
    assert train_set.unpenalised.rows == 2003  # Placed before the pretence begins.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(placement, "memory_budget", lambda _: 6e9)
    assert batch_width(train_set, sj.SGD(), 1000) == 1000


def test_asking_for_a_missing_gpu(cli):
    if jax.default_backend() == "gpu":
        pytest.skip("there is one")
    assert "no GPU" in cli("fit", "digits", "--device", "gpu", status=2).stderr


@pytest.mark.slow
def test_offsets_and_pruning_give_the_same_answers_streamed_and_on_several_devices(spawn):
    code = "from tests.runtime.samples import with_head_starts as run; print(run())"
    process = spawn("-c", code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    expected = pytest.approx(with_head_starts(), rel=1e-6)
    assert with_head_starts(max_memory="150kB") == expected
    out, errors = process.communicate(timeout=300)
    assert out, errors
    assert json.loads(out) == expected
