"""Records a training run's images inside its weights, so that `eval` never scores the train images.

A record maps the checksums of image files to splits. A .pt file is a zip archive, whose extra members PyTorch
ignores, so the record is one more member and follows the file when it is copied.
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np

from synth.core.dataset import SPLITS, TRAIN, UNSPLIT, Dataset, format_location
from synth.core.errors import DataError, UsageError
from synth.core.findings import Finding
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.table import Array
from synth.datasets import loading
from synth.datasets.previous_splits import compute_image_checksums, read_requested_splits
from synth.datasets.slicing import slice_dataset
from synth.datasets.splitting import resolve_split_ratios

SplitRecord = dict[str, int]

_MEMBER_NAME = "synth-splits.json"


def build_split_record(dataset: Dataset) -> SplitRecord:
    """Return the record of a dataset in which every image has a split."""
    return dict(zip(compute_image_checksums(dataset), dataset.images.split.tolist(), strict=True))


def write_split_record(weights: Path, record: SplitRecord, initial_weights: PathLike) -> None:
    """Add `record` to the file `weights`. The train images of `initial_weights` remain train images."""
    inherited = read_split_record(initial_weights)
    record = record | {checksum: split for checksum, split in inherited.items() if split == TRAIN}
    content = {
        name: [checksum for checksum, split in record.items() if split == split_id]
        for split_id, name in enumerate(SPLITS)
    }
    with ZipFile(weights, "a", ZIP_DEFLATED) as archive:
        # PyTorch requires all members to be in one directory.
        directory = next(iter(archive.namelist()), "archive").partition("/")[0]
        archive.writestr(f"{directory}/{_MEMBER_NAME}", json.dumps(content))


def read_split_record(weights: PathLike) -> SplitRecord:
    """Return the record in `weights`, which is empty for a model name or a file without one.

    Raise `DataError` if the record is damaged.
    """
    try:
        archive = ZipFile(Path(weights).expanduser())
    except (OSError, BadZipFile):
        return {}
    with archive:
        names = [name for name in archive.namelist() if name.endswith(f"/{_MEMBER_NAME}")]
        try:
            content = json.loads(archive.read(names[-1])) if names else {}
            return {checksum: SPLITS.index(name) for name in content for checksum in content[name]}
        except (BadZipFile, zlib.error, ValueError, TypeError) as error:
            raise DataError(f"{weights}: its record of training images is damaged: {error}") from error


def drop_trained_images(dataset: Dataset, weights: PathLike) -> Dataset:
    """Return the dataset without the val and test images that the initial `weights` were trained on."""
    if not (record := read_split_record(weights)):
        return dataset
    is_trained = np.array([record.get(checksum) == TRAIN for checksum in compute_image_checksums(dataset)])
    is_leak = is_trained & (dataset.images.split > TRAIN)
    message = f"{weights} was trained on {is_leak.sum():,} of the val and test images"
    finding = Finding("note", "images-not-scored", message, action="not scored")
    return dataset.select_images(~is_leak).with_findings([finding] if is_leak.any() else [])


def load_evaluation_dataset(dataset: DatasetLike, options: SplitOptions, weights: PathLike) -> Dataset:
    """Load a dataset whose val and test splits hold no image that `weights` is known to be trained on.

    No split is drawn. An image has the split of the weights' record, else that of `splits_from`, else its
    own. Raise `UsageError` if the requested splits are in none of those.
    """
    source = loading.read_valid_dataset(dataset, options)
    record = read_split_record(weights)
    known_splits = np.full_like(source.images.split, UNSPLIT)
    if splits_from := options.get("splits_from"):
        known_splits = read_requested_splits(source, splits_from)
    if record:
        checksums = compute_image_checksums(source)
        known_splits = np.array(list(map(record.get, checksums, known_splits.tolist())), np.int8)
    given_splits = np.maximum(source.images.split, TRAIN) * (not options.get("resplit"))
    is_known = known_splits != UNSPLIT
    needs_drawn_split = not (given_splits > TRAIN).any() or (
        options.get("split") and resolve_split_ratios(given_splits, options.get("split"))[TRAIN] < 1
    )
    if needs_drawn_split and not is_known.any():
        reason = "was trained on other files" if record else "has no record of its training images"
        raise UsageError(
            f"{weights} {reason}, so a split drawn from {format_location(source.location)} could hold images "
            "that it was trained on. Pass --splits-from with the synth output that it was trained on. "
            "For images that it has never seen, draw the splits with `synth convert --split`."
        )

    split = np.where(is_known, known_splits, given_splits).astype(np.int8)
    if (is_unverified := ~is_known & (split > TRAIN)).any() and TRAIN in known_splits:
        split[is_unverified & _find_related_images(source, known_splits == TRAIN)] = TRAIN
    messages = []
    if trained_count := int(((given_splits > TRAIN) & (split == TRAIN)).sum()):
        messages.append(
            f"{trained_count:,} val and test images are, or are related to, the model's train images"
        )
    if needs_drawn_split and (new_count := int((~is_known & (given_splits == TRAIN)).sum())):
        messages.append(f"{new_count:,} images were in no split when the model was trained")
    findings = [Finding("note", "images-not-scored", message, action="not scored") for message in messages]
    source = replace(source, images=replace(source.images, split=split)).with_findings(findings)
    if not (split > TRAIN).any():
        raise DataError(f"{format_location(source.location)} has no image that {weights} held out", findings)
    return slice_dataset(loading.assign_groups(source), options.get("slice"))


def _find_related_images(dataset: Dataset, mask: Array) -> Array:
    """Return an (images,) mask of the images that share a group with one in `mask`."""
    # Without splits, the check for leaks keeps the train images.
    unsplit = replace(dataset.images, split=np.full_like(dataset.images.split, UNSPLIT))
    grouped = loading.assign_groups(replace(dataset, images=unsplit)).images
    group_by_path = dict(zip(grouped.path, grouped.group_id.tolist(), strict=True))
    group_ids = np.array([group_by_path.get(path, -1) for path in dataset.images.path])
    return (group_ids >= 0) & np.isin(group_ids, group_ids[mask])
