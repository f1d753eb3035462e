"""The user's cache folder."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where downloads, compiled programs and unpacked shards are kept."""
    if chosen := os.environ.get("SOFTMAX_JAX_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("softmax_jax")
