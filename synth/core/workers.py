"""Determines how many CPU cores this process may use."""

import functools
import math
import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import cast

from synth.core.errors import UsageError

WORKER_LIMIT: ContextVar[int | None] = ContextVar("worker_limit", default=None)
"""The `workers` argument of the running command, for the stages that have no such parameter."""


def apply_worker_limit[**Parameters, Value](
    command: Callable[Parameters, Value],
) -> Callable[Parameters, Value]:
    """Return `command`, with `WORKER_LIMIT` set to its `workers` keyword for the duration of each call."""

    @functools.wraps(command)
    def call_command(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        """Call `command`. Without `workers`, it keeps the limit of the command that called it."""
        token = WORKER_LIMIT.set(cast("int | None", kwargs.get("workers")) or WORKER_LIMIT.get())
        try:
            return command(*args, **kwargs)
        finally:
            WORKER_LIMIT.reset(token)

    return call_command


def read_cpu_quota(cgroup_directory: Path = Path("/sys/fs/cgroup")) -> float:
    """Return the number of cores that the cgroup (v2 or v1) allows, or infinity if unlimited."""
    for file_names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (
                int(word) for name in file_names for word in (cgroup_directory / name).read_text().split()
            )
        except (OSError, ValueError):
            continue
        if quota > 0:
            return quota / period
    return math.inf


def resolve_worker_count(workers: int | None = None) -> int:
    """Return `workers`, or if it is None the running command's limit, or else the number of usable cores.

    Raise `UsageError` for a count below 1.
    """
    if workers is None:
        workers = WORKER_LIMIT.get()
    if workers is None:
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return math.ceil(min(core_count, read_cpu_quota()))
    if workers < 1:
        raise UsageError(f"workers must be at least 1, not {workers}")
    return workers
