"""The shape annotations are true."""

import pytest


@pytest.mark.slow
def test_every_solver_and_search_runs_with_the_annotations_enforced(spawn):
    process = spawn(
        "-m", "tests.shape_checked", PYTHONDONTWRITEBYTECODE="1", JAX_DISABLE_MOST_OPTIMIZATIONS="1"
    )
    out, errors = process.communicate(timeout=600)
    assert "All shapes agree." in out, errors[-3000:]
