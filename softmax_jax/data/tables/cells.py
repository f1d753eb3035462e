"""What the text in a column means: missing values, numbers, dates and durations as spelled."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from softmax_jax.data.in_memory import in_days
from softmax_jax.data.reading import Reading, listed
from softmax_jax.data.schema import schema_of
from softmax_jax.errors import InputError, spelled

MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#na",
    "nan",
    "null",
    "<na>",
    "nat",
    "?",
    "\\n",
    "missing",
)
# These can be real categories, so they count as missing only among numbers and dates.
MISSING_NUMBER = (
    "none",
    "nil",
    "unknown",
    "-",
    "--",
    "–",
    "—",
    ".",
    "..",
    "#div/0!",
    "#value!",
    "#num!",
)

FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # As East Asian keyboards type.
SERIAL_1970 = 25_569  # Spreadsheets count days from 1899-12-30.

EXPONENT = r"(?:[eE][-+]?\d+)?"
SPELLINGS = {
    ".": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){EXPONENT}",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){EXPONENT}",
}
UNIT = r"[$€£¥%]|^(?:USD|EUR|GBP|CHF)\b|\b(?:USD|EUR|GBP|CHF)$"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
CLOCK = r"(?:,?[ T]\d{1,2}:\d{2}.*)?"
SHORT_DATE = r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})"
DATE_SPELLINGS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-\d{2}|(?:19|20|21)\d{6}",
    SHORT_DATE,
    rf"\d{{1,2}}(?:st|nd|rd|th|\.)?[- /]?{MONTH},?[- /]?\d{{2,4}}",
    rf"\d{{4}}[- /]{MONTH}[- /]\d{{1,2}}",
    rf"{MONTH}[- ](?:\d{{1,2}}(?:st|nd|rd|th)?,?[- ])?\d{{4}}",
)
DATE = rf"(?i)(?:[a-z]{{3,9}},? )?(?:{'|'.join(DATE_SPELLINGS)}){CLOCK}"
# As pandas and Python write durations. Those under a day can be a bare clock time.
HOURS = r"\d+:\d\d:\d\d(?:\.\d+)?"
DAYS = rf"-?\d+ days?(?:,? \+?{HOURS})?"


class Cells:
    """The columns of one table. What one column shows of the file's spelling settles the others."""

    def __init__(self, table: pd.DataFrame, source: str, reading: Reading) -> None:
        self.schema = schema_of(table)
        self.table = pd.DataFrame(table, copy=False)
        self.source = source
        self.reading = reading
        self._called_missing = [word.strip().lower() for word in listed(reading.missing)]
        self._marks: set[str] | None = None
        self.percentages: set[str] = set()  # The columns in which `numbers` has met a % sign.

    def text(self, name: str, literal: bool = False) -> pd.Series:
        """A column as text, with "" for missing values, and whole numbers without a point.

        If it is `literal`, words such as "NA" are missing only where the user has said so.
        """
        column = self.table[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, distinct = column.cat.codes.to_numpy(), self.categories(name, literal)
        else:
            codes, spelled = pd.factorize(column.astype(str))
            distinct = self._tidied(pd.Series(spelled), column.dtype.kind == "f", literal)
        text = distinct.array.take(codes, allow_fill=True, fill_value="")
        return pd.Series(text, column.index)

    def categories(self, name: str, literal: bool = False) -> pd.Series:
        """The categories that a categorical column declares, spelled as `text` spells its cells."""
        declared = self.table[name].cat.categories
        return self._tidied(pd.Series(declared.astype(str)), declared.dtype.kind == "f", literal)

    def is_empty(self, name: str) -> bool:
        """Whether every cell of a column is missing. Most show at once that they are not."""
        head = self.table[name].head(20)
        if not self._called_missing and re.search(r"\d", str(head.tolist())):
            return False
        if Cells(head.to_frame(), self.source, self.reading).text(name).any():
            return False
        return not self.text(name).any()

    def numbers(self, name: str, required: bool = False) -> Float[np.ndarray, " m"] | None:
        """A column as numbers, with NaN where missing; None if most of it is something else."""
        values = self.plain_numbers(name)
        if values is None:
            text = self._bare(name)
            present = (text != "").to_numpy()
            fits = {mark: text.str.fullmatch(s).to_numpy() for mark, s in SPELLINGS.items()}
            if not required and 2 * (fits["."] | fits[","]).sum() <= present.sum():
                return None
            mark = self._decimal_mark(name, text, fits)
            self._refuse_strays(name, present & ~fits[mark], "a number")
            text = text.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
            values = _floats(text)
            marked = self.text(name).str.contains("%", regex=False).to_numpy()
            if marked.any():
                self.percentages.add(name)
                doubtful = ~marked & (values != 0) & (abs(values) < 1)
                if doubtful.any() and not required:
                    problem = "could be a fraction or a percentage. Write the whole column one way."
                    raise self.complaint(name, doubtful, problem)
        self._refuse_strays(name, np.isinf(values), "a finite number")
        return values

    def durations(self, name: str, required: bool = False) -> Float[np.ndarray, " m"] | None:
        """A column of durations in days; None if any of it is something else."""
        column = self.table[name]
        if column.dtype.kind != "m":
            if not required and column.dtype.kind != "O":
                return None
            text = self.text(name)
            text = text.mask(text.str.lower().isin(MISSING_NUMBER), "")
            if not required and not text.str.contains(" day", regex=False).any():
                return None
            strays = ~text.str.fullmatch(f"{DAYS}|{HOURS}|").to_numpy()
            if not required and strays.any():
                return None
            column = pd.to_timedelta(text.mask(strays, ""), errors="coerce")
            unread = (column.isna() & (text != "")).to_numpy()
            self._refuse_strays(name, unread, 'a duration such as "2 days 06:00:00"')
        return in_days(column.to_numpy())

    def days(self, name: str, required: bool = False) -> Float[np.ndarray, " m"] | None:
        """A column of dates as days since 1970-01-01; None if most of it is something else."""
        column = self.table[name]
        if column.dtype.kind != "M" and required and are_serial_dates(self.plain_numbers(name)):
            return np.asarray(self.plain_numbers(name)) - SERIAL_1970
        if column.dtype.kind != "M":
            text = self.text(name)
            text = text.mask(text.str.lower().isin(MISSING_NUMBER), "")
            present, fits = (text != "").to_numpy(), text.str.fullmatch(DATE).to_numpy()
            if not required and 2 * fits.sum() <= present.sum():
                return None
            codes, distinct = pd.factorize(text.where(fits, ""))
            spelled = self._year_first(name, pd.Series(distinct))
            column = pd.to_datetime(spelled, format="mixed", errors="coerce", utc=True).iloc[codes]
            self._refuse_strays(name, present & column.isna().to_numpy(), "a date")
        since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        return (since / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)

    def complaint(self, name: str, rows: Bool[np.ndarray, " m"], problem: str) -> InputError:
        """An error that points at the first of some cells."""
        first, more = int(np.argmax(rows)), int(rows.sum()) - 1
        others = f" (and {more:,} more)" if more else ""
        return InputError(
            f"Column {name!r} of {self.source}, row {self.table.index[first]}: "
            f"{str(self.table[name].iloc[first])[:60]!r}{others} {problem}"
        )

    def _tidied(self, text: pd.Series, were_floats: bool, literal: bool) -> pd.Series:
        text = text.astype(str).str.strip()
        missing = ["", *self._called_missing] if literal else [*MISSING, *self._called_missing]
        if were_floats:
            text = text.str.replace(r"\.0$", "", regex=True)
        text = text.str.replace("[\\s\u00a0]+", " ", regex=True)
        if text.str.contains("[^ -~]").any():
            text = text.str.normalize("NFC").str.translate(FULL_WIDTH)
        return text.mask(text.str.lower().isin(missing), "")

    def _refuse_strays(self, name: str, strays: Bool[np.ndarray, " m"], kind: str) -> None:
        if strays.any():
            raise self.complaint(
                name,
                strays,
                f"is not {kind}, though the column holds them. Mend the cell, call it missing "
                f"with {spelled('missing')}, or name the column in {spelled('categorical')} or "
                f"{spelled('drop')}.",
            )

    def plain_numbers(self, name: str) -> Float[np.ndarray, " m"] | None:
        """The quick way, for columns that are numbers already or are spelled as programs do."""
        column = self.table[name]
        if column.dtype.kind in "iufb":
            values = column.to_numpy(float, na_value=np.nan)
            if not self._called_missing:
                return values
            codes = pd.to_numeric(pd.Series(self._called_missing), errors="coerce")
            return np.where(np.isin(values, codes), np.nan, values)
        if not isinstance(column.dtype, pd.StringDtype) or self.reading.missing:
            return None
        if self.reading.decimal == "," or (
            self._may_use_commas() and column.str.contains(r"\.\d{3}$").any()
        ):
            return None
        try:
            return _floats(column)
        except pa.ArrowInvalid:
            return None

    def _may_use_commas(self) -> bool:
        return self.schema.separator == ";" or "," in self._marks_in_file()

    def _bare(self, name: str, rows: int | None = None) -> pd.Series:
        """The text without units, digit grouping by spaces, and accountants' minus signs."""
        cells = (
            self
            if rows is None
            else Cells(self.table[[name]].head(rows), self.source, self.reading)
        )
        text = cells.text(name)
        text = text.mask(text.str.lower().isin(MISSING_NUMBER), "")
        bare = (
            text.str.replace(UNIT, "", regex=True).str.strip().str.replace("^[−–]", "-", regex=True)
        )
        bare = bare.str.replace(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", regex=True)
        bare = bare.str.replace("[ '’\u202f\u2009](\\d{3})", r"\1", regex=True).str.replace(
            r"^([-+]) |^'", r"\1", regex=True
        )
        return bare.where(bare != "", text)

    def _marks_in_file(self) -> set[str]:
        """The decimal marks that the first rows of some column leave no doubt about."""
        if self._marks is None:
            head = self.table.head(1000).select_dtypes("str")
            together = pd.DataFrame({"all": pd.Series(head.to_numpy().ravel(), dtype=str)})
            text = Cells(together, self.source, self.reading)._bare("all")
            point, comma = (
                text.str.fullmatch(s).to_numpy().reshape(head.shape) for s in SPELLINGS.values()
            )
            numeric = 2 * (point | comma).sum(axis=0) > (text != "").to_numpy().reshape(
                head.shape
            ).sum(axis=0)
            sure = {".": (point & ~comma)[:, numeric], ",": (comma & ~point)[:, numeric]}
            self._marks = {mark for mark, cells in sure.items() if cells.any()}
        return self._marks

    def _decimal_mark(self, name: str, text: pd.Series, fits: dict[str, np.ndarray]) -> str:
        if self.reading.decimal:
            return self.reading.decimal
        if (lead := int(fits["."].sum()) - int(fits[","].sum())) or (fits["."] != fits[","]).any():
            return "." if lead >= 0 else ","
        doubtful = text.str.contains("[.,]").to_numpy() & fits["."]
        if not doubtful.any() or not (text.str.contains(",").any() or self._may_use_commas()):
            return "."
        if len(marks := self._marks_in_file()) == 1:
            return next(iter(marks))
        raise self.complaint(
            name,
            doubtful,
            "could be thousands or a fraction. Give the decimal mark with "
            f"{spelled('decimal', '.')} or {spelled('decimal', ',')}",
        )

    def _year_first(self, name: str, dates: pd.Series) -> pd.Series:
        """Dates such as 13/02/2024 respelled as 2024-02-13, in the order that the column allows."""
        parts = dates.str.extract(f"^(?:[A-Za-z]+,? )?{SHORT_DATE}(.*)$")
        short = parts[0].notna()
        if not short.any():
            return dates
        first, second, year = (parts[i][short].astype(int) for i in range(3))
        order = self.reading.date_order or self._date_order(name, first, second)
        day, month = (first, second) if order == "dmy" else (second, first)
        year = year.where(year >= 100, year + np.where(year < 69, 2000, 1900))
        spelled = (
            year.astype(str)
            + "-"
            + month.astype(str).str.zfill(2)
            + "-"
            + day.astype(str).str.zfill(2)
        )
        valid = month.between(1, 12)
        return dates.mask(short, (spelled + parts[3][short].str.lstrip(",")).where(valid, ""))

    def _date_order(self, name: str, first: pd.Series, second: pd.Series) -> str:
        day_first, month_first = int((first > 12).sum()), int((second > 12).sum())
        if (day_first > 0) != (month_first > 0) or (first == second).all():
            return "dmy" if day_first else "mdy"
        text = self.text(name)
        doubtful = text.map(
            lambda cell: bool((m := re.search(SHORT_DATE, cell)) and int(m[1]) != int(m[2]))
        )
        raise self.complaint(
            name,
            doubtful.to_numpy(bool),
            f"could have the day or the month first. Choose with {spelled('date_order', 'dmy')} "
            f"or {spelled('date_order', 'mdy')}.",
        )


def are_serial_dates(numbers: np.ndarray | None) -> bool:
    """Whether all could be a spreadsheet's own numbers for dates, from 1927 to 2100."""
    present = np.zeros(0) if numbers is None else numbers[~np.isnan(numbers)]
    return bool(len(present) and present.min() > 10_000 and present.max() < 73_415)


def _floats(text: pd.Series) -> Float[np.ndarray, " m"]:
    """Correctly rounded, which `pandas.to_numeric` is not."""
    strings = pa.chunked_array(pa.array(text.mask(text == "")))
    return strings.cast(pa.float64()).to_numpy()
