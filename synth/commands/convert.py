"""The `synth convert` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from synth.core.dataset import SPLITS, TRAIN, VAL
from synth.core.findings import Finding
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.versions import get_versions
from synth.core.workers import apply_worker_limit, resolve_worker_count
from synth.datasets import loading
from synth.datasets.folds import load_folds
from synth.datasets.inputs import list_input_paths
from synth.formats import parse_formats
from synth.learning.setup import is_mirroring_allowed
from synth.output import staging
from synth.output import writer as output
from synth.results.convert import ConvertResult


@apply_worker_limit
def convert(
    dataset: DatasetLike = ".",
    *,
    format: str | Sequence[str] = "yolo,csv",
    folds: int | None = None,
    out: PathLike = "converted",
    seed: int = 0,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> ConvertResult:
    """Copy a dataset to `out`, with its labels repaired and written in each requested format.

    Splits are preserved, and unsplit images go to train, unless `split`, `group` or `resplit` is passed.

    Args:
        format: Any of yolo, csv, coco, voc and rfdetr. The result's `losses` list what one can't hold.
        folds: Write this many cross-validation folds, as `compare` draws them, to fold-1, fold-2, ...
    """
    label_formats = parse_formats(format)
    workers = resolve_worker_count(workers)
    out = Path(out).expanduser()
    for path in list_input_paths(dataset):
        staging.check_destination(out, path, overwrite)
    if folds is None:
        sources = {
            "": loading.load_with_optional_split(dataset, options, seed=seed, out=out, progress=progress)
        }
    else:
        sources = {
            f"fold-{number}/": fold
            for number, fold in enumerate(load_folds(dataset, options, folds, seed), 1)
        }
    source = next(iter(sources.values()))
    if not (source.images.split == VAL).any() and not options.get("split"):
        message = "there is no val split, which training needs; --split 80/10/10 draws one"
        source = source.with_findings([Finding("note", "no-val-split", message)])
    required_bytes = len(sources) * output.estimate_image_bytes(source)
    with staging.stage_output(out, source, overwrite, required_bytes) as staging_directory:
        losses, image_counts, object_counts = [], {}, {}
        for prefix, part in sources.items():
            (staging_directory / prefix).mkdir(exist_ok=True)
            losses = output.write_dataset(part, staging_directory / prefix, label_formats, workers, progress)
            image_splits = np.maximum(part.images.split, TRAIN)  # Unsplit images are written to train.
            object_splits = image_splits[part.objects.image[part.get_counted_mask()]]
            for split in np.unique(image_splits).tolist():
                image_counts[prefix + SPLITS[split]] = int((image_splits == split).sum())
                object_counts[prefix + SPLITS[split]] = int((object_splits == split).sum())
        result = ConvertResult(
            out=out,
            source_format=source.source_format,
            formats=list(label_formats),
            classes=list(source.names),
            images=image_counts,
            objects=object_counts,
            mirror=is_mirroring_allowed(source),
            losses=losses,
            findings=list(source.findings),
            settings={"seed": seed, **({"folds": folds} if folds else {}), **options},
            versions=get_versions(),
        )
        # Training reads from a fold's own summary whether it may mirror.
        for prefix in {"", *sources}:
            output.write_summary(staging_directory / prefix, result)
    return result
