"""python -m experiments.benchmarks [NAME ...]"""

import os
import platform
import sys
from importlib.metadata import version

import jax
import psutil

from experiments.benchmarks import pipeline, probe, real_data, scale, small_jobs, solvers, sweeps
from experiments.benchmarks.harness import Missing

MODULES = real_data, small_jobs, sweeps, solvers, pipeline, scale, probe
ALL = {benchmark.__name__: benchmark for module in MODULES for benchmark in module.BENCHMARKS}

# PyTorch and the commands that are timed need room on the GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(ALL)}.")
print(
    f"{jax.devices()[0].device_kind}, {psutil.cpu_count()} cores; Python "
    f"{platform.python_version()},",
    f"JAX {jax.__version__}, scikit-learn {version('scikit-learn')}",
)
for name in sys.argv[1:] or ALL:
    print(f"\n{name}: {ALL[name].__doc__}", flush=True)
    try:
        for line in ALL[name]():
            print(f"  {line}", flush=True)
    except Missing as reason:
        print(f"  skipped: {reason}")
    jax.clear_caches()
