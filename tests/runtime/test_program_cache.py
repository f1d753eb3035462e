"""Programs outlive their process, and a bad entry only ever means compiling again."""

import json
import os
import shutil
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.core.penalty import Penalty
from softmax_jax.runtime import source
from softmax_jax.runtime.compilation import compiled, forget_programs
from softmax_jax.runtime.program_cache import SIZE_VARIABLE, Entry
from tests.samples import classes

pytestmark = pytest.mark.optimised

FIT = """
import json, jax, numpy as np
settings, lowered = dict(jax.config.values), []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **more: "mlir" in event and lowered.append(more["fun_name"]))
import softmax_jax as sj
X = np.random.default_rng(0).normal(size=({rows}, 3))
objective = sj.fit(X, X[:, 0] + np.cos(9 * X[:, 1]) > 0, l2=0.1, report=False).objective
assert settings.items() <= jax.config.values.items()
print(json.dumps([objective, [name for name in lowered if "cholesky" not in name]]))
"""
PENALTY, W = Penalty(l2=np.float32(2)), np.float32([[1, 2]])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, with JAX's own out of the way."""
    monkeypatch.setenv("SOFTMAX_JAX_CACHE", str(tmp_path))
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    never_saved = {  # And with the metadata in its keys, what it has saved is not found.
        "jax_persistent_cache_min_compile_time_secs": 1e9,
        "jax_compilation_cache_include_metadata_in_key": True,
    }
    before = {key: jax.config.values[key] for key in never_saved}
    for key, value in never_saved.items():
        jax.config.update(key, value)
    yield tmp_path / "programs"
    for key, value in before.items():
        jax.config.update(key, value)


def anew(function, *inputs):
    """The result of a call as a new process would make it, and whether it was compiled."""
    events = []

    def listen(event, *_, **__):
        events.append(event)

    forget_programs()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        found = np.asarray(compiled(function)(*inputs)).tolist()
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    return found, any("backend_compile" in event for event in events)


def fitted(spawn, rows, **environment):
    out, errors = spawn("-c", FIT.format(rows=rows), **environment).communicate()
    assert errors == ""
    return json.loads(out)


def test_a_second_call_loads_what_the_first_compiled(folder):
    assert anew(Penalty.value, PENALTY, W) == (5, True)
    assert anew(Penalty.value, PENALTY, 2 * W) == (20, False)
    assert anew(Penalty.value, Penalty(l1=np.float32(2)), W) == (6, True)
    modes = {path.stat().st_mode & 0o777 for path in folder.iterdir()}
    assert (folder.stat().st_mode & 0o777, modes) == (0o700, {0o600})


@pytest.mark.parametrize("harm", ["cut", "empty", "flipped", "another's", "writable"])
def test_a_bad_entry_is_compiled_again_and_replaced(folder, harm):
    anew(Penalty.value, PENALTY, W)
    (entry,) = folder.iterdir()
    anew(Penalty.value, Penalty(l1=np.float32(2)), W)
    (other,), whole = set(folder.iterdir()) - {entry}, entry.read_bytes()
    flipped = whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]
    forms = {"cut": whole[:-9], "empty": b"", "flipped": flipped, "another's": other.read_bytes()}
    entry.write_bytes(forms.get(harm, whole))
    entry.chmod(0o666 if harm == "writable" else 0o600)
    assert [anew(Penalty.value, PENALTY, W) for _ in range(2)] == [(5, True), (5, False)]


def test_a_user_s_code_is_known_by_what_it_computes(folder):
    def scaled(x):
        return jnp.sum(factors * x)

    found = []
    for last in (1, 2, 1):
        factors = np.float32([*np.ones(999), last])
        found.append(anew(scaled, np.ones(1000, np.float32)))
    assert found == [(1000, True), (1001, True), (1000, False)]
    assert (anew(lambda a, b: a, 1, 2)[0], anew(lambda a, b: b, 1, 2)[0]) == (1, 2)


def test_a_program_that_calls_back_into_python_is_not_saved(folder):
    assert anew(lambda x: jax.pure_callback(np.negative, x, x), W) == ([[-1, -2]], True)
    assert list(folder.glob("*")) == []


def test_only_the_package_s_own_code_has_a_description():
    def own(h, y):
        return sj.cross_entropy(h, y)

    losses = sj.SOFTMAX, sj.LOGISTIC, sj.MULTILABEL, sj.SQUARED, sj.POISSON, sj.ORDINAL, sj.FOCAL
    assert len({repr(source.description(jax.tree.structure(loss))) for loss in losses}) == 7
    own.__module__, own.__name__ = sj.cross_entropy.__module__, "cross_entropy"
    for foreign in (own, jax.grad(sj.loss), jax.tree.structure(sj.SOFTMAX.replace(value=own)), W):
        with pytest.raises(source.UnknownCode):
            source.description(foreign)


