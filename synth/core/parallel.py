"""Applies a function to many items on a thread pool."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from synth.core.progress import Progress, ignore_progress
from synth.core.workers import WORKER_LIMIT, resolve_worker_count

_MAX_BATCH_SIZE = 64
_MIN_BATCHES_PER_WORKER = 16  # so that all workers finish at about the same time
_READER_THREADS = 4  # I/O-bound, so independent of the core count
_SERIAL_CHUNK_SIZE = 16
_THREADED_CHUNK_SIZE = 1024


def map_parallel[Item, Value](
    function: Callable[[Item], Value],
    items: Sequence[Item],
    workers: int | None = None,
    progress: Progress = ignore_progress,
    stage: str = "",
    max_batch_size: int = _MAX_BATCH_SIZE,
) -> list[Value]:
    """Return `function(item)` for every item, in input order, computed on `workers` threads.

    `progress` is called on the calling thread after each batch. An exception or Ctrl-C cancels the batches
    that have not started.
    """
    workers = resolve_worker_count(workers)
    batch_size = min(len(items) // (workers * _MIN_BATCHES_PER_WORKER) + 1, max_batch_size)
    batches = (items[start : start + batch_size] for start in range(0, len(items), batch_size))
    results: list[Value] = []
    pool = ThreadPoolExecutor(workers)
    try:
        for batch_results in pool.map(lambda batch: [function(item) for item in batch], batches):
            results += batch_results
            progress(stage, len(results), len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def map_over_files[Item, Value](read: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Return `read(item)` for every item, in input order, using threads only while reads are I/O-bound.

    Threads double the time for files in the page cache, so a serial chunk is timed before each threaded one.
    """
    thread_count = min(_READER_THREADS, WORKER_LIMIT.get() or _READER_THREADS)
    results: list[Value] = []
    while len(results) < len(items):
        wall_start = time.perf_counter()
        cpu_start = time.thread_time()
        results += map(read, items[len(results) : len(results) + _SERIAL_CHUNK_SIZE])
        if time.perf_counter() - wall_start > 2 * (time.thread_time() - cpu_start):
            results += map_parallel(
                read, items[len(results) : len(results) + _THREADED_CHUNK_SIZE], thread_count
            )
    return results
