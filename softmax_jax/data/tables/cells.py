"""Parse the cells of a column as text or as numbers, and recognise missing values."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float

from softmax_jax.data.folding import visible
from softmax_jax.data.reading import Reading, folded_names
from softmax_jax.data.schema import WIDE, schema_of
from softmax_jax.data.spelling import MISSING
from softmax_jax.errors import InputError, spelled

ParsedNumbers = tuple[Float[np.ndarray, " m"], Bool[np.ndarray, " m"]]  # Values, invalid cells.

# These can be real categories, so they count as missing only among numbers and dates.
MISSING_NUMBER = (
    *("none", "nil", "unknown", "-", "--", "–", "—", ".", ".."),
    *("#div/0!", "#value!", "#num!"),
)
GLANCE_ROWS = 20  # How many rows usually show that a column is not empty.
DECIMAL_MARK_ROWS = 1000  # How many rows are searched for the file's decimal mark.

FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # As East Asian keyboards type.

EXPONENT = r"(?:[eE][-+]?\d+)?"
# A number, for each decimal mark. The other mark may group its digits.
NUMBER_PATTERNS = {
    ".": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}})(?:\.\d*)?|\.\d+){EXPONENT}",
    ",": rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d*)?|,\d+){EXPONENT}",
}
UNIT = r"[$€£¥%]|^(?:USD|EUR|GBP|CHF)\b|\b(?:USD|EUR|GBP|CHF)$"
SIGNS = {"$": r"\$|USD", "€": "€|EUR", "£": "£|GBP", "¥": "¥", "CHF": "CHF", "%": "%"}
NUMBER_REWRITES = (
    ("^'(.+)'$", r"\1"),
    ("^[−–]", "-"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # Accountants write -5 as (5) or 5-.
    ("[ '’\u202f\u2009](\\d{3})", r"\1"),  # Spaces or apostrophes between thousands.
    (r"^([-+]) |^'", r"\1"),  # A space after the sign, or a spreadsheet's leading apostrophe.
)


class Cells:
    """Parses the columns of one table. One column can settle the decimal mark for the others."""

    def __init__(self, table: pd.DataFrame, source: str, reading: Reading) -> None:
        self.schema = schema_of(table)
        self.table = pd.DataFrame(table, copy=False)
        self.source = source
        self.reading = reading
        self._user_missing = [word.strip().lower() for word in reading.missing]
        self.percentages: set[str] = set()  # The columns in which `numbers` has met a % sign.
        # A column is parsed once, although both the search for totals and the features need it.
        self._plain: dict[str, np.ndarray | None] = {}
        self._parsed: dict[str, ParsedNumbers] = {}

    def text(self, name: str, literal: bool = False) -> pd.Series:
        """A column as text, with "" for missing values, and whole numbers without a point.

        If it is `literal`, words such as "NA" are missing only where the user has said so.
        """
        column = self.table[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.cat.codes.to_numpy()
            distinct = self.categories(name, literal)
        else:
            codes, written = pd.factorize(column.astype(str))
            distinct = self._normalised(pd.Series(written), column.dtype.kind == "f", literal)
        text = distinct.array.take(codes, allow_fill=True, fill_value="")
        return pd.Series(text, column.index)

    def categories(self, name: str, literal: bool = False) -> pd.Series:
        """The categories that a categorical column declares, spelled as `text` spells its cells."""
        declared = self.table[name].cat.categories
        return self._normalised(
            pd.Series(declared.astype(str)), declared.dtype.kind == "f", literal
        )

    def is_empty(self, name: str) -> bool:
        """Whether every cell of a column is missing. For speed, the top rows are checked first."""
        head = self.table[name].head(GLANCE_ROWS)
        if not self._user_missing and re.search(r"\d", str(head.tolist())):
            return False
        if Cells(head.to_frame(), self.source, self.reading).text(name).any():
            return False
        return not self.text(name).any()

    def numbers(self, name: str, required: bool = False) -> Float[np.ndarray, " m"] | None:
        """A column as numbers, with NaN where missing; None if most of it is something else."""
        values = self.plain_numbers(name)
        if values is None:
            if (parsed := self.parse_numbers(name, required)) is None:
                return None
            values, invalid = parsed
            self.refuse_cells(name, invalid, "a number", required)
            text = self.text(name)
            if not required:
                self._require_one_unit(name, text)
            marked = text.str.contains("%", regex=False).to_numpy()
            if marked.any():
                self.percentages.add(name)
                ambiguous = ~marked & (values != 0) & (abs(values) < 1)
                if ambiguous.any() and not required:
                    problem = "could be a fraction or a percentage. Write the whole column one way."
                    raise self.cell_error(name, ambiguous, problem)
        self.refuse_cells(name, np.isinf(values), "a finite number", required)
        return values

    def parse_numbers(self, name: str, required: bool = False) -> ParsedNumbers | None:
        """Like `numbers`, but an invalid cell becomes NaN and is marked instead of refused."""
        if (values := self.plain_numbers(name)) is not None:
            return values, np.zeros(len(values), bool)
        if name in self._parsed:
            return self._parsed[name]
        text = self._number_text(name)
        present = (text != "").to_numpy()
        fits = {mark: text.str.fullmatch(s).to_numpy() for mark, s in NUMBER_PATTERNS.items()}
        mostly_numbers = (fits["."] | fits[","]).sum() > present.sum() / 2
        if not required and not mostly_numbers:
            return None
        mark = self._decimal_mark(name, text, fits)
        digits = text.where(fits[mark], "").str.replace("," if mark == "." else ".", "")
        values = without_missing_codes(_floats(digits.str.replace(",", ".")), self.reading)
        parsed = values, present & ~fits[mark]
        if mostly_numbers:
            self._parsed[name] = parsed
        return parsed

    def cell_error(self, name: str, rows: Bool[np.ndarray, " m"], problem: str) -> InputError:
        """An error that quotes the first of the marked cells, and counts the others."""
        first = int(np.argmax(rows))
        others = f" (and {rows.sum() - 1:,} more)" if rows.sum() > 1 else ""
        return InputError(
            f"Column {name!r} of {self.source}, row {self.table.index[first]}: "
            f"{str(self.table[name].iloc[first])[:60]!r}{others} {problem}"
        )

    def _require_one_unit(self, name: str, text: pd.Series) -> None:
        signed = text[text.str.contains("|".join(SIGNS.values()))]
        if signed.empty:
            return
        first = next(sign for sign in SIGNS if re.search(SIGNS[sign], signed.iloc[0]))
        others = text.str.contains("|".join(SIGNS[sign] for sign in SIGNS if sign != first))
        if others.any():
            problem = f"is not in {first}, as earlier cells are. Convert all to one unit."
            raise self.cell_error(name, others.to_numpy(), problem)

    def _normalised(self, text: pd.Series, were_floats: bool, literal: bool) -> pd.Series:
        text = text.astype(str).str.strip()
        missing = ["", *self._user_missing] if literal else [*MISSING, *self._user_missing]
        if were_floats:
            text = text.str.replace(r"\.0$", "", regex=True)
        text = text.str.replace("[\\s\u00a0]+", " ", regex=True)
        if text.str.contains("[^ -~]").any():
            text = text.str.normalize("NFC").str.translate(FULL_WIDTH)
        return text.mask(text.str.lower().isin(missing), "")

    def refuse_cells(
        self, name: str, rows: Bool[np.ndarray, " m"], kind: str, required: bool
    ) -> None:
        """Refuse cells of the wrong kind, with advice that suits the column's role."""
        if not rows.any():
            return
        reading, missing = self.reading, spelled("missing")
        if self._is_among(name, [*reading.offset, reading.weight, reading.order]):
            advice = "Correct the cell, or remove the row."
        elif self._is_among(name, reading.target):
            advice = (
                f"Correct the cell, or list it in {missing} and leave out its row with "
                f"{spelled('gaps', 'drop')}. If these are classes, name the column in "
                f"{spelled('categorical')} when you train."
            )
        elif required:
            advice = f"Correct the cell, or list it in {missing}."
        else:
            advice = (
                f"Correct or remove the row, list the cell in {missing}, or name the column in "
                f"{spelled('categorical')} or {spelled('drop')}."
            )
        raise self.cell_error(name, rows, f"is not {kind}, unlike the rest. {advice}")

    def _is_among(self, name: str, names: Iterable[str | None]) -> bool:
        return folded_names(name) <= folded_names(list(filter(None, names)))

    def plain_numbers(self, name: str) -> Float[np.ndarray, " m"] | None:
        """A fast path for stored numbers and plain text such as -1.5. None for anything else."""
        if name not in self._plain:
            self._plain[name] = self._as_plain_numbers(self.table[name])
        return self._plain[name]

    def _as_plain_numbers(self, column: pd.Series) -> Float[np.ndarray, " m"] | None:
        if column.dtype.kind in "iufb":
            return without_missing_codes(column.to_numpy(float, na_value=np.nan), self.reading)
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

    def stored_numbers(self, names: Sequence[str]) -> tuple[list[str], Float[np.ndarray, "c m"]]:
        """The named columns that are stored as finite numbers, as one block. Only if `WIDE`."""
        dtypes = self.table.dtypes.to_dict() if self.table.shape[1] >= WIDE else {}
        names = [name for name in names if name in dtypes and dtypes[name].kind in "iuf"]
        stored = self.table[names].to_numpy(float, na_value=np.nan)
        values = without_missing_codes(stored, self.reading).T
        finite = ~np.isinf(values).any(axis=1)
        return list(itertools.compress(names, finite)), values[finite]

    def _may_use_commas(self) -> bool:
        return self.schema.separator == ";" or "," in self._marks_in_file

    def quantity_text(self, name: str) -> pd.Series:
        """Like `text`, but the words in `MISSING_NUMBER` are missing too."""
        text = self.text(name)
        if not text.str.isascii().all():  # Windows puts marks of direction around dates.
            text = text.map({cell: visible(cell) for cell in text.unique()})
        return text.mask(text.str.lower().isin(MISSING_NUMBER), "")

    def _number_text(self, name: str) -> pd.Series:
        """The text without units or spaces between digits, and with a plain minus sign."""
        text = self.quantity_text(name)
        bare = text.str.replace(UNIT, "", regex=True).str.strip()
        for pattern, replacement in NUMBER_REWRITES:
            bare = bare.str.replace(pattern, replacement, regex=True)
        return bare.where(bare != "", text)

    @functools.cached_property
    def _marks_in_file(self) -> set[str]:
        """The decimal marks that some number in the first rows uses unambiguously."""
        head = self.table.head(DECIMAL_MARK_ROWS).select_dtypes("str")
        together = pd.DataFrame({"all": pd.Series(head.to_numpy().ravel(), dtype=str)})
        text = Cells(together, self.source, self.reading)._number_text("all")
        present = (text != "").to_numpy().reshape(head.shape)
        point, comma = (
            text.str.fullmatch(s).to_numpy().reshape(head.shape) for s in NUMBER_PATTERNS.values()
        )
        numeric = (point | comma).sum(axis=0) > present.sum(axis=0) / 2
        unambiguous = {".": point & ~comma, ",": comma & ~point}
        return {mark for mark, cells in unambiguous.items() if cells[:, numeric].any()}

    def _decimal_mark(self, name: str, text: pd.Series, fits: dict[str, np.ndarray]) -> str:
        """The user's mark, or else the one that fits more cells, or else the rest of the file's."""
        if self.reading.decimal:
            return self.reading.decimal
        if (fits["."] != fits[","]).any():
            return "." if fits["."].sum() >= fits[","].sum() else ","
        ambiguous = text.str.contains("[.,]").to_numpy() & fits["."]
        if not ambiguous.any() or not (text.str.contains(",").any() or self._may_use_commas()):
            return "."
        if len(self._marks_in_file) == 1:
            return next(iter(self._marks_in_file))
        choices = f"{spelled('decimal', '.')} or {spelled('decimal', ',')}"
        problem = f"could be thousands or a fraction. Give the decimal mark with {choices}"
        raise self.cell_error(name, ambiguous, problem)


def without_missing_codes(
    values: Float[np.ndarray, "*rows"], reading: Reading
) -> Float[np.ndarray, "*rows"]:
    """The numbers with NaN for those that the user calls missing, however they were spelled."""
    if not reading.missing:
        return values
    codes = pd.to_numeric(pd.Series(reading.missing).str.strip(), errors="coerce")
    return np.where(np.isin(values, codes), np.nan, values)


def _floats(text: pd.Series) -> Float[np.ndarray, " m"]:
    """Parse text as floats with correct rounding, which `pandas.to_numeric` does not give."""
    strings = pa.chunked_array(pa.array(text.mask(text == "")))
    return strings.cast(pa.float64()).to_numpy()
