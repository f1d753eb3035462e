"""What makes the command start quickly: programs and traces on disk, and a second process."""

import json

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.api import drawing_elsewhere
from softmax_jax.cli import painter
from tests.samples import classes


@pytest.mark.slow
def test_broken_entries_of_the_program_cache_are_replaced(spawn, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    code = """
import jax, numpy
from softmax_jax.cli import runner
runner.start_jax()
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
for function in (jax.lax.sin, jax.lax.cos, jax.lax.exp):
    jax.jit(function)(numpy.ones(3))
print(sum(hits))
"""

    def hits():
        out, errors = spawn("-c", code, SOFTMAX_JAX_CACHE=str(tmp_path)).communicate()
        assert "Error" not in errors
        return int(out)

    def entry(name, kind):
        return next(tmp_path.glob(f"compiled/jit_{name}-*-{kind}"))

    assert hits() == 0
    entry("sin", "cache").write_bytes(entry("sin", "cache").read_bytes()[:50])
    entry("cos", "cache").write_bytes(b"")
    entry("exp", "atime").unlink()
    assert (hits(), hits()) == (1, 3)


@pytest.mark.slow
def test_saved_traces_serve_tables_of_about_one_size_and_no_other_model(spawn, tmp_path):
    def fit(rows, *options):
        X, y = classes(rows=rows)
        np.savez(tmp_path / "t.npz", X=X, y=y)
        out = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        arguments = "fit", tmp_path / "t.npz", "--out", out, "--json", *options
        found = spawn("-m", "softmax_jax", *arguments, SOFTMAX_JAX_CACHE=str(tmp_path / "cache"))
        assert found.wait() == 0
        assert (out / "report.html").exists()
        return json.loads(found.stdout.read())["objective"], X, y

    def entries():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("cache/traces/*")}

    fit(60)
    first = entries()
    found, X, y = fit(90, "--l2", "0.3")
    assert first
    assert entries() == first
    assert found == pytest.approx(sj.fit(X, y, l2=0.3).objective)
    for file in first:
        file.write_bytes(file.read_bytes()[:-9])
    assert fit(90, "--l2", "0.3")[0] == found
    assert fit(90, "--loss", "focal")[0] == pytest.approx(sj.fit(X, y, loss="focal").objective)
    kept = entries()
    for factor in (1, 2):  # The same name, and another function.
        code = f"import softmax_jax as sj\ndef own(h, y): return {factor} * sj.cross_entropy(h, y)"
        (tmp_path / "own.py").write_text(code)
        scaled = fit(90, "--loss", f"{tmp_path}/own.py:own", "--l2", 0.3 * factor)[0]
        assert scaled == pytest.approx(factor * found)
        assert entries() == kept


@pytest.mark.parametrize(
    "program", [painter.PROGRAM, "raise SystemExit(3)"], ids=["works", "fails"]
)
def test_the_report_is_the_same_whichever_process_draws_it(program, monkeypatch, tmp_path):
    monkeypatch.setattr(painter, "PROGRAM", program)
    with painter.started() as draw, drawing_elsewhere(draw):
        result = sj.fit(*classes(), out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_bytes()
    assert sj.report(result).read_bytes() == page
