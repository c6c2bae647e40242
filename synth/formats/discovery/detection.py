"""Detect the root directory and the label format of a dataset, and read it."""

import os
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import webencodings

from synth.core.dataset import Dataset, Objects, Task
from synth.core.errors import DataError, UsageError, format_unknown_name
from synth.core.input_formats import INPUT_FORMATS
from synth.core.options import PathLike
from synth.formats.assembly import assemble_dataset
from synth.formats.discovery.archives import extract_archive, is_archive
from synth.formats.discovery.exclusion import Exclusion
from synth.formats.discovery.matching import IMAGE_DIRECTORY_NAMES, LABEL_DIRECTORY_NAMES, ImageMatcher
from synth.formats.discovery.tree import IMAGE_SUFFIXES, FileTree
from synth.formats.metadata import copy_metadata
from synth.formats.reading import Labels, ReadContext, format_truncated_list
from synth.formats.registry import FORMATS, load_format_module
from synth.formats.settings import read_settings
from synth.formats.yolo.config import YoloConfig, find_config

_LABEL_FILE_SUFFIXES = (".json", ".csv", ".tsv", ".xml", ".ndjson", ".jsonl")  # may be passed as the dataset
_YAML_SUFFIXES = (".yaml", ".yml")


class _Candidate(NamedTuple):
    """Holds the files that look like labels of one format, and the context for reading them."""

    context: ReadContext
    files: list[str]


def read_dataset(
    source: Path,
    input_format: str | None = None,
    task: Task | None = None,
    *,
    exclusion: Exclusion | None = None,
    is_partial: bool = False,
    label_paths: Sequence[PathLike] = (),
    encoding: str | None = None,
) -> Dataset:
    """Read a dataset from a directory, a zip, a data.yaml or a label file, without repairing its geometry.

    An error in one label or one image becomes a finding, and the rest is still read. Raise `DataError`
    if nothing can be read or the layout is ambiguous.
    """
    if input_format and input_format not in INPUT_FORMATS:
        raise UsageError(format_unknown_name("input format", input_format, INPUT_FORMATS))
    if task and task not in get_args(Task):
        raise UsageError(format_unknown_name("task", task, get_args(Task)))
    if encoding and not webencodings.lookup(encoding):
        raise UsageError(
            format_unknown_name("encoding", encoding, ["cp1252", "gbk", "shift_jis", "euc-kr", "cp1251"])
        )
    source = Path(source).expanduser()
    context = replace(
        _create_context(source, task, exclusion or Exclusion(), encoding), is_partial=is_partial
    )
    tree = context.tree
    if not tree.images:
        raise DataError(f"no images in {source if is_archive(source) else tree.root}", tree.findings)
    selected_files = _select_label_files(tree, source, label_paths) or {context.selected_file} - {""}
    if len(selected_files) == 1:
        (context.selected_file,) = selected_files
    formats = [input_format] if input_format else list(FORMATS if tree.is_synth_output else INPUT_FORMATS)
    if not (candidates := _find_candidates(context, formats, selected_files)):
        raise DataError(_format_no_labels_error(source, tree, formats, selected_files))
    if source.suffix.lower() in _YAML_SUFFIXES and "yolo" in candidates and not tree.is_synth_output:
        candidates = {"yolo": candidates["yolo"]}
    name, labels = _select_format(candidates)
    context = candidates[name].context
    if input_format or selected_files:
        labels = _exclude_images_labelled_elsewhere(candidates[name], labels)
    if other_names := [INPUT_FORMATS[other].display_name for other in candidates if other != name]:
        message = f"there are labels in {' and '.join(other_names)} too"
        action = f"{INPUT_FORMATS[name].display_name} is read; --input-format picks another"
        context.report_note("several-formats", message, action)
    if tree.is_synth_output and name == "yolo" and "coco" in candidates:
        labels = _merge_coco_metadata(labels, load_format_module("coco").read_labels(*candidates["coco"]))
    elif tree.is_synth_output and name == "yolo" and "voc" in candidates:
        labels = copy_metadata(labels, load_format_module("voc").read_labels(*candidates["voc"]))
    if not labels.files and not tree.is_synth_output:
        message = f"no {INPUT_FORMATS[name].display_name} labels could be read for the images in {source}"
        raise DataError(message, context.findings)
    dataset = read_settings(assemble_dataset(context, labels, name), context.config)
    if not len(dataset.images) and tree.excluded_paths:
        raise DataError(f"--exclude leaves no readable image in {source}", dataset.findings)
    if not len(dataset.images):
        raise DataError(f"no image in {source} could be read", dataset.findings)
    return replace(dataset, origins=(source.absolute(),)) if is_archive(source) else dataset


