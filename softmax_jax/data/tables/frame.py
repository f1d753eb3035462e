"""pandas types that keep their schema when they are sliced, copied, stacked or pickled.

A program may give `load(...).X`, or some of its rows, back to `fit` or `predict`. Its dates and
durations are plain floats by then, so only the schema tells them from numbers.
"""

from typing import Any

import pandas as pd

from softmax_jax.data.schema import Schema, schema_of


class _KeepsSchema:
    _schema = Schema()

    def __finalize__(self, other: Any, *args: Any, **kwargs: Any) -> Any:
        """pandas calls this on each result. Stacked tables keep a schema that they all share."""
        first, *others = map(schema_of, getattr(other, "input_objs", [other]))
        if first != Schema() and all(schema == first for schema in others):
            self._schema = first
        return super().__finalize__(other, *args, **kwargs)  # type: ignore[misc]


class SchemaFrame(_KeepsSchema, pd.DataFrame):
    """A DataFrame with a `Schema`."""

    _metadata = ["_schema"]  # noqa: RUF012
    _constructor = property(lambda _: SchemaFrame)
    _constructor_sliced = property(lambda _: SchemaSeries)


class SchemaSeries(_KeepsSchema, pd.Series):
    """A column of a `SchemaFrame`."""

    _metadata = ["_name", "_schema"]  # noqa: RUF012
    _constructor = property(lambda _: SchemaSeries)
    _constructor_expanddim = property(lambda _: SchemaFrame)
