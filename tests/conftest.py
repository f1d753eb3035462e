import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

# The test problems are tiny, so compiling is nearly all of their time. These settings are
# inherited by the other workers and by every command that a test starts.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(prefix="softmax-jax-tests-")
    os.environ["SOFTMAX_JAX_CACHE"] = CACHE.name
    # JAX's own cache goes by what a program computes, so it outlasts the run and most edits.
    KEPT = Path(__file__).parents[1] / ".pytest_cache" / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(KEPT))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # But see `optimised`.
    # The older code generator, in one piece, compiles the tests' own functions twice as fast.
    QUICK = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", QUICK)
    # Only a profiler or a dump reads the call stack that JAX would write beside each operation.
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Each core has a worker of its own, from which idle threads would take time as they spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PJRT_NPROC", "1")

gc.set_threshold(50_000)  # Tracing makes so many objects that collecting them would take minutes.

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The files beside this one have the longest tests, which at the end would idle other cores."""
    here = Path(__file__).parent
    items.sort(key=lambda item: item.path.parent != here)


@pytest.fixture(autouse=True)
def optimised(request):
    """Compile as for users, where rounding is the subject or where real data takes the time."""
    if not (request.node.get_closest_marker("optimised") or "shared" in request.fixturenames):
        yield
        return
    import jax

    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    with mock.patch.dict(os.environ, JAX_DISABLE_MOST_OPTIMIZATIONS="0"):
        yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def shared():
    if "SOFTMAX_JAX_TEST_DATA" not in os.environ:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("set SOFTMAX_JAX_TEST_DATA to the folder with mnist/ and tables/")
    return Path(os.environ["SOFTMAX_JAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference(shared):
    return json.loads((shared.parent / "reference.json").read_text())


@pytest.fixture
def monkeypatch(monkeypatch):
    """Once a test has patched the package, its names no longer say what a saved program does."""
    from softmax_jax.runtime import source

    patch = monkeypatch.setattr

    def patch_as_an_edit(*args, **kwargs):
        patch(source, "is_source_unchanged", lambda: False)
        patch(*args, **kwargs)

    monkeypatch.setattr = patch_as_an_edit
    return monkeypatch


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, in a fresh folder, and checks its exit status."""
    from softmax_jax.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result

    return run


@pytest.fixture
def spawn():
    """Starts Python in a process of its own, and ends it with the test."""
    started = []

    def start(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one whenever a program is lowered, or loaded from the disk."""
    import jax

    from softmax_jax.runtime.blas import prepare_lapack
    from softmax_jax.runtime.program_cache import Entry

    prepare_lapack()  # It lowers a function once in a process, whenever it is first needed.
    seen, load = [], Entry.load

    def listen(event, duration, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    def counted(entry):
        if found := load(entry):
            seen.append(entry)
        return found

    with mock.patch.object(Entry, "load", counted):
        jax.monitoring.register_event_duration_secs_listener(listen)
        yield seen
        jax.monitoring.unregister_event_duration_listener(listen)
