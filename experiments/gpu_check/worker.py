"""python -m experiments.gpu_check.worker NAME FILE

Runs one job, and adds each of its findings to the file as a line of JSON as soon as it has it.
"""

import json
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import jax

from experiments.gpu_check.checks import CHECKS, compared
from experiments.gpu_check.timings import TIMINGS


def device_findings() -> Iterator[dict[str, Any]]:
    """The default device, and the software that drives it."""
    device = jax.devices()[0]
    note = f"Running on {device.device_kind}."
    if jax.default_backend() == "cpu":
        note = "JAX finds no GPU, so this runs small sizes on the processor and checks no card."
    versions = {name: version(name) for name in ("jax", "jaxlib", "optax", "numpy", "scipy")}
    yield {"name": device.device_kind, "platform": jax.default_backend(), "note": note}
    yield {"versions": {"python": platform.python_version(), **versions}}


def findings(name: str) -> Iterator[dict[str, Any]]:
    """Those of a job, at the size that suits the default device."""
    large = jax.default_backend() != "cpu"
    if name == "device":
        return device_findings()
    return TIMINGS[name](large) if name in TIMINGS else compared(CHECKS[name], large)


if __name__ == "__main__":
    with open(sys.argv[2], "a", encoding="utf-8") as file:
        for finding in findings(sys.argv[1]):
            print(json.dumps(finding), file=file, flush=True)
