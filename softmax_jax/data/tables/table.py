"""Turn a table into a data set, sorting its columns into features, targets and other roles."""

import collections
import contextlib
import difflib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, column_names_of, is_format_1
from softmax_jax.data.folding import caseless
from softmax_jax.data.in_memory import plain_column, with_duration_target
from softmax_jax.data.reading import Conventions, IfPresent, Reading
from softmax_jax.data.schema import WIDE, Schema, schema_of, with_schema
from softmax_jax.data.spelling import abridged, garbled, places_among
from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.kinds import one_case, read_features, read_like
from softmax_jax.data.tables.stray_rows import data_rows
from softmax_jax.data.tables.target import require_complete, target_column, words_read_as_gaps
from softmax_jax.data.tables.times import read_times
from softmax_jax.data.tables.wide import bare_name
from softmax_jax.errors import InputError, spelled
from softmax_jax.progress import bar

CONTRARY_OPTIONS = (
    *(("drop", "features"), ("drop", "categorical")),
    *(("drop", "text"), ("text", "categorical")),
)


def find_column(table: Iterable[str], name: str, source: str) -> str:
    """The column of this name, or the only one that differs from it in letter case or spacing."""
    if name in table:
        return name
    names = list(table)
    for fold in (
        lambda text: " ".join(caseless(text).split()),
        bare_name,
    ):
        if len(alike := [other for other in names if fold(other) == fold(name)]) == 1:
            return alike[0]
    close = difflib.get_close_matches(name, names, 3)
    shown = abridged(map(repr, dict.fromkeys([*close, *names])), len(close) or 30)
    raise InputError(f"{source} has no column {name!r}. It has {shown}.")


def find_columns(table: Iterable[str], names: Iterable[str | None], source: str) -> list[str]:
    """Find several columns. "a,b" is two names, unless it is itself the name of a column."""
    wanted = (n for n in names if not isinstance(n, IfPresent) or _present_columns(table, [n]))
    return [find_column(table, name, source) for name in _split_at_commas(table, wanted)]


def find_columns_named(table: Iterable[str], names: Iterable[str], source: str) -> list[str]:
    """`find_column` for each of many names, in a time that grows only with their number."""
    alike = collections.defaultdict(list)
    for name in table:
        alike[bare_name(name)].append(name)
    found = ((name, alike[bare_name(name)]) for name in names)
    return [own[0] if len(own) == 1 else find_column(table, name, source) for name, own in found]


def used_columns(
    table: Iterable[str], source: str, reading: Reading, like: Features | None
) -> list[str]:
    """The columns that may be features, and those that the options give another role."""
    features = column_names_of(like) or reading.features
    if not features:
        dropped = find_columns(table, reading.drop, source)
        features = [name for name in table if name not in dropped]
    used = [*reading.target, *reading.side_columns, *features, *reading.text]
    return find_columns(table, used, source)


def _split_at_commas(table: Iterable[str], names: Iterable[str | None]) -> Iterator[str]:
    for name in filter(None, names):
        yield from map(str.strip, [name] if name in table else name.split(","))


