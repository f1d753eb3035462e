"""What is known about a table beyond the values in its cells."""

import dataclasses
from collections.abc import Mapping
from typing import Any

WIDE = 200  # The numbers of a table with at least this many columns are handled as one block.
DURATION_UNIT = "days"


@dataclasses.dataclass(frozen=True)
class Schema:
    """How a table was read.

    Attributes:
        kinds: Each column's kind: "number", "date", "duration", "category" or "text". It is empty
            until the cells have been interpreted.
        percentages: The number columns that were written with a % sign.
        from_file: Whether the index holds a file's line numbers, which no other index must match.
        separator: The character between the cells of a text file, until they are interpreted.
    """

    kinds: Mapping[str, str] = dataclasses.field(default_factory=dict)
    percentages: frozenset[str] = frozenset()
    from_file: bool = False
    separator: str | None = None


def schema_of(values: Any) -> Schema:
    """The schema of a table from `load`, or of a part of one. Anything else has an empty schema."""
    schema = getattr(values, "_schema", None)
    return schema if isinstance(schema, Schema) else Schema()


def with_schema(table: Any, schema: Schema) -> Any:
    """A DataFrame that shares the table's values and carries this schema."""
    from softmax_jax.data.schema_frame import SchemaFrame  # This imports pandas, which is slow.

    frame = SchemaFrame(table, copy=False)
    frame._schema = schema
    return frame
