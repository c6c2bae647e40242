"""Runs Ultralytics' validation, and keeps the per-image matches that it would discard."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.utils.metrics import ConfusionMatrix

from synth.core.errors import SynthError, UsageError
from synth.learning.evaluation.matches import Matches
from synth.learning.evaluation.metrics import CONFUSION_CONFIDENCE, CONFUSION_IOU, SplitEvaluation
from synth.learning.jobs import ScoreJob
from synth.learning.training import environment
from synth.learning.training.models import load_model
from synth.learning.training.validation import build_validation_loader, create_validator_type

_SCORING_ARGUMENTS = ("conf", "iou", "max_det", "nms", "agnostic_nms", "augment")
_UntypedBase: Any = object


def map_class_indices(model_names: list[str], dataset_names: list[str]) -> list[int]:
    """Return the dataset's index for each of the model's classes, by name; -1 where the dataset lacks it.

    If one side has only numbers as names and the counts agree, the order is kept. Otherwise raise
    `SynthError` if no name is shared.
    """
    numbers = [str(index) for index in range(len(dataset_names))]
    is_unnamed = numbers in (model_names, dataset_names) and set(model_names) != set(dataset_names)
    if is_unnamed and len(model_names) == len(dataset_names):
        return list(range(len(dataset_names)))
    if not set(model_names) & set(dataset_names):
        raise SynthError(
            f"the model's classes ({', '.join(model_names)}) and the dataset's ({', '.join(dataset_names)}) "
            "share no name. Use --rename OLD=NEW to give the dataset the model's names."
        )
    return [dataset_names.index(name) if name in dataset_names else -1 for name in model_names]


class _RecordingMixin(_UntypedBase):
    """Mixed into a validator to record each image's matches in place of Ultralytics' metrics."""

    def get_dataloader(self, dataset_path: str, batch_size: int) -> Any:
        """Return the loader of the split to score."""
        return build_validation_loader(self, dataset_path, batch_size)

    def init_metrics(self, model: Any) -> None:
        """Map the model's classes to the dataset's, and start with empty records."""
        super().init_metrics(model)
        names = self.data["names"]
        self.class_indices = torch.tensor(map_class_indices(list(model.names.values()), list(names.values())))
        self.confusion = ConfusionMatrix(names=names)
        self.image_records: dict[str, tuple[Any, ...]] = {}

    def match_batch(self, detections: list[dict[str, Any]], batch: dict[str, Any]) -> None:
        """Record each image's detections of the dataset's classes."""
        for index, columns in enumerate(detections):
            columns["cls"] = self.class_indices[columns["cls"].long()].float()
            known_columns = {key: value[columns["cls"] >= 0] for key, value in columns.items()}
            self._record_image(known_columns, self._prepare_batch(index, batch))

    def _record_image(self, detections: dict[str, Any], labels: dict[str, Any]) -> None:
        """Store one image's object counts, and each detection's class, confidence and true positives."""
        true_positives = self._process_batch(detections, labels)
        self.confusion.process_batch(detections, labels, conf=CONFUSION_CONFIDENCE, iou_thres=CONFUSION_IOU)
        self.image_records[labels["im_file"]] = (
            np.bincount(labels["cls"].long().numpy(), minlength=self.data["nc"]),
            detections["cls"].long().numpy(),
            detections["conf"].float().numpy(),
            true_positives.get("tp_m", true_positives["tp"]),
        )

    def get_stats(self) -> dict[str, Any]:
        """Return no metrics: the caller computes them from the records."""
        return {}

    def print_results(self) -> None:
        """Print nothing: the caller reports the results."""

    def build_scoring(self) -> SplitEvaluation:
        """Return the recorded matches, with images in the order of their paths."""
        records = (self.image_records[path] for path in sorted(self.image_records))
        object_counts, *columns = zip(*records, strict=True)
        image_index = np.repeat(np.arange(len(object_counts)), [len(classes) for classes in columns[0]])
        classes, confidence, true_positives = map(np.concatenate, columns)
        order = np.lexsort((-confidence, classes))
        matches = Matches(np.array(object_counts), classes[order], image_index[order], true_positives[order])
        return SplitEvaluation(matches, confidence[order], self.confusion.matrix.T.astype(int))


def score_model(job: ScoreJob, weights: str) -> dict[str, Any]:
    """Score the checkpoint `weights` on the job's splits, save SPLIT.npz for each, and return the outcome."""
    source = load_model(weights, job["task"])
    if source.weights is None:
        raise UsageError(f"{weights} holds no trained detector; pass a .pt file, such as best.pt")
    device = environment.select_device(job["device"])
    imgsz = job["imgsz"] or source.weights.args["imgsz"]
    validator_type = create_validator_type(source.task, job, _RecordingMixin)
    for split in job["splits"]:
        arguments = {
            **{key: value for key, value in job["overrides"].items() if key in _SCORING_ARGUMENTS},
            "data": job["data"],
            "split": split,
            "imgsz": imgsz,
            "device": environment.resolve_device_name(job["device"]),
            "task": source.task,
            "mode": "val",
            "rect": True,
            "plots": False,
        }
        validator = validator_type(
            save_dir=Path(job["directory"]), args=environment.validate_arguments(arguments)
        )
        validator(model=source.weights)
        validator.build_scoring().save_npz(Path(job["directory"], f"{split}.npz"))
    scored = "masks" if source.task == "segment" else "boxes"
    return {"scored": scored, "imgsz": imgsz, **environment.describe_environment(device)}


def execute_job(job: ScoreJob) -> dict[str, Any]:
    """Score the job's model, and return the outcome."""
    return score_model(job, job["model"])
