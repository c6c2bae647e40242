"""Decide which images belong to a dataset, and assign each to a split."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.dataset import SPLITS, TEST, TRAIN, UNSPLIT, VAL
from synth.core.table import Array
from synth.formats.discovery.excluded_labels import apply_exclusion
from synth.formats.discovery.matching import IMAGE_DIRECTORY_NAMES
from synth.formats.discovery.split_lists import ImagesBySplit, read_image_list, read_split_lists
from synth.formats.discovery.split_names import infer_directory_split, infer_file_split, search_split_name
from synth.formats.discovery.tree import get_basename, get_directory
from synth.formats.reading import Labels, ReadContext, format_truncated_list
from synth.formats.yolo.config import YoloConfig

_BACKGROUND_DIRECTORY = re.compile(r"backgrounds?|negatives?|empty")
_SPLIT_PRIORITY = {UNSPLIT: 0, TRAIN: 1, TEST: 2, VAL: 3}  # an image in two splits stays in the higher one


def assign_label_files(context: ReadContext, images_by_file: dict[str, set[int]]) -> dict[int, str]:
    """Map each image index to the one file that supplies its labels, and report overlapping files.

    Of several files, val takes precedence, then test, then train. An overlap within one split is an error.
    """
    splits = {file: infer_file_split(file) for file in images_by_file}
    train_images = set().union(*(images for file, images in images_by_file.items() if splits[file] == TRAIN))
    file_by_image: dict[int, str] = {}

    def get_priority(file: str) -> int:
        """Return the priority of the file's split; the lowest for a val or test file that repeats train."""
        repeats_train = splits[file] > TRAIN and images_by_file[file] == train_images
        return -1 if repeats_train else _SPLIT_PRIORITY[splits[file]]

    for file in sorted(images_by_file, key=get_priority, reverse=True):
        overlaps = Counter(file_by_image[image] for image in images_by_file[file] if image in file_by_image)
        for other_file, count in overlaps.items():
            message = f"{count:,} of its images are also labelled in {other_file}"
            if splits[other_file] == splits[file]:
                context.report_error("competing-labels", f"{message}; name one of the two as DATASET", file)
            else:
                context.report_repair("image-in-two-splits", message, f"read from {other_file} alone", file)
        file_by_image |= {image: file for image in images_by_file[file] if image not in file_by_image}
    return file_by_image


class _DirectoryIndex:
    """Groups images by directory, so that a function of the directory is evaluated once for each.

    Masks have shape (image_count,).
    """

    def __init__(self, paths: list[str]) -> None:
        """Index the directories of the image `paths`."""
        indices: dict[str, int] = {}
        self.directory_of_image = np.array(
            [indices.setdefault(get_directory(path), len(indices)) for path in paths], int
        )
        self.directories = list(indices)

    def map_directories(self, function: Callable[[str], Any], dtype: Any = bool) -> Array:
        """Return `function(directory)` for each image."""
        values = np.array([function(directory) for directory in self.directories], dtype)
        return values[self.directory_of_image]

    def list_directories(self, mask: Array) -> list[str]:
        """Return the directories that contain an image selected by `mask`."""
        indices = np.flatnonzero(np.bincount(self.directory_of_image[mask]))
        return [self.directories[index] for index in indices]

    def select_descendants(self, *ancestors: str) -> Array:
        """Return a mask of the images at any depth under one of the `ancestors` directories."""
        prefixes = tuple("" if ancestor == "." else f"{ancestor}/" for ancestor in ancestors)
        return self.map_directories(lambda directory: f"{directory}/".startswith(prefixes))

    def select_across_splits(self, directories: list[str]) -> Array:
        """Return a mask of the images in `directories`, or in a directory that differs only in its split."""
        patterns = set(map(_replace_splits_with_wildcard, directories))
        return self.map_directories(lambda directory: _replace_splits_with_wildcard(directory) in patterns)

    def select_dataset_images(self, labelled_directories: list[str]) -> Array:
        """Return a mask of the labelled images and likely backgrounds, which excludes masks and plots."""
        roots = {root for directory in labelled_directories if (root := _find_image_root(directory))}
        is_background = self.map_directories(
            lambda directory: _BACKGROUND_DIRECTORY.fullmatch(get_basename(directory).lower()) is not None
        )
        return (
            self.select_across_splits(labelled_directories) | self.select_descendants(*roots) | is_background
        )


