"""A refusal or a note names an option as the front end spells it."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax import data, errors
from softmax_jax.data.labels.labels import learn_labels

SOURCES = sorted(Path(data.__file__).parent.rglob("*.py"))


def as_flag(name, value):
    flag = "--" + name.replace("_", "-")
    return flag if value is None else f"{flag} {value}"


def load(columns, **options):
    return sj.load(pd.DataFrame(columns), **options)


@pytest.mark.parametrize(
    ("action", "in_python", "in_shell"),
    [
        (lambda: load({"x": ["01/02/2024"]}), "date_order='dmy'", "--date-order dmy"),
        (
            lambda: load({"x": ["1,234"]}),
            "decimal='.' or decimal=','",
            "--decimal . or --decimal ,",
        ),
        (lambda: load({"x": ["a", "A"]}), "case='merge'", "--case merge"),
        (lambda: load({"x": [1], "s": ["a"]}, split="s=b"), "split='s=b'", "--split s=b"),
        (lambda: sj.load([[np.nan]]), "gaps='drop'", "--gaps drop"),
        (
            lambda: learn_labels(sj.load(np.eye(3), np.arange(3).astype("m8[D]")), None),
            "loss='squared'",
            "--loss squared",
        ),
    ],
    ids=["date_order", "decimal", "case", "split", "gaps", "loss"],
)
def test_a_refusal_in_both_front_ends(action, in_python, in_shell):
    with pytest.raises(sj.InputError, match=re.escape(in_python)):
        action()
    with errors.spelling_options(as_flag), pytest.raises(sj.InputError, match=re.escape(in_shell)):
        action()


def test_a_note_in_both_front_ends():
    columns = {"id": range(9), "x": range(9)}
    assert load(columns).notes[0].endswith("Name it in features= to use it.")
    with errors.spelling_options(as_flag):
        assert load(columns).notes[0].endswith("Name it in --features to use it.")


def test_no_text_in_the_source_spells_a_flag():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                assert not re.search(r"--[a-z]|\{spelled", node.value), f"{path}:{node.lineno}"
