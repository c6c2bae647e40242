"""Reads the DATASET argument, which is one dataset or several, without the files that `exclude` names."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from synth import formats
from synth.checks.repairs import reject_unusable_labels
from synth.core.dataset import UNSPLIT, Dataset
from synth.core.errors import UsageError
from synth.core.options import DatasetLike, PathLike, ReadOptions, list_label_paths
from synth.datasets.merging import merge_datasets
from synth.formats.discovery.archives import resolve_directory
from synth.formats.discovery.exclusion import Exclusion
from synth.formats.discovery.split_names import match_split_name


def read_inputs(dataset: DatasetLike, options: ReadOptions) -> Dataset:
    """Return one unrepaired dataset with the images and the usable labels of every input.

    Several inputs are merged. Raise `UsageError` if an `exclude` pattern matches nothing.
    """
    inputs = _list_inputs(dataset)
    exclusion = Exclusion(options.get("exclude") or ())
    is_partial = len(inputs) > 1
    parts: dict[str, Dataset] = {}
    for item, label_paths in zip(inputs, _assign_label_paths(inputs, list_label_paths(options)), strict=True):
        name = _choose_name(_get_path(item), list(parts))
        exclusion.dataset_name = name
        if isinstance(item, Dataset):
            part = _exclude_images(item, exclusion)
        else:
            part = formats.read_dataset(
                _get_path(item),
                options.get("input_format"),
                options.get("task"),
                exclusion=exclusion,
                is_partial=is_partial,
                label_paths=label_paths,
                encoding=options.get("encoding"),
            )
        parts[name] = reject_unusable_labels(part)
    exclusion.require_matches()
    if not is_partial:
        return next(iter(parts.values()))
    return merge_datasets({name: _apply_named_split(part, name) for name, part in parts.items()})


def list_input_paths(dataset: DatasetLike) -> list[Path]:
    """Return the path of each input, without reading it."""
    return [_get_path(item) for item in _list_inputs(dataset)]


def format_input_paths(dataset: DatasetLike) -> str | list[str]:
    """Return the `dataset` setting of a summary: an absolute path, or a list of them for several inputs."""
    paths = [str(path.absolute()) for path in list_input_paths(dataset)]
    return paths if len(paths) > 1 else paths[0]


def has_in_memory_input(dataset: DatasetLike) -> bool:
    """Return whether any input is a `Dataset`, which a shell command can't name."""
    return any(isinstance(item, Dataset) for item in _list_inputs(dataset))


def _list_inputs(dataset: DatasetLike) -> list[PathLike | Dataset]:
    """Return the inputs as a list. Raise `UsageError` if it is empty or has one path twice."""
    if isinstance(dataset, str) or not isinstance(dataset, Sequence):
        return [dataset]
    if not dataset:
        raise UsageError(f"dataset must have at least one item, got {dataset!r}")
    paths = [_get_path(item).resolve() for item in dataset if not isinstance(item, Dataset)]
    for path in paths:
        if paths.count(path) > 1:
            raise UsageError(f"the dataset {path} is given twice")
    return list(dataset)


def _assign_label_paths(inputs: Sequence[PathLike | Dataset], label_paths: Sequence[str]) -> list[list[str]]:
    """Return the `label_paths` of each input. A path applies to the inputs that contain it, else to all."""
    paths_by_input: list[list[str]] = [[] for _ in inputs]
    for path in label_paths:
        roots = [resolve_directory(_get_path(item)).resolve() for item in inputs]
        # `path` is absolute if it exists in the working directory, and otherwise relative to an input.
        is_inside = [
            os.path.exists(root / path) and (root / path).resolve().is_relative_to(root) for root in roots
        ]
        for paths, is_owner in zip(paths_by_input, is_inside, strict=True):
            if is_owner or not any(is_inside):
                paths.append(path)
    return paths_by_input


def _get_path(item: PathLike | Dataset) -> Path:
    """Return the root directory of a `Dataset`, or else `item` as a path."""
    return item.root if isinstance(item, Dataset) else Path(item).expanduser()


def _choose_name(path: Path, used_names: Sequence[str]) -> str:
    """Return the name of the input's directory or file, with a number if it is among `used_names`.

    A YAML file gives the name of its directory, and another file its stem.
    """
    path = path.resolve()
    if path.suffix.lower() in (".yaml", ".yml"):
        path = path.parent
    stem = (path.name if path.is_dir() else path.stem).strip(".") or "dataset"
    candidates = [stem, *(f"{stem}-{number + 2}" for number in range(len(used_names)))]
    return next(name for name in candidates if name.casefold() not in map(str.casefold, used_names))


def _apply_named_split(dataset: Dataset, name: str) -> Dataset:
    """Return the dataset with its unsplit images in the split that `name` denotes, as valid.zip does."""
    split = dataset.images.split
    split = np.where(split == UNSPLIT, match_split_name(name), split).astype(split.dtype)
    return replace(dataset, images=replace(dataset.images, split=split))


def _exclude_images(dataset: Dataset, exclusion: Exclusion) -> Dataset:
    """Return an in-memory dataset without the images whose path or label file is excluded."""
    is_excluded = exclusion.build_predicate(dataset.root)
    if is_excluded is None:
        return dataset
    files = zip(dataset.images.path, dataset.images.label_file, strict=True)
    return dataset.select_images(
        np.array([not (is_excluded(path) | is_excluded(label_file)) for path, label_file in files], bool)
    )
