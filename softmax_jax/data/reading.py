"""The options of `load`, and those of them that a model remembers for later data."""

import dataclasses
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from softmax_jax.data.folding import caseless
from softmax_jax.declaration import Declared, option
from softmax_jax.errors import InputError, one_of, spelled

Names = str | Sequence[str]

SEVERAL_COLUMNS = ("target", "features", "drop", "categorical", "text", "keep", "offset")
COLUMN_OPTIONS = (*SEVERAL_COLUMNS, "weight", "group", "order", "split")
TABLE_OPTIONS = (*COLUMN_OPTIONS, "missing", "case", "decimal", "date_order", "stray_rows")
CHOICES = {
    "gaps": ("mean", "flag", "drop"),
    "case": ("merge", "keep"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy"),
    "stray_rows": ("drop", "keep"),
}
SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
# The argument of `load` that takes the values themselves, for each option that names their column.
ARGUMENT_FOR = {"target": "y", "weight": "weights", "group": "groups"}
NAMES_OR_VALUES = ("offset", "order")  # From Python, these options also take the values.
ARGUMENT_FOR |= {name: name for name in NAMES_OR_VALUES}


class IfPresent(str):
    """The name of a column that a table need not have."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading(Declared):
    """How to read a source.

    Column names match in any letter case. An option that does not apply is refused.
    """

    target: Names = option(
        (), "The column to predict. Several make a multi-label model.", "names", "COL"
    )
    features: Names = option((), "Use only these columns, even if they hold IDs.", "names", "A,B")
    drop: Names = option((), "Leave these columns out.", "names", "A,B")
    categorical: Names = option(
        (), "Read these columns as categories, whatever they hold.", "names", "A,B"
    )
    text: Names = option((), "Read these columns as bags of words and word pairs.", "names", "COL")
    weight: str | None = option(None, "A column of sample weights.", str, "COL")
    group: str | None = option(
        None, "A column whose equal values stay on one side of every split.", str, "COL"
    )
    order: Any = option(
        None,
        "A column of times. Every split then trains on the past and is scored on the future. "
        "Python also takes the times.",
        str,
        "COL",
    )
    offset: Any = option(
        (),
        "A column to add to the outputs, such as the log of an exposure; or one column per output. "
        "Python also takes the numbers.",
        "names",
        "COL",
    )
    split: str | None = option(None, "COL=VALUE marks the test rows.", str, "COL=VALUE")
    keep: Names = option(
        (), "Copy these columns, such as an ID, to the output of predict.", "names", "A,B"
    )
    labels: str | Path | None = option(
        None, "The labels of an .npy or a .safetensors file.", str, "FILE"
    )
    format: str | None = option(
        None,
        "csv, tsv, jsonl, svmlight, xlsx, parquet, npz, npy, safetensors or idx, if the name does "
        "not say.",
        str,
        "NAME",
    )
    gaps: Literal["mean", "flag", "drop"] | None = option(
        None,
        "Fill gaps with the mean (the default), flag them as well, or drop their rows.",
        CHOICES["gaps"],
    )
    missing: Names = option(
        (), "Another spelling of a missing value, such as -999.", "names", "TEXT"
    )
    case: Literal["merge", "keep"] | None = option(
        None, "Whether to merge or keep apart labels such as Yes and yes.", CHOICES["case"]
    )
    decimal: Literal[".", ","] | None = option(
        None, "The decimal mark, if 1,234 is in doubt.", CHOICES["decimal"]
    )
    date_order: Literal["dmy", "mdy"] | None = option(
        None, "dmy or mdy, if 01/02/2024 is in doubt.", CHOICES["date_order"]
    )
    stray_rows: Literal["drop", "keep"] | None = option(
        None,
        "What becomes of totals, further headers and footnotes. By default they are dropped, and "
        "in data to predict they are refused.",
        CHOICES["stray_rows"],
    )
    separator: str | None = option(
        None, "The character between cells. By default it is found in the file.", str, "CHAR"
    )
    encoding: str | None = option(
        None, "The encoding of text that is neither Unicode nor Windows-1252.", str, "NAME"
    )
    header_row: int | None = option(
        None, "The row of the column names, counted from 1; 0 if there is none.", int
    )
    sheet: str | None = option(None, "Which sheet of a workbook to read.", str, "NAME")

    def __post_init__(self) -> None:
        for name in (*SEVERAL_COLUMNS, "missing"):
            if name != "offset" or are_names(self.offset):
                object.__setattr__(self, name, _as_names(name, getattr(self, name)))
        for name in ("weight", "group", "split", "format", "separator", "encoding", "sheet"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked_text(name, value))
        if isinstance(self.order, str | list | tuple) and are_names(self.order):
            _checked_text("order", self.order)
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                one_of(name, _checked_text(name, value), allowed)
        if self.separator is not None:
            object.__setattr__(self, "separator", _separator(self.separator))
        if self.split is not None and not all(part.strip() for part in self.split.partition("=")):
            raise InputError(
                f"{spelled('split')} takes 'COLUMN=VALUE', where VALUE marks the test rows, not "
                f"{self.split!r}."
            )
        if self.labels is not None and not isinstance(self.labels, os.PathLike):
            _checked_text("labels", self.labels)
        if (row := self.header_row) is not None and not (_is_whole(row) and row >= 0):
            raise InputError(
                f"{spelled('header_row')} takes a row's number, or 0 for no header, not {row!r}."
            )

    @property
    def split_column(self) -> str:
        """The COLUMN of `split`, or "" without that option."""
        return (self.split or "").partition("=")[0]

    @property
    def has_array_labels(self) -> bool:
        """Whether `labels` names a file of one array, as opposed to a text file."""
        return Path(self.labels or "").suffix.lower() in (".npy", ".safetensors")

    @property
    def side_columns(self) -> list[str | None]:
        """The columns to keep, and those of the offset, weights, groups, order and split."""
        return [*self.keep, *self.offset, self.weight, self.group, self.order, self.split_column]

    def given(self) -> list[str]:
        """The names of the options that are set."""
        return [name for name, value in vars(self).items() if value not in (None, ())]

    def for_held_out_rows(self) -> "Reading":
        """A copy for rows that are split off already. They may come without their groups."""
        group = self.group and IfPresent(self.group)
        return dataclasses.replace(self.without(["split", "order"]), group=group)

    def without(self, options: Iterable[str]) -> "Reading":
        """A copy in which some options are not set."""
        unset = set(options)
        return Reading(**{name: value for name, value in vars(self).items() if name not in unset})


@dataclasses.dataclass(frozen=True)
class Conventions:
    """How the training data was read. A model saves this, to read later data the same way.

    Attributes:
        options: The names of the options that were set. They are passed on to held-out data, so
            they are not refused there if they do not apply.
        categorical: The columns that were named as categories, in which "NA" is a real value.
        case: As in `Reading`.
        gaps: As in `Reading`.
        offset: The columns that were added to the outputs.
        target_unit: The unit of a target that was a duration.
        by_value: Whether values are taken as they are stored. Labels and levels then match by
            value alone, so that 3.10 is 3.1, and arrays of times keep their own unit. A workbook's
            number formats and merged cells are ignored. The migration of old models sets this.
        referenced: The categories whose reference level the user chose. They have one under a
            penalty too.
        vectors: The columns of vectors that lie side by side in the matrix.
    """

    options: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    case: Literal["merge", "keep"] | None = None
    gaps: Literal["mean", "flag", "drop"] | None = None
    target_unit: str | None = None
    by_value: bool = False
    offset: tuple[str, ...] = ()
    referenced: tuple[str, ...] = ()
    vectors: tuple[str, ...] = ()

    def updated(self, reading: Reading) -> "Conventions":
        """A copy that also records the options that are set in `reading`."""
        return dataclasses.replace(
            self,
            options=tuple(dict.fromkeys([*self.options, *reading.given()])),
            categorical=tuple(dict.fromkeys([*self.categorical, *reading.categorical])),
            case=reading.case or self.case,
            gaps=reading.gaps or self.gaps,
            offset=tuple(reading.offset) or self.offset,
        )


def are_names(given: Any) -> bool:
    """Whether an offset or an order is given as the names of columns, and not as values."""
    several = isinstance(given, list | tuple) and all(isinstance(one, str) for one in given)
    return several or isinstance(given, str | None)


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def folded_names(names: Names) -> set[str]:
    """Column names in a form for comparing: split at commas, in lower case, words joined by _."""
    parts = (part for name in listed(names) for part in name.split(","))
    return {re.sub(r"[\s_-]+", "_", caseless(part).strip()) for part in parts}


def _as_names(option: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    if is_scalar or not isinstance(value, Iterable):
        value = [value]
    elif option == "features" and not isinstance(value, tuple) and not (value := list(value)):
        raise InputError(f"{spelled('features')} is empty. Leave it out to use all columns.")
    elif option == "target" and hasattr(value, "iloc"):
        raise _wrong_type(option, value)
    if option == "missing":
        return tuple(_spelling_of_missing(item) for item in value)
    names = tuple(_checked_text(option, item) for item in value)
    if not all(name.replace(",", "").strip() for name in names):
        raise InputError(f"{spelled(option)} is empty. Name a column, or leave the option out.")
    return names


def _spelling_of_missing(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise _wrong_type("missing", value)
    return str(value)


def _checked_text(option: str, value: Any) -> str:
    """Refuse anything but text. Whole numbers pass as column names, which a DataFrame may have."""
    if _is_whole(value) and option in COLUMN_OPTIONS:
        return str(value)
    if not isinstance(value, str):
        raise _wrong_type(option, value)
    if not value.strip() and option != "separator":
        raise InputError(f"{spelled(option)} is empty. Give it a value, or leave the option out.")
    return value


def _separator(text: str) -> str:
    separator = SEPARATOR_NAMES.get(text, text)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(
            f"{spelled('separator')} must be one character other than a quotation mark or a line "
            f"break, not {text!r}."
        )
    return separator


def _wrong_type(option: str, value: Any) -> InputError:
    message = f"{spelled(option)} takes text, not a value of the type {type(value).__name__}."
    if option in ARGUMENT_FOR and option not in NAMES_OR_VALUES:
        message += f" It names a column; give the values as {spelled(ARGUMENT_FOR[option])}."
    return InputError(message)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
