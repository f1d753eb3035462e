"""Find the rows of a table that are not data: extra headers, totals and footnotes."""

import collections
import contextlib
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from softmax_jax.data.folding import caseless
from softmax_jax.data.spelling import abridged
from softmax_jax.data.tables.cells import MISSING_NUMBER, Cells
from softmax_jax.data.tables.headers import SAMPLE_ROWS, kind_of
from softmax_jax.data.tables.totals import RowIndices, RowMask, summary_rows
from softmax_jax.errors import InputError, spelled

MAX_COLUMNS = 40  # How many columns are examined.
# A long table shows a total in few columns, so fewer of them are summed.
MAX_SUMMED_CELLS, MIN_SUMMED_COLUMNS = 4_000_000, 4
LABEL_COLUMNS = 3  # How many columns of text are searched for a word such as "Total".
PROBED_COLUMNS = 2  # How many columns are searched for a repeated header.
MAX_HEADER_ROWS, MAX_FOOTNOTES, MIN_BODY_ROWS = 3, 20, 3
MIN_UNIQUE_LEVELS = 3  # A top row with a level of its own in this many columns is a header.
MAX_CLASS_WORDS = 3  # A last row with more words than this in the target may be a footnote.
SHOWN_ROWS = 10
SUMMARY_WORDS = (
    r"(?:sub-?|grand)?tota(?:l[es]?|ux|al)|sum|all|overall|mean|average|avg|median",
    r"\w*summe|\w*gesamt\w*|\w*ergebnis|mittelwert|durchschnitt|somme|ensemble|moyenne",
    r"suma|soma|somma|media|média|promedio|totalt|summa|razem|celkem|toplam|jumlah|yhteensä",
    r"итого?|всего|среднее|σύνολο",
)
SUMMARY_SIGNS = "[合小总總]計|[合小总]计|総計|平均|[합소총]계|평균"
SUMMARY_WORD = rf"(?:^|[ ('_-])(?:{'|'.join(SUMMARY_WORDS)})(?:$|[ :.()'_])"
SUMMARY_LABEL = rf"(?i){SUMMARY_WORD}|{SUMMARY_SIGNS}"
LONGEST_LABEL = 50
TYPES = "str|string|text|object|category|categorical|nominal|discrete"
# A unit in brackets, a question, a rule of dashes, a type, or the identifiers that Qualtrics adds.
HEADING = re.compile(rf'\(.*\)|\[.*\]|.* .*\?.*|:?-{{3,}}:?|{TYPES}|\{{"ImportId".*', re.DOTALL)
RULE = re.compile("[-–—=]+")  # A row of only such cells underlines the header, or gives no units.


class _Profile(NamedTuple):
    """What a sample of a column holds.

    Attributes:
        kind: "number", "date", "level" for text whose values recur, or "text".
        counts: How often each text occurs.
    """

    kind: str
    counts: collections.Counter[str]


