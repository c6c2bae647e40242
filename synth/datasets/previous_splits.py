"""Finds the split that each image had in an earlier output, by content or else by path."""

from operator import itemgetter
from pathlib import Path

import numpy as np

from synth.core.dataset import SPLITS, TRAIN, UNSPLIT, Dataset, format_location
from synth.core.errors import UsageError
from synth.core.files import compute_checksum
from synth.core.options import PathLike
from synth.core.parallel import map_parallel
from synth.core.table import Array
from synth.datasets.merging import align_previous_paths
from synth.formats.discovery.archives import resolve_directory
from synth.formats.manifest import iter_manifest_entries
from synth.formats.window_names import format_group_token, parse_group_token, parse_source_path
from synth.output.checksums import read_file_records
from synth.output.staging import find_previous_output


def compute_image_checksums(dataset: Dataset) -> list[str]:
    """Return the hexadecimal checksum of each image file."""
    return map_parallel(compute_checksum, [f"{dataset.root}/{path}" for path in dataset.images.path])


def read_previous_splits(dataset: Dataset, out: PathLike) -> Array:
    """Return the (images,) split that each image has among the originals of the output at `out`.

    An image is matched by checksum, or else by path, and is `UNSPLIT` without a match. All are `UNSPLIT` if
    the output is missing or has only train images.
    """
    directory = find_previous_output(out)
    entries = [
        (entry["file"], entry["sources"][0], SPLITS.index(entry["split"]))
        for entry in iter_manifest_entries(directory)
        if entry["kind"] == "original"
    ]
    # An output that was never split, such as a plain conversion, does not constrain the splits.
    if all(split == TRAIN for _, _, split in entries):
        return np.full(len(dataset.images), UNSPLIT, np.int8)
    paths = dataset.images.path
    split_by_path = {path: split for _, path, split in entries}
    split_by_path |= {parse_source_path(path): split for path, split in split_by_path.items()}
    split_by_path = align_previous_paths(split_by_path, paths)
    records = read_file_records(directory) or {}
    split_by_checksum = {records[file].checksum: split for file, _, split in entries if file in records}
    # Windows have other checksums than their image, but name its checksum. In a divided group, train wins.
    split_by_token = {
        parse_group_token(path): split for _, path, split in sorted(entries, key=itemgetter(2), reverse=True)
    }
    splits = [
        split_by_checksum.get(
            checksum, split_by_path.get(path, split_by_token.get(format_group_token(checksum), UNSPLIT))
        )
        for path, checksum in zip(paths, compute_image_checksums(dataset), strict=True)
    ]
    return np.array(splits, np.int8)


def read_requested_splits(dataset: Dataset, splits_from: PathLike) -> Array:
    """Return `read_previous_splits` for `--splits-from`, or raise `UsageError` if it gives no split."""
    splits = read_previous_splits(dataset, resolve_directory(Path(splits_from).expanduser()))
    if (splits == UNSPLIT).all():
        raise UsageError(
            f"--splits-from {splits_from} must be an output of synth that has a val or test split, "
            f"and shares images with {format_location(dataset.location)}"
        )
    return splits
