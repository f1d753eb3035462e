""".safetensors files, which are read by their own library."""

from pathlib import Path

import ml_dtypes  # noqa: F401  # It gives NumPy the type bfloat16.
import numpy as np
import safetensors
from safetensors.numpy import load_file

from softmax_jax.errors import InputError, opened
from softmax_jax.runtime.limits import require_memory


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """All its tensors, by name."""
    with opened(path, also=(safetensors.SafetensorError,)):
        require_memory(path.stat().st_size, f"Reading {path}")
        try:
            return load_file(path)
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"{path} holds a type that NumPy lacks, such as float8. Save its tensors as "
                "float32, float16 or bfloat16."
            ) from error
