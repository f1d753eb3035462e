"""A user's function that changes each minibatch, and what it must not do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Key

from softmax_jax.core.fingerprint import is_repeatable
from softmax_jax.core.problem import Problem
from softmax_jax.errors import InputError, blamed_on, spelled

ADVICE = (
    "An augmentation is a function (key, X, y) -> (X, y), written with jax.numpy. It keeps the "
    "shapes, but may turn class numbers into a distribution per row."
)
TRIED_KEYS = 16  # An augmentation may mix only some of its batches.


def augmented(batch: Problem, augment: Callable[..., Any], key: Key[Array, ""]) -> Problem:
    """The problem on one minibatch, with the X and y that the function makes of its own."""
    with blamed_on("augmentation", augment, ADVICE):
        if not isinstance(found := augment(key, batch.X, batch.y), tuple | list) or len(found) != 2:
            raise ValueError("it does not return a pair")
        if not is_repeatable(augment, key, batch.X, batch.y):
            raise ValueError(
                "it draws numbers without its key, and every minibatch would get the same ones"
            )
        X, y = map(jnp.asarray, found)
        may_be_soft = batch.loss.soft_targets and batch.loss.target == "classes"
        targets = [jnp.shape(batch.y), *[(batch.rows, batch.outputs)] * may_be_soft]
        for name, new, shapes in (("X", X, [(batch.rows, batch.features)]), ("y", y, targets)):
            if new.shape not in shapes:
                raise ValueError(f"it changes the shape of {name} from {shapes[0]} to {new.shape}")
    return batch.replace(X=X.astype(batch.matrix.product_dtype), y=y)


def refuse_lost_weights(problem: Problem, augment: Callable[..., Any], size: int) -> None:
    """Refuse a function that mixes or moves rows if they have weights or offsets, which stay."""
    if not any(map(_varies, (problem.weights, problem.offset))):
        return
    X = np.zeros((size, problem.features), problem.dtype)
    y = np.zeros((size, *np.shape(problem.y)[1:]), jnp.result_type(problem.y))
    blank = Problem(X, y, problem.outputs, problem.loss.replace(params=None, label_smoothing=None))
    with jax.ensure_compile_time_eval():
        mixes = _mixes(blank, augment)
    if not isinstance(mixes, jax.core.Tracer) and mixes:  # The function may read a traced array.
        raise InputError(
            f"The function in {spelled('augment')} mixes or reorders rows, but their weights, "
            "class weights and offsets cannot follow them. Leave those out. To weigh classes, "
            "write a loss that weighs them by the label that it gets."
        )


def _varies(values: Any) -> bool:
    if isinstance(values, jax.core.Tracer):
        return True
    return values is not None and bool(np.ptp(np.asarray(values, float), axis=0).any())


@jax.jit(static_argnums=1)
def _mixes(blank: Problem, augment: Callable[..., Any]) -> Bool[Array, ""]:
    """Whether a change in some labels of a random batch, shaped as `blank`, reaches other rows."""

    def reaches(key: Key[Array, ""]) -> Bool[Array, ""]:
        key, for_rows, for_labels = jax.random.split(key, 3)
        X = jax.random.uniform(for_rows, (blank.rows, blank.features), blank.dtype)
        changed, y = jax.random.bernoulli(for_labels, shape=(blank.rows,)), jnp.asarray(blank.y)
        before, after = (
            jnp.asarray(augmented(blank.replace(X=X, y=labels), augment, key).y)
            for labels in (y, (y.T + changed).T)
        )
        return jnp.any(~changed & ~jnp.isclose(before, after, equal_nan=True).T)

    return jax.lax.map(reaches, jax.random.split(jax.random.key(0), TRIED_KEYS)).any()
