"""All benchmarks by name, and the machine that they run on."""

import platform
import sys
from collections.abc import Sequence
from importlib.metadata import version

import jax
import psutil
from threadpoolctl import threadpool_info

from experiments.benchmarks import (
    pipeline,
    plain_jax,
    probe,
    real_data,
    scale,
    small_jobs,
    solvers,
    sweeps,
    waiting,
)
from experiments.benchmarks.harness import Missing, forget_compiled

MODULES = plain_jax, waiting, real_data, small_jobs, sweeps, solvers, pipeline, scale, probe
ALL = {benchmark.__name__: benchmark for module in MODULES for benchmark in module.BENCHMARKS}


def run(names: Sequence[str]) -> None:
    """Print the machine, and then the lines of these benchmarks or of all."""
    if unknown := set(names) - set(ALL):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(ALL)}.")
    print(
        f"{jax.devices()[0].device_kind}, {psutil.cpu_count()} cores; Python "
        f"{platform.python_version()}, JAX {jax.__version__}, scikit-learn "
        f"{version('scikit-learn')}"
    )
    for pool in threadpool_info():
        if pool["user_api"] == "blas":
            kernel = pool.get("architecture", "not reported")
            print(f"BLAS: {pool['internal_api']} {pool['version']}, kernel {kernel}")
    for name in names or ALL:
        print(f"\n{name}: {ALL[name].__doc__}", flush=True)
        try:
            for line in ALL[name]():
                print(f"  {line}", flush=True)
        except Missing as reason:
            print(f"  skipped: {reason}")
        forget_compiled()
