"""A loop that has traced bounds, and yet can be differentiated in reverse with little memory."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Int

Carry = TypeVar("Carry")
Bound = Int[ArrayLike, ""]
MOST_KEPT_CARRIES = 16  # A loop this short keeps the carry of every iteration.


def repeat(
    body: Callable[[Int[Array, ""], Carry], Carry],
    carry: Carry,
    first: Bound,
    last: Bound,
    most: int,
) -> Carry:
    """`jax.lax.fori_loop(first, last, body, carry)`, for a loop of at most `most` iterations.

    Its derivative is that of the same iterations in about √most chunks. The backward pass keeps
    the carry between chunks, and computes one chunk at a time again (Griewank, 1992).
    """
    first, last = jnp.asarray(first, jnp.int32), jnp.asarray(last, jnp.int32)
    traced, result = jax.make_jaxpr(body, return_shape=True)(first, carry)
    if any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(carry)):
        carry = jax.tree.map(_in_type_of, carry, result)
        traced = jax.make_jaxpr(body)(first, carry)
    program, structure = traced.jaxpr, jax.tree.structure(result)

    def looped(loop: Callable[..., Any], variables: Any, carry: Carry, *bounds: Array) -> Carry:
        """What the body reads has become `variables`, so that a derivative can reach it."""

        def iteration(number: Array, carry: Carry) -> Carry:
            leaves = jax.core.eval_jaxpr(program, variables, number, *jax.tree.leaves(carry))
            return jax.tree.unflatten(structure, leaves)

        return loop(*bounds, iteration, carry)

    def in_chunks(first: Array, last: Array, iteration: Any, carry: Carry) -> Carry:
        if most <= MOST_KEPT_CARRIES:
            return _recomputing(iteration, carry, first + jnp.arange(most, dtype=jnp.int32), last)
        size = math.ceil(math.sqrt(most))

        def chunk(start: Array, carry: Carry) -> Carry:
            return _recomputing(iteration, carry, start + jnp.arange(size, dtype=jnp.int32), last)

        return _recomputing(chunk, carry, first + jnp.arange(0, most, size, dtype=jnp.int32), last)

    @jax.custom_jvp
    def run(*inputs: Any) -> Carry:
        return looped(jax.lax.fori_loop, *inputs)

    def derivative(inputs: Any, tangents: Any) -> tuple[Carry, Carry]:
        return sparing_jvp(lambda inputs: looped(in_chunks, *inputs), inputs, tangents)

    run.defjvp(derivative, symbolic_zeros=True)
    return run(traced.consts, carry, first, last)


def sparing_jvp(function: Callable[[Any], Any], inputs: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp`, in which arrays whose tangent is a `SymbolicZero` cost nothing."""
    structure: Any = jax.tree.structure(inputs)
    leaves = jax.tree.leaves(inputs)
    changes = dict(enumerate(structure.flatten_up_to(tangents)))
    changes = {i: change for i, change in changes.items() if not isinstance(change, SymbolicZero)}

    def of_changing(changing: dict[int, Array]) -> Any:
        return function(structure.unflatten([changing.get(i, v) for i, v in enumerate(leaves)]))

    return jax.jvp(of_changing, ({i: leaves[i] for i in changes},), (changes,))


def _recomputing(
    work: Callable[[Array, Carry], Carry], carry: Carry, numbers: Int[Array, " count"], last: Array
) -> Carry:
    """The carry after `work` for each number below `last`. A derivative stores only the carries."""

    def unless_past(carry: Carry, number: Array) -> tuple[Carry, None]:
        return jax.lax.cond(number < last, work, lambda _, carry: carry, number, carry), None

    return jax.lax.scan(jax.checkpoint(unless_past, prevent_cse=False), carry, numbers)[0]


def _in_type_of(leaf: Any, result: jax.ShapeDtypeStruct) -> Any:
    """A Python number takes on the type that the loop gives it, as in JAX's own loops."""
    return jnp.asarray(leaf, result.dtype) if jax.typeof(leaf).weak_type else leaf
