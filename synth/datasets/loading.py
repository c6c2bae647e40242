"""Loads a dataset: reads it, edits classes, repairs labels, groups related images and assigns splits."""

from dataclasses import replace

import numpy as np

from synth.checks.classes import edit_classes, report_missing_classes
from synth.checks.groups import group_by_key, group_by_regex, merge_groupings
from synth.checks.leaks import check_leaks, drop_train_leaks
from synth.checks.outliers import report_outliers
from synth.checks.repairs import repair_labels
from synth.checks.thumbnails import decode_all_images
from synth.core.dataset import TEST, TRAIN, UNSPLIT, VAL, Dataset, format_location
from synth.core.errors import DataError, UsageError, format_unknown_name
from synth.core.findings import Finding
from synth.core.options import DatasetLike, PathLike, ReadOptions, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array, sort_unique
from synth.datasets.inputs import read_inputs
from synth.datasets.previous_splits import read_previous_splits, read_requested_splits
from synth.datasets.slicing import slice_dataset
from synth.datasets.splitting import draw_splits, parse_split_ratios, resolve_split_ratios
from synth.formats.manifest import read_lineage
from synth.results.findings import format_count


def load_dataset(dataset: DatasetLike, options: SplitOptions, *, originals_only: bool = False) -> Dataset:
    """Return the repaired dataset in its existing splits, or raise `DataError` with all of its errors.

    Related images are grouped, train leaks removed and the option `slice` applied. `originals_only` drops the
    images that synth generated.
    """
    loaded = read_valid_dataset(dataset, options)
    loaded = assign_groups(_drop_generated_images(loaded) if originals_only else loaded)
    return slice_dataset(loaded, options.get("slice"))


