"""Time the report step of `balance`, and `preview`: python -m benchmarks.report DATASET..."""

import statistics
import subprocess
import sys
import tempfile
import time

RUN_COUNT = 3

# In a fresh process each time, because importing Jinja and compiling the templates are part of the cost.
_TIMED_BALANCE = """
import sys, time
from synth.commands import balance as module

write = module.write_balance_report

def write_timed(*arguments, **keywords):
    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    write(*arguments, **keywords)
    print(time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds)

module.write_balance_report = write_timed
print(module.balance(sys.argv[1], target=500, out=sys.argv[2], overwrite=True).report.stat().st_size)
"""


def run_python(*arguments):
    """Run a Python subprocess and return its standard output."""
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def measure_report(dataset, directory):
    """Return the report's wall seconds, CPU seconds and bytes, and the seconds of `preview`."""
    values = run_python("-c", _TIMED_BALANCE, dataset, f"{directory}/out").split()
    start_time = time.perf_counter()
    run_python("-m", "synth", "preview", dataset, "--target", "500", "--out", f"{directory}/sheet.jpg")
    return *map(float, values), time.perf_counter() - start_time


if __name__ == "__main__":
    for dataset in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            runs = [measure_report(dataset, directory) for _ in range(RUN_COUNT)]
        wall_seconds, cpu_seconds, report_bytes, preview_seconds = map(
            statistics.median, zip(*runs, strict=True)
        )
        print(
            f"{dataset}: report {wall_seconds:.3f} s ({cpu_seconds:.3f} s CPU), "
            f"{report_bytes / 1e3:.0f} kB; preview {preview_seconds:.1f} s"
        )
