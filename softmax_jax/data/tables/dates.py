"""Parse columns of dates and of durations into numbers of days."""

import contextlib
import re

import numpy as np
import pandas as pd
from jaxtyping import Float

from softmax_jax.data.in_memory import in_days
from softmax_jax.data.tables.cells import Cells
from softmax_jax.errors import InputError, spelled

SERIAL_1970 = 25_569  # Spreadsheets count days from 1899-12-30.
FIRST_SERIAL, LAST_SERIAL = 10_000, 73_415  # Their day numbers in 1927 and at the end of 2100.
FIRST_COMPACT_DATE, LAST_COMPACT_DATE = 1900_01_01, 2100_12_31

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"(?:,?[ T]\d{1,2}:\d{2}.*)?"
SHORT_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})"
DATE_PATTERNS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-\d{2}|(?:19|20|21)\d{6}",
    SHORT_DATE,
    rf"\d{{1,2}}(?:st|nd|rd|th|\.)?[- /]?{MONTH},?[- /]?\d{{2,4}}",
    rf"\d{{4}}[- /]{MONTH}[- /]\d{{1,2}}",
    rf"{MONTH}[- ](?:\d{{1,2}}(?:st|nd|rd|th)?,?[- ])?\d{{4}}",
)
DATE = rf"(?i)(?:[a-z]{{3,9}},? )?(?:{'|'.join(DATE_PATTERNS)}){CLOCK}"
# As pandas and Python write durations. Those under a day can be a bare clock time.
HOURS = r"\d+:\d\d:\d\d(?:\.\d+)?"
DAYS = rf"-?\d+ days?(?:,? \+?{HOURS})?"

# Months and quarters, such as Jan-91, 01/1991 and 1991Q1. Each stands for its first day.
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {name[:3]: str(number) for number, name in enumerate(MONTH_NAMES, 1)}
MONTH_NUMBERS |= {"q1": "1", "q2": "4", "q3": "7", "q4": "10"}
NAMED = rf"(?P<month>{'|'.join([*MONTH_NAMES, 'sept', *MONTH_NUMBERS])})\.?"
YEAR, NUMBERED = r"(?P<year>(?:1[89]|2[01])\d\d)", r"(?P<month>\d\d?)"
MONTH_PATTERNS = (
    rf"{NAMED}[-/ ]?{YEAR}",
    rf"{NAMED}(?:[-/ ]| ?['’])(?P<year>\d\d)",
    rf"{YEAR}[-/ ]?{NAMED}",
    rf"(?P<year>3[2-9]|[4-9]\d)-{NAMED}",  # A lower number there is a day.
    rf"{NUMBERED}[-/]{YEAR}",
    rf"{YEAR}(?:[-/m]|年|년 ?){NUMBERED}[月월]?",
)
CENTURY_PIVOT = 69  # Two-digit years run from 1969 to 2068.
DAYS_IN_SHORTEST_MONTH = 28


def read_durations(
    cells: Cells, name: str, required: bool = False
) -> Float[np.ndarray, " m"] | None:
    """A column of durations in days; None if any of it is something else."""
    column = cells.table[name]
    if column.dtype.kind != "m":
        if not required and column.dtype.kind != "O":
            return None
        text = cells.quantity_text(name)
        if not required and not text.str.contains(" day", regex=False).any():
            return None
        invalid = ~text.str.fullmatch(f"{DAYS}|{HOURS}|").to_numpy()
        if not required and invalid.any():
            return None
        column = pd.to_timedelta(text.mask(invalid, ""), errors="coerce")
        unread = (column.isna() & (text != "")).to_numpy()
        cells.refuse_cells(name, unread, 'a duration such as "2 days 06:00:00"', required)
    return in_days(column.to_numpy())


