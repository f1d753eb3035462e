import gzip

import pytest

from softmax_jax.data.readers import named
from tests.data.helpers import IMAGES, LABELS, idx


@pytest.fixture
def folder(tmp_path):
    for name in named.FILES:
        (tmp_path / name).write_bytes(gzip.compress(idx(IMAGES if "images" in name else LABELS)))
    return tmp_path
