"""Turn a table into a data set, sorting its columns into features, targets and other roles."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from softmax_jax.data.dataset import Dataset
from softmax_jax.data.features.features import Features, column_names_of, takes_stored_values
from softmax_jax.data.in_memory import plain_column, with_duration_target
from softmax_jax.data.reading import Conventions, Reading
from softmax_jax.data.schema import WIDE, Schema, schema_of, with_schema
from softmax_jax.data.spelling import abridged, garbled, places_among
from softmax_jax.data.tables.as_trained import read_as_trained
from softmax_jax.data.tables.cells import Cells
from softmax_jax.data.tables.dates import read_durations
from softmax_jax.data.tables.kinds import one_case, read_features
from softmax_jax.data.tables.names import find_columns, present_columns, used_columns
from softmax_jax.data.tables.stray_rows import data_rows
from softmax_jax.data.tables.target import require_complete, target_column, words_read_as_gaps
from softmax_jax.data.tables.times import read_times
from softmax_jax.errors import InputError, spelled

EXCLUSIVE_OPTIONS = (
    *(("drop", "features"), ("drop", "categorical")),
    *(("drop", "text"), ("text", "categorical")),
)


def interpret(
    table: pd.DataFrame,
    source: str,
    reading: Reading,
    like: Features | None = None,
    to_predict: bool = False,
) -> Dataset:
    """A data set whose X has a column of floats, of categories or of text for each feature.

    With `like`, the columns and their kinds are those of a trained model. Rows that are not data
    are left out, or refused if the table is `to_predict`.
    """
    cells = Cells(_prepared(table, source, reading, like), source, reading)
    targets = find_columns(cells.table, reading.target, source)
    given_rows = len(table)
    positions, notes = data_rows(cells, targets, to_predict)
    if positions is not None:
        cells = Cells(with_schema(cells.table.iloc[positions], cells.schema), source, reading)
    table = cells.table
    weight = _one_column(cells, "weight", reading.weight)
    group = _one_column(cells, "group", reading.group)
    order = _one_column(cells, "order", reading.order)
    split = _one_column(cells, "split", reading.split_column)
    kept = find_columns(table, reading.keep, source)
    conventions = (like.conventions if like else Conventions()).updated(reading)
    literal = present_columns(table, conventions.categorical)
    offset = find_columns(table, reading.offset, source)
    roles = {name for name in (weight, group, order, split, *offset) if name}
    if like is None:
        X, kinds, column_notes = _training_columns(cells, set(targets), roles)
        notes += column_notes
        if not X:
            raise InputError(f"No column of {source} is left to be a feature. {' '.join(notes)}")
    elif like.columns is None:
        kinds = {name: "number" for name in table if name not in {*targets, *roles, *kept}}
        X = {name: cells.numbers(name, required=True) for name in kinds}
    else:
        X, kinds = read_as_trained(cells, like, conventions)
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
        data = data.replace(weights=_weights(cells, weight))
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
    if takes_stored_values(like):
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
    """Keep the first of the columns that share a name. Refuse them if that name is used."""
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


def _training_columns(
    cells: Cells, targets: set[str], roles: set[str]
) -> tuple[dict[str, object], dict[str, str], list[str]]:
    """Read the features of training data, after checking that the options agree."""
    reading = cells.reading
    named = {
        option: find_columns(cells.table, getattr(reading, option), cells.source)
        for option in ("features", "categorical", "text", "drop", "keep")
    }
    chosen, categorical, texts, dropped, kept = named.values()
    if leaked := {*chosen, *texts} & targets:
        raise InputError(f"{leaked.pop()!r} is the target, so it cannot be a feature too.")
    for one, other in EXCLUSIVE_OPTIONS:
        if both := set(named[one]) & set(named[other]):
            options = f"{spelled(one)} and {spelled(other)}"
            raise InputError(f"{min(both)!r} is in both {options}. Take it out of one.")
    if chosen and (left_out := set(categorical) - {*chosen, *targets, *roles, *kept}):
        raise InputError(
            f"{min(left_out)!r} is in {spelled('categorical')}, but {spelled('features')} leaves "
            "it out. Name it in both or in neither."
        )
    unused = {*targets, *dropped} if chosen else {*targets, *dropped, *roles}
    names = [name for name in chosen or cells.table.columns if name not in unused]
    names = list(dict.fromkeys([*names, *texts]))
    return read_features(cells, names, set(categorical), set(texts), set(chosen))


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


def _weights(cells: Cells, name: str) -> Float[np.ndarray, " m"]:
    parse = read_durations if cells.table[name].dtype.kind == "m" else Cells.numbers
    weights = np.asarray(parse(cells, name, required=True))
    require_complete(cells, name, weights, "weight")
    return weights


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
