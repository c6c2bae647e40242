"""Resolves `skip_source`: the images and objects that synthesis must not copy.

A reference is an image's path, or `PATH#INDEX` for one object, with the path and index of the manifest.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synth.core.dataset import Dataset
from synth.core.errors import UsageError
from synth.core.options import PathLike
from synth.core.table import Array, expand_ranges
from synth.datasets.slicing import is_sliced
from synth.formats.window_names import parse_source_path

SkipSource = PathLike | Sequence[PathLike]


def parse_source_references(skip_source: SkipSource) -> list[str]:
    """Return the unique references in `skip_source`, with each .json file replaced by the list in it.

    >>> parse_source_references(["a.jpg#2", "b.jpg", "a.jpg#2"])
    ['a.jpg#2', 'b.jpg']
    """
    values = [skip_source] if isinstance(skip_source, str | os.PathLike) else skip_source
    references = []
    for value in map(str, values):
        references += _read_references(value) if value.lower().endswith(".json") else [value]
    return list(dict.fromkeys(references))


def _read_references(path: str) -> list[str]:
    """Return the list of strings in the JSON file at `path`, or raise `UsageError`."""
    try:
        references = json.loads(Path(path).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"skip_source: can't read {path}: {error}") from error
    if not (isinstance(references, list) and all(isinstance(reference, str) for reference in references)):
        raise UsageError(f'skip_source: {path} must hold a list of strings, such as ["a.jpg#2", "b.jpg"]')
    return references


def find_skipped_sources(dataset: Dataset, references: Sequence[str]) -> tuple[Array, Array]:
    """Return the (images,) and (objects,) masks of `references`. Raise `UsageError` if one has no match."""
    is_skipped_image = np.zeros(len(dataset.images), bool)
    is_skipped_object = np.zeros(len(dataset.objects), bool)
    get_source_path = parse_source_path if is_sliced(dataset) else str
    rows_by_path: dict[str, list[int]] = {}
    for row, path in enumerate(dataset.images.path if references else ()):
        for key in {path, get_source_path(path)}:
            rows_by_path.setdefault(key, []).append(row)
    for reference in references:
        path, _, index = reference.rpartition("#")
        # Overlapping windows show the same object, so a reference to it in one window covers all of them.
        path = get_source_path(path)
        if reference in rows_by_path:
            is_skipped_image[rows_by_path[reference]] = True
        elif path in rows_by_path:
            image_rows, offsets = np.array(rows_by_path[path]), dataset.object_offsets
            _, rows = expand_ranges(offsets[image_rows], offsets[image_rows + 1])
            rows = rows[dataset.objects.index[rows].astype(str) == index]
            if not len(rows):
                raise UsageError(f"skip_source: {path} has no object with the index {index!r}")
            is_skipped_object[rows] = True
        else:
            raise UsageError(
                f"skip_source: {reference!r} matches no image. Expected PATH or PATH#INDEX, "
                f"with a path relative to the dataset, such as {dataset.images.path[0]!r}"
            )
    return is_skipped_image, is_skipped_object | is_skipped_image[dataset.objects.image]
