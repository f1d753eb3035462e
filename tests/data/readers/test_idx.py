"""Folders of IDX files, and the unit of their pixels."""

import gzip

import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.readers import named
from tests.data.helpers import IMAGES, LABELS, idx


def test_idx_files_packed_or_not(folder):
    (folder / named.FILES[0]).unlink()
    (folder / "Train-images.idx3-ubyte").write_bytes(idx(IMAGES))
    (folder / named.FILES[1]).write_bytes(idx(LABELS))
    data = sj.load(folder)
    assert (data.divisor, data.image_shape) == (255, (2, 2))
    for part in (data, data.test):
        np.testing.assert_array_equal(np.c_[part.X, part.y], np.c_[IMAGES.reshape(6, 4), LABELS])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES)[:-3], "truncated"),
        (gzip.compress(idx(IMAGES))[:-12], "truncated"),
        (idx(IMAGES) + b"x", "longer than"),
        (idx(IMAGES[:5]), "5 rows but 6 labels"),
        (idx(IMAGES, (2**31, 2**20, 28)), "GB"),
        (b"<html>Not found</html>", "not an IDX file"),
    ],
    ids=range(6),
)
def test_damaged_idx_files(content, message, folder):
    (folder / named.FILES[0]).write_bytes(content)
    with pytest.raises(sj.InputError, match=message):
        sj.load(folder)


def test_pixels_in_the_wrong_unit_are_refused(folder):
    data = sj.load(folder)
    images, plain = Features.learn(data), sj.load(data.X / 255)
    with pytest.raises(sj.InputError, match="raw pixels"):
        images.matrix(plain, [])
    with pytest.raises(sj.InputError, match="plain numbers"):
        Features.learn(plain).matrix(data, [])