def _find_candidates(
    context: ReadContext, formats: Sequence[str], selected_files: Set[str] = frozenset()
) -> dict[str, _Candidate]:
    """Return the possible label files of each of `formats` that has any, among `selected_files` if given."""
    candidates = {}
    # The formats that synth does not write are distinctive, and the lenient checks of the others accept them.
    for name in sorted(formats, key=lambda name: name in FORMATS):
        format_context = context.copy_without_findings()
        if selected_files and len(formats) == 1:  # nothing is left to detect
            files = context.tree.list_files(*INPUT_FORMATS[name].suffixes.split())
        else:
            files = load_format_module(name).find_label_files(format_context)
        files = [
            file
            for file in files
            if file not in context.skipped_files and (not selected_files or file in selected_files)
        ]
        if files:
            candidates[name] = _Candidate(format_context, files)
            if name not in FORMATS:
                context = replace(context, skipped_files=context.skipped_files.union(files))
    return {name: candidates[name] for name in formats if name in candidates}


def _exclude_images_labelled_elsewhere(selected: _Candidate, labels: Labels) -> Labels:
    """Return `labels` with `excluded_images` set to the images that have objects only in unselected files.

    Otherwise these would be read as backgrounds.
    """
    tree = selected.context.tree
    if labels.lists_backgrounds or len(labels.files) == len(tree.images):
        return labels
    context = replace(
        selected.context, findings=[], selected_file="", skipped_files=frozenset(selected.files)
    )
    images: set[int] = set()
    for name, candidate in _find_candidates(context, list(INPUT_FORMATS)).items():
        images.update(load_format_module(name).read_labels(*candidate).objects.image.tolist())
    return replace(labels, excluded_images=images - labels.files.keys())


def _select_label_files(tree: FileTree, source: Path, paths: Sequence[PathLike]) -> set[str]:
    """Return the files at or under `paths`, relative to the root of `tree`, and add them to `tree`.

    A path is looked up in the working directory, then in the root. Excluded files are omitted. Raise
    `DataError` if a path is missing or has no label file.
    """
    files = set()
    for raw_path in paths:
        path = Path(raw_path).expanduser()
        path = path if os.path.exists(path) else tree.root / path
        if not os.path.exists(path):
            raise DataError(f"--labels {raw_path} is neither in the current directory nor in {source}")
        if path.is_dir():
            directory, label_tree = path.resolve(), FileTree(path.resolve(), Exclusion())
            names = label_tree.list_files(*set(label_tree.list_suffixes()) - IMAGE_SUFFIXES)
        else:
            directory, names = path.parent.resolve(), [path.name]
        if not names or not (path.is_dir() or path.is_file()):
            raise DataError(f"--labels {raw_path} has no label file")
        prefix = Path(os.path.relpath(directory, tree.root)).as_posix()
        files |= {f"{prefix}/{name}".removeprefix("./") for name in names}
    files -= tree.excluded_paths
    tree.add_files(file for file in files if file.rpartition(".")[2].lower() not in IMAGE_SUFFIXES)
    return files


def _format_no_labels_error(
    source: Path, tree: FileTree, formats: Sequence[str], selected_files: set[str]
) -> str:
    """Return a message that names the files of each suffix, and what the formats expect of them."""
    names = ", ".join(INPUT_FORMATS[name].display_name for name in formats)
    lines = [f"no labels in {source} (looked for {names})"]
    for suffix in tree.list_suffixes():
        files = [file for file in tree.list_files(suffix) if not selected_files or file in selected_files]
        expectations = [
            f"{INPUT_FORMATS[name].display_name} needs {INPUT_FORMATS[name].expected_content}"
            for name in formats
            if suffix in INPUT_FORMATS[name].suffixes.split()
        ]
        if files and suffix not in IMAGE_SUFFIXES:
            lines.append(
                f"  {format_truncated_list(files)}: {'; '.join(expectations) or 'not a known label file'}"
            )
    return "\n".join(lines)


def _create_context(
    source: Path, task: Task | None, exclusion: Exclusion, encoding: str | None
) -> ReadContext:
    """Return the context for `source`, with its files listed and its data.yaml, if any, loaded.

    A zip is extracted to the cache. Raise `DataError` if `source` is missing or of an unsupported type.
    """
    if not os.path.exists(source):
        raise DataError(f"{source} does not exist")
    suffix = source.suffix.lower()
    selected_file = ""
    # A symlinked file belongs to the directory that contains the link.
    path = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    if is_archive(path):
        tree = FileTree(extract_archive(path), exclusion)
        config = find_config(tree, encoding)  # its paths are not followed out of the archive
    elif path.is_dir():
        tree = FileTree(path, exclusion)
        config = find_config(tree, encoding)
        if config and (external_tree := _scan_external_directories(config, path, exclusion)):
            tree = external_tree
    elif suffix in _YAML_SUFFIXES:
        config = YoloConfig.from_file(path, encoding)
        tree = _scan_external_directories(config, path.parent, exclusion) or FileTree(path.parent, exclusion)
    elif suffix in _LABEL_FILE_SUFFIXES:
        config = None
        tree = FileTree(path.parent, exclusion)
        if not tree.images or path.parent.name.lower() in LABEL_DIRECTORY_NAMES:
            tree = FileTree(path.parent.parent, exclusion)
        selected_file = path.relative_to(tree.root).as_posix()
    else:
        raise DataError(f"{source} is not a directory, a zip, a data.yaml, or a JSON, XML or CSV label file")
    return ReadContext(
        tree, ImageMatcher(tree.images, tree.excluded_images), config, task, selected_file, encoding=encoding
    )


