"""Name and tidy the cells that a table reader found, without interpreting them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from softmax_jax.errors import InputError


def column_names(header: Sequence[object]) -> list[str]:
    """The header's cells without stray spaces. An empty one becomes a name like "Unnamed: 3"."""
    return [" ".join(str(name).split()) or f"Unnamed: {place}" for place, name in enumerate(header)]


def named_cells(frame: pd.DataFrame, header: Sequence[object], path: Path) -> pd.DataFrame:
    """The cells under their names, without stray spaces, empty rows and empty unnamed columns."""
    columns = {}
    blank = np.ones(len(frame), bool)
    for place, name in enumerate(column_names(header)):
        column = frame.iloc[:, place]
        if isinstance(column.dtype, pd.StringDtype):
            column = column.str.strip().fillna("")
            empty = (column == "").to_numpy()
        else:
            empty = column.isna().to_numpy()
        if not str(header[place]).strip() and empty.all():
            continue
        if name in columns:
            raise InputError(f"{path} has two columns named {name!r}. Rename one.")
        columns[name] = column
        blank &= empty
    table = pd.DataFrame(columns, copy=False)
    if blank.any():
        table = table[~blank]
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    return table
