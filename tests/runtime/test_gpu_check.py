"""`make gpu-check` runs on a bare machine, ends in time, and hides no failure."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments.gpu_check import checks, supervisor
from softmax_jax.core.losses.builtin import LOSSES

ROOT = Path(__file__).parents[2]
# What a machine that has the usual numerical packages is likely to lack.
LACKING = (
    *("platformdirs", "bs4", "openpyxl", "pooch", "tensorflow_datasets", "importlib_resources"),
    *("beartype", "selenium", "tensorboardX", "skglm"),
)
SCRIPTED_JOBS = """
import os, sys, time
name, file = sys.argv[1:]
print('{"note": "begun"}', file=open(file, "a"), flush=True)
if name == "hangs":
    time.sleep(100)
if name == "raises":
    raise MemoryError("no room")
if name == "crashes":
    os._exit(11)
if name == "differs":
    print('{"passed": false}', file=open(file, "a"), flush=True)
"""


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """Every Python that is started fails to import the packages in `LACKING`."""
    for name in LACKING:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for name in ("SOFTMAX_JAX_CACHE", "SOFTMAX_JAX_TEST_DATA"):
        monkeypatch.delenv(name, raising=False)

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=500)

    assert python("-c", "import platformdirs").returncode == 1
    return python


@pytest.mark.slow
def test_it_runs_without_the_packages_that_it_does_not_need(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("OUT", str(tmp_path / "out"))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    ended = bare("-m", "experiments.gpu_check", "timed_sweep", "streamed", "standard_errors")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "no GPU" in ended.stdout
    (file,) = (tmp_path / "out").iterdir()
    results = json.loads(file.read_text())
    assert (results["passed"], results["device"]["name"]) == (True, "cpu")
    assert float(results["jobs"]["streamed"]["differences"]["trial_losses"]) > 0
    assert results["jobs"]["timed_sweep"]["plain_jax"]["validation_error"] < 0.5


@pytest.mark.slow
def test_the_tests_can_be_collected_without_them(bare, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Some of them bring a plugin.
    ended = bare("-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider")
    assert ended.returncode == 0, ended.stdout[-3000:] + ended.stderr


def test_a_job_that_fails_in_any_way_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "WORKER", ("-c", SCRIPTED_JOBS))
    monkeypatch.setattr(supervisor, "TIMING_SECONDS", 2)
    file = tmp_path / "results.json"
    assert not supervisor.supervise(["hangs"], ["raises", "crashes", "differs", "works"], file)
    jobs = json.loads(file.read_text())["jobs"]
    assert [name for name, job in jobs.items() if job["passed"]] == ["works"]
    assert "MemoryError: no room" in jobs["raises"]["error"]
    assert (jobs["hangs"]["note"], jobs["hangs"]["error"]) == ("begun", "It was ended after 2 s.")
    assert supervisor.supervise([], ["works"], file)


def test_no_job_outlasts_the_total(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "WORKER", ("-c", SCRIPTED_JOBS))
    monkeypatch.setattr(supervisor, "TOTAL_SECONDS", 2)
    file = tmp_path / "results.json"
    assert not supervisor.supervise(["hangs"], ["works"], file)
    jobs = json.loads(file.read_text())["jobs"]
    assert jobs["hangs"]["seconds"] < 10
    assert "No time was left" in jobs["works"]["error"]


@pytest.mark.parametrize(("error", "passes"), [(1e-7, True), (1e-4, False), (np.nan, False)])
def test_a_result_off_by_more_than_its_tolerance_fails(error, passes):
    def check(sample):
        return {"objective": 1 + (error if sample.dtype == "float32" else 0)}

    (findings,) = checks.compared(check, large=False)
    assert findings["passed"] == passes


def test_every_loss_is_checked():
    assert set(LOSSES) <= set(checks.CHECKS)
