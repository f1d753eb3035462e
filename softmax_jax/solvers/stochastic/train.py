"""`train`: the loop over `update`, as one pure function."""

from collections.abc import Callable, Mapping
from types import EllipsisType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from softmax_jax.core.hyperparameters import within_unless_traced
from softmax_jax.core.layout import Intercepts
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.penalty import Penalty
from softmax_jax.core.problem import Problem
from softmax_jax.core.regularisers import Regulariser, as_regulariser
from softmax_jax.core.softmax import (
    as_array,
    is_pair,
    require_shape,
    require_weights_for,
    weights_and_intercepts,
)
from softmax_jax.errors import InputError
from softmax_jax.solvers import loop
from softmax_jax.solvers.checks import checked_problem, initial_weights
from softmax_jax.solvers.settings import make_solver, refuse_idle_rates, require_read
from softmax_jax.solvers.stochastic import recording
from softmax_jax.solvers.stochastic.minibatches import Sampling
from softmax_jax.solvers.stochastic.sgd import SGD, Optimizer, Schedule
from softmax_jax.solvers.stochastic.solver import StochasticSolver

Number = Real[ArrayLike, ""]


def train(
    theta: Any,
    X: Any,
    y: Any,
    *,
    lr: Any = None,
    batch_size: int | str | EllipsisType | None = ...,
    epochs: int | None = None,
    steps: int | None = None,
    optimizer: Optimizer | None = None,
    momentum: Any = None,
    weight_decay: Any = None,
    schedule: Schedule | None = None,
    sampling: Sampling | None = None,
    seed: Int[ArrayLike, ""] | None = None,
    start: Callable[..., Any] | None = None,
    augment: Callable[..., Any] | None = None,
    solver: StochasticSolver | type[StochasticSolver] = SGD,
    loss: str | Loss | Callable[..., Any] = "softmax",
    weights: Any = None,
    l1: Any = None,
    l2: Any = None,
    regulariser: str | Regulariser | Callable[..., Any] | None = None,
    strength: Number | None = None,
    params: Mapping[str, Any] | None = None,
    record: recording.Functions | None = None,
    record_at: Any = None,
) -> tuple[Any, dict[str, Shaped[Array, "..."]]]:
    """Train on minibatches from `theta`, and return the last weights and the curves.

    It works under `jit`, `vmap` and `grad`, in any of its numbers and arrays but those that count
    rows or steps. It adds nothing unasked: no penalty, intercept, scaling or held-out rows.

    Args:
        theta: The weights as n × k, or the pair (W, b). They come back in the same form.
        X: A dense array with a row per example.
        y: Class numbers from 0, or whatever else the loss takes.
        lr: The learning rate. By default 0.1.
        batch_size: Rows per step, by default 100; "full" or None for all of them.
        epochs: Passes over the data. By default 10.
        steps: A number of updates, in place of `epochs`.
        optimizer: "sgd", "momentum", "nesterov", "adam", "adamw", "adagrad", or any from optax.
        momentum: By default 0.9. Alone, it selects the optimizer "momentum".
        weight_decay: By default 0.01. Alone, it selects the optimizer "adamw".
        schedule: A name such as "cosine", or a function (step, steps) that gives a factor on `lr`.
            Both are floats.
        sampling: "shuffle" anew each epoch (the default), file "order", or "replacement".
        seed: Decides the minibatches, and the keys of `start`, `augment` and the optimizer.
        start: An initialiser (key, shape, dtype). Its weights replace those in `theta`.
        augment: From (key, X, y) of a minibatch to the X and y to train on.
        solver: A `StochasticSolver` of your own, in place of SGD.
        loss: A name, a `Loss`, or a function (h, y) of one example.
        weights: Sample weights.
        l1: The strength of the L1 penalty: a number, or one per feature.
        l2: The strength of the L2 penalty, (l2/2)·‖W‖². No penalty applies to b.
        regulariser: "group", a `Regulariser`, or a function of W.
        strength: The factor on the regulariser.
        params: Keywords for the loss, regulariser, optimizer, schedule or solver that has them.
        record: Functions of `theta` by name. Each returns a number or an array.
        record_at: A list of steps, where 0 is the start, or the number of steps between records.
            By default each epoch's end.

    Returns:
        The weights, and a dictionary with "step" and a curve for each recorded function.

    Example:
        >>> X, y = jnp.array([[-2.0], [-1], [1], [2]]), jnp.array([0, 0, 1, 1])
        >>> record = {"loss": lambda theta: sj.loss(theta, X, y)}
        >>> theta, curves = sj.train(jnp.zeros((1, 2)), X, y, steps=20, record=record, record_at=10)
        >>> print(curves["step"], curves["loss"][1] < curves["loss"][0])
        [10 20] True
    """
    (W, b), X = weights_and_intercepts(theta), as_array("X", X)
    require_weights_for(W, X)
    settings = {"lr": lr, "epochs": epochs, "steps": steps, "optimizer": optimizer, "seed": seed}
    settings |= {"momentum": momentum, "weight_decay": weight_decay, "schedule": schedule}
    settings |= {"sampling": sampling, "augment": augment}
    params = params or {}
    method = _solver(solver, batch_size, settings, params)
    penalty = _penalty(l1, l2, regulariser, strength, params)
    loss = Loss.resolved("loss", loss).with_params(params)
    problem = _problem(W, b, X, y, weights, loss, penalty)
    require_read(params, [method, problem.loss, penalty.regulariser])
    method.check(problem)
    if start is not None:
        W = initial_weights(start, method.seed, problem.weight_shape, problem.dtype)

    recorder, by_name = recording.planned(problem, method, record, record_at, is_pair(theta))
    stop = method.stopping_rule(problem, None, None)
    W, b, curves = _trained(loop.Job(problem, stop, method.as_of_now(problem), recorder), W, b)
    return (W, b) if is_pair(theta) else W, by_name(curves)