@pytest.mark.parametrize("reason", ["off", "shared", "no folder"])
def test_without_a_private_cache_nothing_is_read_or_written(folder, monkeypatch, reason):
    anew(Penalty.value, PENALTY, W)
    if reason == "off":
        monkeypatch.setenv(SIZE_VARIABLE, "Off")
    elif reason == "shared":
        folder.chmod(0o777)
    else:
        monkeypatch.setenv("SOFTMAX_JAX_CACHE", str(next(folder.iterdir())))
    assert anew(Penalty.value, PENALTY, W) == (5, True)
    assert anew(Penalty.value, PENALTY, W[:, :1]) == (1, True)
    assert len(list(folder.iterdir())) == 1


def test_a_failed_write_leaves_nothing_behind(folder):
    with mock.patch("os.replace", side_effect=OSError):
        assert anew(Penalty.value, PENALTY, W) == (5, True)
    assert list(folder.iterdir()) == []


def test_the_oldest_files_make_room(folder, monkeypatch):
    monkeypatch.setenv(SIZE_VARIABLE, "100kB")
    anew(Penalty.value, PENALTY, W)
    (folder / "left by a kill").write_bytes(bytes(99_000))
    for path in folder.iterdir():
        os.utime(path, (time.time() - 9,) * 2)
    assert anew(Penalty.value, PENALTY, W) == (5, False)
    anew(Penalty.value, PENALTY, W[:, :1])
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 100_000
    assert anew(Penalty.value, PENALTY, W) == (5, False)
    monkeypatch.setenv(SIZE_VARIABLE, "large")
    with pytest.raises(sj.InputError, match=f"{SIZE_VARIABLE} must be a size"):
        Entry.of("any")


def test_many_small_files_keep_to_the_size_and_seldom_list_the_folder(tmp_path, monkeypatch):
    scandir, listings = os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    for number in range(1200):
        entry = Entry(tmp_path / str(number), 100_000)
        entry._make_room(100)
        entry.file.write_bytes(bytes(100))
    assert len(listings) == 120
    assert 99_000 <= sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000


@pytest.mark.slow
def test_processes_share_the_cache_and_a_later_one_lowers_nothing(folder, spawn):
    racing = [spawn("-c", FIT.format(rows=80)) for _ in range(2)]
    first, second = (json.loads(process.communicate()[0]) for process in racing)
    assert first[1] or second[1]
    assert fitted(spawn, 80) == [first[0], []]
    assert fitted(spawn, 900)[1] == []


@pytest.mark.slow
def test_it_works_beside_jax_s_own_cache(folder, spawn, tmp_path):
    both = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": f"{tmp_path}/jax"}
    objective = fitted(spawn, 80, **both)[0]
    shutil.rmtree(folder)
    assert [fitted(spawn, 80, **both)[0] for _ in range(2)] == [objective] * 2


@pytest.mark.slow
def test_an_edit_to_the_package_never_meets_an_old_program(folder, spawn, tmp_path, monkeypatch):
    copy = shutil.copytree(source.PACKAGE, tmp_path / "softmax_jax")
    monkeypatch.chdir(tmp_path)
    value = """
import numpy as np, pathlib
from softmax_jax.core.penalty import Penalty
from softmax_jax.runtime.compilation import compiled
file = pathlib.Path("softmax_jax/core/penalty.py")
if "W * W) / 2" in file.read_text():  # The running code is the one from before this edit.
    file.write_text(file.read_text().replace("W * W) / 2", "W * W) / 1"))
print(compiled(Penalty.value)(Penalty(l2=2.0), np.float32([[1, 2]])))
"""
    assert [float(spawn("-c", value).communicate()[0]) for _ in range(3)] == [5, 10, 10]
    assert "W * W) / 1" in (copy / "core/penalty.py").read_text()


@pytest.mark.slow
def test_a_command_tells_apart_two_files_of_one_name(folder, spawn, tmp_path):
    X, y = classes()
    np.savez(tmp_path / "t.npz", X=X, y=y)
    objectives = []
    for factor in (1, 2):
        code = f"import softmax_jax as sj\ndef own(h, y): return {factor} * sj.cross_entropy(h, y)"
        (tmp_path / "own.py").write_text(code)
        options = "--loss", f"{tmp_path}/own.py:own", "--l2", 0.3 * factor, "--no-report"
        arguments = "fit", tmp_path / "t.npz", "--out", tmp_path / str(factor), "--json", *options
        found = spawn("-m", "softmax_jax", *arguments).communicate()[0]
        objectives.append(json.loads(found)["objective"])
    assert objectives == pytest.approx(sj.fit(X, y, l2=0.3).objective * np.array([1, 2]))
