"""What can be checked about a GPU without one: the choices made for it, and that programs lower."""

import functools
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.core import curvature
from softmax_jax.core.losses.builtin import as_loss
from softmax_jax.core.matrix.rows import Matrix, Stream
from softmax_jax.core.matrix.sparse import SparseValues
from softmax_jax.runtime import placement
from softmax_jax.runtime.compilation import compiled
from softmax_jax.runtime.devices import platform_for
from softmax_jax.solvers import choose, loop
from softmax_jax.solvers.loop import Batch, Job
from tests.samples import classes, numbers

X, Y = classes(rows=600, features=40, k=12)


def on_a_gpu(loss=sj.SOFTMAX, **penalty):
    A, y, k = (X, Y, 12) if loss is sj.SOFTMAX else (*numbers(0, 600, 40), 1)
    penalty = sj.Penalty(**penalty)
    return sj.Problem(A.astype("f4"), y, k, loss, penalty, precision=float, platform="gpu")


def for_cuda(function, *inputs):
    return jax.jit(function).trace(*inputs).lower(lowering_platforms=("cuda",)).as_text()


def precisions(text):
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {"HIGHEST" if "HIGHEST" in line else "lower" for line in products}


@pytest.mark.parametrize("loss", [sj.SOFTMAX, sj.SQUARED], ids=["softmax", "squared"])
@pytest.mark.parametrize("penalty", [{"l1": 0.1}, {"l2": 0.1, "bounds": (0, 1)}], ids=str)
def test_auto_takes_no_loop_over_coordinates(loss, penalty):
    problem = on_a_gpu(loss, **penalty)
    assert choose(problem).name == "owlqn"
    assert choose(problem.replace(platform="cpu")).name in ("cd", "prox-newton")


@pytest.mark.parametrize(
    "solver",
    [
        *(sj.LBFGS(preconditioner=kind) for kind in ("blocks", "rows", "shared", "centred")),
        *(sj.Newton(), sj.OrthantWise(), sj.SGD()),
    ],
    ids=lambda solver: getattr(solver, "preconditioner", None) or solver.name,
)
@pytest.mark.slow
def test_every_move_lowers_for_cuda_in_full_precision_and_stays_on_the_card(solver, x64):
    problem = on_a_gpu(l2=0.1, l1=0.01 if solver.name == "owlqn" else None)
    batch = Batch(
        Job(
            problem,
            solver.stopping_rule(problem, None if solver.name == "sgd" else 1e-6, None),
            solver,
        )
    )

    def every_move(batch):
        run = loop.refresh(batch, loop.start(batch, np.zeros(problem.shape)))
        return loop.check(batch, loop.advance(batch, run, 5, jnp.zeros((8, 2)))[0])

    text = for_cuda(every_move, batch)
    assert precisions(text) == {"HIGHEST"}
    assert "callback" not in text
    assert "lapack" not in text


def test_a_tiny_problem_goes_to_the_processor_unless_a_device_was_named():
    tiny = on_a_gpu(l2=0.1)
    large = tiny.replace(X=np.tile(X, (30, 1)), y=np.tile(Y, 30))
    placed = placement.placed(tiny.replace(platform=platform_for(tiny, 1)), None)
    assert not placed.on_accelerator
    assert placed.matrix.values.committed
    assert placed.matrix.values.device.platform == "cpu"
    assert platform_for(large, 1) == "gpu"
    with jax.default_device(jax.devices()[0]):
        assert platform_for(tiny, 1) == "gpu"


@pytest.mark.parametrize(("gigabytes", "streams"), [(5, False), (12, True)])
def test_a_card_of_24_gb_holds_5_gb(gigabytes, streams, monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 0.75 * 24e9})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(placement, "_everywhere", lambda values: values)
    A = np.broadcast_to(np.float32(0), (gigabytes * 250_000, 1000))
    placed = placement.placed(sj.Problem(A, np.zeros(len(A), int), 1000), None, for_trials=True)
    assert isinstance(placed.matrix.values, Stream) == streams


def test_a_sweep_goes_to_the_processor_unless_its_trials_together_are_large():
    tiny = on_a_gpu(l2=0.1)
    assert platform_for(tiny, trials=4) == "cpu"
    assert platform_for(tiny, trials=400) == "gpu"


