"""The column that puts a table's rows in the order of time."""

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.codes import why_codes
from softmax_jax.data.tables.kinds import read_quantity

YEAR, MONTH = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])"
MONTH_FIRST = rf"({MONTH})[./-]({YEAR})"
# As numbers these would be out of order: 31012024 after 01022024, and 2024.9 after 2024.10.
YEAR_LAST, YEAR_FIRST = rf"[0-3]?\d[0-3]\d{YEAR}", rf"{YEAR}\.(?:[1-9]|1[0-2])"
MISSING = "is a missing time. Fill it in or remove the row."
ADVICE = "Write the times as numbers that grow, or as dates such as 2024-01 or 2024-01-31."


def read_times(cells: Cells, name: str) -> Shaped[np.ndarray, " m"]:
    """The column as numbers, or as `datetime64` if it holds dates."""
    text = cells.text(name)
    _refuse(cells, name, text == "", MISSING)
    if cells.table[name].dtype.kind == "f":  # A stored number has lost the last 0 of 10.2020.
        text = text.str.replace(r"^(\d\d?\.\d{3})$", r"\g<1>0", regex=True)
    if text.str.fullmatch(MONTH_FIRST).all():
        months = text.str.replace(MONTH_FIRST, r"\2-\1", regex=True)
        return pd.to_datetime(months, format="%Y-%m").to_numpy("datetime64[ms]")
    quantity = None if why_codes(cells, name) else read_quantity(cells, name)
    kind, values = quantity or ("codes", None)
    if kind != "date":
        has_months = text.str.fullmatch(YEAR_FIRST).all() and text.str.len().nunique() > 1
        ambiguous = has_months or text.str.fullmatch(YEAR_LAST).all()
        _refuse(cells, name, (text != "") & ambiguous, f"may be a date or a number. {ADVICE}")
    if values is None:  # Numbers with leading zeros are in order too.
        _refuse(cells, name, ~text.str.fullmatch(r"\d+"), f"is not a time. {ADVICE}")
        values = text.astype(float)
    times = np.asarray(values)
    _refuse(cells, name, np.isnan(times), MISSING)
    return np.round(times * 86_400_000).astype("datetime64[ms]") if kind == "date" else times


def _refuse(cells: Cells, name: str, wrong: pd.Series | np.ndarray, problem: str) -> None:
    if wrong.any():
        raise cells.cell_error(name, np.asarray(wrong), problem)
