"""Loads a model's weights or architecture. Weights that are missing are an error, never a random start."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from ultralytics.nn import tasks
from ultralytics.utils import downloads

from synth.core.errors import SynthError, UsageError
from synth.core.files import get_cache_directory
from synth.learning.jobs import TIMM_PREFIX
from synth.learning.training import stand_in

_LABEL_TYPES = {"segment": "polygons", "obb": "oriented boxes", "pose": "keypoints"}


@dataclass(frozen=True)
class LoadedModel:
    """A model's task and architecture, with whatever pretrained weights it has."""

    task: str
    architecture: dict[str, Any]
    weights: Any = None  # a whole model
    backbone: Any = None  # a timm model's pretrained backbone


def load_model(name: str, dataset_task: str | None) -> LoadedModel:
    """Return the model called `name`, which must suit the dataset's label type if `dataset_task` is set."""
    if name.startswith(TIMM_PREFIX):
        backbone = stand_in.load_pretrained_backbone(name)
        task = dataset_task or "detect"
        return LoadedModel(task, stand_in.build_architecture(name, backbone, task), backbone=backbone)
    weights = None
    if name.endswith((".yaml", ".yml")):
        try:
            architecture = tasks.yaml_model_load(name)
        except FileNotFoundError as error:
            raise UsageError(
                f"the model {name} is neither a file nor one of Ultralytics' architectures"
            ) from error
    else:
        path = _fetch_weights(name)
        try:
            weights = tasks.load_checkpoint(path)[0]
        except Exception as error:  # unpickling can raise anything
            raise SynthError(f"{path} can't be loaded as Ultralytics weights: {error}") from error
        architecture = weights.yaml
    task = tasks.guess_model_task(architecture)
    if task not in ("detect", *_LABEL_TYPES) or "rtdetr" in architecture["head"][-1][-2].lower():
        raise UsageError(f"{name} is not a YOLO model for boxes, polygons, oriented boxes or keypoints")
    if dataset_task and task not in ("detect", dataset_task):
        raise UsageError(f"{name} needs {_LABEL_TYPES[task]}, which this dataset doesn't have")
    return LoadedModel(task, architecture, weights)


def _fetch_weights(name: str) -> str:
    """Return the path of the weights `name`, downloading Ultralytics' own to the cache if needed."""
    if Path(name).is_file():
        return name
    asset = name if name.endswith(".pt") else f"{name}.pt"
    if asset not in downloads.GITHUB_ASSETS_NAMES:
        raise UsageError(f"the model {name} is not a file, one of Ultralytics' models, or timm/NAME")
    path = get_cache_directory() / "weights" / asset
    path.parent.mkdir(parents=True, exist_ok=True)
    reason = "the download wrote no file"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            # Fetched beside the cache, so that a broken download is never taken for the weights.
            partial = path.parent / "partial" / asset
            partial.unlink(missing_ok=True)
            try:
                downloads.attempt_download_asset(partial)
                partial.replace(path)
            except Exception as error:  # urllib's, curl's and Ultralytics' own
                reason = str(error)
    if not path.exists():
        raise SynthError(
            f"the weights {asset} can't be fetched ({reason}). Download them from "
            f"https://github.com/ultralytics/assets/releases, then pass the file as --model or put it in "
            f"{path.parent}. To start from random weights instead, use --model {path.stem}.yaml."
        )
    return str(path)
