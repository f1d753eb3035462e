"""What a solver carries from step to step."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from softmax_jax.core.layout import Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.pytree import Pytree


class State(Pytree):
    """What a solver carries from step to step: the weights so far, and its own memory.

    Attributes:
        theta: The answer so far.
        objective: F(θ); infinite until a step has looked at the data.
        gradient: The gradient of the mean loss at θ.
        passes: Passes over the data so far.
        iteration: Steps so far; the loop counts them.
        memory: Whatever else the solver carries from step to step.
        curvature: What `refresh` built. Steps read it and leave it as it is.
        stale: Whether the solver asks for a `refresh` before its next step.
        batches: If set, the minibatches that a stochastic solver's next step is to take.
    """

    theta: Theta
    objective: Scalar
    gradient: Theta
    passes: Int[Array, ""]
    iteration: Int[Array, ""]
    memory: Any
    curvature: Any
    stale: Bool[Array, ""]
    batches: Any = None

    @classmethod
    def at(cls, theta: Theta, memory: Any = None, curvature: Any = None) -> "State":
        """A state that has not seen the data yet."""
        unknown, zero = jnp.full((), jnp.inf, theta.dtype), jnp.int32(0)
        unseen = jnp.zeros_like(theta)
        return cls(theta, unknown, unseen, zero, zero, memory, curvature, jnp.bool_(False))
