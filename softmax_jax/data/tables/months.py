"""Months and quarters, such as Jan-91, 01/1991 and 1991Q1. Each stands for its first day."""

import pandas as pd

NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
NUMBER_OF = {name[:3]: str(number) for number, name in enumerate(NAMES, 1)}
NUMBER_OF |= {"q1": "1", "q2": "4", "q3": "7", "q4": "10"}
NAME = rf"(?P<month>{'|'.join([*NAMES, 'sept', *NUMBER_OF])})\.?"
YEAR, NUMBER = r"(?P<year>(?:1[89]|2[01])\d\d)", r"(?P<month>\d\d?)"
FORMS = (
    rf"{NAME}[-/ ]?{YEAR}",
    rf"{NAME}(?:[-/ ]| ?['’])(?P<year>\d\d)",
    rf"{YEAR}[-/ ]?{NAME}",
    rf"(?P<year>3[2-9]|[4-9]\d)-{NAME}",  # A lower number there is a day.
    rf"{NUMBER}[-/]{YEAR}",
    rf"{YEAR}(?:[-/m]|年|년 ?){NUMBER}[月월]?",
)
CENTURY_PIVOT = 69  # Two-digit years run from 1969 to 2068.
DAYS_IN_SHORTEST_MONTH = 28


def with_months_as_dates(text: pd.Series, known_dates: bool) -> pd.Series:
    """A column's different values, with each month rewritten as a date such as 1991-01-01.

    Unless they are `known_dates`, a form is passed over if the values show that it means something
    else: the season 2012/13, or the day Jan-31.
    """
    for form in FORMS:
        if not (fits := text.str.fullmatch(form, case=False)).any():
            continue
        parts = text[fits].str.lower().str.extract(f"^{form}$")
        year = parts["year"].astype(int)
        month = parts["month"].str[:3].replace(NUMBER_OF).astype(int)
        may_be_days = year.min() >= 1 and DAYS_IN_SHORTEST_MONTH < year.max() <= 31
        if known_dates or (month.between(1, 12).all() and not may_be_days):
            dates = full_years(year).astype(str) + "-" + month.astype(str).str.zfill(2) + "-01"
            text = text.mask(fits, dates)
    return text


def full_years(years: pd.Series) -> pd.Series:
    """Years with their century, which those of two digits lack."""
    return years.where(years >= 100, years + 1900 + 100 * (years < CENTURY_PIVOT))
