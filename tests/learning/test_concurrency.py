from types import SimpleNamespace

import pytest

from synth.learning import concurrency

psutil = pytest.importorskip("psutil")


@pytest.mark.parametrize(
    ("gpu_gigabytes", "host_gigabytes", "core_count", "imgsz", "expected"),
    [
        (80, 120, 16, 640, 5),
        (80, 120, 16, 320, 10),
        (80, 12, 16, 320, 3),
        (15, 12, 2, 640, 1),
        (4, 120, 16, 640, 1),
        (0, 120, 32, 640, 3),
        (0, 120, 4, 640, 1),
    ],
)
def test_the_job_count_fits_memory_and_cores(
    monkeypatch, gpu_gigabytes, host_gigabytes, core_count, imgsz, expected
):
    monkeypatch.setattr(concurrency, "_get_free_gpu_bytes", lambda _: gpu_gigabytes * 1e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=host_gigabytes * 1e9))
    assert concurrency.choose_job_count(None, core_count, imgsz, 16) == expected


def test_free_gpu_memory_is_the_least_that_the_driver_reports(monkeypatch):
    pynvml = pytest.importorskip("pynvml")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda index: SimpleNamespace(free=(9, 7)[index]))
    assert [concurrency._get_free_gpu_bytes(device) for device in (None, "0", "cpu")] == [7, 7, 0]
