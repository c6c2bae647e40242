"""Time synth, its peers and the I/O floor as whole processes, and print Markdown tables.

python -m benchmarks.speed DATASETS                      every row
python -m benchmarks.speed DATASETS 'target-*' png       some rows
python -m benchmarks.speed DATASETS --scale 0.1          smaller targets and generated inputs

DATASETS contains bccd, aquarium, chess, ingredients, football and facade. Requires Linux, uv, and about
8 GB in the temporary directory.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path

from benchmarks.environments import ensure_peer_environment
from benchmarks.rows import TABLES
from benchmarks.timing import Job, measure_command, measure_interleaved
from synth.core.workers import resolve_worker_count

PEERS_DIRECTORY = Path(__file__).with_name("peers")
SYNTH_EXECUTABLE = Path(sys.executable).with_name("synth")
FLOOR_COMMAND = [sys.executable, "-m", "benchmarks.floor"]
OUTPUT_NAMES = {"balance": "out", "convert": "out", "reduce": "out", "preview": "out.jpg"}
# Without these, glibc returns each large array to the system, and a peer takes a third longer.
MALLOC_VARIABLES = {"MALLOC_TRIM_THRESHOLD_": str(1 << 31), "MALLOC_MMAP_MAX_": "0"}
MAX_FLOOR_RATIO = 2.5
DEFAULT_MIN_SPEEDUP = 2
EXEMPT_FLOOR_RATIO = 1.3  # This close to the floor, `DEFAULT_MIN_SPEEDUP` does not apply.
MAX_MEGABYTES = 1000
COLUMNS = ("Row", "Command", "New images", "synth, s", "MB", "Floor, s", "Peers, s", "Misses")


class BenchmarkRunner:
    """Builds and measures the jobs of table rows inside one temporary directory."""

    def __init__(self, options, temporary_directory):
        """Store the parsed command-line `options`, and derive the working paths."""
        self.options = options
        self.temporary_directory = temporary_directory
        self.work_directory = temporary_directory / "work"
        self.output_directory = self.work_directory / "out"
        self.workers = resolve_worker_count()

    def ensure_dataset(self, name):
        """Return the directory of dataset `name`, generating it if it is not among the real datasets."""
        if (self.options.datasets / name).exists():
            return self.options.datasets / name
        directory = self.temporary_directory / name
        if not directory.exists():
            measure_command([sys.executable, "-m", "benchmarks.inputs", name, directory, self.options.scale])
        return directory

    def ensure_yolo_copy(self, name):
        """Return a copy of dataset `name` in the standard YOLO layout, the only one that the peers read."""
        directory = self.temporary_directory / f"{name}-yolo"
        if not directory.exists():
            source = self.ensure_dataset(name)
            measure_command([SYNTH_EXECUTABLE, "convert", source, "--format", "yolo", "--out", directory])
        return directory

    def build_synth_job(self, row):
        """Return the job that runs `row` through synth's command line or Python API."""
        dataset = row.dataset and self.ensure_dataset(row.dataset)
        arguments = [str(dataset)] if dataset else []
        if row.command == "demo":
            arguments = [str(self.output_directory)]
        settings = dict(row.settings)
        if row.command in OUTPUT_NAMES:
            settings["out"] = str(self.work_directory / OUTPUT_NAMES[row.command])
        if row.api:
            code = f"import synth; synth.{row.command}(*{arguments!r}, **{settings!r})"
            return Job([sys.executable, "-c", code], self.work_directory, dataset)
        return Job(
            [SYNTH_EXECUTABLE, row.command, *arguments, *to_flags(settings)], self.work_directory, dataset
        )

    def build_floor_job(self, row):
        """Return the job that does only the imports and image I/O of synth's last run of `row`."""
        if not row.dataset:
            imports = "click" if row.command != "demo" else "numpy, cv2"
            return Job([sys.executable, "-c", f"import {imports}"], self.work_directory)
        dataset = self.ensure_dataset(row.dataset)
        task_directory = self.temporary_directory / "floor"
        shutil.rmtree(task_directory, ignore_errors=True)
        measure_command(
            [*FLOOR_COMMAND, "prepare", row.command, dataset, self.output_directory, task_directory]
        )
        command = [*FLOOR_COMMAND, "run", task_directory, self.work_directory, self.workers]
        return Job(command, self.work_directory, dataset)

    def build_peer_jobs(self, row, peer, image_count):
        """Return the peer's job, plus a zero-image job for its startup time if it must be extrapolated."""
        python = ensure_peer_environment(peer.environment, self.options.peers)
        dataset = self.ensure_yolo_copy(row.dataset)
        command = [python, PEERS_DIRECTORY / peer.script, dataset, self.output_directory]
        if row.command != "balance":
            return [Job(command, self.work_directory, dataset)]
        settings = {key: row.settings[key] for key in ("target", "max_size") if key in row.settings}
        command += to_flags(settings | {"workers": self.workers})
        if not peer.same_image_count:
            return [Job(command, self.work_directory, dataset, MALLOC_VARIABLES)]
        counts = [peer.max_images, 0] if peer.max_images and image_count > peer.max_images else [image_count]
        return [
            Job([*command, "--images", count], self.work_directory, dataset, MALLOC_VARIABLES)
            for count in counts
        ]

    def measure_row(self, row):
        """Measure synth, the floor and the peers on `row`, and return its table cells."""
        if isinstance(target := row.settings.get("target"), int):
            row = replace(row, settings=row.settings | {"target": round(target * self.options.scale)})
        # An untimed run determines the memory peak, and what the floor and the peers must write.
        megabytes = self.build_synth_job(row).measure_run(sample_memory=True).megabytes
        summary_path = self.output_directory / "summary.json"
        summary = json.loads(summary_path.read_bytes()) if summary_path.exists() else {}
        image_count = summary.get("synthetic_images", 0)
        jobs = [self.build_synth_job(row), self.build_floor_job(row)]
        peers = () if self.options.no_peers else row.peers
        jobs_by_peer = {peer: self.build_peer_jobs(row, peer, image_count) for peer in peers}
        measurements = iter(measure_interleaved([*jobs, *chain(*jobs_by_peer.values())], self.options.cpu))
        synth_seconds = next(measurements).seconds
        floor_seconds = next(measurements).seconds

        missed_limits = []
        renders_images = image_count and row.settings["method"] != "duplicate"
        if renders_images and synth_seconds > MAX_FLOOR_RATIO * floor_seconds:
            missed_limits.append("floor")
        if megabytes > MAX_MEGABYTES:
            missed_limits.append("memory")
        peer_cells = []
        for peer, peer_jobs in jobs_by_peer.items():
            seconds, note = estimate_peer_seconds(peer, image_count, *(next(measurements) for _ in peer_jobs))
            peer_cells.append(f"{peer.title} {seconds:.1f} (**{seconds / synth_seconds:.1f}×**{note})")
            is_exempt = peer.min_speedup is None and synth_seconds <= EXEMPT_FLOOR_RATIO * floor_seconds
            if seconds < (peer.min_speedup or DEFAULT_MIN_SPEEDUP) * synth_seconds and not is_exempt:
                missed_limits.append(peer.title)
        return (
            row.name,
            format_command(row),
            f"{image_count:,}" if image_count else "",
            f"{synth_seconds:.2f}",
            f"{megabytes:.0f}",
            f"{floor_seconds:.2f} ({synth_seconds / floor_seconds:.1f}×)",
            "; ".join(peer_cells),
            ", ".join(missed_limits),
        )


