"""However a command ends, it ends with a message and a status, and leaves nothing stuck."""

import socket
import types

import jax
import numpy as np
import psutil
import pytest

import softmax_jax as sj
from softmax_jax.runtime import addresses, cluster
from tests.samples import classes

# Each is a place where a KeyboardInterrupt would be lost, or would have to wait.
MOMENTS = {
    "a callback of the garbage collector": "gc.callbacks.append(interrupt); gc.collect()",
    "a weak reference's callback": "reference = weakref.ref(set(), interrupt)",
    "an import that hides its cause": "\n    ".join(
        ["try: interrupt()", "except BaseException: raise ImportError('initialization failed')"]
    ),
    "a long call into a library": (
        "threading.Timer(0.2, interrupt).start(); hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30)"
    ),
}
PREAMBLE = """
import gc, hashlib, os, signal, sys, threading, weakref
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(*_):
    os.kill(os.getpid(), signal.SIGINT)
    sum(range(1000))
"""


def assert_interrupted(process):
    errors = process.communicate(timeout=20)[1]
    assert (process.returncode, errors.strip()) == (
        130,
        "Interrupted. The same command resumes the run.",
    )


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_ends_a_command_during(moment, spawn):
    code = f"""{PREAMBLE}
from softmax_jax.cli import main, runner
def train(*_):
    {MOMENTS[moment]}
runner.train = train
main()
"""
    assert_interrupted(spawn("-c", code, "fit", "digits"))


def test_ctrl_c_ends_a_command_that_is_still_being_imported(spawn):
    code = f"""{PREAMBLE}
sys.addaudithook(lambda event, what: event == "import" and what[0] == "click" and interrupt())
from softmax_jax.cli import main
"""
    assert_interrupted(spawn("-c", code))


def test_importing_the_command_leaves_ctrl_c_alone(spawn):
    code = f"""{PREAMBLE}
import softmax_jax.cli
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert spawn("-c", code).communicate()[0] == "True\n"


@pytest.mark.slow
def test_broken_entries_of_the_program_cache_are_replaced(spawn, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    code = """
import jax, numpy
from softmax_jax.cli import runner
runner.start_jax()
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
for function in (jax.lax.sin, jax.lax.cos, jax.lax.exp):
    jax.jit(function)(numpy.ones(3))
print(sum(hits))
"""

    def hits():
        out, errors = spawn("-c", code, SOFTMAX_JAX_CACHE=str(tmp_path)).communicate()
        assert "Error" not in errors
        return int(out)

    def entry(name, kind):
        return next(tmp_path.glob(f"compiled/jit_{name}-*-{kind}"))

    assert hits() == 0
    entry("sin", "cache").write_bytes(entry("sin", "cache").read_bytes()[:50])
    entry("cos", "cache").write_bytes(b"")
    entry("exp", "atime").unlink()
    assert (hits(), hits()) == (1, 3)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(h, y:\n", "mine.py raised SyntaxError"),
        ("\nimport absent_module", "mine.py raised ModuleNotFoundError in line 2"),
        ("f = 3", "must be a function"),
        ("raise SystemExit(0)", "mine.py raised SystemExit"),
        ("def f(h, y):\n    return hh", "'hh' is not defined"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "gradcheck"])
def test_a_failing_file_of_the_user_s_is_bad_input(command, source, message, cli, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    np.savez("data.npz", **dict(zip("Xy", classes(), strict=True)))
    assert message in cli(command, "data.npz", "--loss", "mine.py:f", status=2).stderr


@pytest.fixture
def joined(monkeypatch):
    """What `connect` asks of JAX, which is not let to act on it."""
    asked = {}
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda address, *_, **more: asked.update(more, to=address)
    )
    return asked


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        ((":7000", 2, 0), "HOST:PORT"),
        (("127.0.0.1:70000", 2, 0), "HOST:PORT"),
        (("127.0.0.1:²", 2, 0), "HOST:PORT"),
        (("a..b:7000", 2, 1), "has no address"),
        (("127.0.0.1:7000", 0, 0), "processes= must be"),
        (("127.0.0.1:7000", 10**12, 0), "processes= must be"),
        (("127.0.0.1:7000", 2, 2), "process_id= must be"),
    ],
)
def test_a_bad_cluster_is_refused(arguments, message, joined):
    with pytest.raises(sj.InputError, match=message):
        sj.connect(*arguments)
    assert not joined


def test_a_port_in_use_is_refused(joined):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(sj.InputError, match="cannot listen"):
            sj.connect(address, 2, 0)


@pytest.fixture
def ubuntu(monkeypatch):
    """A pretended machine, node1, whose own name is 127.0.1.1. Its network addresses can change."""
    names, own = {"node1": "127.0.1.1", "node2": "10.0.0.2", "localhost": "127.0.0.1"}, ["10.0.0.1"]

    def interfaces():
        return {
            address: [types.SimpleNamespace(family=socket.AF_INET, address=address)]
            for address in ["127.0.0.1", *own]
        }

    monkeypatch.setattr(socket, "gethostname", lambda: "node1")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: [[[names.get(host, host)]]])
    monkeypatch.setattr(psutil, "net_if_addrs", interfaces)
    monkeypatch.setattr(addresses, "require_free", lambda address: None)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    return own


@pytest.mark.parametrize(
    ("host", "used"),
    [("node1", "10.0.0.1"), *((h, h) for h in ("node2", "localhost", "127.0.1.1", "10.0.0.1"))],
)
def test_the_coordinator_listens_where_its_peers_look(host, used, ubuntu, joined):
    sj.connect(f"{host}:7000", 2, 0)
    assert joined["to"] == joined["coordinator_bind_address"] == f"{used}:7000"
    assert joined["jax_enable_compilation_cache"] is False


def test_of_several_addresses_none_is_guessed(ubuntu, joined):
    ubuntu.append("172.17.0.1")
    with pytest.raises(sj.InputError, match=r"one of 10\.0\.0\.1, 172\.17\.0\.1"):
        sj.connect("node1:7000", 2, 0)


@pytest.mark.parametrize(("nodes", "used"), [("node[1-2]", "10.0.0.1"), ("node1", "node1")])
def test_under_slurm_the_route_to_another_host_decides(nodes, used, ubuntu, joined, monkeypatch):
    ubuntu.append("172.17.0.1")
    monkeypatch.setattr(addresses, "_address_towards", lambda host, _: {"node2": ubuntu[:1]}[host])
    step = {"JOB_ID": 0, "STEP_ID": 0, "PROCID": 0, "STEP_NUM_TASKS": 2, "STEP_NODELIST": nodes}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    sj.connect()
    assert joined["coordinator_bind_address"] == f"{used}:{cluster.SLURM_PORTS[0]}"


def test_the_route_to_loopback_starts_there():
    assert addresses._address_towards("127.0.0.1", 7000) == ["127.0.0.1"]


def test_processors_that_peers_cannot_reach_are_pointed_out(ubuntu, joined, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with pytest.warns(UserWarning, match="/etc/hosts"):
        sj.connect("node2:7000", 2, 1)
