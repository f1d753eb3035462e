"""Keeps the processor among JAX's platforms, without importing JAX.

JAX hands streamed rows to a card through the processor's device, which `JAX_PLATFORMS=cuda` would
leave out. The first platform in the list stays the default, and must still start.
"""

import os
import sys


def list_processor() -> None:
    """Add the processor to any list of platforms that lacks it. JAX reads that when it starts."""
    jax = sys.modules.get("jax")
    listed = jax.config.values["jax_platforms"] if jax else os.environ.get("JAX_PLATFORMS")
    if not listed or "cpu" in listed.split(","):
        return
    if jax:
        jax.config.update("jax_platforms", f"{listed},cpu")
    else:
        os.environ["JAX_PLATFORMS"] = f"{listed},cpu"
