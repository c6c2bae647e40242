"""Settings, splits and scratch directories that `train`, `eval` and `compare` share."""

import itertools
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.dataset import SPLITS, TEST, TRAIN, VAL, Dataset
from synth.core.errors import DataError, OutputError, UsageError, format_unknown_name
from synth.core.mirroring import get_flippable_classes
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress
from synth.core.table import Array
from synth.datasets import loading
from synth.learning.strategies import parse_positive_number
from synth.output import writer as output
from synth.results.scores import ClassCounts

Assignments = Mapping[str, Any] | Sequence[str]
"""{"key": value} or ["key=value"]."""

NO_MIRROR = {"fliplr": 0.0, "flipud": 0.0}
_DEFAULT_MODELS = {"segment": "yolov8n-seg.pt", "obb": "yolov8n-obb.pt", "pose": "yolov8n-pose.pt"}
_FLAG_ARGUMENTS = ("model", "epochs", "imgsz", "batch", "device", "seed")
_MANAGED_ARGUMENTS = (
    "data", "task", "mode", "project", "name", "save_dir", "exist_ok", "resume", "time", "split", "cfg",
    "val", "save", "cache", "rect", "classes", "single_cls", "fraction",
)  # fmt: skip


def get_default_model(dataset: Dataset) -> str:
    """Return the YOLOv8n weights that suit the dataset's label type."""
    return _DEFAULT_MODELS.get(dataset.task, "yolov8n.pt")


def require_positive(**numbers: int | None) -> None:
    """Raise UsageError, naming the keyword, for any number below 1."""
    for name, value in numbers.items():
        if value is not None and value < 1:
            raise UsageError(f"{name} must be at least 1, not {value}")


def _parse_assignments(assignments: Assignments, flag: str) -> dict[str, Any]:
    """Return a mapping or NAME=VALUE strings as a dict. Errors name `flag`."""
    if isinstance(assignments, Mapping):
        return dict(assignments)
    pairs = {}
    for text in [assignments] if isinstance(assignments, str) else assignments:
        key, _, value = text.rpartition("=")
        if not key:
            raise UsageError(f"{flag} takes NAME=VALUE, not {text!r}")
        pairs[key] = value
    return pairs


