"""What can be checked about a GPU without one: the choices made for it, and that programs lower."""

import types

import jax
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.core.matrix.rows import Stream
from softmax_jax.runtime import placement
from softmax_jax.solvers import choose, loop
from softmax_jax.solvers.loop import Batch, Job
from tests.samples import classes, numbers

X, Y = classes(rows=600, features=40, k=12)


def on_a_gpu(loss=sj.SOFTMAX, **penalty):
    A, y, k = (X, Y, 12) if loss is sj.SOFTMAX else (*numbers(0, 600, 40), 1)
    penalty = sj.Penalty(**penalty)
    return sj.Problem(A.astype("f4"), y, k, loss, penalty, precision=float, platform="gpu")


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
        return loop.review(batch, loop.advance(batch, run, 5, jax.numpy.zeros((8, 2)))[0])

    text = jax.jit(every_move).trace(batch).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in text
    assert "lapack" not in text


def test_a_tiny_problem_goes_to_the_processor_unless_a_device_was_named():
    tiny = on_a_gpu(l2=0.1)
    large = tiny.replace(X=np.tile(X, (30, 1)), y=np.tile(Y, 30))
    placed = placement.placed(tiny, False, None)
    assert not placed.on_accelerator
    assert placed.matrix.values.committed
    assert placed.matrix.values.device.platform == "cpu"
    assert placement.placed(large, False, None).on_accelerator
    with jax.default_device(jax.devices()[0]):
        assert placement.placed(tiny, False, None).on_accelerator


@pytest.mark.parametrize(("gigabytes", "streams"), [(5, False), (12, True)])
def test_a_card_of_24_gb_holds_5_gb(gigabytes, streams, monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 0.75 * 24e9})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    monkeypatch.setattr(placement, "_everywhere", lambda values: values)
    A = np.broadcast_to(np.float32(0), (gigabytes * 250_000, 1000))
    placed = placement.placed(sj.Problem(A, np.zeros(len(A), int), 1000), True, None)
    assert isinstance(placed.matrix.values, Stream) == streams
