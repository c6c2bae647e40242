"""Identifies an experiment's runs, and saves and loads their records in the `runs` directory."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import shapely
import xxhash

from synth.core.dataset import Dataset
from synth.core.files import compute_checksum
from synth.core.versions import VERSION
from synth.datasets.previous_splits import compute_image_checksums
from synth.experiments.arms import Arm
from synth.learning.evaluation.matches import Matches
from synth.learning.evaluation.metrics import SplitEvaluation
from synth.learning.jobs import TrainJob
from synth.results.scores import TrainingStatistics

RUNS_DIRECTORY = "runs"


@dataclass(frozen=True)
class PlannedRun:
    """Identifies one training run by its arm, model, seed, shared settings and synth version."""

    arm: Arm
    model: str
    seed: int
    shared_settings: dict[str, Any]  # settings common to all runs of the experiment
    release: str = VERSION

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Return everything that the run's result depends on. The keys are stored and hashed into `stem`."""
        weights_path = Path(self.model).expanduser()
        return {
            "definition": self.arm.to_definition(),
            "start": compute_checksum(str(weights_path)) if weights_path.is_file() else self.model,
            "seed": self.seed,
            "synth": self.release,
            **self.shared_settings,
        }

    @cached_property
    def stem(self) -> str:
        """Return the run's file name stem: the arm's name, the seed and a digest of `identity`.

        The digest keeps a run with other data or settings from being reused or overwritten.
        """
        digest = xxhash.xxh3_64_hexdigest(json.dumps([self.arm.name, self.identity], sort_keys=True).encode())
        slug = re.sub(r"[^A-Za-z0-9+]+", "-", self.arm.name).strip("-")[:60] or "arm"
        return f"{slug}-{self.seed}-{digest[:10]}"

    @property
    def fold(self) -> int:
        """Return the index of the run's cross-validation fold, or 0 without folds."""
        return self.seed % self.shared_settings.get("folds", 1)

    @property
    def file(self) -> str:
        """Return the path of the run's JSON record, relative to the output directory."""
        return f"{RUNS_DIRECTORY}/{self.stem}.json"

    def save_result(self, out: Path, job: TrainJob, outcome: dict[str, Any]) -> None:
        """Write the run's JSON record, and its matches and confusion matrices (.npz), under `out`."""
        record = {"arm": self.arm.name, "model": self.model, "settings": self.identity, "scores": {}}
        record["training"] = asdict(TrainingStatistics.from_outcome(outcome))
        arrays: dict[str, Any] = {}
        for split in job["splits"]:
            scoring = SplitEvaluation.from_npz(Path(job["directory"], f"{split}.npz"))
            record["scores"][split] = [scores.to_tuple() for scores in scoring.compute_class_scores()]  # type: ignore[index]
            arrays |= scoring.matches.to_compact().to_arrays(f"{split}_")
            arrays[f"{split}_confusion"] = scoring.confusion
        path = out / self.file
        path.parent.mkdir(exist_ok=True)
        np.savez_compressed(path.with_suffix(".npz"), **arrays)
        # The record is written last and atomically, because its existence marks the run as finished.
        temporary_path = path.with_suffix(".part")
        temporary_path.write_text(json.dumps(record) + "\n", "utf-8")
        temporary_path.replace(path)

    def load_result(self, out: Path, split: str) -> "FinishedRun | None":
        """Load the run's results on `split` from `out`. Return None if its files are missing or corrupt."""
        try:
            record = json.loads((out / self.file).read_bytes())
            with (out / self.file).with_suffix(".npz").open("rb") as file, np.load(file) as arrays:
                matches = Matches.from_arrays(arrays, f"{split}_")
                confusion = arrays[f"{split}_confusion"]
            return FinishedRun(
                self,
                TrainingStatistics.from_outcome(record["training"]),
                record["scores"][split],
                matches,
                confusion,
            )
        except (FileNotFoundError, EOFError, ValueError, KeyError, BadZipFile, zlib.error):
            return None


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """Holds a finished run's training statistics and its evaluation on one split."""

    plan: PlannedRun
    training: TrainingStatistics
    scores: list[list[float | None]]  # the values of each class's `Scores`
    matches: Matches
    confusion: np.ndarray

    @cached_property
    def ap(self) -> np.ndarray:
        """Return each class's AP50-95 in points, with shape (classes,). NaN means no labelled object."""
        return 100 * self.matches.compute_average_precision().mean(1)

    @cached_property
    def jackknife_ap(self) -> np.ndarray:
        """Return the leave-one-image-out estimates of each class's AP50-95, in points."""
        return 100 * self.matches.compute_jackknife_ap()


def load_stored_runs(plan: Sequence[PlannedRun], out: Path, split: str) -> dict[str, FinishedRun]:
    """Load the runs of `plan` that are already stored in `out`, and return them by stem.

    Training defaults change between releases, so all arms of one model and seed come from one release:
    another release's runs are reused only if it stored every one of those arms.
    """
    releases = set()
    for path in (out / RUNS_DIRECTORY).glob("*.json"):
        with suppress(ValueError, KeyError, TypeError):
            releases.add(str(json.loads(path.read_bytes())["settings"]["synth"]))
    paired_runs = defaultdict(list)
    for run in plan:
        paired_runs[run.model, run.seed].append(run)

    def load_release(runs: Sequence[PlannedRun], release: str) -> dict[str, FinishedRun]:
        """Return the results that `release` stored for any of `runs`, keyed by that run's `stem`."""
        results = {run.stem: replace(run, release=release).load_result(out, split) for run in runs}
        return {stem: result for stem, result in results.items() if result}

    stored_runs: dict[str, FinishedRun] = {}
    for runs in paired_runs.values():
        candidates = [
            load_release(runs, release) for release in (VERSION, *sorted(releases - {VERSION}, reverse=True))
        ]
        stored_runs |= next((results for results in candidates if len(results) == len(runs)), candidates[0])
    return stored_runs


def find_stored_precision(runs: Iterable[FinishedRun]) -> str | None:
    """Return the precision in which this release trained `runs`, so that a resumed experiment keeps it."""
    return next((run.training.precision for run in runs if run.plan.release == VERSION), None)


def compute_fingerprint(dataset: Dataset) -> str:
    """Return a hex digest of the dataset's image contents, labels and splits, independent of its path."""
    images, objects = dataset.images, dataset.objects
    image_checksums = compute_image_checksums(dataset)
    digest = xxhash.xxh3_128(json.dumps([dataset.names, dataset.task, image_checksums]).encode())
    points = (objects.box, objects.keypoints, shapely.get_coordinates(objects.polygon))
    # Rounded to 1/16 pixel, so that floating-point noise doesn't change the digest.
    quantized_points = [np.rint(16 * coordinates) for coordinates in points]
    for column in (images.split, objects.image, objects.cls, objects.crowd, *quantized_points):
        digest.update(column.astype("<i8").tobytes())
    return digest.hexdigest()
