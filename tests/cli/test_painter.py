"""A second process draws the report, so that it can import Matplotlib meanwhile."""

import pytest

import softmax_jax as sj
from softmax_jax.api import drawing_elsewhere
from softmax_jax.cli import painter
from tests.samples import classes


@pytest.mark.parametrize(
    "program", [painter.PROGRAM, "raise SystemExit(3)"], ids=["works", "fails"]
)
def test_the_report_is_the_same_whichever_process_draws_it(program, monkeypatch, tmp_path):
    monkeypatch.setattr(painter, "PROGRAM", program)
    with painter.started() as draw, drawing_elsewhere(draw):
        result = sj.fit(*classes(), out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_bytes()
    assert sj.report(result).read_bytes() == page
