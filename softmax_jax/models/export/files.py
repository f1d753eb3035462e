"""Write an export to a file, without overwriting any file that is not an export."""

import json
from pathlib import Path

from softmax_jax.errors import InputError, one_of, spelled
from softmax_jax.models.export.description import FORMAT, description
from softmax_jax.models.linear import LinearModel
from softmax_jax.models.storage import atomic

FORMATS = ("onnx", "json")
MARKED_BYTES = 100  # Both formats begin with the name in `FORMAT`.


def export(model: LinearModel, path: Path, format: str | None) -> None:
    """Write the model to a new file, or over an earlier export."""
    path, by_suffix = path.expanduser(), path.suffix.lower().removeprefix(".")
    if format is None and by_suffix not in FORMATS:
        raise InputError(f"{path} ends in neither .onnx nor .json. Give {spelled('format')}.")
    one_of("format", format := format or by_suffix, FORMATS)
    if by_suffix in FORMATS and by_suffix != format:
        raise InputError(f"{spelled('format', format)} does not suit the name {path}.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")
    if path.exists() and not _is_export(path):
        raise InputError(f"{path} exists and is not an exported model. Choose another name.")
    fields = description(model, format.upper())
    if format == "json":
        content = json.dumps(fields, allow_nan=False).encode()
    else:
        from softmax_jax.models.export.onnx_graph import onnx_model

        content = onnx_model(fields)
    with atomic(path, binary=True) as file:
        file.write(content)


def _is_export(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(MARKED_BYTES)
    return FORMAT.encode() in start or not start
