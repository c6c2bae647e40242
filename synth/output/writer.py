"""Writes the files of an output directory: images, labels, the manifest and the summary."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth import formats as label_formats
from synth.checks import assert_valid
from synth.core.dataset import SPLITS, TRAIN, UNSPLIT, Dataset
from synth.core.errors import DataError
from synth.core.files import copy_file
from synth.core.findings import Finding
from synth.core.parallel import map_parallel
from synth.core.progress import Progress, ignore_progress
from synth.core.table import compute_offsets
from synth.core.workers import resolve_worker_count
from synth.formats.manifest import read_lineage, write_manifest
from synth.formats.settings import SUMMARY_FILE
from synth.results.base import Result

_MAX_SIZE_SAMPLES = 5_000
_SMALL_IMAGE_PIXELS = 256 * 256
# Characters that would hide a file, break a split list, act as a path separator or fail UTF-8 encoding.
_UNSAFE_CHARACTERS = re.compile(r"^[.\s]|[\x00-\x1f\x7f\x85\u2028\u2029\\\ud800-\udfff]")


def assign_output_paths(dataset: Dataset) -> Dataset:
    """Return the dataset with each image path set to images/SPLIT/NAME. Unsplit images go to train.

    A name changes only if it has unsafe characters, or if its stem, which names the label file, is in use.
    """
    split = np.where(dataset.images.split == UNSPLIT, TRAIN, dataset.images.split).astype(np.int8)
    requested_paths = [
        os.path.splitext(f"images/{SPLITS[split_id]}/{_UNSAFE_CHARACTERS.sub('_', path.rpartition('/')[2])}")
        for path, split_id in zip(dataset.images.path, split.tolist(), strict=True)
    ]
    # Some file systems ignore letter case and how accents are composed.
    keys = [unicodedata.normalize("NFC", stem).casefold() for stem, _ in requested_paths]
    reserved = set(keys)
    last_number: dict[str, int] = {}
    paths = np.empty(len(keys), object)
    for row, ((stem, suffix), key) in enumerate(zip(requested_paths, keys, strict=True)):
        number = last_number.get(key, 0) + 1
        while number > 1 and f"{key}_{number}" in reserved:
            number += 1
        last_number[key] = number
        paths[row] = f"{stem}_{number}{suffix}" if number > 1 else stem + suffix
    return replace(dataset, images=replace(dataset.images, path=paths, split=split))


def estimate_image_bytes(dataset: Dataset) -> int:
    """Return the total size of the image files in bytes, extrapolated from a sample if there are many."""
    paths = dataset.images.path
    sample = np.random.default_rng(0).permutation(paths)[:_MAX_SIZE_SAMPLES]
    sample_bytes = sum(os.stat(f"{dataset.root}/{path}").st_size for path in sample)
    return sample_bytes * len(paths) // max(len(sample), 1)


def copy_images(
    source: Dataset,
    output_dataset: Dataset,
    directory: Path,
    workers: int | None = None,
    progress: Progress = ignore_progress,
) -> None:
    """Copy each image of `source`, byte for byte, to the path that its row has in `output_dataset`."""
    for parent in {path.rpartition("/")[0] for path in output_dataset.images.path}:
        (directory / parent).mkdir(parents=True, exist_ok=True)

    def copy_image(paths: tuple[str, str]) -> None:
        """Copy one (source, output) pair of relative paths. An unreadable source raises `DataError`."""
        source_path = f"{source.root}/{paths[0]}"
        try:
            copy_file(source_path, f"{directory}/{paths[1]}")
        except OSError as error:
            if os.access(source_path, os.R_OK):
                raise
            raise DataError(f"{source_path}: {error.strerror}") from error

    pairs = list(zip(source.images.path, output_dataset.images.path, strict=True))
    map_parallel(copy_image, pairs, 1 if _has_small_images(source) else workers, progress, "Copying images")


def _has_small_images(dataset: Dataset) -> bool:
    """Return whether the mean image is so small that threading would cost more than it saves."""
    return bool(dataset.images.size.prod(axis=1).sum() < _SMALL_IMAGE_PIXELS * len(dataset.images))


def iter_original_entries(source: Dataset, output_dataset: Dataset) -> Iterator[dict[str, Any]]:
    """Yield a manifest entry for each copied image. One that synth generated earlier keeps its kind."""
    objects = source.objects[source.get_counted_mask()]
    starts = compute_offsets(objects.image, len(source.images)).tolist()
    label_indices = objects.index.tolist()
    kinds = read_lineage(source).kind
    for row, (path, file) in enumerate(zip(source.images.path, output_dataset.images.path, strict=True)):
        labels = label_indices[starts[row] : starts[row + 1]]
        yield {
            "file": file,
            "split": SPLITS[output_dataset.images.split[row]],
            "kind": kinds[row],
            "sources": [path],
            "layers": [],
            "objects": [{"source": path, "index": label, "visible": 1.0} for label in labels],
        }


def write_summary(directory: Path, result: Result) -> None:
    """Write `result` as summary.json in `directory`."""
    (directory / SUMMARY_FILE).write_bytes(result.to_json().encode() + b"\n")


def write_dataset(
    dataset: Dataset,
    directory: Path,
    formats: Sequence[str],
    workers: int | None = None,
    progress: Progress = ignore_progress,
) -> list[Finding]:
    """Write images, labels and the manifest, and return findings on what a format could not store."""
    output_dataset = assign_output_paths(dataset)
    with start_label_writer(
        output_dataset, iter_original_entries(dataset, output_dataset), directory, formats, workers
    ) as finish_labels:
        copy_images(dataset, output_dataset, directory, workers, progress)
        return finish_labels()


@contextmanager
def start_label_writer(
    output_dataset: Dataset,
    entries: Iterable[dict[str, Any]],
    directory: Path,
    formats: Sequence[str],
    workers: int | None,
) -> Iterator[Callable[[], list[Finding]]]:
    """Start writing the labels and the manifest, and yield a function that completes the write.

    The function returns the writers' findings. Where threading helps, the write runs in the background
    during the block; otherwise it runs when the function is called.
    """
    assert_valid(output_dataset)

    def write_label_files() -> list[Finding]:
        """Write the manifest and the labels, and return the writers' findings."""
        write_manifest(directory, entries)
        return label_formats.write_labels(output_dataset, directory, formats)

    if resolve_worker_count(workers) == 1 or _has_small_images(output_dataset):
        yield write_label_files
    else:
        with ThreadPoolExecutor(1) as executor:
            yield executor.submit(write_label_files).result
