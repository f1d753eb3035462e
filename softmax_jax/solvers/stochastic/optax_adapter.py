"""Any optax optimizer behind one interface, or a refusal that names it.

Most optimizers move the weights that they are given. A few keep a second set, and it is that one
which should be scored and saved.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from optax.contrib import (
    DifferentiallyPrivateAggregateState,
    SAMState,
    ScheduleFreeState,
    SophiaState,
    schedule_free_eval_params,
)

from softmax_jax.core.losses.loss import Scalar

# The weights and the intercepts.
Params: TypeAlias = tuple[Float[Array, "_ _"], Float[Array, " k"] | None]
# Where training stands: `Params`, or under lookahead a fast and a slow set of them.
Iterate: TypeAlias = Any

TWO_SETS_OF_WEIGHTS = (optax.LookaheadState, ScheduleFreeState, SAMState)


def has_own_rate(optimizer: object) -> bool:
    """Whether this is a finished optimizer, which neither `lr` nor a schedule can reach."""
    return hasattr(optimizer, "init") and hasattr(optimizer, "update") and not callable(optimizer)


def in_usual_form(optimizer: Any) -> Any:
    """`MultiSteps` as a pair of functions, which all other finished optimizers are already."""
    if isinstance(optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    return optimizer


def init(optimizer: Any, params: Params) -> tuple[Iterate, optax.OptState]:
    """The first iterate and the optimizer's state."""
    if not has_own_rate(optimizer):
        raise TypeError(f"it returns a {type(optimizer).__name__}, not an optax optimizer")
    state = jax.tree.map(jnp.asarray, optimizer.init(params))
    if _parts(state, DifferentiallyPrivateAggregateState):
        raise ValueError("it needs a gradient per example, and training has one per batch")
    if isinstance(second_set(state), optax.LookaheadState):
        return optax.LookaheadParams.init_synced(params), state
    return params, state


def update(
    optimizer: Any,
    iterate: Iterate,
    state: optax.OptState,
    value_and_slope: Callable[[Params], tuple[Scalar, Params]],
) -> tuple[Iterate, optax.OptState]:
    """The iterate and the state after one batch."""
    ahead = isinstance(iterate, optax.LookaheadParams)
    value, slope = value_and_slope(iterate.fast if ahead else iterate)
    # Line searches and SAM refuse any argument that they do not know.
    extra: dict[str, Any]
    if _parts(state, SAMState):
        extra = {"grad_fn": lambda params, _: value_and_slope(params)[1]}
    elif _parts(state, SophiaState):
        extra = {"value": value, "obj_fn": lambda params: value_and_slope(params)[0]}
    else:
        extra = {"value": value, "grad": slope, "value_fn": lambda p: value_and_slope(p)[0]}
    change, moved = optax.with_extra_args_support(optimizer).update(slope, state, iterate, **extra)
    return jax.tree.map(_added, iterate, change), jax.tree.map(_in_type_of, state, moved)


def answer(iterate: Iterate, state: optax.OptState) -> Params:
    """The weights to score and to save."""
    match second := second_set(state):
        case optax.LookaheadState():
            return iterate.slow
        case ScheduleFreeState():
            return jax.tree.map(_in_type_of, iterate, schedule_free_eval_params(second, iterate))
        case SAMState() if second.cache is not None:
            # Between its real steps, the iterate is a point that was chosen for being bad.
            return optax.tree.where(second.steps_since_sync == 0, iterate, second.cache)
    return iterate


def second_set(state: optax.OptState) -> Any:
    """The part of a state that belongs to an optimizer with two sets of weights, or None."""
    found = _parts(state, TWO_SETS_OF_WEIGHTS)
    if len(found) > 1 or (found and second_set(tuple(found[0])) is not None):
        raise ValueError("it combines several of lookahead, schedule_free and sam")
    return found[0] if found else None


def _parts(state: optax.OptState, kinds: type | tuple[type, ...]) -> list[Any]:
    """The outermost parts of a state that are of these kinds."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kinds))
    return [node for node in nodes if isinstance(node, kinds)]


def _added(weights: Array, change: Array) -> Array:
    if change.shape != weights.shape:
        raise ValueError(
            f"it answers a batch's gradient of shape {weights.shape} with a step of shape "
            f"{change.shape}, as those do that need a gradient per example"
        )
    return weights + change.astype(weights.dtype)


def _in_type_of(old: Array, new: Any) -> Array:
    """A loop's state must keep its types, and optimizers widen theirs where float64 is allowed."""
    new = new if isinstance(new, jax.Array) else jnp.asarray(new)
    was_whole = jnp.issubdtype(old.dtype, jnp.integer)
    if new.shape != old.shape or (was_whole and jnp.issubdtype(new.dtype, jnp.floating)):
        raise ValueError(
            f"its state changes from {old.dtype}{list(old.shape)} to {new.dtype}{list(new.shape)}"
        )
    return new if new.dtype == old.dtype else new.astype(old.dtype)
