"""Which devices a run uses: all of JAX's, those that the user named, or the processor."""

import contextlib

import jax

from softmax_jax.core.problem import Problem
from softmax_jax.runtime import hosts

# A step is about a hundred small kernels, of some microseconds each. In that time a processor
# makes a pass of so many multiplications.
LEAST_ACCELERATED_PASS = 5e6


def named_device() -> jax.Device | None:
    """The one device that `jax.default_device` confines a run to, if there is one."""
    named = jax.config.values["jax_default_device"]
    return None if isinstance(named, str) or hosts.several() else named


def run_devices() -> list[jax.Device]:
    """The devices that a run spreads over, on all hosts."""
    named = jax.config.values["jax_default_device"]
    if named is None or hosts.several():
        return jax.devices()
    return jax.devices(named) if isinstance(named, str) else [named]


def has_processor() -> bool:
    """Whether JAX has the processor among its devices. `JAX_PLATFORMS` can leave it out."""
    try:
        return bool(jax.devices("cpu"))
    except RuntimeError:
        return False


def platform_for(problem: Problem, trials: int) -> str | None:
    """The problem's own platform, or "cpu" if its trials could not keep an accelerator busy.

    A device that the user has named stays.
    """
    if not problem.on_accelerator or hosts.several():
        return problem.platform
    tiny = trials * problem.pass_size < LEAST_ACCELERATED_PASS
    chosen = jax.config.values["jax_default_device"] is not None
    return "cpu" if tiny and not chosen and has_processor() else problem.platform


def running_on(platform: str | None) -> contextlib.AbstractContextManager[None]:
    """Confine a block to the processor, if that is the platform which a problem has moved to."""
    if platform != "cpu":
        return contextlib.nullcontext()
    return jax.default_device(jax.devices("cpu")[0])


def device_name(platform: str | None = None) -> str:
    """What a run records of the devices that it used, such as "NVIDIA L4 × 2"."""
    with running_on(platform):
        used = run_devices()
    return f"{used[0].device_kind} × {len(used)}"