def data_rows(
    cells: Cells, targets: list[str], to_predict: bool
) -> tuple[RowIndices | None, list[str]]:
    """The positions of the rows that are data, or None if all are, and notes on the others.

    Predictions must line up with their rows. So in a table `to_predict`, other rows are refused
    unless the user has asked to drop them.
    """
    table, choice = cells.table, cells.reading.stray_rows
    if choice == "keep" or len(table) < 2 or cells.schema.kinds:  # It was interpreted before.
        return None, []
    refuses = to_predict and choice is None
    spaced = _evenly_spaced(list(table), MAX_COLUMNS)
    names = dict.fromkeys([*table.columns[:LABEL_COLUMNS], *spaced, *targets[:1]])
    sample = table[list(names)].iloc[:: 1 + len(table) // SAMPLE_ROWS]
    columns = {name: _profile(column) for name, column in sample.items()}
    repeats = _repeated_headers(cells, columns)
    lower_headers = _lower_headers(table, columns, targets, repeats)
    found = {
        "the header again": repeats,
        "a second header, such as units": lower_headers,
        "a footnote": np.zeros(0, int) if refuses else _footnotes(table, targets),
    }
    is_data = np.ones(len(table), bool)
    is_data[np.concatenate(list(found.values()))] = False
    totals = _totals(cells, columns, targets, np.flatnonzero(is_data))
    is_data[totals] = False
    found["a total or a summary of other rows"] = totals
    notes = [_note(cells, rows, what, refuses) for what, rows in found.items() if len(rows)]
    if notes and refuses:
        raise InputError(notes[0])
    if not is_data.any():
        raise InputError(f"{cells.source} has a header but no rows.")
    return (np.flatnonzero(is_data) if notes else None), notes


def _note(cells: Cells, rows: RowIndices, what: str, refuses: bool) -> str:
    numbers = abridged(map(str, cells.table.index[rows[: SHOWN_ROWS + 1]]), SHOWN_ROWS)
    subject = f"Row {numbers} of {cells.source} holds"
    if len(rows) > 1:
        subject = f"Each of {len(rows):,} rows of {cells.source} ({numbers}) holds"
    keep = spelled("stray_rows", "keep")
    if refuses:
        return (
            f"{subject} {what}, which has no prediction. Remove it, or use "
            f"{spelled('stray_rows', 'drop')} to predict the other rows. If it is data, use {keep}."
        )
    return f"{subject} {what}, and is left out. If it is data, use {keep}."


def _evenly_spaced(names: list[str], most: int) -> list[str]:
    places = np.linspace(0, len(names) - 1, min(most, len(names)))
    return [names[round(place)] for place in places]


def _text(cell: object) -> str:
    return "" if pd.api.types.is_scalar(cell) and pd.isna(cell) else str(cell).strip()


def _kind(cell: str) -> str:
    """Like `kind_of`, but it also recognises grouped digits and words such as `unknown`."""
    if cell.casefold() in MISSING_NUMBER:
        return "missing"
    return "number" if kind_of(re.sub(r"[\s'’]", "", cell)) == "number" else kind_of(cell)


def _profile(column: pd.Series) -> _Profile:
    if column.dtype.kind != "O":
        kind = {"M": "date", "m": "date", "b": "text"}.get(column.dtype.kind, "number")
        return _Profile(kind, collections.Counter())
    counts = collections.Counter(map(_text, column.tolist()))
    kinds = collections.Counter[str]()
    for cell, count in counts.items():
        kind = _kind(cell[:100])
        is_word = kind not in ("number", "date", "missing")
        kinds[("level" if count > 1 else "text") if is_word else kind] += count
    del kinds["missing"]
    return _Profile(kinds.most_common(1)[0][0] if kinds else "text", counts)


def _as_name(cell: object) -> str:
    """Normalise a cell or a column's name, so that the two can be compared."""
    name = " ".join(caseless(_text(cell)).strip("\"'").split())
    return re.sub(r"^unnamed: \d+$|\.\d+$", "", name)  # These are how pandas names a column.


def _repeated_headers(cells: Cells, columns: dict[str, _Profile]) -> RowIndices:
    """The rows that hold the columns' names, as where files were joined."""
    table = cells.table
    names = [_as_name(name) for name in table]
    words = {name for name in names if name and _kind(name) != "number"}
    probes = [name for name in columns if table[name].dtype.kind == "O" and _as_name(name) in words]
    if sum(map(bool, names)) < 2:  # A lone cell may well be a text that equals its column's name.
        return np.zeros(0, int)
    for probe in probes[-PROBED_COLUMNS:]:
        written = table[probe].astype(str).str.strip().str.lower()
        rows = np.flatnonzero(written.isin([*words, probe.lower()]))
        headers = []
        for row in rows:
            own = [_as_name(cell) for cell in table.iloc[row]]
            if 2 * len(set(own) & set(names) - {""}) <= len(set(names) - {""}):
                break  # A name is a value of this column, as where a survey ticks a box with it.
            headers.append(own)
        if headers and len(headers) == len(rows):
            for row, own in zip(rows, headers, strict=True):
                _require_same_columns(cells, int(row), own, names)
            return rows
    return np.zeros(0, int)


def _require_same_columns(cells: Cells, row: int, header: list[str], names: list[str]) -> None:
    for cell, name, column in zip(header, names, cells.table, strict=True):
        if name and cell != name:
            raise InputError(
                f"Row {cells.table.index[row]} of {cells.source} is another header, but has "
                f"{_text(cells.table[column].iloc[row])!r} where the first has {column!r}. Give "
                "all the joined tables the same columns, in the same order."
            )


def _lower_headers(
    table: pd.DataFrame, columns: dict[str, _Profile], targets: list[str], repeats: RowIndices
) -> RowIndices:
    """The rows of units or questions below the header, and below each repeat of it."""
    top = table[list(columns)]
    found: list[int] = []
    for row in range(min(MAX_HEADER_ROWS, len(table) - MIN_BODY_ROWS)):
        if not _is_header(table, row, columns, targets, copies=1 + len(repeats)):
            break
        places = repeats[repeats + 1 + row < len(table)] + 1 + row
        found += [row, *(place for place in places if top.iloc[place].equals(top.iloc[row]))]
    return np.array(sorted(found), int)


def _is_header(
    table: pd.DataFrame, row: int, columns: dict[str, _Profile], targets: list[str], copies: int
) -> bool:
    """Whether a row has words that head their columns, and no value that is usual in its column."""

    def is_rare(name: str) -> bool:
        return bool((table[name] == table[name].iloc[row]).sum() <= copies)

    if all(RULE.fullmatch(_text(cell)) for cell in table.iloc[row]):
        return any(map(is_rare, columns))  # In a table of + and −, such a row is data.
    typed = {name: column for name, column in columns.items() if column.kind != "text"}
    written = {name: _text(table[name].iloc[row]) for name in typed}
    written = {name: cell for name, cell in written.items() if _kind(cell) != "missing"}
    for name, cell in written.items():
        if table[name].dtype.kind != "O" or _kind(cell.lstrip("<>≤≥")) in ("number", "date"):
            return False
    levels = [name for name in written if typed[name].kind == "level"]
    headings = [name for name in written if _is_heading(written[name], name, typed[name])]
    # One word above numbers, with no other column to go by, may be a slip in a real row.
    above_numbers = len(written) > len(levels) and len(typed) > 1
    # One question alone may be a text to classify, unless it stands among the classes.
    above_levels = bool(headings) and (len(written) > 1 or headings[0] in targets)
    above_levels &= 2 * len(headings) >= len(levels)
    # No real row is the only one with its level in each of several columns.
    rare = [[*typed[name].counts.values()].count(1) for name in levels]
    if not (above_numbers or above_levels or rare.count(1) >= MIN_UNIQUE_LEVELS):
        return False
    return all(map(is_rare, written))


def _is_heading(cell: str, name: str, column: _Profile) -> bool:
    """Whether a cell looks like a heading or has its column's name, unlike the usual values."""

    def resembles_one(text: str) -> bool:
        return bool(HEADING.fullmatch(text)) or f" {_as_name(name)} " in f" {_as_name(text)} "

    usual = (text for text, count in column.counts.items() if count > 1 and text != cell)
    return resembles_one(cell) and not any(map(resembles_one, usual))


def _footnotes(table: pd.DataFrame, targets: list[str]) -> RowIndices:
    """The last rows, if each has just a remark of several words in the first column."""
    first = table.columns[0]
    if table[first].dtype.kind != "O" or table.shape[1] < (2 if first in targets else 3):
        return np.zeros(0, int)
    found: list[int] = []
    for row in range(len(table) - 1, MIN_BODY_ROWS - 1, -1)[:MAX_FOOTNOTES]:
        remark, *others = map(_text, table.iloc[row])
        is_remark = re.search(r"[\s:：]", remark) and _kind(remark) not in ("number", "date")
        may_be_class = first in targets and len(re.split(r"\s+", remark)) <= MAX_CLASS_WORDS
        is_remark = is_remark and not (may_be_class and not re.search("[:：]", remark))
        if any(others) or not is_remark or (table[first] == remark).sum() > 1:
            break
        found.insert(0, row)
    return np.array(found, int)


def _totals(
    cells: Cells, columns: dict[str, _Profile], targets: list[str], rows: RowIndices
) -> RowIndices:
    """Which of the given rows are totals or other summaries."""
    table, numeric = cells.table, [name for name in columns if columns[name].kind == "number"]
    numeric = _evenly_spaced(numeric, max(MAX_SUMMED_CELLS // len(table), MIN_SUMMED_COLUMNS))
    stored, block = cells.stored_numbers(numeric)
    numbers = list(block[:, rows])
    for name in (name for name in numeric if name not in stored):
        with contextlib.suppress(InputError):  # It is raised again if the column is used.
            if (parsed := cells.parse_numbers(name)) is not None:
                numbers.append(parsed[0][rows])
    if not numbers:
        is_count = len(rows) > MIN_BODY_ROWS and _counts_rows(table.iloc[rows[-1]], len(rows) - 1)
        return rows[-1:] if is_count else rows[:0]
    texts = [name for name in columns if table[name].dtype.kind == "O"]
    in_words = [name for name in texts if columns[name].kind != "number" or name == texts[0]]
    labels = [table[name] for name in in_words[:LABEL_COLUMNS]]
    if table.index.dtype.kind == "O":
        labels.append(table.index.to_flat_index().to_series())
    marks = [_are_summary_labels(own.astype(str))[rows] for own in labels]
    ordinary = np.ones(len(rows), bool)  # The centre of a designed experiment is its mean.
    if levels := [n for n in (*targets[:1], *columns) if columns[n].kind == "level"]:
        usual = [cell for cell, count in columns[levels[0]].counts.items() if cell and count > 1]
        ordinary = table[levels[0]].isin(usual).to_numpy()[rows]
    return rows[summary_rows(np.array(numbers).T, marks, ordinary)]


def _counts_rows(row: pd.Series, count: int) -> bool:
    """Whether a row is "Total" and the number of rows, as under a table without numbers."""
    text = pd.Series([cell for cell in map(_text, row) if cell], dtype=str)
    is_label, is_count = _are_summary_labels(text), text == str(count)
    return bool(is_label.any() and is_count.any() and (is_label | is_count).all())


def _are_summary_labels(text: pd.Series) -> RowMask:
    short = text.where(text.str.len() <= LONGEST_LABEL, "")
    return short.str.contains(SUMMARY_LABEL).to_numpy(bool)
