"""Find the splits of a Parquet folder from its names, and refuse tables with a transaction log."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, spelled

# The words that the Hugging Face Hub takes for splits.
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLITS)})(?:set|data(?:set)?)?(?![a-z])")
# What tells the shards of one split apart: numbers, hashes and the name of a codec.
NUMBERING = re.compile(
    r"(part|shard|chunk|batch|c)?\d*|of|(?=.*\d)[0-9a-f]{4,}|partial|snappy|gz|gzip|zstd|parquet|pq"
)
HUB_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}")
# Each keeps a log of which files count, and the others are old versions of the same rows.
TABLE_FORMATS = {
    "a Delta": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}


class Splits(NamedTuple):
    """A folder's files by split.

    Attributes:
        files: Under "train", "validation" and "test". A folder without splits is all "train".
        column: The name in folders such as `split=train`, if that is what tells them apart.
    """

    files: dict[str, list[Path]]
    column: str | None = None


def refuse_table_formats(folder: Path, files: list[Path]) -> None:
    """Refuse a folder whose files belong to a table with a transaction log."""
    folder = folder.resolve()
    places = {folder / parent for file in files for parent in file.parents}
    # The folder may be a partition or the data folder of such a table, so look above it too.
    above = folder
    while "=" in above.name or above.name == "data":
        above = above.parent
        places.add(above)
    for place in sorted(places):
        for name, log in TABLE_FORMATS.items():
            if any(place.glob(log)):
                raise InputError(
                    f"{place} is {name} table, whose files include deleted rows and older "
                    "versions. Export its current rows to plain Parquet, and give that."
                )


def find_splits(folder: Path, files: list[Path], columns_in_use: list[str]) -> Splits:
    """Sort files, given relative to the folder, by the split that their names or folders show.

    A folder such as `split=test` marks no split if the user has another use for that column.
    """
    if column := _split_column(files):
        if column.casefold() in map(str.casefold, columns_in_use):
            return Splits({"train": files})
        values = {file: _partitions(file).get(column, file.name) for file in files}
        _refuse_unknown(folder, [v for v in values.values() if v.casefold() not in SPLITS])
        found = {file: SPLITS[value.casefold()] for file, value in values.items()}
        outside = {file: file.as_posix().partition(f"{column}=")[0] for file in files}
        _require_one_configuration(folder, [_plain_folders(Path(p)) for p in outside.values()])
        return Splits(_grouped(found), column)
    named = {file: name for file in files if (name := _split_name(file))}
    if not named:
        stems = {match[1] for file in files if (match := HUB_SHARD.match(file.name))}
        _refuse_unknown(folder, sorted(stems) if len(stems) > 1 else [])
        return Splits({"train": files})
    _refuse_unknown(folder, [file.as_posix() for file in files if file not in named])
    by_split = _grouped({file: name.split for file, name in named.items()})
    if len(by_split) > 1 or any(HUB_SHARD.match(file.name) for file in files):
        configurations = [f"{name.folders}/{name.words}".strip("/") for name in named.values()]
    else:  # Such as blood_test_may and blood_test_june.
        configurations = [name.folders for name in named.values()]
    _require_one_configuration(folder, configurations)
    return Splits(by_split)


class _SplitName(NamedTuple):
    """A path taken apart at its split: the folders above, and the other words beside it."""

    split: str
    folders: str
    words: str


def _split_name(file: Path) -> _SplitName | None:
    """Find a file's split: a folder with just that name, or else the last name that contains it."""
    parts = [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", part).casefold() for part in file.parts]
    matches = [
        (depth, match)
        for depth, part in enumerate(parts)
        if "=" not in part
        for match in SPLIT_WORD.finditer(part)
    ]
    if not matches:
        return None
    whole = [(depth, match) for depth, match in matches if match[0] == parts[depth]]
    depth, match = (whole or matches)[-1]
    rest = re.split(r"[\W_]+", f"{parts[depth][: match.start()]} {parts[depth][match.end() :]}")
    words = "-".join(word for word in rest if not NUMBERING.fullmatch(word))
    return _SplitName(SPLITS[match[1]], _plain_folders(Path(*file.parts[:depth])), words)


def _partitions(file: Path) -> dict[str, str]:
    """The columns in folder names such as `year=2024`."""
    return dict(part.split("=", 1) for part in file.parent.parts if "=" in part)


def _plain_folders(path: Path) -> str:
    return "/".join(part for part in path.parts if "=" not in part)


def _split_column(files: list[Path]) -> str | None:
    """The partition column called `split`, or one that has a training split and another."""
    values = collections.defaultdict(set)
    for file in files:
        for column, value in _partitions(file).items():
            values[column].add(SPLITS.get(value.casefold()))
    for column, splits in values.items():
        splits.discard(None)
        if (column.casefold() == "split" and splits) or ("train" in splits and len(splits) > 1):
            return column
    return None


def _grouped(splits: dict[Path, str]) -> dict[str, list[Path]]:
    groups = {
        split: [file for file, own in splits.items() if own == split]
        for split in dict.fromkeys(SPLITS.values())
    }
    return {split: files for split, files in groups.items() if files}


def _refuse_unknown(folder: Path, names: list[str]) -> None:
    if names:
        raise InputError(
            f"{folder} has splits that are not train, validation or test: "
            f"{abridged(dict.fromkeys(names), 10)}. Give the training files as the data, "
            f"and others with {spelled('validation')} and {spelled('test')}."
        )


def _require_one_configuration(folder: Path, configurations: list[str]) -> None:
    if len(distinct := sorted(set(configurations))) > 1:
        raise InputError(
            f"{folder} has several configurations or kinds of split: "
            f"{', '.join(name or '(unnamed)' for name in distinct[:10])}. Give the folder of one "
            f"of them, or its files as the data, {spelled('validation')} and {spelled('test')}."
        )
