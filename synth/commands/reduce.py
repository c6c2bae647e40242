"""The `synth reduce` command."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from synth.balancing.balancer import find_rare_classes
from synth.core.dataset import TRAIN
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.versions import get_versions
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets import loading
from synth.datasets.inputs import format_input_paths
from synth.formats import parse_formats
from synth.learning.setup import is_mirroring_allowed
from synth.output import staging
from synth.output import writer as output
from synth.reduction.features import Features, get_features_name
from synth.reduction.methods import get_reduction_method
from synth.reduction.quotas import validate_keep_fraction
from synth.reduction.reducer import reduce_train_split
from synth.results.reduce import ReduceResult, StageDurations


@apply_worker_limit
def reduce(
    dataset: DatasetLike = ".",
    *,
    keep: float = 0.25,
    method: str = "mms",
    proportional: bool = False,
    features: Features = "quick",
    rare: Sequence[str] = (),
    format: str | Sequence[str] = "yolo,csv",
    out: PathLike = "reduced",
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> ReduceResult:
    """Write `dataset` with a smaller train split that still has every class. Val and test are unchanged.

    Args:
        keep: The fraction of train images to keep.
        method: srs, prd, clc, rkm, mms, des, phl, nrmd or fes.
        proportional: Keep the same fraction of each category, instead of rare classes' images first.
            An image's category is its rarest class.
        features: "quick", "yolo", YOLO weights (.pt), or precomputed: a vector per image path, an array
            with a row for each train image (or each image) sorted by path, or a .npz or .npy file of these.
        rare: The classes to keep first. By default, those with at most a quarter of the largest's objects.
        format: Any of yolo, csv, coco, voc and rfdetr.
    """
    start_time = time.perf_counter()
    validate_keep_fraction(keep)
    get_reduction_method(method)  # Raises for an unknown method, before the dataset is read.
    label_formats = parse_formats(format)
    workers = resolve_worker_count(workers)
    out = Path(out)
    source = loading.load_and_split(dataset, options, seed=seed, out=out, progress=progress)
    staging.check_destination(out, source, overwrite)
    reduced = reduce_train_split(
        source,
        find_rare_classes(source, rare),
        keep=keep,
        method=method,
        seed=seed,
        workers=workers,
        proportional=proportional,
        features=features,
        progress=progress,
    )
    with staging.stage_output(
        out, source, overwrite, output.estimate_image_bytes(reduced.dataset)
    ) as staging_directory:
        findings = output.write_dataset(reduced.dataset, staging_directory, label_formats, workers, progress)
        result = ReduceResult(
            out=out,
            method=method,
            images_before=int((source.images.split == TRAIN).sum()),
            images_after=int((reduced.dataset.images.split == TRAIN).sum()),
            classes=reduced.classes,
            epsilon=reduced.coverage.epsilon,
            mean_distance=reduced.coverage.mean,
            p95_distance=reduced.coverage.p95,
            seconds=StageDurations(
                features=reduced.feature_seconds,
                selection=reduced.selection_seconds,
                total=time.perf_counter() - start_time,
            ),
            mirror=is_mirroring_allowed(source),
            notes=reduced.notes,
            findings=(*source.findings, *findings),
            settings={
                "dataset": format_input_paths(dataset),
                "keep": keep,
                "method": method,
                "rare": rare,
                "proportional": proportional,
                "features": get_features_name(features),
                "format": ",".join(label_formats),
                "seed": seed,
                **options,
            },
            versions=get_versions(),
        )
        output.write_summary(staging_directory, result)
    return result
