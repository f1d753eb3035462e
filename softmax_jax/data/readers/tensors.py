""".safetensors files, which are read by their own library."""

from pathlib import Path

import ml_dtypes  # noqa: F401  # It gives NumPy the type bfloat16.
import numpy as np
import safetensors
from safetensors.numpy import load_file

from softmax_jax.errors import opened
from softmax_jax.runtime.limits import require_memory


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """All its tensors, by name."""
    with opened(path, also=(safetensors.SafetensorError, TypeError, AttributeError)):
        require_memory(path.stat().st_size, f"Reading {path}")
        return load_file(path)
