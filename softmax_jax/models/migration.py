"""Restate the header of a model that an earlier release saved in today's terms.

A header is recognised by the keys that it lacks, because keys were added within a format too.
"""

from typing import Any

Header = dict[str, Any]

# Format 1 saved only the name of the loss, and only these losses had probabilities.
PROBABILITIES_BY_LOSS = {"softmax": "softmax", "logistic": "sigmoid", "multilabel": "sigmoid"}
# Format 1 took values as they were stored. It saved no option but the spellings of a gap.
CONVENTIONS_OF_FORMAT_1 = {"options": ["missing"], "by_value": True}


def migrate(header: Header) -> Header:
    """The header with every key that this release writes. A current header is unchanged."""
    link = header.get("link") or {
        "kind": header["labels"]["kind"],
        "probabilities": PROBABILITIES_BY_LOSS.get(header["loss"]),
    }
    defaults = {"has_offset": False, "class_weighted": False}
    return defaults | header | {"link": link, "features": _migrate_features(header["features"])}


def _migrate_features(saved: Header) -> Header:
    features: Header = {"centring": None, "two_valued": []} | saved
    features.pop("format_version", None)  # The conventions say all that it did.
    features["conventions"] = saved.get("conventions") or CONVENTIONS_OF_FORMAT_1
    if saved["columns"] is not None:
        features["columns"] = [_migrate_column(column) for column in saved["columns"]]
    return features


def _migrate_column(saved: Header) -> Header:
    """Format 1 had no text columns. Format 2 put their words in lower case."""
    words = saved.get("words")
    return saved | {"words": words and {"folding": "lower"} | words}