def _parse_value(value: Any) -> Any:
    """Convert a string that spells a number, boolean, None or list to that value."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value.lower().replace("none", "null"))
        with suppress(ValueError):
            return float(value)
    return value


def parse_overrides(assignments: Assignments) -> dict[str, Any]:
    """Parse --set values into Ultralytics arguments, rejecting those that synth controls.

    >>> parse_overrides(["lr0=1e-3", "cos_lr=True", "optimizer=SGD", "freeze=[0, 1]"])
    {'lr0': 0.001, 'cos_lr': True, 'optimizer': 'SGD', 'freeze': [0, 1]}
    """
    overrides = {key: _parse_value(value) for key, value in _parse_assignments(assignments, "--set").items()}
    for key in overrides:
        if key in _FLAG_ARGUMENTS or key in _MANAGED_ARGUMENTS:
            reason = "it has its own flag" if key in _FLAG_ARGUMENTS else "synth manages it"
            raise UsageError(f"--set can't change {key}: {reason}")
    if isinstance(overrides.get("pretrained"), str):
        raise UsageError("--set can't name the starting weights; pass them as --model")
    return overrides


def parse_class_weights(assignments: Assignments, names: Sequence[str]) -> list[float] | None:
    """Return a loss weight for each class, 1 by default; None if `assignments` is empty.

    Raise `UsageError` for an unknown class, or a weight that is not positive.
    """
    weights = _parse_assignments(assignments, "--class-weight")
    for name in weights.keys() - set(names):
        raise UsageError(f"class weight: {format_unknown_name('class', name, names)}")
    values = [parse_positive_number(weights.get(name, 1), f"the weight of {name}") for name in names]
    return values if weights else None


def is_mirroring_allowed(dataset: Dataset) -> bool:
    """Return False if a mirror would falsify a label, or the dataset was balanced with --no-mirror."""
    return bool(get_flippable_classes(dataset).all())


def load_training_dataset(dataset: DatasetLike, options: SplitOptions, seed: int) -> Dataset:
    """Load a dataset with its synthetic images, and with its unsplit images in train.

    If it lacks a val split or `options` request splits, these are drawn, and the synthetic images are
    dropped.
    """
    loaded = loading.load_dataset(dataset, options)
    split = np.maximum(loaded.images.split, TRAIN)
    lacks_val = (split == TRAIN).any() and VAL not in split
    if lacks_val or any(map(options.get, ("split", "resplit", "splits_from"))):
        return loading.load_and_split(dataset, options, seed=seed)
    return replace(loaded, images=replace(loaded.images, split=split))


def require_objects(dataset: Dataset, split: int) -> None:
    """Raise DataError if `split` has no labelled objects."""
    if not dataset.count_objects(split).any():
        raise DataError(f"the {SPLITS[split]} split of {dataset.root} has no labelled objects")


def choose_scored_split(dataset: Dataset, score_on: str | None) -> tuple[int, list[str]]:
    """Return the split `score_on`, by default test if it has objects and else val, and a note if it is val.

    Raise `UsageError` for another name, and `DataError` if the split has no objects.
    """
    if score_on not in (None, "val", "test"):
        raise UsageError(format_unknown_name("split to score on", str(score_on), ("val", "test")))
    has_test = dataset.count_objects(TEST).any()
    split = TEST if score_on == "test" or (score_on is None and has_test) else VAL
    require_objects(dataset, split)
    reason = "Scored on val" if has_test else "There is no labelled test split, so this is scored on val"
    note = f"{reason}. A checkpoint that was picked on val scores a little high there."
    return split, [note] if split == VAL else []


def build_data_notes(dataset: Dataset, scored_counts: Array, split: int) -> list[str]:
    """Return notes on repairs, leaks and absent classes that affect the scores on `split`."""
    notes = [
        f"Note: {finding}."
        for finding in dataset.findings
        if finding.kind in ("own-output", "splits-drawn", "images-not-scored")
    ]
    if repairs := sum(finding.severity == "repair" for finding in dataset.findings):
        notes.append(f"Repairs made while reading: {repairs:,}. `synth validate` lists them.")
    if related := sum("--resplit redraws the splits" in finding.action for finding in dataset.findings):
        notes.append(
            f"Images with a near copy in another split, which flatters scores: {related:,}. "
            "`synth validate` lists them, and --resplit keeps them together."
        )
    if absent := [name for name, count in zip(dataset.names, scored_counts, strict=True) if not count]:
        notes.append(f"No {SPLITS[split]} objects, so n/a and left out of the means: {', '.join(absent)}.")
    return notes


def build_class_counts(
    dataset: Dataset, original_counts: Array, rare: Array, scored_counts: Array
) -> list[ClassCounts]:
    """Return each class's name, rarity, original train count and count in the scored split."""
    columns = (dataset.names, rare.tolist(), original_counts.tolist(), scored_counts.tolist())
    return [ClassCounts(*row) for row in zip(*columns, strict=True)]


def create_run_directory(out: PathLike | None, command: str) -> Path:
    """Create `out`, which must be absent or empty; by default the first free runs/COMMAND[-N]."""
    if out is not None:
        directory = Path(out).expanduser()
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise OutputError(f"{directory} exists and is not an empty directory. Choose another --out.")
        directory.mkdir(parents=True, exist_ok=True)
        return directory
    for number in itertools.count(1):
        directory = Path("runs", f"{command}-{number}" if number > 1 else command)
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            break
    return directory


@contextmanager
def create_scratch_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory in `directory`, which is removed too if it ends up empty."""
    try:
        with tempfile.TemporaryDirectory(prefix=".scratch-", dir=directory) as scratch:
            yield Path(scratch).resolve()
    finally:
        with suppress(OSError):
            directory.rmdir()


def stage_dataset(dataset: Dataset, directory: Path, progress: Progress) -> Path:
    """Copy the dataset to `directory` as YOLO, and return its data.yaml.

    Ultralytics needs a copy, because it writes caches and rewrites some JPEGs.
    """
    directory.mkdir()
    output.write_dataset(dataset, directory, ["yolo"], progress=progress)
    return directory / "data.yaml"


def get_train_directory(data: Path) -> str:
    """Return the train images' directory of the staged dataset whose data.yaml is `data`."""
    return str(data.parent / "images" / SPLITS[TRAIN])
