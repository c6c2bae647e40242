"""Runs a job in a subprocess, which isolates Ultralytics' global state, its crashes and its memory."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.errors import MissingExtraError, SynthError, UsageError
from synth.core.options import PathLike
from synth.core.table import Array
from synth.core.workers import resolve_worker_count
from synth.learning.jobs import OUTCOME_FILE, PROGRESS_FILE, TIMM_PREFIX, EmbedJob, Job
from synth.learning.processes import kill_process_tree

LOG_FILE = "log.txt"
_LOG_LINES_SHOWN = 8
_POLL_SECONDS = 0.25
_DEFAULT_ENVIRONMENT = {
    # By default torch's idle threads spin, which makes a step ten times slower on a busy machine.
    "GOMP_SPINCOUNT": "5000",
    # glibc otherwise returns every large tensor to the kernel, and each step faults the pages in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
}
_FORCED_ENVIRONMENT = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "ALBUMENTATIONS_NO_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUTF8": "1",
}


class RunFailedError(SynthError):
    """One job crashed or was killed. Other jobs may still succeed."""


def require_trainer(feature: str, models: Sequence[str | None] = ()) -> None:
    """Raise MissingExtraError, naming `feature`, unless the libraries that `models` need are installed."""
    needs_timm = any(model and model.startswith(TIMM_PREFIX) for model in models)
    if not all(map(find_spec, ["ultralytics", "torch", *(["timm"] if needs_timm else [])])):
        raise MissingExtraError.from_feature(feature, "train")


def run_job(job: Job, on_poll: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """Run `job` in a subprocess and return its outcome.

    `on_poll` is called periodically, and cancels the job by raising. An error that any job with these
    settings would meet raises UsageError or SynthError; a crash raises RunFailedError.
    """
    directory = Path(job["directory"])
    (directory / "config").mkdir(parents=True, exist_ok=True)
    (directory / "job.json").write_text(json.dumps(job), "utf-8")
    environment = {
        **_DEFAULT_ENVIRONMENT,
        **{name: value for name, value in os.environ.items() if name != "ULTRALYTICS_API_KEY"},
        **_FORCED_ENVIRONMENT,
        "YOLO_CONFIG_DIR": str(directory / "config"),
        "OMP_NUM_THREADS": str(job["core_count"]),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with (
        (directory / LOG_FILE).open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "synth.learning.training", "job.json", str(os.getpid())],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            while process.returncode is None:
                try:
                    process.wait(_POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    on_poll()
        finally:
            if process.returncode is None:
                kill_process_tree(process.pid)
    if not (directory / OUTCOME_FILE).exists():
        lines = (directory / LOG_FILE).read_text("utf-8", "replace").strip().splitlines()[-_LOG_LINES_SHOWN:]
        raise RunFailedError("\n".join([f"Ultralytics stopped with status {process.returncode}:", *lines]))
    outcome = json.loads((directory / OUTCOME_FILE).read_text("utf-8"))
    if "error" in outcome:
        raise (UsageError if outcome["is_usage_error"] else SynthError)(outcome["error"])
    return outcome


def count_completed_steps(job: Job) -> int:
    """Return how many steps a training job has taken. Its progress file grows by one byte per step."""
    try:
        return Path(job["directory"], PROGRESS_FILE).stat().st_size
    except FileNotFoundError:
        return 0


def locate_model(model: PathLike) -> str:
    """Return a local file's absolute path, since jobs run in another directory, or else `model` itself."""
    path = Path(model).expanduser()
    return str(path.absolute()) if path.is_file() else os.fspath(model)


def embed_images(
    paths: Sequence[PathLike], model: PathLike = "yolov8n.pt", device: str | None = None
) -> Array:
    """Return the average-pooled output of the model's backbone for each image, as (images, channels)."""
    require_trainer("Embedding images with a YOLO backbone", [os.fspath(model)])
    with tempfile.TemporaryDirectory(prefix="synth-") as directory:
        job = EmbedJob(
            kind="embed",
            directory=directory,
            model=locate_model(model),
            device=device,
            core_count=resolve_worker_count(),
            concurrent_jobs=1,
            images=[os.path.abspath(path) for path in paths],
        )
        return np.load(run_job(job)["features"])