def resolve_layout(context: ReadContext, labels: Labels) -> tuple[Array, Array]:
    """Return a mask of the tree's images that belong to the dataset, and the split of each image.

    Both have shape (image_count,). data.yaml and split lists take precedence over the split that a label
    file states, which takes precedence over directory names.
    """
    paths = context.tree.images
    index = _DirectoryIndex(paths)
    is_labelled = _build_mask(labels.files, len(paths))
    labelled_directories = index.list_directories(is_labelled)
    # Words inside directory names count only if one of them is train: `test_tube/` alone is no test split.
    match_words = any(infer_directory_split(directory) == TRAIN for directory in labelled_directories)
    split = index.map_directories(lambda directory: infer_directory_split(directory, match_words), np.int8)
    for image, declared_split in labels.splits.items():
        if declared_split != UNSPLIT:
            split[image] = declared_split

    configured: ImagesBySplit = {}
    splits_with_list: set[int] = set()
    if context.config:
        configured, splits_with_list = _read_configured_splits(context, context.config, index)
    listed: ImagesBySplit = {}
    if not context.tree.is_synth_output:
        listed = read_split_lists(context, set(labels.files.values()), configured)
    declared = configured | listed
    splits_with_list |= set(listed)
    is_declared = _build_mask(set().union(*declared.values()), len(paths))
    if configured:
        # Beyond what data.yaml names, only parallel directories count: `test/images` beside `train/images`.
        is_candidate = index.select_across_splits(index.list_directories(is_declared)) & ~is_declared
        is_inferred = is_candidate & (split != UNSPLIT) & ~np.isin(split, list(declared))
        for directory in index.list_directories(is_inferred):
            message = f"the YAML file does not name {directory}"
            context.report_note("split-found", message, f"read as {SPLITS[infer_directory_split(directory)]}")
    elif context.tree.is_synth_output:
        is_candidate = is_inferred = index.select_descendants("images") & ~is_declared
    else:
        is_candidate = is_inferred = index.select_dataset_images(labelled_directories) & ~is_declared
    is_unlisted = is_candidate & bool(splits_with_list) & np.isin(split, [UNSPLIT, *splits_with_list])
    is_member = is_declared | np.where(is_unlisted, is_labelled, is_inferred)
    is_unlisted &= is_labelled & ~_build_mask(context.tree.excluded_images, len(paths))
    if is_unlisted.any():
        examples = _format_examples(paths, is_unlisted)
        message = f"{is_unlisted.sum():,} labelled images are in no split list: {examples}"
        context.report_note("images-unlisted", message, "kept, and given a split like any unsplit image")
        split[is_unlisted & (split == TRAIN)] = UNSPLIT
    _apply_declared_splits(context, declared, split)

    is_member &= is_labelled if labels.lists_backgrounds else ~_build_mask(labels.excluded_images, len(paths))
    is_excluded = apply_exclusion(context, labels, is_member, split)
    is_member &= ~is_excluded
    _report_coverage(context, is_member, is_labelled, is_excluded, split)
    present_splits = set(split[is_member].tolist())
    if present_splits in ({VAL}, {TEST}) and not (context.tree.is_synth_output or context.is_partial):
        message = f"every image is in {SPLITS[present_splits.pop()]}"
        context.report_note("only-one-split", message, "read as not yet split")
        split[:] = UNSPLIT
    return is_member, split


