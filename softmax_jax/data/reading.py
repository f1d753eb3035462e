"""How to read a source: the options of `load`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from softmax_jax.errors import InputError, one_of

Names = str | Sequence[str]


@dataclasses.dataclass(frozen=True)
class Reading:
    """Column names match in any letter case. All but `labels` concern tables only.

    Attributes:
        target: The column to predict; several for multi-label data.
        features: The only columns to use, even if they look like IDs or free text.
        drop: Columns to leave out.
        categorical: Columns to read as categories, whatever they hold.
        weight: The column of sample weights.
        group: A column whose equal values must stay on one side of every split.
        split: "COLUMN=VALUE" marks the test rows.
        keep: Columns to carry along untouched.
        labels: For an .npy file, the file with its labels.
        format: The file's format, where its name does not say.
        gaps: What becomes of a row with a missing value: the "mean" fills it (the default), a
            "flag" column marks it as well, or "drop" leaves the row out.
        missing: More spellings of a missing value.
        case: Whether to "merge" or "keep" labels and categories that differ only in letter case.
        decimal: The decimal mark, where a file leaves it in doubt.
        date_order: Whether 01/02/2024 is "dmy" or "mdy", where a file leaves it in doubt.
        separator: The character between cells.
        encoding: For text that is neither Unicode nor Windows-1252.
        header_row: The row with the column names, from 1; 0 if there is none.
        sheet: The sheet of a workbook that has several.
    """

    target: Names = ()
    features: Names = ()
    drop: Names = ()
    categorical: Names = ()
    weight: str | None = None
    group: str | None = None
    split: str | None = None
    keep: Names = ()
    labels: str | Path | None = None
    format: str | None = None
    gaps: Literal["mean", "flag", "drop"] | None = None
    missing: Names = ()
    case: Literal["merge", "keep"] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.separator in ("\\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and len(self.separator) != 1:
            raise InputError(f"The separator must be one character, not {self.separator!r}.")
        choices = {"case": ("merge", "keep"), "decimal": ".,", "date_order": ("dmy", "mdy")}
        for option, allowed in choices.items():
            one_of(option, getattr(self, option) or allowed[0], allowed)


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)