def estimate_peer_seconds(peer, image_count, measurement, startup=None):
    """Return a peer's seconds, extrapolated to `image_count` if `startup` was measured, and a table note."""
    seconds = measurement.seconds
    if startup:
        seconds += (seconds - startup.seconds) * (image_count / peer.max_images - 1)
        return seconds, f", from {peer.max_images:,} images"
    if image_count and not peer.same_image_count:
        return seconds, f", {int(measurement.stdout):,} images"
    return seconds, ""


def format_command(row):
    """Return the command of `row` as Markdown, without the settings that most rows have in common."""
    settings = {key: value for key, value in row.settings.items() if value not in ("auto", "aerial")}
    command = " ".join([row.command, *filter(None, [row.dataset]), *to_flags(settings)])
    return f"`{command}` (API)" if row.api else f"`{command}`"


def to_flags(settings):
    """Convert keyword `settings` to command-line arguments."""
    pairs = ((f"--{key.replace('_', '-')}", value) for key, value in settings.items())
    return [
        argument for flag, value in pairs for argument in ([flag] if value is True else [flag, str(value)])
    ]


def main():
    """Measure the requested rows and print their tables."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("rows", nargs="*", default=["*"], help="names or patterns")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a busy machine")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--peers",
        type=Path,
        default=Path.home() / ".cache/synth/peers",
        help="the directory of the peers' virtual environments",
    )
    options = parser.parse_args()
    tables = {
        title: [row for row in rows if any(fnmatch(row.name, pattern) for pattern in options.rows)]
        for title, rows in TABLES.items()
    }
    if not any(tables.values()):
        row_names = ", ".join(row.name for rows in TABLES.values() for row in rows)
        parser.error(f"no row matches {options.rows}; the rows are {row_names}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = BenchmarkRunner(options, Path(temporary_directory))
        for title, rows in tables.items():
            if rows:
                print(f"\n### {title}\n\n| {' | '.join(COLUMNS)} |\n|---|---|--:|--:|--:|--:|---|---|")
            for row in rows:
                print(f"| {' | '.join(runner.measure_row(row))} |", flush=True)


if __name__ == "__main__":
    main()
