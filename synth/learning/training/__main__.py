"""The subprocess: `python -m synth.learning.training JOB.json PARENT_PID`."""

import json
import os
import re
import sys
import threading
from importlib import import_module
from pathlib import Path

from synth.core.errors import SynthError, UsageError
from synth.learning.jobs import OUTCOME_FILE
from synth.learning.processes import kill_process_tree, wait_for_exit

_MODULES = {"train": "trainer", "score": "scoring", "embed": "embedding"}
# The trainer overrides private methods, which change between releases. pyproject.toml has the same range.
_MIN_ULTRALYTICS, _UNSUPPORTED_ULTRALYTICS = (8, 4, 190), (8, 5)


def _exit_with_parent(parent_pid: int) -> None:
    """Kill this process and its workers once the parent has exited."""
    wait_for_exit(parent_pid)
    kill_process_tree(os.getpid())


def _check_ultralytics_version() -> None:
    """Raise SynthError if the installed Ultralytics is outside the supported range."""
    version = import_module("ultralytics").__version__
    if not _MIN_ULTRALYTICS <= tuple(map(int, re.findall(r"\d+", version))) < _UNSUPPORTED_ULTRALYTICS:
        lower, upper = (".".join(map(str, limit)) for limit in (_MIN_ULTRALYTICS, _UNSUPPORTED_ULTRALYTICS))
        raise SynthError(f"Ultralytics {version} is installed, but synth needs ultralytics>={lower},<{upper}")


def run_job_file(path: str) -> None:
    """Run the job in the JSON file at `path`, and write its outcome to the job's directory."""
    job = json.loads(Path(path).read_text("utf-8"))
    try:
        _check_ultralytics_version()
        import_module("synth.learning.training.environment").configure_ultralytics(job["core_count"])
        outcome = import_module(f"synth.learning.training.{_MODULES[job['kind']]}").execute_job(job)
    except SynthError as error:
        outcome = {"error": str(error), "is_usage_error": isinstance(error, UsageError)}
    Path(job["directory"], OUTCOME_FILE).write_text(json.dumps(outcome), "utf-8")


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=[int(sys.argv[2])], daemon=True).start()
    run_job_file(sys.argv[1])
    sys.stdout.flush()
    os._exit(0)  # tearing torch down takes a second or more
