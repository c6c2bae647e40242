"""Groups related images, removes leaks from train, and reports the images that splits share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from synth.checks.frames import find_adjacent_frames
from synth.checks.groups import (
    group_augmented_copies,
    group_by_key,
    group_identical_files,
    group_windows,
    link_groups,
    merge_groupings,
)
from synth.checks.near_duplicates import NearDuplicateSearch
from synth.core.dataset import SPLITS, TRAIN, UNSPLIT, VAL, Dataset, Images
from synth.core.findings import Finding, Severity
from synth.core.table import Array
from synth.formats.manifest import Lineage

SPLIT_OVERLAP_KINDS = (
    "unlabelled-copy",
    *(f"splits-share-{relation}" for relation in ("copy", "siblings", "frames", "picture", "source")),
)
"""The kinds of finding that make val and test scores less reliable."""


class _Rule(NamedTuple):
    """How one kind of relation between two images is reported."""

    severity: Severity
    kind: str
    relation: str  # the message, up to the related image's path
    action: str


_EXCLUDED = "left out of train"
_KEPT = "kept as given; --resplit redraws the splits with related images together"

_COPY_LEAK = _Rule("repair", "train-leak", "identical to", _EXCLUDED)
_NEAR_DUPLICATE_LEAK = _Rule("repair", "train-leak", "a near-duplicate of", _EXCLUDED)
_SOURCE_LEAK = _Rule("repair", "train-leak", "made from", _EXCLUDED)
_UNSPLIT_LEAK = _Rule("repair", "train-leak", "in no split, and related to", _EXCLUDED)
_GROUP_LEAK = _Rule("repair", "train-leak", "related to", _EXCLUDED)
_UNLABELLED_TRAIN_COPY = _Rule("repair", "unlabelled-copy", "an unlabelled copy of", _EXCLUDED)
_UNLABELLED_HELD_OUT_COPY = _Rule(
    "note", "unlabelled-copy", "an unlabelled copy of", "kept as given; its objects count as false positives"
)
_SHARED_SOURCE = _Rule("note", "splits-share-source", "made from", "kept as given; move it back to train")
_SHARED_COPY = _Rule("note", "splits-share-copy", "identical to", _KEPT)
_SHARED_UPLOAD = _Rule("note", "splits-share-siblings", "exported from the same image as", _KEPT)
_SHARED_WINDOWS = _Rule("note", "splits-share-siblings", "sliced from the same or a related image as", _KEPT)
_SHARED_FRAMES = _Rule("note", "splits-share-frames", "in one run of near-identical images with", _KEPT)
_SHARED_NEAR_DUPLICATE = _Rule("note", "splits-share-picture", "a near-duplicate of", _KEPT)
_IDENTICAL_IMAGES = _Rule("note", "identical-images", "identical to", "kept in one split")


def check_leaks(dataset: Dataset, lineage: Lineage, thumbnails: Array) -> Dataset:
    """Return the dataset with group ids assigned, leaks removed from train, and other overlaps noted.

    `thumbnails` is the (images, 32, 32, 3) result of `decode_all_images`.
    """
    images = dataset.images
    all_rows = np.arange(len(dataset.images))
    is_original = ~lineage.is_generated
    is_held_out = images.split > TRAIN
    is_labelled = np.diff(dataset.object_offsets) > 0
    copy_ids = group_identical_files(dataset)
    window_ids = group_windows(dataset)
    upload_ids = group_augmented_copies(np.where(is_original, images.path, ""))
    search = NearDuplicateSearch(dataset, thumbnails)
    near_duplicate_ids = search.merge_groups(copy_ids, _find_group_member(copy_ids, is_original) == all_rows)
    group_ids = merge_groupings(
        group_by_key(images.group_id.tolist()), near_duplicate_ids, upload_ids, window_ids
    )
    is_representative = _find_group_member(copy_ids, is_original & is_labelled) == all_rows
    frame_pairs = find_adjacent_frames(dataset, thumbnails, is_representative.nonzero()[0], group_ids)
    group_ids = link_groups(group_ids, *frame_pairs)

    findings: list[Finding] = []
    is_dropped = np.zeros(len(images), bool)
    is_reported = np.zeros(len(images), bool)

    def add_findings(rule: _Rule, mask: Array, related_rows: Array) -> None:
        """Report each unreported image in `mask` that has a related row. A repair also drops it."""
        rows = np.flatnonzero(mask & (related_rows >= 0) & ~is_reported)
        is_reported[rows] = True
        is_dropped[rows] = rule.severity == "repair"
        findings.extend(_make_finding(rule, images, row, related_rows[row]) for row in rows.tolist())

    # An image is reported under the first rule that it matches.
    add_findings(_COPY_LEAK, ~is_held_out, _find_group_member(copy_ids, is_held_out))
    # A direct match is required, since a chain of near-duplicates can span a whole slow video.
    held_out_match = search.find_matches(is_original & ~is_held_out & ~is_reported, is_original & is_held_out)
    add_findings(_NEAR_DUPLICATE_LEAK, ~is_held_out, held_out_match)
    add_findings(_SOURCE_LEAK, ~is_held_out, _find_source(lineage, is_held_out))
    add_findings(_SHARED_SOURCE, is_held_out, _find_source(lineage, ~is_held_out))
    labelled_copy = _find_group_member(copy_ids, is_labelled)
    add_findings(_UNLABELLED_TRAIN_COPY, ~is_labelled & ~is_held_out, labelled_copy)
    add_findings(_UNLABELLED_HELD_OUT_COPY, ~is_labelled, labelled_copy)
    add_findings(_UNSPLIT_LEAK, images.split == UNSPLIT, _find_group_member(group_ids, is_held_out))
    is_kept_original = is_original & ~is_dropped
    for rule, grouping in (
        (_SHARED_COPY, copy_ids),
        (_SHARED_UPLOAD, upload_ids),
        (_SHARED_WINDOWS, window_ids),
        (_SHARED_NEAR_DUPLICATE, near_duplicate_ids),
        (_SHARED_FRAMES, group_ids),
    ):
        for split in (TRAIN, VAL):
            member_in_split = _find_group_member(grouping, (images.split == split) & is_kept_original)
            add_findings(rule, images.split > split, member_in_split)
    first_copy = _find_group_member(copy_ids, is_kept_original)
    add_findings(_IDENTICAL_IMAGES, is_original & (first_copy != all_rows), first_copy)

    grouped = replace(dataset, images=replace(images, group_id=group_ids)).with_findings(findings)
    return _drop_images(grouped, is_dropped)


def drop_train_leaks(dataset: Dataset, is_held_out: Array) -> Dataset:
    """Return the dataset without the train images that share a group with an image in `is_held_out`."""
    images = dataset.images
    held_out_member = _find_group_member(images.group_id, is_held_out)
    is_leak = (images.split == TRAIN) & (held_out_member >= 0)
    findings = [
        _make_finding(_GROUP_LEAK, images, int(row), held_out_member[row]) for row in np.flatnonzero(is_leak)
    ]
    return _drop_images(dataset, is_leak).with_findings(findings)


def _drop_images(dataset: Dataset, mask: Array) -> Dataset:
    """Return the dataset without the images in `mask`, with its groups renumbered from 0."""
    kept = dataset.select_images(~mask) if mask.any() else dataset
    group_ids = np.unique(kept.images.group_id, return_inverse=True)[1]
    return replace(kept, images=replace(kept.images, group_id=group_ids))


def _make_finding(rule: _Rule, images: Images, row: int, related_row: int) -> Finding:
    """Return the finding for image `row`, which names the related image and its split."""
    split = images.split[related_row]
    split_suffix = f" in {SPLITS[split]}" if split != UNSPLIT else ""
    message = f"{rule.relation} {images.path[related_row]}{split_suffix}"
    return Finding(rule.severity, rule.kind, message, file=images.path[row], action=rule.action)


def _find_group_member(groups: Array, mask: Array) -> Array:
    """Return, for each row, the first row of its group that is in `mask`, or -1 if there is none."""
    member = np.full(len(groups), len(groups))
    np.minimum.at(member, groups[mask], mask.nonzero()[0])
    return np.where(member < len(groups), member, -1)[groups]


def _find_source(lineage: Lineage, mask: Array) -> Array:
    """Return, for each generated image, its first source row that is in `mask`; otherwise -1."""
    source = np.full(len(lineage), -1)
    for row in lineage.is_generated.nonzero()[0].tolist():
        source[row] = next((source_row for source_row in lineage.sources[row] if mask[source_row]), -1)
    return source