def interpret(
    table: pd.DataFrame,
    source: str,
    reading: Reading,
    like: Features | None = None,
    to_predict: bool = False,
) -> Dataset:
    """A data set whose X has a column of floats, of categories or of text for each feature.

    With `like`, the columns and their kinds are those of a trained model. Rows that are no data are
    left out, or refused if the table is `to_predict`.
    """
    cells = Cells(_prepared(table, source, reading, like), source, reading)
    targets = find_columns(cells.table, reading.target, source)
    given_rows, (positions, notes) = len(table), data_rows(cells, targets, to_predict)
    if positions is not None:
        cells = Cells(with_schema(cells.table.iloc[positions], cells.schema), source, reading)
    table = cells.table
    weight = _one_column(cells, "weight", reading.weight)
    group = _one_column(cells, "group", reading.group)
    order = _one_column(cells, "order", reading.order)
    split = _one_column(cells, "split", reading.split_column)
    kept = find_columns(table, reading.keep, source)
    conventions = (like.conventions if like else Conventions()).updated(reading)
    literal = _present_columns(table, conventions.categorical)
    offset = find_columns(table, reading.offset, source)
    roles = {name for name in (weight, group, order, split, *offset) if name}
    if like is None:
        X, kinds = _learned_columns(cells, set(targets), roles, notes)
    elif like.columns is None:
        kinds = {name: "number" for name in table if name not in {*targets, *roles, *kept}}
        X = {name: cells.numbers(name, required=True) for name in kinds}
    else:
        X, kinds = _columns_like(cells, like, conventions)
    schema = Schema(kinds, frozenset(cells.percentages & set(kinds)), cells.schema.from_file)
    # A copy joins the columns into one block, on which pandas is far faster.
    frame = with_schema(pd.DataFrame(X, table.index, copy=len(X) >= WIDE), schema)
    as_written = {name: _as_written(table[name]) for name in kept}
    data = Dataset(frame, name=source, targets=tuple(targets), kept=as_written, notes=tuple(notes))
    if positions is not None:
        data = data.replace(positions=positions, given_rows=given_rows)
    if targets:
        data = _with_targets(data, cells, literal, like)
    if weight:
        parse = cells.durations if table[weight].dtype.kind == "m" else cells.numbers
        weights = np.asarray(parse(weight, required=True))
        require_complete(cells, weight, weights, "weight")
        data = data.replace(weights=weights)
    if group:
        groups = cells.text(group, literal=group in literal).to_numpy(object)
        require_complete(cells, group, groups, "group")
        data = data.replace(groups=groups)
    if order:
        data = data.replace(order=read_times(cells, order))
    if offset:
        data = data.replace(offset=np.column_stack([_offsets(cells, name) for name in offset]))
    return _split_off_test(data, cells, split) if split else data


def in_one_case(y: np.ndarray, source: str, reading: Reading) -> np.ndarray:
    """Apply `case` to labels that were given beside a table, as if they were a column of it."""
    if y.ndim != 1 or pd.api.types.infer_dtype(y) != "string":
        return y
    cells = Cells(pd.DataFrame({"y": y}), source, reading)
    return one_case(cells, "y", cells.table["y"].fillna("")).to_numpy(object)


def _prepared(
    table: pd.DataFrame, source: str, reading: Reading, like: Features | None
) -> pd.DataFrame:
    """The table with text as its column names, and with its values in plain types."""
    schema = schema_of(table)
    table = pd.DataFrame(table, copy=False).rename(columns=str)
    if table.columns.has_duplicates:
        table = _with_unique_names(table, source, reading, like)
    if is_format_1(like):
        wanted = {*column_names_of(like), *reading.target}
        misread = {name: " ".join(garbled(name).split()) for name in table}
        absent = wanted - set(table)
        table = table.rename(columns={new: old for new, old in misread.items() if old in absent})
    else:
        for name, dtype in table.dtypes.items():
            if dtype.kind not in "iufb" and (plain := plain_column(table[name])).dtype != dtype:
                table[name] = plain.array
    return with_schema(table, schema)


def _with_unique_names(
    table: pd.DataFrame, source: str, reading: Reading, like: Features | None
) -> pd.DataFrame:
    """With only the first of the columns that share a name. They are refused if they are used."""
    repeated = table.columns.duplicated()
    unique = table.loc[:, ~repeated]
    used = set(used_columns(unique, source, reading, like))
    if twice := [name for name in table.columns[repeated] if name in used]:
        raise InputError(
            f"{source} has two columns named {twice[0]!r}. Rename one, or if neither is needed, "
            f"leave both out of training with {spelled('drop')}."
        )
    return unique


def _one_column(cells: Cells, option: str, name: str | None) -> str | None:
    found = find_columns(cells.table, [name], cells.source)
    if len(found) > 1:
        raise InputError(f"{spelled(option)} takes one column, but {name!r} names {len(found)}.")
    return found[0] if found else None


def _present_columns(table: Iterable[str], names: Iterable[str]) -> set[str]:
    """Find those of the named columns that the table has. New data may lack the target."""
    found = set()
    for name in _split_at_commas(table, names):
        with contextlib.suppress(InputError):
            found.add(find_column(table, name, ""))
    return found