def test_a_user_s_products_are_in_full_precision():
    mixing = np.eye(12, dtype="f4") + 0.01
    loss = sj.Loss(lambda h, y: sj.cross_entropy(mixing @ h, y))
    problem = on_a_gpu(l2=0.1).replace(loss=loss, precision=None)
    theta = np.zeros(problem.shape, "f4")
    assert precisions(for_cuda(sj.Problem.loss_and_gradient, problem, theta)) == {"HIGHEST"}
    # An optimizer or a solver is no part of the problem, and only the whole program covers it.
    assert precisions(compiled(jnp.matmul).lower(mixing, theta).as_text()) == {"HIGHEST"}
    mixed = optax.stateless(lambda updates, _: jax.tree.map(lambda g: g @ mixing, updates))
    solver = sj.SGD(optimizer=optax.chain(mixed, optax.sgd(0.1)))
    assert precisions(for_cuda(sj.solve, problem, solver)) == {"HIGHEST"}


@functools.cache
def with_hessian_by_autodiff(loss):
    problem = sj.Problem(X[1:], Y[1:], 12, as_loss(loss), weights=np.arange(599) % 4)
    theta = np.random.default_rng(0).normal(size=problem.shape) / 10
    theta[:, -12:] = -np.sort(-theta[:, -12:])  # The thresholds of ordered classes must fall.
    whole = jax.jit(jax.hessian(sj.Problem.objective, 1))(problem, theta)
    return problem, theta, np.asarray(whole).reshape(theta.size, theta.size)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "platform", "every"),
    [
        ("softmax", "gpu", 1),
        ("focal", "gpu", 1),
        ("focal", "gpu", 17),
        ("ordinal", "gpu", 1),
        ("focal", "cpu", 1),
    ],
)
def test_a_hessian_in_pieces_equals_autodiff(loss, platform, every, x64, monkeypatch):
    monkeypatch.setattr(curvature, "PIECE_BYTES", 700_000)
    problem, theta, whole = with_hessian_by_autodiff(loss)
    entries = np.arange(0, theta.size, every)
    found = jax.jit(curvature.hessian)(problem.replace(platform=platform), theta, entries)
    np.testing.assert_allclose(found, whole[np.ix_(entries, entries)], 1e-9, 1e-12)


def test_the_curvature_of_many_outputs_by_autodiff_equals_the_closed_form(x64):
    own = sj.Loss(lambda h, y: sj.cross_entropy(h, y))
    diagonal = jax.jit(sj.Loss.hessian_diagonal)
    np.testing.assert_allclose(diagonal(own, X[0], Y[0]), diagonal(sj.SOFTMAX, X[0], Y[0]))


def test_a_hessian_takes_no_loop_over_tiles(x64):
    problem, theta = on_a_gpu(), np.zeros((12, 41))
    loops = re.compile("stablehlo.(while|case)")
    assert not loops.search(for_cuda(curvature.hessian, problem, theta, np.arange(492)))
    on_processor = problem.replace(platform="cpu")
    assert loops.search(for_cuda(curvature.hessian, on_processor, theta, np.arange(492)))


@pytest.mark.slow
def test_sparse_products_add_in_a_fixed_order_and_equal_dense_ones(x64):
    A = X * (np.random.default_rng(0).random(X.shape) < np.linspace(0, 0.9, 600)[:, None])
    A[:, 7] = 0
    dense = sj.Problem(A, Y, 12, platform="gpu")
    sparse = dense.replace(X=Matrix(SparseValues.of(scipy.sparse.csr_array(A), 256)))
    theta, rows = np.sin(np.arange(492.0)).reshape(12, 41), np.array([5, 0, 599, 300, 300])

    def products(problem):
        minibatch = problem.batch_terms(rows, np.full(5, 0.2), *problem.split(theta), False)
        diagonal = curvature.hessian_diagonal(problem, theta)
        return problem.loss_and_gradient(theta), minibatch, diagonal

    found, expected = (jax.tree.leaves(jax.jit(products)(one)) for one in (sparse, dense))
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-12)
    assert "scatter-add" not in str(jax.make_jaxpr(products)(sparse))
    assert "scatter-add" in str(jax.make_jaxpr(products)(sparse.replace(platform="cpu")))
