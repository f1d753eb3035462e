"""Checks before training that the functions of a user's loss, regulariser or metric agree."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Real

from softmax_jax.core.losses.builtin import squared
from softmax_jax.core.losses.loss import Loss, Outputs, Target
from softmax_jax.core.metrics import Metric
from softmax_jax.core.regularisers import ByFeature, Regulariser
from softmax_jax.core.softmax import distribution
from softmax_jax.errors import InputError, raised
from softmax_jax.runtime.compilation import compiled

POINTS = 128
SIZES = (0.1, 1, 3, 10)  # Of the outputs or weights at those points.
TOLERANCE = 1e-4  # Of the largest term compared. A loss may compute in float32.
STEP = 1e-6
Faults = dict[str, Bool[Array, "*points"]]
Targets = Real[np.ndarray, "m ..."]

FAULTS = {
    "gradient": "The gradient given with the loss is wrong: it disagrees with both autodiff and "
    "finite differences {}. Find the mistake with gradcheck, or leave the gradient out.",
    "conjugate": "The conjugate given with the loss is wrong: it is below ∇ℓ·h − ℓ {}, so it would "
    "prove false optima. Fix it or leave it out.",
    "shift": "The loss is declared shift_invariant, but its gradient does not sum to 0 {}.",
    "quadratic": "The loss is declared quadratic, but it differs from ½‖h − y‖² {}.",
    "lower_bound": "The loss goes below its declared lower_bound {}.",
    "probabilities": "The loss's probabilities are outside 0 to 1, or do not sum to 1, {}.",
    "likelihood": "The loss is declared a likelihood, but it is not minus the logarithm of its own "
    "probabilities {}.",
    "predict": "The loss's predict gives something other than a class number, or a 0 or 1, {}.",
    "prox": "The regulariser's prox is wrong: {}, it does not minimise step·R(V) + ½‖V − W‖².",
    "kink": "The regulariser has no prox, so it must be smooth, but it has a kink at 0 ({}). Give "
    "it a prox.",
    "groups": "The regulariser is declared group_norms, but it differs from the group lasso {}.",
    "dual": "The conjugate given with the regulariser is wrong: it is below ⟨V, W⟩ − R(W) {}, so "
    "it would prove false optima. Fix it or leave it out.",
}


def traced(loss: Loss, outputs: int, y: Targets) -> Loss:
    """The loss with its fingerprint, or a refusal if it cannot be applied to an example."""
    h, target = _example(loss, outputs, y)
    with _blaming("loss", f"outputs h of shape {h.shape} and a target y of shape {target.shape}"):
        return loss.as_of_now(h, target)


def checked_loss(loss: Loss, outputs: int, y: Targets) -> Loss:
    """As `traced`, but also refuses a function or a declared property that contradicts the loss."""
    if loss.registered:
        return loss
    loss, random = traced(loss, outputs, y), np.random.default_rng(0)
    y = y[random.integers(len(y), size=POINTS)]
    y = y if loss.takes_class_numbers else y.reshape(POINTS, -1)
    H = random.normal(size=(POINTS, outputs)) * np.resize(SIZES, POINTS)[:, None]
    if loss.target == "ordinal":
        H = -np.sort(-H) - np.arange(outputs)
    if loss.target == "real" and not loss.counts:
        # Such a loss often changes its form near the target, as Huber's does.
        H[POINTS // 2 :] += y[POINTS // 2 :]
    with _blaming("loss", f"outputs h of shape {H[0].shape}"):
        claims = jax.eval_shape(_loss_faults, loss, H[0], y[0], H[0])
    if claims:
        _refuse(_of_each_point(Partial(_loss_faults), loss, H, y, random.normal(size=H.shape)))
    return loss


def checked_regulariser(regulariser: Regulariser, features: int, outputs: int) -> Regulariser:
    """The regulariser with its fingerprint, or a refusal that names its mistake."""
    if regulariser.registered:
        return regulariser
    random, sizes = np.random.default_rng(0), np.array(SIZES * 2)
    W = random.normal(size=(len(sizes), features, outputs)) * sizes[:, None, None]
    steps = np.repeat([0.05, 0.7], len(SIZES))
    with _blaming("regulariser", f"weights W of shape {(features, outputs)}"):
        regulariser = regulariser.as_of_now(np.zeros((features, outputs)))
        _refuse(_of_each_point(Partial(_regulariser_faults), regulariser, W, steps))
    return regulariser


def checked_metric(metric: Metric, loss: Loss, outputs: int, y: Targets) -> Metric:
    """The metric with its fingerprint, or a refusal if it cannot be applied to an example."""
    if metric.reads == "probabilities" and loss.probabilities is None:
        raise InputError(f"The metric {metric.name} reads probabilities, but the loss has none.")
    h, target = _example(loss, outputs, y)
    with _blaming("metric", f"the {metric.reads} for one example and its target y"):
        return metric.as_of_now(loss, h, target)


def _example(loss: Loss, outputs: int, y: Targets) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(outputs), np.asarray(y[0]) if loss.takes_class_numbers else np.atleast_1d(y[0])


@contextlib.contextmanager
def _blaming(part: str, inputs: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A user's own code can raise anything.
        raise InputError(
            f"The {part} cannot be applied to {inputs}. Its functions must be written with JAX, "
            f"but one {raised(error)}."
        ) from error


_of_each_point = compiled(
    lambda faults, part, *points: jax.lax.map(lambda one: faults(part, *one), points)
)


def _refuse(faults: Faults) -> None:
    for name, message in FAULTS.items():
        if (wrong := np.asarray(faults.get(name, False))).any():
            raise InputError(message.format(f"at {wrong.sum()} of {len(wrong)} points tried"))


def _exceeds(excess: Array, *terms: Array) -> Bool[Array, ""]:
    """Whether something is above 0 by more than the rounding of some terms. NaN never is."""
    return excess > TOLERANCE * sum(jnp.max(abs(term)) for term in terms) + STEP


def _loss_faults(loss: Loss, h: Outputs, y: Target, direction: Outputs) -> Faults:
    """For each claim that the loss makes, whether it fails at this point."""
    value = loss.of(h, y)
    slope = loss.gradient(h, y)
    faults = {}
    derived = _autodiff(loss, h, y)
    size = jnp.fmax(abs(slope).max(), abs(derived).max())
    if loss.grad is not None:
        ahead, behind = (loss.of(h + sign * STEP * direction, y) for sign in (1, -1))
        off = abs(jnp.sum(slope * direction) - (ahead - behind) / (2 * STEP))
        faults["gradient"] = _exceeds(abs(slope - derived).max(), size) & _exceeds(off, size)
    if loss.conjugate is not None:
        tangent = jnp.sum(slope * h)
        faults["conjugate"] = _exceeds(
            tangent - value - loss.conjugate_of(slope, y), tangent, value
        )
    if loss.shift_invariant:
        faults["shift"] = _exceeds(abs(derived.sum()), size)
    if loss.quadratic:
        faults["quadratic"] = _exceeds(abs(value - squared(h, y)), value)
    if loss.lower_bound is not None:
        faults["lower_bound"] = _exceeds(loss.lower_bound - value, value)
    if loss.predict is not None and loss.target != "real":
        outcomes = jnp.arange({"classes": len(h), "ordinal": len(h) + 1}.get(loss.target, 2))
        faults["predict"] = ~jnp.isin(loss.prediction_of(h), outcomes).all()
    return faults if loss.probabilities is None else faults | _probability_faults(loss, h, y)


def _probability_faults(loss: Loss, h: Outputs, y: Target) -> Faults:
    if loss.target == "real":
        raise InputError("A loss for real targets has no probabilities. Give it predict.")
    p, exclusive = loss.probabilities_of(h), loss.takes_class_numbers
    excess = jnp.maximum(abs(p - 0.5).max() - 0.5, abs(p.sum() - 1) if exclusive else 0)
    faults = {"probabilities": _exceeds(excess, p)}
    if loss.likelihood:
        seen = jnp.prod(p ** distribution(y, p) if exclusive else p**y * (1 - p) ** (1 - y))
        faults["likelihood"] = _exceeds(abs(jnp.exp(-loss.of(h, y)) - seen), seen)
    return faults


def _autodiff(loss: Loss, h: Outputs, y: Target) -> Outputs:
    """NaN for a loss that JAX cannot differentiate, which is a reason to write a gradient."""
    try:
        return jax.grad(loss.of)(h, y)
    except (TypeError, ValueError, NotImplementedError):
        return jnp.full_like(h, jnp.nan)


def _regulariser_faults(regulariser: Regulariser, W: ByFeature, step: Float[Array, ""]) -> Faults:
    """Both kinds of regulariser lead to a point P with a subgradient G, which is then tested."""
    R = regulariser.of
    if regulariser.prox is None:
        P, G = W, jax.grad(R)(W)
        jump = abs(jax.grad(R)(1e-12 * W) - jax.grad(R)(-1e-12 * W)).max()
        faults = {"kink": ~(jump <= 1e-3 * abs(G).max()) | jnp.isnan(jax.grad(R)(0 * W)).any()}
    else:
        P = regulariser.prox_of(W, step)
        G = (W - P) / step
        others = [0 * P, 0.99 * P, 1.01 * P, 2 * P, W, P + 0.01 * (W - P)]
        below_tangent = [(R(P) + jnp.sum(G * (V - P)) - R(V), R(V)) for V in others]
        wrong = jnp.stack(
            [short > 1e-6 * (abs(R(P)) + abs(at)) + 1e-9 for short, at in below_tangent]
        )
        faults = {"prox": wrong.any() | ~jnp.isfinite(R(P))}
    if regulariser.group_norms:
        norms = jnp.sqrt(regulariser.group_sums(jnp.sum(W * W, axis=1)))
        expected = jnp.sum(norms / jnp.sqrt(regulariser.group_sums(jnp.ones_like(norms))))
        faults["groups"] = _exceeds(abs(R(W) - expected), expected)
    if regulariser.conjugate is not None:
        # Far along P, any V outside the conjugate's true domain shows itself.
        pairs = [(stretch * G, far * P) for stretch in (0.5, 0.999, 1.01, 2) for far in (1, 1000)]
        gains = [(jnp.sum(V * U), R(U), regulariser.conjugate_of(V)) for V, U in pairs]
        faults["dual"] = jnp.stack([_exceeds(a - b - claim, a, b) for a, b, claim in gains]).any()
    return faults
