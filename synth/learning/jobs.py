"""Job descriptions for the training subprocess. They are plain JSON, so they can go to another machine."""

import math
from typing import Any, Literal, TypedDict

TIMM_PREFIX = "timm/"
PROGRESS_FILE = "progress"
OUTCOME_FILE = "outcome.json"
# Ultralytics updates the learning rate once per epoch, so a step budget is divided into this many epochs.
_STEP_BUDGET_EPOCHS = 20
# On a GPU, validating and saving a checkpoint take longer than an epoch of a small dataset.
_MAX_CHECKPOINTS = 20


class Schedule(TypedDict):
    """The length and phases of a run. An epoch has a fixed step count, whatever the dataset's size."""

    steps: int
    steps_per_epoch: int  # the last epoch stops early when this doesn't divide `steps`
    warmup_epochs: float
    no_mosaic_epochs: int  # at the end of the run
    checkpoints: int  # evenly spaced validations, of which the best is kept


class Job(TypedDict):
    """The settings that every job has."""

    kind: Literal["train", "score", "embed"]
    directory: str  # the subprocess writes only here
    model: str
    device: str | None
    core_count: int
    concurrent_jobs: int  # on this machine, this one included


class EmbedJob(Job):
    """A job that computes one feature vector per image."""

    images: list[str]


class ScoreJob(Job):
    """A job that evaluates a trained model."""

    data: str  # the data.yaml of a scratch copy
    task: str  # the dataset's label type
    splits: list[str]  # each is scored into `directory/SPLIT.npz`
    imgsz: int | None  # None: the size that the model was trained at
    overrides: dict[str, Any]  # Ultralytics arguments


class TrainJob(ScoreJob):
    """A job that trains a model and then evaluates it."""

    train_images: str
    seed: int
    batch: int
    schedule: Schedule
    strategies: dict[str, float | None]
    class_weights: list[float] | None


def build_step_schedule(steps: int, checkpoints: int = _MAX_CHECKPOINTS) -> Schedule:
    """Return a schedule of exactly `steps` steps: the first 5% warm up, and the last 10% have no mosaic."""
    steps_per_epoch = math.ceil(steps / _STEP_BUDGET_EPOCHS)
    epochs = math.ceil(steps / steps_per_epoch)
    return Schedule(
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        warmup_epochs=1,
        no_mosaic_epochs=round(epochs / 10),
        checkpoints=min(checkpoints, epochs),
    )


def build_epoch_schedule(epochs: int, image_count: int, batch_size: int) -> Schedule:
    """Return Ultralytics' schedule, with the warm-up and no-mosaic phases limited to 10% of `epochs` each."""
    steps_per_epoch = math.ceil(image_count / batch_size)
    return Schedule(
        steps=epochs * steps_per_epoch,
        steps_per_epoch=steps_per_epoch,
        warmup_epochs=min(3, epochs / 10),
        no_mosaic_epochs=min(10, epochs // 10),
        checkpoints=min(epochs, _MAX_CHECKPOINTS),
    )


def count_epochs(schedule: Schedule) -> int:
    """Return the number of epochs in `schedule`, a partial last one included."""
    return math.ceil(schedule["steps"] / schedule["steps_per_epoch"])


def describe_model(model: str) -> str:
    """Return the name under which results show `model`.

    >>> describe_model("timm/resnet18")
    "timm/resnet18 (a stand-in: YOLOv8n's neck, head and loss on an ImageNet backbone)"
    """
    if model.startswith(TIMM_PREFIX):
        return f"{model} (a stand-in: YOLOv8n's neck, head and loss on an ImageNet backbone)"
    return f"{model} (random starting weights)" if model.endswith((".yaml", ".yml")) else model