def load_and_split(
    dataset: DatasetLike,
    options: SplitOptions,
    *,
    seed: int,
    out: PathLike | None = None,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Return the repaired dataset without generated images, with every image assigned to a split.

    Images keep the split that they have in the output `splits_from`, or else in a previous one at `out`.
    Train leaks are removed, and the option `slice` is applied last. Raise `DataError` for errors in the
    dataset, or if it has only val and test images.
    """
    split_option = options.get("split")
    pattern = options.get("group")
    resplit = options.get("resplit", False)
    if split_option is not None:
        parse_split_ratios(split_option)
    if seed < 0:
        raise UsageError(f"the seed must be 0 or more, not {seed}")
    loaded = _drop_generated_images(read_valid_dataset(dataset, options))
    if resplit:
        unsplit = np.full_like(loaded.images.split, UNSPLIT)
        loaded = replace(loaded, images=replace(loaded.images, split=unsplit))
    loaded = assign_groups(loaded, progress=progress)
    images = loaded.images
    if not (images.split <= TRAIN).any():
        raise DataError(
            f"{format_location(loaded.location)} has val or test images only. "
            "--resplit draws all three splits from them."
        )
    ratios = resolve_split_ratios(images.split, split_option)
    if split_option is not None and ratios[TRAIN] == 1:
        message = "--split had no effect: the dataset has those splits, and --resplit redraws them"
        loaded = loaded.with_findings([Finding("note", "splits-given", message)])
    previous_splits = np.full_like(images.split, UNSPLIT)
    if splits_from := options.get("splits_from"):
        previous_splits = read_requested_splits(loaded, splits_from)
        if split_option is None and VAL in previous_splits and TEST not in previous_splits:
            ratios = ratios * [1, 1, 0] / ratios[:TEST].sum()
    elif out is not None and not resplit and ratios[TRAIN] < 1:
        previous_splits = read_previous_splits(loaded, out)
        previous_splits[ratios[previous_splits] == 0] = UNSPLIT
    group_ids = group_by_key(images.group_id.tolist())
    if pattern:
        groups = group_by_regex(images.path, pattern)
        loaded = loaded.with_findings(_check_groups(loaded, groups, previous_splits))
        group_ids = merge_groupings(group_ids, groups)
    loaded = draw_splits(loaded, ratios, group_ids=group_ids, previous_splits=previous_splits, seed=seed)
    # Images added or changed since the earlier output can link two images that it put in different splits.
    loaded = slice_dataset(drop_train_leaks(loaded, previous_splits > TRAIN), options.get("slice"))
    return loaded.with_findings([*report_missing_classes(loaded), *report_outliers(loaded)])


def load_with_optional_split(
    dataset: DatasetLike,
    options: SplitOptions,
    *,
    seed: int,
    out: PathLike | None = None,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Load the dataset, and draw splits only if `options` has a setting for drawing them."""
    if any(map(options.get, ("split", "group", "resplit", "splits_from"))):
        return load_and_split(dataset, options, seed=seed, out=out, progress=progress)
    return load_dataset(dataset, options)


def read_and_repair(dataset: DatasetLike, options: ReadOptions) -> Dataset:
    """Read the dataset, edit its classes and repair its labels. Label errors become findings.

    Raise `UsageError` for an unknown option, and `DataError` if nothing can be read.
    """
    for name in options.keys() - SplitOptions.__annotations__.keys():
        raise UsageError(format_unknown_name("option", name, SplitOptions.__annotations__))
    edited = edit_classes(
        read_inputs(dataset, options), options.get("rename", ()), options.get("drop_class", ())
    )
    return repair_labels(edited)


def assign_groups(
    dataset: Dataset, thumbnails: Array | None = None, progress: Progress = ignore_progress
) -> Dataset:
    """Return the dataset with group ids assigned, train leaks removed and background images noted.

    Without `thumbnails` from `decode_all_images`, the originals are decoded, which can raise `DataError`.
    """
    lineage = read_lineage(dataset)
    if thumbnails is None:
        thumbnails, decoding_findings = decode_all_images(dataset, progress, mask=~lineage.is_generated)
        dataset = dataset.with_findings(decoding_findings)
        _raise_for_errors(dataset)
    dataset = check_leaks(dataset, lineage, thumbnails)
    # A dataset that was loaded before already has these notes, so duplicates are removed.
    findings = tuple(dict.fromkeys([*dataset.findings, *_report_backgrounds(dataset)]))
    return replace(dataset, findings=findings)


def drop_invalid_images(dataset: Dataset) -> Dataset:
    """Drop each image that an error finding names, and turn that finding into a repair."""
    invalid_paths = {
        finding.image for finding in dataset.findings if finding.severity == "error" and finding.image
    }
    findings = tuple(
        replace(finding, severity="repair", action="image left out")
        if finding.severity == "error" and finding.image
        else finding
        for finding in dataset.findings
    )
    is_valid = np.array([path not in invalid_paths for path in dataset.images.path], bool)
    return replace(dataset.select_images(is_valid), findings=findings)


def read_valid_dataset(dataset: DatasetLike, options: ReadOptions) -> Dataset:
    """Return the repaired dataset, or raise `DataError` if it has an error finding or no image.

    With the option `skip_invalid`, every image is decoded, and the images with errors are dropped first.
    """
    loaded = read_and_repair(dataset, options)
    if options.get("skip_invalid"):
        # Only decoding finds every image that `validate` calls invalid.
        loaded = drop_invalid_images(loaded.with_findings(decode_all_images(loaded)[1]))
    _raise_for_errors(loaded)
    if not len(loaded.images):
        raise DataError(f"{format_location(loaded.location)} has no usable image", loaded.findings)
    return loaded


def _raise_for_errors(dataset: Dataset) -> None:
    """Raise `DataError` with all of the dataset's error findings, if it has any."""
    if errors := [finding for finding in dataset.findings if finding.severity == "error"]:
        hint = "; --skip-invalid leaves those images out" if all(finding.image for finding in errors) else ""
        raise DataError(
            f"{format_location(dataset.location)} has {format_count(len(errors), 'error')}{hint}:", errors
        )


def _drop_generated_images(dataset: Dataset) -> Dataset:
    """Return the dataset without the images that its manifest lists as generated by synth."""
    generated = read_lineage(dataset).is_generated
    if not generated.any():
        return dataset
    message = f"this is synth's own output: its {generated.sum():,} generated images are left out"
    return dataset.select_images(~generated).with_findings([Finding("note", "own-output", message)])


def _report_backgrounds(dataset: Dataset) -> list[Finding]:
    """Return one note that counts the images without objects, or none if there are no such images."""
    label_files = dataset.images.label_file[np.diff(dataset.object_offsets) == 0]
    if not len(label_files):
        return []
    unlabelled_count = int((label_files == "").sum())
    message = (
        f"{format_count(len(label_files), 'image')} without objects: "
        f"{len(label_files) - unlabelled_count:,} labelled as empty, {unlabelled_count:,} with no label file"
    )
    return [Finding("note", "background-images", message, action="kept as backgrounds")]


def _check_groups(dataset: Dataset, groups: Array, previous_splits: Array) -> list[Finding]:
    """Return notes on the `--group` groups, or raise `UsageError` if the previous output divides one."""

    def count_divided_groups(split: Array) -> int:
        """Return the number of groups that have images in more than one split."""
        pairs = sort_unique((groups * 3 + split)[split != UNSPLIT])
        return int((np.bincount(pairs // 3) > 1).sum())

    if count := count_divided_groups(np.where(dataset.images.split <= TRAIN, previous_splits, UNSPLIT)):
        raise UsageError(
            f"the earlier output divides {count:,} of --group's groups between splits. "
            "Pass --resplit to redraw them, or choose another --out."
        )
    message = f"--group makes {len(sort_unique(groups)):,} groups of {len(groups):,} images"
    findings = [Finding("note", "groups", message)]
    if count := count_divided_groups(dataset.images.split):
        message = f"the given splits share {count:,} of --group's groups"
        findings.append(
            Finding("note", "splits-share-groups", message, action="kept; --resplit redraws them")
        )
    return findings
