"""pandas types that keep their schema when they are sliced, copied, stacked or pickled.

A program may give `load(...).X`, or some of its rows, back to `fit` or `predict`. Its dates and
durations are plain floats by then, so only the schema tells them from numbers.
"""

from typing import Any

import pandas as pd


class _KeepsSchema:
    _schema: Any = None  # It is only passed on here. `schema.py` sets it and reads it.

    def __finalize__(self, other: Any, *args: Any, **kwargs: Any) -> Any:
        """pandas calls this on each result. Stacked tables keep a schema that they all share."""
        sources = getattr(other, "input_objs", [other])
        first, *others = (one._schema if isinstance(one, _KeepsSchema) else None for one in sources)
        if first is not None and all(schema == first for schema in others):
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
