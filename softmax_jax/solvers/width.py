"""Lets a function choose its method by the `vmap`s that a caller puts around it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.custom_batching import custom_vmap

from softmax_jax.solvers.repeat import sparing_jvp


class Axis(NamedTuple):
    """One `vmap`: its size, and the inputs with a truth value for each leaf that it maps."""

    size: int
    is_mapped: Any


def knowing_vmaps(
    usual: Callable[..., Any], choose: Callable[[Sequence[Axis]], Callable[..., Any]], *inputs: Any
) -> Any:
    """`choose(axes)(*inputs)`, for the axes that this call is mapped over, even outside a `jit`.

    Every choice must compute what `usual` does, which gives the derivatives. It also runs if it
    reads traced values that are not among the inputs, as a later trace could not reach those.
    """
    leaves, structure = jax.tree.flatten(inputs)
    program, result = jax.make_jaxpr(usual, return_shape=True)(*inputs)
    # A `vmap` may come when the contexts around this call have ended.
    settings = jax.config.values
    x64, precision = settings["jax_enable_x64"], settings["jax_default_matmul_precision"]

    def as_usual(leaves: Sequence[Any]) -> list[Any]:
        return jax.core.eval_jaxpr(program.jaxpr, program.consts, *leaves)

    def under(axes: tuple[Axis, ...]) -> Callable[..., list[Any]]:
        def one_run(leaves: Sequence[Any]) -> list[Any]:
            return jax.tree.leaves(choose(axes)(*jax.tree.unflatten(structure, leaves)))

        def whole(*leaves: Any) -> list[Any]:
            function: Callable[..., list[Any]] = one_run
            for size, is_mapped in axes:
                in_axes = tuple(0 if mapped else None for mapped in jax.tree.leaves(is_mapped))
                function = jax.vmap(function, (in_axes,), axis_size=size)
            with jax.enable_x64(x64), jax.default_matmul_precision(precision):
                return function(leaves)

        def one_more(size: int, is_mapped: list[bool], *leaves: Any) -> tuple[Any, Any]:
            found = under((*axes, Axis(size, jax.tree.unflatten(structure, is_mapped))))(*leaves)
            return found, [True] * len(found)

        mappable = custom_vmap(whole)
        mappable.def_vmap(one_more)
        return mappable

    if any(isinstance(read, jax.core.Tracer) for read in program.consts):
        return jax.tree.unflatten(jax.tree.structure(result), as_usual(leaves))
    chosen = jax.custom_jvp(lambda *leaves: under(())(*leaves))
    chosen.defjvp(lambda *both: sparing_jvp(as_usual, *both), symbolic_zeros=True)
    return jax.tree.unflatten(jax.tree.structure(result), chosen(*leaves))
