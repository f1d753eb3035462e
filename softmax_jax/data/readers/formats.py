"""Which format a file is in, and which options each format takes."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from softmax_jax.data.readers import text_files
from softmax_jax.data.readers.litter import is_litter
from softmax_jax.data.reading import Reading
from softmax_jax.errors import InputError, one_of, spelled

FILE_OPTIONS = ("format", "labels", "separator", "encoding", "header_row", "sheet")
TEXT_TABLE_OPTIONS = ("separator", "encoding", "header_row")


class Format(NamedTuple):
    """A format's file name suffixes, the file options that it takes, and its first bytes."""

    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    signature: bytes = b""  # Text has none.


FORMATS = {
    "csv": Format((".csv", ".tsv", ".tab"), TEXT_TABLE_OPTIONS),  # The separator is detected.
    "tsv": Format((), TEXT_TABLE_OPTIONS),
    "jsonl": Format((".jsonl", ".ndjson", ".json"), ("encoding",)),
    "svmlight": Format((".svm", ".svmlight", ".libsvm"), ("encoding",)),
    "xlsx": Format((".xlsx", ".xlsm"), ("header_row", "sheet"), text_files.ZIP_SIGNATURE),
    "parquet": Format((".parquet", ".pq"), (), b"PAR1"),
    "npz": Format((".npz",), (), text_files.ZIP_SIGNATURE),
    "safetensors": Format((".safetensors",), ("labels",)),
    "npy": Format((".npy",), ("labels",), b"\x93NUMPY"),
    "idx": Format(),
}
FORMAT_OF_SUFFIX = {suffix: name for name, known in FORMATS.items() for suffix in known.suffixes}
BINARY = [name for name, known in FORMATS.items() if known.signature or name == "safetensors"]
PICKLE_SUFFIXES = (".pt", ".pth")
ALIASES = {"libsvm": "svmlight", "ndjson": "jsonl"}
# A file with one of these suffixes is a text table, unless its lines show another format.
TEXT_SUFFIXES = (".txt", ".data", ".dat", ".train", ".test")
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SVMLIGHT_LABELS = rf"{NUMBER}(?:,{NUMBER})*"
# The start of an svmlight line: labels, perhaps a query ID, and a first feature.
SVMLIGHT_START = re.compile(rf"(?:{SVMLIGHT_LABELS}\s+)?(?:qid:\d+\s+)?\d+:{NUMBER}(?:\s+\d+:|$)")


def asked_format(reading: Reading) -> str | None:
    """The format that the user named, under its usual name."""
    if reading.format is None:
        return None
    name = reading.format.lower().removeprefix(".")
    name = ALIASES.get(name, name)
    one_of("format", name, FORMATS)
    return name


def format_of(path: Path, reading: Reading) -> str:
    """The format of a file or folder. A binary suffix with its signature overrules `format`."""
    asked = asked_format(reading)
    if path.is_dir():
        return "parquet" if parquet_files(path, reading) else "idx"
    refuse_pickled_tensors(path)
    named = FORMAT_OF_SUFFIX.get(path.suffix.lower())
    if named in BINARY and (asked is None or _has_signature(path, named)):
        return named
    if asked == "idx":
        raise InputError(f"IDX files are read as a folder. Give the folder that holds {path}.")
    return asked or _text_format(path)


def refuse_pickled_tensors(path: Path) -> None:
    """Refuse PyTorch's own files, which are pickles."""
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise InputError(
            f"{path} is a PyTorch pickle, and loading one can run code. Save the tensors with "
            'safetensors.torch.save_file({"X": features, "y": labels}, "data.safetensors"), or '
            "give them to fit in Python."
        )


def names_a_file(text: str) -> bool:
    """Whether a string that could also be a text to classify is meant as a path.

    It is if it has no space and exists or has a data file's suffix. With a space it needs both.
    """
    suffixes = Path(text.lower()).suffixes[-2:]  # The last may be that of a compression.
    has_suffix = any(suffix in FORMAT_OF_SUFFIX or suffix in TEXT_SUFFIXES for suffix in suffixes)
    if len(text.split()) > 1:
        return has_suffix and os.path.exists(os.path.expanduser(text))
    return has_suffix or (text.strip(".~/") != "" and os.path.exists(os.path.expanduser(text)))


def parquet_files(folder: Path, reading: Reading) -> list[Path]:
    """The Parquet files in a folder, at any depth. With `format`, they may have any name."""
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if not any(part[0] in "._" or is_litter(part) for part in file.relative_to(folder).parts)
        and file.is_file()
    ]
    any_name = asked_format(reading) == "parquet"
    return [
        file
        for file in files
        if file.suffix.lower() in FORMATS["parquet"].suffixes
        or (any_name and _has_signature(file, "parquet"))
    ]


def _has_signature(path: Path, name: str) -> bool:
    return text_files.first_bytes(path).startswith(FORMATS[name].signature)


def _text_format(path: Path) -> str:
    name = text_files.unpacked_name(path)
    suffix = Path(name).suffix.lower()
    named = FORMAT_OF_SUFFIX.get(suffix)
    if named in BINARY or suffix in (".tar", ".tgz"):
        raise InputError(f"Only a single text file can be read while compressed. Unpack {path}.")
    if named:
        return named
    lines = [line.strip() for line in text_files.first_lines(path)]
    if _are_svmlight(lines):
        return "svmlight"
    if re.match(r'\{\s*"', next(filter(None, lines), "")):
        return "jsonl"
    if suffix in TEXT_SUFFIXES:
        return "csv"
    raise InputError(
        f"The name of {path} does not say what it is. Name its format with {spelled('format')}, "
        f"as one of {', '.join(FORMATS)}."
    )


def _are_svmlight(lines: list[str]) -> bool:
    """Whether each line has numbered features, or is only the labels of a row of zeros."""
    whole = lines[:-1] or lines  # The last line may be cut short.
    rows = [row for line in whole if (row := line.partition("#")[0].strip())]
    with_features = [row for row in rows if not re.fullmatch(SVMLIGHT_LABELS, row)]
    return bool(with_features) and all(map(SVMLIGHT_START.match, with_features))