def _learned_columns(
    cells: Cells, targets: set[str], roles: set[str], notes: list[str]
) -> tuple[dict[str, object], dict[str, str]]:
    """Read the features of training data, after checking that the options agree."""
    reading = cells.reading
    named = {
        option: find_columns(cells.table, getattr(reading, option), cells.source)
        for option in ("features", "categorical", "text", "drop", "keep")
    }
    chosen, categorical, texts, dropped, kept = named.values()
    if leaked := {*chosen, *texts} & targets:
        raise InputError(f"{leaked.pop()!r} is the target, so it cannot be a feature too.")
    for one, other in CONTRARY_OPTIONS:
        if both := set(named[one]) & set(named[other]):
            options = f"{spelled(one)} and {spelled(other)}"
            raise InputError(f"{min(both)!r} is in both {options}. Take it out of one.")
    if chosen and (idle := set(categorical) - {*chosen, *targets, *roles, *kept}):
        raise InputError(
            f"{min(idle)!r} is in {spelled('categorical')}, but {spelled('features')} leaves it "
            "out. Name it in both or in neither."
        )
    unused = {*targets, *dropped} if chosen else {*targets, *dropped, *roles}
    names = [name for name in chosen or cells.table.columns if name not in unused]
    names = list(dict.fromkeys([*names, *texts]))
    return read_features(cells, names, set(categorical), set(texts), set(chosen), notes)


def _columns_like(
    cells: Cells, like: Features, conventions: Conventions
) -> tuple[dict[str, object], dict[str, str]]:
    literal = _present_columns(cells.table, like.conventions.categorical)
    columns = like.columns or ()
    names = find_columns_named(cells.table, column_names_of(like), cells.source)
    plain = [n for n, c in zip(names, columns, strict=True) if c.kind == "number" and not c.unit]
    numbers = dict(zip(*cells.stored_numbers(plain), strict=True))
    X: dict[str, object] = {}
    kinds = {}
    for name, column in zip(bar("columns", names), columns, strict=True):
        if name in numbers:
            X[column.name] = numbers[name]
        else:
            X[column.name] = read_like(cells, name, column, name in literal, conventions)
        kinds[column.name] = "category" if column.kind == "binary" else column.kind
    return X, kinds


def _with_targets(data: Dataset, cells: Cells, literal: set[str], like: Features | None) -> Dataset:
    trained = like.conventions if like else None
    columns = [target_column(cells, name, name in literal, trained) for name in data.targets]
    if len(columns) == 1:
        (only,) = columns
        data = data.replace(y=only.values, classes=only.classes, spellings=only.spellings)
        data = data.replace(ordered=getattr(cells.table[data.targets[0]].dtype, "ordered", False))
    else:
        data = data.replace(y=np.column_stack([column.values.astype(object) for column in columns]))
    if cells.reading.gaps == "drop":
        for name, column in zip(data.targets, columns, strict=True):
            data = data.replace(notes=(*data.notes, *words_read_as_gaps(cells, name, column)))
    return with_duration_target(data) if any(column.is_duration for column in columns) else data


def _offsets(cells: Cells, name: str) -> Float[np.ndarray, " m"]:
    if (unexposed := cells.table[name].isin([-np.inf, "-inf", "-Inf"]).to_numpy()).any():
        problem = "is the log of an exposure of 0, in which nothing can happen. Remove such rows."
        raise cells.cell_error(name, unexposed, problem)
    return np.asarray(cells.numbers(name, required=True))


def _as_written(column: pd.Series) -> np.ndarray:
    values = column if column.dtype.kind in "iufb" else column.astype(str)
    return values.to_numpy(object, na_value=None)


def _split_off_test(data: Dataset, cells: Cells, name: str) -> Dataset:
    split = str(cells.reading.split)
    text = cells.text(name)
    values = text.unique()
    conventions = Conventions(by_value=cells.table[name].dtype.kind in "iuf")
    places = np.array(places_among([split.partition("=")[2].strip()], values, conventions))
    marked = text.isin(values[places == 0]).to_numpy()
    if marked.all() or not marked.any():
        raise InputError(
            f"{spelled('split', split)} marks {'every' if marked.any() else 'no'} row as a test "
            f"row. Write COLUMN=VALUE, with one of {abridged(map(repr, values), 10)}."
        )
    test = data.take(np.flatnonzero(marked)).replace(name=f"the test rows of {data.name}", notes=())
    return data.take(np.flatnonzero(~marked)).replace(test=test)
