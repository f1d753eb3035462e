"""The cache of compiled programs on disk repairs itself."""

import pytest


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
