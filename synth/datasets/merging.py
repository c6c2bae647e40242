"""Merges several datasets by class name. Each keeps its splits, and its name prefixes its paths."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.cache import get_cached_directory
from synth.core.dataset import Dataset, Images, Objects
from synth.core.errors import DataError, UsageError
from synth.core.findings import Finding
from synth.formats.class_keys import SIMILAR_NAMES_ACTION, describe_similar_names, normalize_class_name
from synth.formats.coco.ids import merge_licenses
from synth.formats.manifest import build_lineage_entries, read_lineage, write_manifest
from synth.formats.reading import format_truncated_list


def merge_datasets(parts: Mapping[str, Dataset]) -> Dataset:
    """Return one dataset with the images of all `parts`, which are keyed by unique names.

    Its root is a cache directory with one symbolic link per part, so paths do not depend on where the parts
    are stored. Classes are ordered by first occurrence.
    """
    template = _select_template(parts)
    name_by_key: dict[str, str] = {}
    for part in parts.values():
        for class_name in part.names:
            name_by_key.setdefault(normalize_class_name(class_name), class_name)
    class_by_key = {key: class_id for class_id, key in enumerate(name_by_key)}
    names = tuple(name_by_key.values())

    images: list[Images] = []
    objects: list[Objects] = []
    findings: list[Finding] = []
    lineage_entries = []
    category_pairs: set[tuple[int, int]] = set()
    for name, part in parts.items():
        class_ids = np.array([class_by_key[normalize_class_name(text)] for text in part.names], np.int64)
        category_pairs.update(zip(class_ids.tolist(), part.category_ids, strict=False))
        offset = sum(map(len, images))
        label_file = part.images.label_file
        images.append(
            replace(
                part.images,
                path=f"{name}/" + part.images.path,
                label_file=np.where(label_file == "", label_file, f"{name}/" + label_file),
                metadata=np.array([fields and dict(fields) for fields in part.images.metadata], object),
                group_id=offset + np.unique(part.images.group_id, return_inverse=True)[1],
            )
        )
        objects.append(
            replace(part.objects, image=offset + part.objects.image, cls=class_ids[part.objects.cls])
        )
        lineage_entries += build_lineage_entries(images[-1], read_lineage(part))
        findings += [_prefix_finding(finding, name) for finding in part.findings]
        findings += _report_absent_classes(name, names, class_ids.tolist())
    findings += [
        Finding("note", "class-names-alike", message, action=SIMILAR_NAMES_ACTION)
        for message in describe_similar_names(names)
    ]
    roots = {name: part.root.resolve() for name, part in parts.items()}

    def link_parts(directory: Path) -> None:
        """Link each part into `directory`, and record which images synth generated."""
        for name, root in roots.items():
            os.symlink(root, directory / name, target_is_directory=True)
        write_manifest(directory, lineage_entries)

    return replace(
        template,
        root=get_cached_directory((roots, lineage_entries), link_parts),
        origins=tuple(path for part in parts.values() for path in part.origins or [part.root]),
        names=names,
        images=Images.concat(images),
        objects=Objects.concat([table for table in objects if len(table)] or objects[:1]),
        source_format="+".join(dict.fromkeys(part.source_format for part in parts.values())),
        category_ids=_merge_category_ids(category_pairs, len(names)),
        findings=tuple(findings),
        metadata=_merge_metadata(list(parts.values()), images),
        allows_mirroring=all(part.allows_mirroring for part in parts.values()),
    )


def align_previous_paths[Value](value_by_path: dict[str, Value], paths: Iterable[str]) -> dict[str, Value]:
    """Return `value_by_path` with keys that match `paths`, if only one of the two is from a merged dataset.

    This keeps the splits of an earlier output when a second dataset is added, or all but one are removed.

    >>> align_previous_paths({"a.jpg": 1}, ["old/a.jpg", "new/b.jpg"])
    {'old/a.jpg': 1}
    >>> align_previous_paths({"old/a.jpg": 1, "new/b.jpg": 2}, ["a.jpg"])
    {'a.jpg': 1}
    """
    paths = dict.fromkeys(paths)
    if not value_by_path or not value_by_path.keys().isdisjoint(paths):
        return value_by_path
    if prefix := _find_common_prefix(paths, value_by_path):
        return {prefix + path: value for path, value in value_by_path.items()}
    prefix = _find_common_prefix(value_by_path, paths)
    return {path[len(prefix) :]: value for path, value in value_by_path.items() if path.startswith(prefix)}


def _find_common_prefix(merged_paths: Iterable[str], paths: Container[str]) -> str:
    """Return the `NAME/` that precedes the most `paths` in `merged_paths`, or an empty string."""
    components = (path.partition("/") for path in merged_paths)
    counts = Counter(f"{name}/" for name, _, rest in components if rest in paths)
    return max(counts, key=counts.__getitem__, default="")


def _select_template(parts: Mapping[str, Dataset]) -> Dataset:
    """Return the first part with objects, with any keypoint names and flip order that it lacks from others.

    Raise `UsageError` if another part differs in task, and `DataError` if it differs in channels or
    keypoints.
    """
    labelled = [(name, part) for name, part in parts.items() if len(part.objects)] or list(parts.items())
    first_name, first = labelled[0]
    for name, part in labelled[1:]:
        if part.task != first.task:
            raise UsageError(
                f"{first_name} has the task {first.task} and {name} has {part.task}. "
                "Pass --task to convert all datasets to one; --task detect keeps only boxes."
            )
        if part.channels != first.channels:
            raise DataError(f"{first_name} has {first.channels} channels, and {name} has {part.channels}")
        agrees = {
            "count": part.objects.keypoints.shape[1] == first.objects.keypoints.shape[1],
            "names": len({part.keypoint_names, first.keypoint_names} - {()}) < 2,
            "flip order": len({part.keypoint_flip, first.keypoint_flip} - {()}) < 2,
        }
        for attribute, is_equal in agrees.items():
            if not is_equal:
                raise DataError(
                    f"{first_name} and {name} differ in their keypoint {attribute}. "
                    "--task detect merges their boxes alone."
                )
        first = replace(
            first,
            keypoint_names=first.keypoint_names or part.keypoint_names,
            keypoint_flip=first.keypoint_flip or part.keypoint_flip,
        )
    return first


def _merge_metadata(parts: Sequence[Dataset], images: Sequence[Images]) -> dict[str, Any]:
    """Return the top-level COCO fields of all `parts`, and renumber licences in their `images` in place."""
    metadata: dict[str, Any] = {}
    categories: dict[str, Any] = {}
    for part in reversed(parts):
        metadata |= part.metadata
        categories |= part.metadata.get("categories", {})
    licenses = merge_licenses(
        (part.metadata.get("licenses", []), filter(None, table.metadata))
        for part, table in zip(parts, images, strict=True)
    )
    return metadata | {"categories": categories, "licenses": licenses}


def _merge_category_ids(pairs: set[tuple[int, int]], class_count: int) -> tuple[int, ...]:
    """Return each class's COCO id if the (class id, COCO id) `pairs` are one-to-one, and otherwise none."""
    id_by_class = dict(sorted(pairs))
    is_one_to_one = len(pairs) == len(set(id_by_class.values())) == class_count
    return tuple(id_by_class.values()) if is_one_to_one else ()


def _prefix_finding(finding: Finding, name: str) -> Finding:
    """Return the finding with paths relative to the merged root. One without a file names its dataset."""
    return replace(
        finding, file=f"{name}/{finding.file}".rstrip("/"), image=finding.image and f"{name}/{finding.image}"
    )


def _report_absent_classes(name: str, class_names: Sequence[str], class_ids: list[int]) -> list[Finding]:
    """Return a note if the dataset `name`, which declares `class_ids`, lacks some of the merged classes."""
    absent = [
        repr(class_names[class_id]) for class_id in sorted(set(range(len(class_names))) - set(class_ids))
    ]
    if not absent:
        return []
    message = f"this dataset has no class {format_truncated_list(absent)}"
    return [
        Finding("note", "class-not-in-dataset", message, name, action="any such object in it is unlabelled")
    ]
