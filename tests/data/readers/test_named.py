"""Data sets that are embedded or downloaded."""

import functools
import hashlib
import http.server
import threading

import numpy as np
import pytest
from sklearn.datasets import load_digits

import softmax_jax as sj
from softmax_jax.data.readers import named
from tests.data.helpers import IMAGES, LABELS


def test_the_embedded_digits_are_the_published_ones():
    data = sj.load("digits")
    np.testing.assert_array_equal(
        np.c_[data.X, data.y], np.column_stack(load_digits(return_X_y=True))
    )


def test_a_download_is_checked_cached_and_explains_itself_offline(folder, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    sums = [hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in named.FILES]
    monkeypatch.setenv("SOFTMAX_JAX_CACHE", str(folder / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(
            named, "DOWNLOADS", {"mnist": (address, sums), "fashion_mnist": (address, sums[::-1])}
        )
        assert sj.load("mnist").X.tolist() == IMAGES.reshape(6, 4).tolist()
        with pytest.raises(sj.InputError, match="checksum"):
            sj.load("fashion_mnist")
        server.shutdown()
    assert sj.load("mnist").test.y.tolist() == LABELS.tolist()
    with pytest.raises(sj.InputError, match="To work offline"):
        sj.load("fashion_mnist")
