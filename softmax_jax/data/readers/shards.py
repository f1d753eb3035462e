"""The Parquet files of one split, as one table that may not fit in memory."""

import functools
import operator
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from softmax_jax.errors import InputError, opened, spelled
from softmax_jax.runtime import hosts
from softmax_jax.runtime.limits import require_memory

SAMPLE_ROWS = 10_000


class Shards:
    """A table with the columns of all its shards, each in a type that holds all its values.

    An unnamed pandas index is left out: in data sorted by label it would give the label away.

    Args:
        path: The file or folder that the user gave.
        files: The files of this split.
        name: What to call it in messages.
        hidden: A column to leave out.
    """

    def __init__(self, path: Path, files: list[Path], name: str, hidden: str | None = None) -> None:
        self.name = name
        footers = {file: _footer(file) for file in files}
        self.footers = {file: f for file, f in footers.items() if f.num_rows} or footers
        self.schemas = {file: f.schema.to_arrow_schema() for file, f in self.footers.items()}
        self.rows = pd.RangeIndex(1, 1 + sum(footer.num_rows for footer in footers.values()))
        as_one = functools.partial(
            pyarrow.dataset.dataset,
            [str(file) for file in self.footers],
            format="parquet",
            partitioning="hive",
            partition_base_dir=str(path) if path.is_dir() else None,
        )
        try:
            schemas = [as_one().schema, *self.schemas.values()]
            whole = pa.unify_schemas(schemas, promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            message = f"The shards of {name} disagree on a column's type: {error}."
            raise InputError(message) from error
        kept = [
            field
            for field in whole
            if field.name != hidden and not re.fullmatch(r"__index_level_\d+__", field.name)
        ]
        self.schema = pa.schema(kept, whole.metadata)
        self._dataset = as_one(schema=self.schema)

    def sample(self, columns: list[str], rows: int = SAMPLE_ROWS) -> pa.Table:
        """The first rows of some columns."""
        with opened(self.name, also=(pa.ArrowInvalid,)):
            return self._dataset.head(
                rows, columns, batch_size=rows, batch_readahead=0, fragment_readahead=0
            )

    def read(self, columns: list[str]) -> pa.Table:
        """Some columns, in memory."""
        require_memory(
            8 * len(self.rows) * len(columns),
            f"The table {self.name}",
            "Only shards of numbers without gaps can be streamed.",
        )
        with opened(self.name, also=(pa.ArrowInvalid,)):
            return self._dataset.to_table(columns)

    def are_plain_numbers(self, columns: list[str]) -> bool:
        """Whether every shard stores these columns as numbers, with no gaps."""
        for schema in self.schemas.values():
            kinds = [schema.field(name).type for name in columns if name in schema.names]
            numeric = [pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds]
            if sum(numeric) < len(columns):
                return False
        gaps = (pyarrow.dataset.field(name).is_null(nan_is_null=True) for name in columns)
        any_gap = functools.reduce(operator.or_, gaps)
        files = list(self.footers)
        count = 0
        for place in hosts.own_rows(len(files)):  # Each process looks through its share.
            with opened(files[place], also=(pa.ArrowInvalid,)):
                count += pyarrow.dataset.dataset(files[place]).count_rows(filter=any_gap)
        return not hosts.summed(np.array([count]))[0]

    def require_in_all(self, names: list[str]) -> None:
        """Refuse columns that only some of the shards have."""
        stored = {file: set(schema.names) for file, schema in self.schemas.items()}
        needed = set(names) & set().union(*stored.values())  # The others are in the folders' names.
        for file, own in stored.items():
            if lacking := sorted(needed - own):
                raise InputError(
                    f"{file} lacks the column {lacking[0]!r}, which other shards have. Write it "
                    f"again, or leave the column out with {spelled('drop')}."
                )


def _footer(file: Path) -> pyarrow.parquet.FileMetaData:
    with opened(file, also=(pa.ArrowInvalid,)):
        return pyarrow.parquet.read_metadata(file)
