"""With many classes, solving holds no array per row and class, nor a matrix per class."""

import jax
import pytest

import softmax_jax as sj

pytestmark = pytest.mark.optimised


@pytest.mark.slow
def test_nothing_of_size_rows_by_classes_is_held(x64):
    m, n, k = 200_000, 256, 1000
    problem = sj.Problem(
        jax.ShapeDtypeStruct((m, n), "float32"),
        jax.ShapeDtypeStruct((m,), "int32"),
        k,
        penalty=sj.Penalty(l2=1e-4),
    )
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator's blocks are larger than this problem")
    assert sj.solve.lower(problem).compile().memory_analysis().temp_size_in_bytes < 4 * min(
        m * k, k * n * n
    )
