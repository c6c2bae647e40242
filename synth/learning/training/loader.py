"""The training data loader. Its batches are the same at any worker count."""

import random
import sys
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from ultralytics.data.dataset import YOLODataset

from synth.core.table import Array
from synth.learning.jobs import Schedule, count_epochs
from synth.learning.mosaic import LabelledImage, MosaicConfig, render_batch
from synth.learning.sampling import StepSampler
from synth.learning.training.image_cache import cache_images_within

Batch = dict[str, Any]
_MAX_CACHE_FRACTION = 0.25  # of the available memory, over all concurrent jobs
_PREFETCHED_BATCHES_PER_WORKER = 2


class SlotDataset(YOLODataset):
    """A dataset indexed by `slots`, so that a sampler's weights also reach mosaic and mixup partners."""

    slots: Array

    def count_objects(self) -> Array:
        """Return the object counts as (images, classes)."""
        classes = [label["cls"].ravel().astype(int) for label in self.labels]
        return np.array([np.bincount(row, minlength=self.data["nc"]) for row in classes])

    def fill_cache(self, process_count: int) -> None:
        """Decode every image into memory, if `process_count` such caches fit."""
        # In this mode mosaic doesn't favour recent images, so it draws alike with and without the cache.
        self.cache = "ram"
        cache_images_within(self, process_count, _MAX_CACHE_FRACTION)

    def __len__(self) -> int:
        return len(self.slots) if hasattr(self, "slots") else super().__len__()

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        """Return the image and labels in slot `index`."""
        return super().get_image_and_label(self.slots[index])


class _StepBatches:
    """Maps a step to its batch, through Ultralytics' own transforms."""

    def __init__(
        self, dataset: SlotDataset, sampler: StepSampler, arguments: Any, schedule: Schedule
    ) -> None:
        self.dataset, self.sampler = dataset, sampler
        mosaic_epochs = count_epochs(schedule) - arguments.close_mosaic
        self.mosaic_steps = mosaic_epochs * schedule["steps_per_epoch"]
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.rank = torch.distributed.get_rank() if is_distributed else 0
        self.world_size = torch.distributed.get_world_size() if is_distributed else 1
        self._prepare_transforms(arguments)

    def _prepare_transforms(self, arguments: Any) -> None:
        """Build the transforms with and without mosaic."""
        self.mosaic_transforms = self.dataset.build_transforms(copy(arguments))
        self.dataset.close_mosaic(copy(arguments))

    def __getitem__(self, step: int) -> Batch:
        # Ultralytics' transforms draw from the global generators.
        seed = int(self.sampler.create_generator(step, self.rank).integers(1 << 32))
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        dataset = self.dataset
        dataset.slots = self.sampler.get_slots(step)
        transforms = self.mosaic_transforms if step < self.mosaic_steps else dataset.transforms
        slots = self.sampler.draw_slots(step, self.rank, self.world_size)
        return dataset.collate_fn([transforms(dataset.get_image_and_label(slot)) for slot in slots])

    def iterate_steps(self, steps: range, worker_count: int) -> Generator[Batch, None, None]:
        """Yield the batches of `steps` from worker processes, or from this one if `worker_count` is 0."""
        # A forked worker starts at once and shares the image cache. Python 3.14 no longer forks by default.
        context = "fork" if worker_count and sys.platform == "linux" else None
        yield from torch.utils.data.DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            multiprocessing_context=context,
            pin_memory=torch.cuda.is_initialized(),
        )


class _FusedStepBatches(_StepBatches):
    """Maps a step to its batch, through `render_batch`."""

    def _prepare_transforms(self, arguments: Any) -> None:
        """Read the augmentation settings and convert the labels to arrays."""
        config = MosaicConfig.from_arguments(vars(arguments))
        assert config
        self.config = config
        self.labels = [np.hstack([label["cls"], label["bboxes"]]) for label in self.dataset.labels]

    def __getitem__(self, step: int) -> Batch:
        slots = self.sampler.get_slots(step)

        def load_slot(slot: int) -> LabelledImage:
            """Return the pixels and labels of the image in `slot`."""
            return self.dataset.load_image(slots[slot])[0], self.labels[slots[slot]]

        config = self.config if step < self.mosaic_steps else replace(self.config, mosaic=0, mixup=0)
        first_slots = self.sampler.draw_slots(step, self.rank, self.world_size)
        shape = (len(first_slots), config.imgsz, config.imgsz, 3)
        pixels = torch.empty(shape, dtype=torch.uint8)
        rng = self.sampler.create_generator(step, self.rank)
        labels = torch.from_numpy(
            render_batch(config, load_slot, len(slots), first_slots, rng, pixels.numpy())
        )
        return {
            "img": pixels.permute(0, 3, 1, 2),
            "batch_idx": labels[:, 0],
            "cls": labels[:, 1:2],
            "bboxes": labels[:, 2:],
        }

    def iterate_steps(self, steps: range, worker_count: int) -> Generator[Batch, None, None]:
        """Yield the batches of `steps` from threads, since OpenCV releases the GIL."""
        if not worker_count:
            yield from map(self.__getitem__, steps)
            return
        with ThreadPoolExecutor(worker_count) as pool:
            futures = (pool.submit(self.__getitem__, step) for step in steps)
            pending = deque(islice(futures, _PREFETCHED_BATCHES_PER_WORKER * worker_count))
            while pending:
                pending.extend(islice(futures, 1))
                yield pending.popleft().result()


def can_fuse_transforms(dataset: SlotDataset, arguments: Any) -> bool:
    """Return whether `render_batch` covers the dataset's labels and Ultralytics' `arguments`."""
    has_only_boxes = arguments.task == "detect" and not any(len(row["segments"]) for row in dataset.labels)
    # Ultralytics' plots of a batch need its file names.
    is_supported = has_only_boxes and dataset.channels == 3 and not arguments.plots
    return is_supported and MosaicConfig.from_arguments(vars(arguments)) is not None


class StepLoader:
    """Yields one epoch of the schedule per iteration. It has what Ultralytics' trainer reads of a loader."""

    drop_last = True  # every batch is full

    def __init__(
        self, dataset: SlotDataset, sampler: StepSampler, arguments: Any, schedule: Schedule
    ) -> None:
        batch_type = _FusedStepBatches if can_fuse_transforms(dataset, arguments) else _StepBatches
        batches = batch_type(dataset, sampler, arguments, schedule)
        self.dataset, self.sampler, self.num_workers = dataset, self, arguments.workers
        self.batch_size = sampler.batch_size // batches.world_size
        self._steps_per_epoch = schedule["steps_per_epoch"]
        self._batches = batches.iterate_steps(range(schedule["steps"]), arguments.workers)

    def __len__(self) -> int:
        return self._steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        return islice(self._batches, self._steps_per_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Do nothing: batches follow the step count. Ultralytics calls this on several GPUs."""

    def reset(self) -> None:
        """Do nothing: the step count also decides when mosaic ends."""

    def close(self) -> None:
        """Stop the workers."""
        self._batches.close()
