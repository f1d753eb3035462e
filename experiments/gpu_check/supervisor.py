"""Gives each job a process and a time limit, so that one that crashes or hangs hides no other."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

# Whatever still runs after the first of these is ended. The others limit a single job.
TOTAL_SECONDS, DEVICE_SECONDS, TIMING_SECONDS, CHECK_SECONDS = 450, 40, 110, 180
MOST_PROCESSES = 8  # Checks are nearly all compiling, so they run side by side.
WORKER = ("-m", "experiments.gpu_check.worker")
ROOT = Path(__file__).parents[2]

Findings = dict[str, Any]


def supervise(timings: Sequence[str], checks: Sequence[str], file: Path) -> bool:
    """Run the jobs, and say whether all passed. The file is written again after each."""
    deadline = time.monotonic() + TOTAL_SECONDS

    def run(name: str, limit: float, **environment: str) -> Findings:
        return run_job(name, min(limit, deadline - time.monotonic()), environment)

    device = run("device", DEVICE_SECONDS)
    jobs = {name: {"passed": False, "error": "It has not ended."} for name in (*timings, *checks)}
    results = {"passed": False, "device": device, "jobs": jobs}

    def record(name: str, findings: Findings) -> None:
        jobs[name] = findings
        results["passed"] = all(job["passed"] for job in (device, *jobs.values()))
        file.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
        print(_summary(name, findings), flush=True)

    file.parent.mkdir(parents=True, exist_ok=True)
    print(device.get("note") or device["error"], flush=True)
    for name in timings:  # Each has the machine to itself, and compiles afresh.
        record(name, run(name, TIMING_SECONDS, JAX_ENABLE_COMPILATION_CACHE="false"))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_PROCESSES)) as pool:
        names = {pool.submit(run, name, CHECK_SECONDS): name for name in checks}
        for ended in as_completed(names):
            record(names[ended], ended.result())
    passed = sum(job["passed"] for job in jobs.values())
    print(f"{passed} of {len(jobs)} jobs passed. The results are in {file}.")
    return bool(results["passed"])


def run_job(name: str, seconds: float, environment: dict[str, str]) -> Findings:
    """What a job has found by the time that it ends or is ended."""
    if seconds <= 0:
        return {"passed": False, "error": "No time was left to start it."}
    began, error = time.monotonic(), None
    with tempfile.TemporaryDirectory() as folder:
        found = Path(folder, "findings.jsonl")
        found.touch()
        own = {"SOFTMAX_JAX_CACHE": folder, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        own["SOFTMAX_JAX_PROGRAM_CACHE"] = "off"  # So that a first call compiles.
        try:
            subprocess.run(
                [sys.executable, *WORKER, name, str(found)],
                cwd=ROOT,
                env=os.environ | own | environment,
                capture_output=True,
                timeout=seconds,
                check=True,
            )
        except subprocess.TimeoutExpired:
            error = f"It was ended after {seconds:.0f} s."
        except subprocess.CalledProcessError as failure:
            last_words = failure.stderr.decode(errors="replace")[-3000:].strip()
            error = f"It exited with the status {failure.returncode}.\n{last_words}"
        lines = found.read_text(encoding="utf-8").splitlines()
    findings: Findings = {"passed": error is None, "seconds": round(time.monotonic() - began, 1)}
    for line in lines:
        findings |= json.loads(line)
    return findings if error is None else findings | {"passed": False, "error": error}


def _summary(name: str, findings: Findings) -> str:
    details = {key: value for key, value in findings.items() if key not in ("passed", "seconds")}
    lines = [f"{name}: {'passed' if findings['passed'] else 'FAILED'}"]
    if not findings["passed"] or "differences" not in details:
        lines += [f"  {key}: {value}" for key, value in details.items()]
    return "\n".join(lines)