def read_dates(cells: Cells, name: str, required: bool = False) -> Float[np.ndarray, " m"] | None:
    """A column of dates as days since 1970-01-01; None if most of it is something else."""
    column = cells.table[name]
    if column.dtype.kind != "M" and required:
        with contextlib.suppress(InputError):  # 20240113 beside 2024-01-14 is not a number column.
            if are_serial_dates(numbers := cells.numbers(name)):
                return np.asarray(numbers) - SERIAL_1970
    if column.dtype.kind != "M":
        codes, distinct = pd.factorize(cells.quantity_text(name))
        text = _with_months_as_dates(pd.Series(distinct), known_dates=required)
        present = (text != "").to_numpy()[codes]
        fits = text.str.fullmatch(DATE).to_numpy()
        if not required and fits[codes].sum() <= present.sum() / 2:
            return None
        dates = _year_first(cells, name, text.where(fits, ""))
        column = pd.to_datetime(dates, format="mixed", errors="coerce", utc=True).iloc[codes]
        cells.refuse_cells(name, present & column.isna().to_numpy(), "a date", required)
    since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def are_serial_dates(numbers: np.ndarray | None) -> bool:
    """Whether all the numbers could be a spreadsheet's day numbers, from 1927 to 2100."""
    present = np.zeros(0) if numbers is None else numbers[~np.isnan(numbers)]
    return bool(len(present) and present.min() > FIRST_SERIAL and present.max() < LAST_SERIAL)


def are_compact_dates(numbers: np.ndarray) -> bool:
    """Whether all are valid dates such as 20240113, which other numbers seldom are by chance."""
    present = numbers[~np.isnan(numbers)]
    in_range = (present >= FIRST_COMPACT_DATE) & (present <= LAST_COMPACT_DATE)
    if not in_range.all() or (present % 1).any():
        return False
    days = np.unique(present).astype(int).astype(str)
    return len(days) > 2 and not pd.to_datetime(days, format="%Y%m%d", errors="coerce").hasnans


def _year_first(cells: Cells, name: str, dates: pd.Series) -> pd.Series:
    """Rewrite dates such as 13/02/2024 as 2024-02-13. An impossible month gives ""."""
    parts = dates.str.extract(f"^(?:[A-Za-z]+,? )?{SHORT_DATE}(.*)$")
    short = parts[0].notna()
    if not short.any():
        return dates
    first, second, year = (parts[i][short].astype(int) for i in range(3))
    order = cells.reading.date_order or _date_order(cells, name, first, second)
    day, month = (first, second) if order == "dmy" else (second, first)
    padded = [part.astype(str).str.zfill(2) for part in (month, day)]
    clock = parts[3][short].str.lstrip(",")
    rewritten = _full_years(year).astype(str).str.cat(padded, sep="-") + clock
    return dates.mask(short, rewritten.where(month.between(1, 12), ""))


def _date_order(cells: Cells, name: str, first: pd.Series, second: pd.Series) -> str:
    """Whether the day or the month comes first, judged by which of the two exceeds 12."""
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first != month_first or (first == second).all():
        return "dmy" if day_first else "mdy"
    matches = (re.search(SHORT_DATE, cell) for cell in cells.text(name))
    ambiguous = np.array([m is not None and int(m[1]) != int(m[2]) for m in matches])
    choices = f"{spelled('date_order', 'dmy')} or {spelled('date_order', 'mdy')}"
    problem = f"could have the day or the month first. Choose with {choices}."
    raise cells.cell_error(name, ambiguous, problem)


def _with_months_as_dates(text: pd.Series, known_dates: bool) -> pd.Series:
    """A column's different values, with each month rewritten as a date such as 1991-01-01.

    Unless they are `known_dates`, a form is passed over if the values show that it means something
    else: the season 2012/13, or the day Jan-31.
    """
    for form in MONTH_PATTERNS:
        if not (fits := text.str.fullmatch(form, case=False)).any():
            continue
        parts = text[fits].str.lower().str.extract(f"^{form}$")
        year = parts["year"].astype(int)
        month = parts["month"].str[:3].replace(MONTH_NUMBERS).astype(int)
        may_be_days = year.min() >= 1 and DAYS_IN_SHORTEST_MONTH < year.max() <= 31
        if known_dates or (month.between(1, 12).all() and not may_be_days):
            dates = _full_years(year).astype(str) + "-" + month.astype(str).str.zfill(2) + "-01"
            text = text.mask(fits, dates)
    return text


def _full_years(years: pd.Series) -> pd.Series:
    """Years with their century, which those of two digits lack."""
    return years.where(years >= 100, years + 1900 + 100 * (years < CENTURY_PIVOT))
