"""Several processes find each other, share the rows, and resume after a kill."""

import contextlib
import json
import os
import re
import socket
import types

import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import softmax_jax as sj
from softmax_jax.runtime import addresses, cluster
from tests.runtime.samples import SWEEP, X, Y
from tests.samples import wait_for


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("solo", "solo"), ("a1,b[2-3]", "a1"), ("rack[1-2]-node[07,09-12],other", "rack1-node07")],
)
def test_slurm_s_first_host_coordinates(nodes, first, monkeypatch):
    for name, value in slurm_step(61_007, 1, nodes).items():
        monkeypatch.setenv(name, value)
    assert cluster._slurm_step() == (f"{first}:61007", 2, 1)


def slurm_step(port, process, nodes="127.0.0.1"):
    values = {"JOB_ID": 0, "STEP_ID": cluster.SLURM_PORTS.index(port), "PROCID": process}
    values |= {"STEP_NUM_TASKS": 2, "STEP_NODELIST": nodes}
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def free_port():
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX would connect the processes over this machine's outside address")
    for port in np.random.default_rng(os.getpid()).permutation(cluster.SLURM_PORTS).tolist():
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


@pytest.mark.slow
def test_two_processes_sweep_their_own_shards(plain, spawn, tmp_path):
    table = pd.DataFrame({"embedding": list(X), "label": Y})
    for part, rows in enumerate(np.array_split(np.arange(2003), 8)):
        table.iloc[rows].to_parquet(tmp_path / f"part-{part}.parquet")
    code = f"""
import json, sys, jax, softmax_jax as sj
sj.connect()
own = jax.process_index()
for data, held in (("digits", 0.1 + own / 10), (([[own], [2]], [0, 1]), None)):
    try:
        sj.fit(data, test_fraction=held)
    except sj.InputError as error:
        print(error)
data = sj.load(sys.argv[1], target="label")
swept = [t["train_loss"] for t in sj.sweep(data, **{SWEEP}).trials]
print(json.dumps([swept, data.X.file.any(axis=1).tolist()]))
"""
    port = free_port()
    both = [spawn("-c", code, tmp_path, JAX_PLATFORMS="cpu", **slurm_step(port, i)) for i in (0, 1)]
    for process, others in zip(both, (slice(1260, None), slice(750)), strict=True):
        out, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        swept, unpacked = json.loads(out.splitlines()[-1])
        np.testing.assert_allclose(swept, plain[1], rtol=1e-10)
        assert not any(unpacked[others])
        assert re.findall(r"differ in (\w+)", out) == ["test_fraction", "features"]


@pytest.mark.slow
def test_two_processes_survive_a_kill_by_resuming(npy, plain, spawn, tmp_path):
    code = """
import sys, time
from softmax_jax.cli import main
from softmax_jax.engine import programs
from softmax_jax.runs import checkpoints
from softmax_jax.runtime import placement
checkpoints.CHECKPOINT_SECONDS = 0
read, advance, pause = placement.read_rows, programs.advance, float(sys.argv.pop(1))
placement.read_rows = lambda X, r: print("read", r[0], len(r), file=sys.stderr) or read(X, r)
def slowly(job, run, until):
    print("from", run.state.iteration, file=sys.stderr)
    time.sleep(pause)
    return advance(job, run, until)
programs.advance = slowly
main()
"""

    def both(pause):
        command = ["fit", npy[0], "--labels", npy[1], "--solver", "gd", "--tol", 1e-9, "--json"]
        command += ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2]
        return [
            spawn("-c", code, pause, *command, "--device", "cpu", "--process-id", i, "--out", out)
            for i, out in enumerate((tmp_path / "host0", tmp_path / "host1"))
        ]

    first, second = both(0.5)
    wait_for(lambda: list(tmp_path.glob("host0/checkpoints/*.npz")) or first.poll() is not None)
    second.kill()
    assert first.wait(timeout=60) != 0

    (out, log), (silent, other_log) = (process.communicate(timeout=120) for process in both(0))
    assert out, log
    assert json.loads(out)["objective"] == pytest.approx(plain[0], rel=1e-8)
    assert "{" not in silent
    assert not (tmp_path / "host1").exists()
    assert [re.findall("read .*", text) for text in (log, other_log)] == [
        ["read 0 1002"],
        ["read 1002 1002"],
    ]
    assert "from 0" not in log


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
