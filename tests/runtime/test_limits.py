"""How much memory the machine has."""

import pytest

from softmax_jax.runtime import limits


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_a_job_s_memory_limit_counts_as_the_machine_s(line, file, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("5000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "CONTROL_GROUPS", tmp_path)
    assert limits.machine_memory.__wrapped__() == 5_000_000
