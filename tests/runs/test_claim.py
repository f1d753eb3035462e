"""A run folder belongs to one run, and to one process at a time."""

import json
import shutil

import filelock
import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.runs.claim import claimed
from tests.samples import classes

X, Y = classes()
GRID = {
    "lr": [0.03, 0.3, 1e4],
    "batch_size": 20,
    "l2": [0, 0.01],
    "seeds": 2,
    "epochs": 4,
    "test_fraction": 0.2,
    "report": False,
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return sj.sweep(X, Y, **GRID, out=tmp_path_factory.mktemp("finished")).folder


@pytest.fixture
def saved(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_other_settings_data_or_processes_never_touch_a_run(saved, tmp_path):
    before = {path: path.read_bytes() for path in saved.iterdir()}
    with pytest.raises(sj.InputError, match="differs in epochs"):
        sj.sweep(X, Y, **GRID | {"epochs": 5}, out=saved)
    with pytest.raises(sj.InputError, match="differs in data"):
        sj.sweep(X + 1e-9, Y, **GRID, out=saved)
    with filelock.FileLock(saved / ".lock"), pytest.raises(sj.InputError, match="Another process"):
        sj.sweep(X, Y, **GRID, out=saved)
    with pytest.raises(sj.InputError, match="not empty"):
        sj.sweep(X, Y, **GRID, out=tmp_path)
    assert {path: path.read_bytes() for path in saved.iterdir()} == before


@pytest.mark.slow
def test_an_edited_function_is_another_setting(tmp_path):
    sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.5, out=tmp_path / "own")
    sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.5, out=tmp_path / "own")
    with pytest.raises(sj.InputError, match="differs in code"):
        sj.sweep(X, Y, **GRID, schedule=lambda step, steps: 0.25, out=tmp_path / "own")


def test_files_are_versioned_and_hold_no_pickles(saved):
    with np.load(saved / "model.npz", allow_pickle=False) as arrays:
        assert json.loads(arrays["header"].tobytes())["format_version"] == 3
    run = json.loads((saved / "run.json").read_text())
    (saved / "run.json").write_text(json.dumps(run | {"format_version": 99}))
    with pytest.raises(sj.InputError, match="Upgrade"):
        sj.load_run(saved)
    np.savez(saved / "model.npz", header=np.array([object()], object))
    with pytest.raises(sj.InputError, match="Could not read"):
        sj.load_model(saved)


def test_bad_input_found_late_does_not_hold_the_folder(tmp_path):
    with pytest.raises(sj.InputError, match="label 7"):
        sj.cross_validate(X, Y, test=(X, Y + 7), out=tmp_path)
    assert not (tmp_path / "run.json").exists()


def test_a_folder_with_only_litter_counts_as_empty(tmp_path):
    run = {"kind": "fit", "settings": {}, "data": {"fingerprint": ""}, "versions": {}}
    litter = [tmp_path / name for name in (".DS_Store", "._plots", "Thumbs.db", "Desktop.ini")]
    for file in litter:
        file.touch()
    (tmp_path / ".env").touch()
    with pytest.raises(sj.InputError, match=r"it has \.env"), claimed(tmp_path, run):
        pass
    (tmp_path / ".env").unlink()
    with claimed(tmp_path, run):
        assert all(file.exists() for file in [*litter, tmp_path / "run.json"])
