"""A second platform for JAX, whose devices are processors that pass for cards.

Start Python with JAX_PLATFORMS=pretend, and call `install` before JAX is first used.
"""

import jax
from jax.extend.backend import register_backend_factory
from jaxlib import xla_client


def install(cards=1):
    """Make the platform known. Arrays on its devices cannot meet those of the real processor."""
    register_backend_factory("pretend", lambda: xla_client.make_cpu_client(num_devices=cards))
    jax.default_backend = lambda: "gpu"
