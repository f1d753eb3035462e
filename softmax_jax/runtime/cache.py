"""The user's cache folder."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where downloads, compiled programs and unpacked shards are kept."""
    return Path(os.environ.get("SOFTMAX_JAX_CACHE") or platformdirs.user_cache_dir("softmax_jax"))