def _scan_external_directories(
    config: YoloConfig, base_directory: Path, exclusion: Exclusion
) -> FileTree | None:
    """Return a tree of the directories that data.yaml names, or None if all are inside `base_directory`."""
    paths = [entry.resolved_path for entry in config.list_split_entries() if entry.resolved_path]
    if all(path.is_relative_to(base_directory) for path in paths):
        return None
    split_roots = set()
    for path in paths:
        directory = path if path.is_dir() else path.parent
        # Start above an `images` directory, so that the `labels` directory beside it is included.
        ancestors = [directory, *directory.parents][:3]
        parents = (
            ancestor.parent for ancestor in ancestors if ancestor.name.lower() in IMAGE_DIRECTORY_NAMES
        )
        split_roots.add(next(parents, directory))
    root = Path(os.path.commonpath(list(split_roots)))
    if root in split_roots:
        return FileTree(root, exclusion)
    return FileTree(
        root, exclusion, [split_root.relative_to(root).as_posix() for split_root in sorted(split_roots)]
    )


def _select_format(candidates: dict[str, _Candidate]) -> tuple[str, Labels]:
    """Read the candidates in order, and return the name and labels of the first suitable format.

    A format is suitable if it has a label file for every image with objects in any format read, or if it has
    labels and an error that stops the run, so that this error is shown. Reading stops at a format that labels
    all images. Candidates without labels or errors are deleted from `candidates`. Raise `DataError` if none
    is suitable.
    """
    labels_by_format: dict[str, Labels] = {}
    for name, (context, files) in candidates.items():
        labels = labels_by_format[name] = load_format_module(name).read_labels(context, files)
        if context.tree.is_synth_output or (
            len(labels.files) == len(context.tree.images) and len(labels.objects)
        ):
            break
    # Drop files that only resembled labels, such as notes that contain numbers.
    for name in [name for name, labels in labels_by_format.items() if not labels.files]:
        has_error = any(finding.severity == "error" for finding in candidates[name].context.findings)
        if len(labels_by_format) > 1 and not has_error:
            del labels_by_format[name], candidates[name]
    images_by_format = {name: set(labels.objects.image.tolist()) for name, labels in labels_by_format.items()}
    labelled_images = set().union(*images_by_format.values())
    for name, labels in labels_by_format.items():
        findings = candidates[name].context.findings
        has_fatal_error = any(finding.severity == "error" and not finding.image for finding in findings)
        is_complete = labelled_images <= labels.files.keys() and (labels.files or not labelled_images)
        # Files without one valid row, such as KITTI's calibration, give way to a format that has objects.
        if (is_complete or (has_fatal_error and labels.files)) and (
            len(labels.objects) or not labelled_images
        ):
            return name, labels
    counts = [
        f"{INPUT_FORMATS[name].display_name} for {len(images):,} ({candidates[name].files[0]})"
        for name, images in images_by_format.items()
    ]
    raise DataError(
        f"no one format labels all the images: {', '.join(counts)}. Pick one with --input-format."
    )


def _merge_coco_metadata(labels: Labels, coco_labels: Labels) -> Labels:
    """Add to the YOLO labels of a synth output the ids, fields and crowds that only its COCO files store."""
    if list(coco_labels.names) != list(labels.names):
        return labels
    labels = copy_metadata(labels, coco_labels)
    objects = labels.objects
    crowds = coco_labels.objects[coco_labels.objects.crowd]
    # Crowds are numbered after the other objects of their image.
    object_counts = np.bincount(objects.image, minlength=crowds.image.max(initial=0) + 1)[crowds.image]
    index = object_counts + np.arange(len(crowds)) - np.searchsorted(crowds.image, crowds.image)
    keypoints = np.zeros((len(crowds), *objects.keypoints.shape[1:]))
    objects = Objects.concat([objects, replace(crowds, index=index, keypoints=keypoints)])
    objects = objects[np.argsort(objects.image, kind="stable")]
    return replace(labels, objects=objects, category_ids=coco_labels.category_ids)
