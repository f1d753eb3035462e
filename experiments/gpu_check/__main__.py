"""python -m experiments.gpu_check [NAME ...] [--out FOLDER]"""

import argparse
import os
import sys
from pathlib import Path

from experiments.gpu_check.checks import CHECKS
from experiments.gpu_check.supervisor import supervise
from experiments.gpu_check.timings import TIMINGS

parser = argparse.ArgumentParser(prog="python -m experiments.gpu_check")
parser.add_argument("names", nargs="*", help=f"by default all: {', '.join([*TIMINGS, *CHECKS])}")
parser.add_argument("--out", type=Path, default=os.environ.get("OUT") or "runs/experiments")
arguments = parser.parse_args()
if unknown := set(arguments.names) - {*TIMINGS, *CHECKS}:
    parser.error(f"There is no job {unknown.pop()}. Choose from: {', '.join([*TIMINGS, *CHECKS])}.")
timings, checks = (
    [name for name in jobs if name in (arguments.names or jobs)] for jobs in (TIMINGS, CHECKS)
)
sys.exit(0 if supervise(timings, checks, arguments.out / "gpu_check.json") else 1)