@jax.jit
@jax.default_matmul_precision("highest")
def _trained(
    job: loop.Job, W: Real[Array, "n r"], b: Any
) -> tuple[Float[Array, "n r"], Intercepts, recording.Curves]:
    problem = job.problem
    run = loop.start(loop.Batch(job), problem.join(W.T, b).astype(problem.dtype))
    run, _ = loop.take_epochs(job, run, jnp.zeros((1, 2), problem.dtype))
    W, b = problem.split(run.state.theta)
    return W.T, b, run.curves


def _solver(
    kind: Any, batch_size: Any, settings: dict[str, Any], params: Mapping[str, Any]
) -> StochasticSolver:
    given = {name: value for name, value in settings.items() if value is not None}
    if batch_size is not ...:
        given["batch_size"] = batch_size
    if {"epochs", "steps"} <= given.keys():
        raise InputError("Give epochs= or steps=, not both.")
    if not isinstance(solver := make_solver(kind, given), StochasticSolver):
        raise InputError("train takes a StochasticSolver. For a fit to the optimum, use solve.")
    solver = solver.with_params(params).checked()
    refuse_idle_rates([solver], given)
    return solver


def _penalty(l1: Any, l2: Any, given: Any, strength: Any, params: Mapping[str, Any]) -> Penalty:
    for name, value in {"l1": l1, "l2": l2, "strength": strength}.items():
        if not isinstance(value, list | tuple | None) and np.ndim(value) == 0:
            within_unless_traced(name, value, 0)
    if (given is None) != (strength is None):
        raise InputError("regulariser= and strength= go together. Give both, or neither.")
    regulariser = as_regulariser(given)
    return Penalty(
        l1, l2, regulariser=regulariser and regulariser.with_params(params), strength=strength
    )


def _problem(
    W: Array, b: Array | None, X: Array, y: Any, weights: Any, loss: Loss, penalty: Penalty
) -> Problem:
    """The problem, in the precision that `update` would compute in."""
    outputs = W.shape[1]
    if loss.ordered:  # One column of weights, and an intercept for each threshold.
        require_shape("The weights for ordered classes", W, (len(W), 1))
        if b is None:
            raise InputError("For ordered classes, theta is the pair (W, b), with b decreasing.")
        outputs = jnp.size(b)
    if b is not None:
        require_shape("The intercepts", b, (outputs,))
    weights = None if weights is None else as_array("The sample weights", weights)
    # Under `jit`, converting an array would hide its values from the checks.
    is_numeric = isinstance(y, np.ndarray | jax.Array) and jnp.issubdtype(y.dtype, jnp.number)
    y = y if is_numeric else as_array("y", y)
    problem = Problem(X, y, outputs, loss, penalty, weights=weights, intercept=b is not None)
    return checked_problem(problem).in_precision(jnp.result_type(W, X, jnp.float32))
