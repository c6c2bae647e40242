"""Groups related images: identical files, pre-augmented copies and paths that match a pattern.

A grouping is an (n,) array of group ids. A group's id is the index of its first row.
"""

import os
import re
from collections.abc import Hashable, Iterable

import numpy as np

from synth.core.dataset import Dataset
from synth.core.errors import DataError, UsageError
from synth.core.files import READ_FLAGS, compute_checksum
from synth.core.parallel import map_over_files, map_parallel
from synth.core.table import Array
from synth.formats.window_names import format_group_token, parse_group_token

_ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]+[^/]*$")


def group_by_key(keys: Iterable[Hashable]) -> Array:
    """Return the grouping in which rows with equal keys share a group. A key of None matches nothing.

    >>> group_by_key(["a", None, "a", None]).tolist()
    [0, 1, 0, 3]
    """
    first_rows: dict[Hashable, int] = {}
    return np.array(
        [row if key is None else first_rows.setdefault(key, row) for row, key in enumerate(keys)], int
    )


def link_groups(group_ids: Array, rows: Array, linked_rows: Array) -> Array:
    """Return `group_ids` with the groups of `rows[i]` and `linked_rows[i]` merged, by vectorised union-find.

    >>> link_groups(np.arange(5), np.array([4, 3]), np.array([3, 1])).tolist()
    [0, 1, 2, 1, 1]
    """
    group_ids = group_ids.copy()
    while (is_unmerged := group_ids[rows] != group_ids[linked_rows]).any():
        rows, linked_rows = rows[is_unmerged], linked_rows[is_unmerged]
        roots = np.sort([group_ids[rows], group_ids[linked_rows]], axis=0)
        np.minimum.at(group_ids, roots[1], roots[0])
        while ((parent_ids := group_ids[group_ids]) != group_ids).any():
            group_ids = parent_ids
    return group_ids


def merge_groupings(group_ids: Array, *other_groupings: Array) -> Array:
    """Return the grouping in which rows share a group if any of the input groupings connects them."""
    for grouping in other_groupings:
        group_ids = link_groups(group_ids, np.arange(len(group_ids)), grouping)
    return group_ids


def group_identical_files(dataset: Dataset) -> Array:
    """Return the grouping of images by file content. Only possible duplicates are read in full."""
    images = dataset.images
    group_ids = np.arange(len(dataset.images))
    rows = np.flatnonzero(
        _is_duplicated(group_by_key(images.fingerprint.tolist())) | (0 in images.fingerprint)
    )
    paths = f"{dataset.root}{os.sep}" + images.path[rows]
    try:
        # Uncompressed files often agree in length and start, but rarely in the middle.
        is_candidate = _is_duplicated(group_by_key(map_over_files(_read_middle_bytes, paths.tolist())))
        rows = rows[is_candidate]
        group_ids[rows] = rows[group_by_key(map_parallel(compute_checksum, paths[is_candidate].tolist()))]
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}") from error
    return group_ids


def _read_middle_bytes(path: str) -> tuple[int, bytes]:
    """Return a file's size and the 64 bytes at its midpoint."""
    descriptor = os.open(path, READ_FLAGS)
    try:
        file_size = os.lseek(descriptor, 0, os.SEEK_END)
        os.lseek(descriptor, file_size // 2, os.SEEK_SET)
        return file_size, os.read(descriptor, 64)
    finally:
        os.close(descriptor)


def _is_duplicated(group_ids: Array) -> Array:
    """Return an (n,) mask of the rows whose group has more than one member."""
    return np.bincount(group_ids)[group_ids] > 1


def group_augmented_copies(paths: Array) -> Array:
    """Return the grouping of images that Roboflow exported from the same upload, by file name."""
    matches = (_ROBOFLOW_NAME.match(path.rpartition("/")[2]) if ".rf." in path else None for path in paths)
    return group_by_key(match and match[1] for match in matches)


def group_windows(dataset: Dataset) -> Array:
    """Return the grouping of sliced windows with each other, and with their unsliced image if present."""
    paths = dataset.images.path
    tokens = np.array(list(map(parse_group_token, paths)), object)
    if (is_window := tokens.astype(bool)).any():
        checksums = map_parallel(compute_checksum, [f"{dataset.root}/{path}" for path in paths[~is_window]])
        tokens[~is_window] = list(map(format_group_token, checksums))
    return group_by_key(tokens)


def group_by_regex(paths: Array, pattern: str) -> Array:
    """Return the grouping of paths by their match, or captured groups, of `pattern`.

    The file name is searched first, then the whole path. A pattern with a slash searches only the path. A
    path without a match is a group of its own. Raise `UsageError` if the pattern is invalid or matches no
    path.
    """
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise UsageError(f"--group {pattern!r} is not a regular expression: {error}") from error
    matches = [("/" not in pattern and search(path.rpartition("/")[2])) or search(path) for path in paths]
    if not any(matches):
        raise UsageError(f"--group {pattern!r} matches no image path, such as {paths[0]!r}")
    return group_by_key(match and (match.groups() or match[0]) for match in matches)
