"""Whether the parts of a user's loss agree with one another, checked before they train anything."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from softmax_jax.core.losses import Loss, Outputs, Target
from softmax_jax.errors import InputError
from softmax_jax.runtime.compilation import compiled

POINTS = 128
OUTPUT_SIZES = (0.1, 1, 3, 10)
TOLERANCE = 1e-4  # Of the largest term compared. A loss may compute in float32.
STEP = 1e-6


def traced(loss: Loss, outputs: int, y: Real[np.ndarray, "m ..."]) -> Loss:
    """The loss as it computes now, or a refusal if it cannot be applied to an example."""
    if loss.built_in:
        return loss
    target = y[0] if loss.target == "classes" else np.atleast_1d(y[0])
    try:
        return loss.as_of_now(np.zeros(outputs), target)
    except InputError:
        raise
    except Exception as error:  # A user's own code can raise anything.
        cause = next(iter(str(error).splitlines()), "")
        raise InputError(
            f"The loss cannot be applied to outputs h of shape {(outputs,)} and a target y of "
            f"shape {target.shape}. It must be a JAX function (h, y) -> number, but it raised "
            f"{type(error).__name__}: {cause}"
        ) from error


def require_consistent(loss: Loss, outputs: int, y: Real[np.ndarray, "m ..."]) -> None:
    """Refuse a gradient, a conjugate or a symmetry that does not belong to the loss's value."""
    if loss.built_in or not (loss.grad or loss.conjugate or loss.shift_invariant):
        return
    random = np.random.default_rng(0)
    y = y[random.integers(len(y), size=POINTS)]
    y = y if loss.target == "classes" else y.reshape(POINTS, -1)
    H = random.normal(size=(POINTS, outputs)) * np.resize(OUTPUT_SIZES, POINTS)[:, None]
    if loss.target == "real":  # Such a loss often changes its form near the target.
        H[POINTS // 2 :] += y[POINTS // 2 :]
    faults = np.asarray(_faults(loss, H, y, random.normal(size=H.shape)))
    messages = (
        "The gradient given with the loss is wrong: it disagrees with both autodiff and finite "
        "differences {}. Find the mistake with gradcheck, or leave the gradient out.",
        "The conjugate given with the loss is wrong: it is below ∇ℓ·h − ℓ {}, so it would prove "
        "false optima. Mend it or leave it out.",
        "The loss is declared shift_invariant, but its gradient does not sum to 0 {}.",
    )
    for message, wrong in zip(messages, faults.T, strict=True):
        if wrong.any():
            raise InputError(message.format(f"at {wrong.sum()} of {POINTS} points tried"))


@functools.partial(compiled, static_argnums=0)
def _faults(
    loss: Loss, H: Float[Array, "m k"], y: Real[Array, "m ..."], directions: Float[Array, "m k"]
) -> Array:
    """For each point, whether the gradient, the conjugate and the symmetry fail. NaN never does."""

    def at(h: Outputs, y: Target, v: Outputs) -> Array:
        value, given, derived = loss.value(h, y), loss.gradient(h, y), _autodiff(loss, h, y)
        size = jnp.fmax(abs(given).max(), abs(derived).max())
        allowed = TOLERANCE * size + STEP
        difference = (loss.value(h + STEP * v, y) - loss.value(h - STEP * v, y)) / (2 * STEP)
        wrong_gradient = (abs(given - derived).max() > allowed) & (
            abs(jnp.sum(given * v) - difference) > allowed
        )
        tangent = jnp.sum(given * h)
        conjugate = loss.conjugate(given, y) if loss.conjugate else jnp.inf
        shortfall = tangent - value - conjugate
        wrong_conjugate = shortfall > TOLERANCE * (abs(tangent) + abs(value)) + STEP
        asymmetric = loss.shift_invariant & (abs(derived.sum()) > allowed)
        return jnp.stack([wrong_gradient, wrong_conjugate, asymmetric])

    return jax.vmap(at)(H, y, directions)


def _autodiff(loss: Loss, h: Outputs, y: Target) -> Outputs:
    """NaN for a loss that JAX cannot differentiate, which is a reason to write a gradient."""
    try:
        return jax.grad(loss.value)(h, y)
    except (TypeError, ValueError, NotImplementedError):
        return jnp.full_like(h, jnp.nan)
