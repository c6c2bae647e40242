import math
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import synth
from synth.core import workers as workers_module
from synth.core.errors import UsageError
from tests.checks.builders import write_yolo_dataset

QUOTA, PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("files", "expected_quota"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({QUOTA: "400000\n", PERIOD: "100000\n"}, 4),
        ({QUOTA: "-1\n", PERIOD: "100000\n"}, math.inf),
        ({"cpu.max": ""}, math.inf),
        ({}, math.inf),
    ],
)
def test_cpu_quota_is_read_from_cgroup_files(tmp_path, files, expected_quota):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert workers_module.read_cpu_quota(tmp_path) == expected_quota


@pytest.mark.parametrize(("quota", "workers"), [(0.2, 1), (2.5, 3), (64, 8), (math.inf, 8)])
def test_default_worker_count_is_the_minimum_of_quota_and_affinity(monkeypatch, quota, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(workers_module, "read_cpu_quota", lambda: quota)
    assert workers_module.resolve_worker_count() == workers
    assert workers_module.resolve_worker_count(5) == 5


def test_zero_workers_is_rejected():
    with pytest.raises(UsageError, match="at least 1"):
        workers_module.resolve_worker_count(0)


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_governs_reading_and_decoding_until_the_command_returns(tmp_path, monkeypatch, workers):
    pool_sizes = []
    monkeypatch.setattr(
        "synth.core.parallel.ThreadPoolExecutor",
        lambda size: pool_sizes.append(size) or ThreadPoolExecutor(size),
    )
    dataset = write_yolo_dataset(tmp_path / "data", unsplit=20)
    synth.balance(dataset, target={"b": 6}, dry_run=True, workers=workers, slice=32)
    assert pool_sizes[0] == max(pool_sizes) == workers
    assert workers_module.WORKER_LIMIT.get() is None
