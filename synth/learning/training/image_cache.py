"""Keeps an Ultralytics dataset's decoded images in memory, where they fit."""

from typing import Any

import psutil


def cache_images_within(dataset: Any, process_count: int, max_memory_fraction: float) -> None:
    """Decode every image into memory, if `process_count` such caches fit in that fraction of free memory."""
    cache_bytes = dataset.channels * dataset.imgsz**2 * dataset.ni
    if cache_bytes * process_count < max_memory_fraction * psutil.virtual_memory().available:
        dataset.cache = "ram"
        dataset.cache_images()
