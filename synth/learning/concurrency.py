"""Chooses how many training runs share a device, without importing torch."""

import os

# Conservative figures, since a run that exceeds GPU memory fails. YOLOv8x needs about 14 GB at batch 16 and
# 640 pixels, and a process holds about 1 GB of GPU memory before its first batch.
_GPU_BYTES_PER_BATCH_PIXEL = 14e9 / (16 * 640**2)
_GPU_BYTES_PER_PROCESS = 1e9
_HOST_BYTES_PER_JOB = 4e9
# A GPU run uses one core to launch kernels, and part of another to load images.
_CORES_PER_GPU_JOB = 1.5
# A small model's CPU step scales poorly beyond this many threads.
_CORES_PER_CPU_JOB = 8


def choose_job_count(device: str | None, core_count: int, imgsz: int, batch_size: int) -> int:
    """Return an estimate, at least 1, of how many runs fit on `device`, from the cores and free memory."""
    import psutil

    run_bytes = _GPU_BYTES_PER_BATCH_PIXEL * batch_size * imgsz**2
    free_host_bytes = psutil.virtual_memory().available
    if free_gpu_bytes := _get_free_gpu_bytes(device):
        limits = (
            core_count // _CORES_PER_GPU_JOB,
            free_host_bytes // _HOST_BYTES_PER_JOB,
            free_gpu_bytes // (_GPU_BYTES_PER_PROCESS + run_bytes),
        )
        return max(int(min(limits)), 1)
    # float32 activations take twice the memory of a GPU's.
    memory_limit = free_host_bytes // (_HOST_BYTES_PER_JOB + 2 * run_bytes)
    return max(int(min(core_count // _CORES_PER_CPU_JOB, memory_limit)), 1)


def _get_free_gpu_bytes(device: str | None) -> int:
    """Return the least free memory among the NVIDIA GPUs that `device` may mean, or 0 if there are none."""
    if device in ("cpu", "mps") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return min((pynvml.nvmlDeviceGetMemoryInfo(handle).free for handle in handles), default=0)
    except pynvml.NVMLError:
        return 0
