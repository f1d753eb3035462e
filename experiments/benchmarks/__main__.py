"""python -m experiments.benchmarks [NAME ...]"""

import os
import sys

# The first two can hold OpenBLAS to an old kernel, which halves the peers' speed. The last would
# spare our first calls their compiling.
UNFAIR_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")


def main(names: list[str]) -> None:
    """Set up the environment, which subprocesses inherit, and only then load NumPy and JAX."""
    for name in UNFAIR_SETTINGS:
        os.environ.pop(name, None)
    # So would our own cache. A process that is timed with one gets a folder of its own.
    os.environ["SOFTMAX_JAX_PROGRAM_CACHE"] = "off"
    # PyTorch and the commands that are timed need room on the GPU too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from experiments.benchmarks.suite import run

    run(names)


if __name__ == "__main__":
    main(sys.argv[1:])
