"""Files are written whole or not at all."""

import pytest

from softmax_jax.models import storage


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(TypeError), storage.atomic(tmp_path / "file") as file:
        file.writelines(["new", None])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