def _report_coverage(
    context: ReadContext, is_member: Array, is_labelled: Array, is_excluded: Array, split: Array
) -> None:
    """Report the images that are outside the dataset, and the splits that have no labelled image."""
    if (is_ignored := ~is_member & ~is_excluded).any():
        examples = _format_examples(context.tree.images, is_ignored)
        message = f"{is_ignored.sum():,} images are outside the labelled splits: {examples}"
        context.report_note("images-ignored", message, "left out")
    labelled_splits = set(split[is_member & is_labelled].tolist())
    for unlabelled_split in sorted(set(split[is_member].tolist()) - labelled_splits - {UNSPLIT}):
        message = f"no image in {SPLITS[unlabelled_split]} has labels"
        context.report_note("split-unlabelled", message, "kept as backgrounds")


def _find_image_root(directory: str) -> str:
    """Return the path up to its innermost component such as `images`, or an empty string if it has none."""
    while directory and get_basename(directory).lower() not in IMAGE_DIRECTORY_NAMES:
        directory = get_directory(directory)
    return directory


def _build_mask(indices: Iterable[int], length: int) -> Array:
    """Return a boolean array of shape (length,) that is true at `indices`."""
    mask = np.zeros(length, bool)
    mask[list(indices)] = True
    return mask


def _format_examples(paths: list[str], mask: Array) -> str:
    """Format the first few of the `paths` that `mask` selects, for a message."""
    return format_truncated_list([paths[image] for image in np.flatnonzero(mask).tolist()])


def _replace_splits_with_wildcard(directory: str) -> str:
    """Replace each path component that denotes a split with `*`."""
    return "/".join("*" if search_split_name(part) != UNSPLIT else part for part in directory.split("/"))


def _read_configured_splits(
    context: ReadContext, config: YoloConfig, index: _DirectoryIndex
) -> tuple[ImagesBySplit, set[int]]:
    """Return the images that data.yaml assigns to each split, and the splits that it defines by list file."""
    images_by_split: ImagesBySplit = defaultdict(set)
    splits_with_list = set()
    config_file = config.get_relative_path(context.tree.root)
    for entry in config.list_split_entries():
        images: set[int] = set()
        path = entry.resolved_path
        relative_path = Path(os.path.relpath(path, context.tree.root)).as_posix() if path else ""
        if relative_path.startswith("../") or relative_path in context.tree.excluded_paths:
            path = None
        if path and path.is_dir():
            images = set(np.flatnonzero(index.select_descendants(relative_path)).tolist())
        elif path and path.suffix.lower() == ".txt" and (images := read_image_list(context, relative_path)):
            splits_with_list.add(entry.split)
        setting = f"`{SPLITS[entry.split]}: {entry.raw_path}`"
        if not images:
            context.report_note("split-path", f"{setting} leads to no images", "ignored", config_file)
            continue
        if path != Path(os.path.normpath(config.path.parent / entry.raw_path)):
            message = f"{setting} was found at {relative_path}"
            context.report_note("split-path", message, "read from there", config_file)
        images_by_split[entry.split] |= images
    return dict(images_by_split), splits_with_list


def _apply_declared_splits(context: ReadContext, declared: ImagesBySplit, split: Array) -> None:
    """Write the `declared` splits into `split` in place. An overlap is reported; val wins, then test.

    A val or test split that contains all of train is ignored, with a note.
    """
    assigned: set[int] = set()
    for split_id in sorted(declared, key=_SPLIT_PRIORITY.__getitem__, reverse=True):
        images = declared[split_id]
        name = SPLITS[split_id]
        if split_id != TRAIN and images >= declared.get(TRAIN, {-1}):
            message = f"{name} holds all of train"
            context.report_note("split-repeats-train", message, f"read as having no {name} split")
            continue
        if overlap := sorted(images & assigned):
            examples = format_truncated_list([context.tree.images[image] for image in overlap])
            message = f"{len(overlap):,} {name} images are in another split too: {examples}"
            context.report_repair("image-in-two-splits", message, f"left out of {name}")
        split[list(images - assigned)] = split_id
        assigned |= images
