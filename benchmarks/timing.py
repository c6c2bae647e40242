"""Measure the time and memory of a subprocess.

Callers must use little memory, because a child's peak resident size starts at its parent's.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "YOLO_OFFLINE": "1",
}
# (maximum seconds per round, round count). A round runs each job once; short jobs are noisier.
ROUNDS_BY_SECONDS = ((2, 9), (12, 5), (100, 3))


@dataclass(frozen=True)
class Measurement:
    """The resource usage and output of one subprocess."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # Peak of the largest process, or of the process tree with `sample_memory`.
    stdout: str


def read_tree_pss(pid):
    """Return the proportional set size of process `pid` and its descendants, in kilobytes."""
    try:
        match = re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return int(match[1]) + sum(map(read_tree_pss, children.split()))


def measure_command(command, sample_memory=False, **environment):
    """Run `command` and return its `Measurement`, or exit if it fails. `sample_memory` slows it down."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=stdout, stderr=stderr, env=ENVIRONMENT | environment
        )
        peak_kilobytes = 0
        while sample_memory and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak_kilobytes = max(peak_kilobytes, read_tree_pss(process.pid))
            time.sleep(0.01)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(process.args)} failed:\n{stdout.read()[-2000:]}{stderr.read()[-2000:]}")
        megabytes = max(peak_kilobytes, usage.ru_maxrss) * 1024 / 1e6
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, megabytes, stdout.read())


@dataclass(frozen=True)
class Job:
    """A command that can be measured repeatedly from the same initial state."""

    command: list
    output_directory: Path  # Emptied before each run.
    input_directory: Path | None = None  # Read into the page cache before each run.
    environment: dict = field(default_factory=dict)

    def measure_run(self, sample_memory=False):
        """Warm the page cache, empty the output directory, and measure one run of the command."""
        if self.input_directory:
            read_command = ["find", f"{self.input_directory}/", "-type", "f", "-exec", "cat", "{}", "+"]
            subprocess.run(read_command, stdout=subprocess.DEVNULL, check=True)
        shutil.rmtree(self.output_directory, ignore_errors=True)
        self.output_directory.mkdir()
        cache_variables = dict.fromkeys(("XDG_CACHE_HOME", "YOLO_CONFIG_DIR"), str(self.output_directory))
        return measure_command(self.command, sample_memory, **cache_variables, **self.environment)


def measure_interleaved(jobs, use_cpu_time=False):
    """Return each job's median run. Runs are interleaved, so that machine load affects all jobs equally."""
    rounds = [[job.measure_run() for job in jobs]]
    round_seconds = sum(run.seconds for run in rounds[0])
    round_count = next((count for limit, count in ROUNDS_BY_SECONDS if round_seconds < limit), 1)
    rounds += [[job.measure_run() for job in jobs] for _ in range(round_count - 1)]
    if use_cpu_time:
        rounds = [[replace(run, seconds=run.cpu_seconds) for run in runs] for runs in rounds]
    return [sorted(runs, key=lambda run: run.seconds)[round_count // 2] for runs in zip(*rounds, strict=True)]
