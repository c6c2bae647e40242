"""Ultralytics' validators and their loader, with fewer waits for the GPU and no repeated decoding."""

import math
from functools import partial
from typing import Any

import psutil
import torch
from filelock import FileLock
from ultralytics.data.build import build_dataloader
from ultralytics.models import yolo
from ultralytics.utils import nms

from synth.learning.jobs import Job
from synth.learning.training.image_cache import cache_images_within

_VALIDATORS = {
    "detect": yolo.detect.DetectionValidator,
    "segment": yolo.segment.SegmentationValidator,
    "obb": yolo.obb.OBBValidator,
    "pose": yolo.pose.PoseValidator,
}
_IMAGES_PER_WORKER = 500
_MAX_CACHE_FRACTION = 0.1  # of the available memory, over all concurrent jobs
_UntypedBase: Any = object

# On a busy machine NMS would time out, and skip the rest of the batch with only a log line.
nms.non_max_suppression = partial(nms.non_max_suppression, max_time_img=math.inf)


def lock_images(images_directory: str) -> FileLock:
    """Return the lock to hold while Ultralytics scans a directory: it writes a cache and rewrites JPEGs."""
    return FileLock(f"{images_directory}.lock")


def build_validation_loader(
    owner: Any, images_directory: str, batch_size: int, rank: int = -1, pass_count: int = 1
) -> Any:
    """Return a loader for `owner`, a trainer or validator, that will be iterated `pass_count` times."""
    with lock_images(images_directory):
        dataset = owner.build_dataset(images_directory, mode="val", batch=batch_size)
    if pass_count > 1:
        cache_images_within(dataset, owner.job["concurrent_jobs"], _MAX_CACHE_FRACTION)
    worker_count = min(owner.args.workers, owner.job["core_count"], len(dataset) // _IMAGES_PER_WORKER)
    loader = build_dataloader(dataset, batch_size, worker_count, shuffle=False, rank=rank, pin_memory=False)
    if loader.num_workers and psutil.LINUX:
        loader.multiprocessing_context = "fork"  # starts at once, and shares the image cache
    return loader


class _CpuMatchingMixin(_UntypedBase):
    """Matches detections to labels on the CPU: it is many small operations that each wait for the device."""

    job: Job
    device: Any

    def postprocess(self, preds: Any) -> Any:
        """Apply NMS, on the CPU if each of its waits for the GPU would also wait for other jobs."""
        if self.args.task == "detect" and self.job["concurrent_jobs"] > 1:
            preds = (preds[0] if isinstance(preds, list | tuple) else preds).float().cpu()
        return super().postprocess(preds)

    def update_metrics(self, preds: list[dict[str, Any]], batch: dict[str, Any]) -> None:
        """Move the detections and labels to the CPU, and match them there."""
        device = self.device
        self.device = torch.device("cpu")
        labels = {
            key: value.cpu() if torch.is_tensor(value) and key != "img" else value
            for key, value in batch.items()
        }
        self.match_batch([{key: value.cpu() for key, value in row.items()} for row in preds], labels)
        self.device = device

    def match_batch(self, detections: list[dict[str, Any]], batch: dict[str, Any]) -> None:
        """Add one batch of CPU tensors to Ultralytics' metrics."""
        super().update_metrics(detections, batch)


def create_validator_type(task: str, job: Job, *mixins: type) -> Any:
    """Return Ultralytics' validator class for `task`, with CPU matching and `mixins` mixed in."""
    return type("Validator", (*mixins, _CpuMatchingMixin, _VALIDATORS[task]), {"job": job})
