"""Means and deviations keep their digits."""

import numpy as np

from softmax_jax.data.moments import moments


def test_moments_of_a_million_float32_rows():
    column = np.random.default_rng(0).normal(1000, 0.5, (10**6, 1)).astype(np.float32)
    np.testing.assert_allclose(
        np.ravel(moments(column, None)),
        [column.astype(float).mean(), column.astype(float).std()],
        rtol=1e-12,
    )
