"""Renames, merges and drops classes, and reports the classes that a split lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from synth.core.dataset import TRAIN, UNSPLIT, VAL, Dataset
from synth.core.errors import UsageError, format_unknown_name
from synth.core.findings import Finding


def edit_classes(dataset: Dataset, rename: Mapping[str, str] | Sequence[str], drop: Sequence[str]) -> Dataset:
    """Return the dataset with classes renamed, merged and dropped.

    All renames apply at once, so two names can swap. A class can be dropped by its old or its new name. Raise
    `UsageError` for an unknown name, or if no class remains.
    """
    if not rename and not drop:
        return dataset
    renames = _resolve_renames(rename, dataset.names)
    new_names = [renames.get(name, name) for name in dataset.names]
    dropped_names = [drop] if isinstance(drop, str) else drop
    for name in dropped_names:
        if name not in dataset.names and name not in new_names:
            raise UsageError(f"--drop-class: {format_unknown_name('class', name, dataset.names)}")
    dropped_new_names = {name for name in dropped_names if name not in dataset.names}
    kept_ids = [
        class_id
        for class_id, name in enumerate(dataset.names)
        if name not in dropped_names and new_names[class_id] not in dropped_new_names
    ]
    if not kept_ids:
        raise UsageError("--drop-class leaves no class")
    # A class that others merge into keeps its position and its COCO id.
    representative_by_name = {new_names[class_id]: class_id for class_id in reversed(kept_ids)}
    representative_by_name |= {
        new_names[class_id]: class_id
        for class_id in kept_ids
        if new_names[class_id] == dataset.names[class_id]
    }
    representative_ids = sorted(representative_by_name.values())
    new_id_by_old_id = np.full(len(new_names), -1)
    new_id_by_old_id[kept_ids] = np.searchsorted(
        representative_ids, [representative_by_name[new_names[class_id]] for class_id in kept_ids]
    )
    objects = replace(dataset.objects, cls=new_id_by_old_id[dataset.objects.cls])
    return replace(
        dataset,
        names=tuple(new_names[class_id] for class_id in representative_ids),
        category_ids=tuple(dataset.category_ids[class_id] for class_id in representative_ids)
        if dataset.category_ids
        else (),
        objects=objects[objects.cls >= 0],
    )


def _resolve_renames(rename: Mapping[str, str] | Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return a validated mapping from old to new class names, from a mapping or "old=new" strings.

    Raise `UsageError` for an unknown old name, a blank new name, or two new names for one class.
    """
    if isinstance(rename, Mapping):
        pairs = [(str(old_name), str(new_name)) for old_name, new_name in rename.items()]
    else:
        pairs = [_parse_rename(text, names) for text in ([rename] if isinstance(rename, str) else rename)]
    renames: dict[str, str] = {}
    for old_name, new_name in pairs:
        if old_name not in names:
            raise UsageError(f"--rename: {format_unknown_name('class', old_name, names)}")
        if not new_name.strip():
            raise UsageError(f"--rename gives {old_name!r} no new name; --drop-class removes a class")
        if renames.setdefault(old_name, new_name) != new_name:
            raise UsageError(
                f"--rename gives {old_name!r} two new names: {renames[old_name]!r} and {new_name!r}"
            )
    return renames


def _parse_rename(text: str, names: Sequence[str]) -> tuple[str, str]:
    """Return the old and new name in an "OLD=NEW" string, or raise `UsageError` if it has no "=".

    OLD is the longest of `names` that precedes an "=", or else the text before the first "=".
    """
    if "=" not in text:
        raise UsageError(f"--rename takes OLD=NEW, not {text!r}")
    # A class's name may contain "=" itself.
    old_name = max(
        (name for name in names if text.startswith(f"{name}=")), key=len, default=text.split("=")[0]
    )
    return old_name, text[len(old_name) + 1 :]


def report_missing_classes(dataset: Dataset) -> list[Finding]:
    """Return a note for each class without objects in train, or in val if that split exists."""
    findings = []
    is_missing_in_train = dataset.count_objects(TRAIN) + dataset.count_objects(UNSPLIT) == 0
    is_missing_in_val = (
        (dataset.count_objects(VAL) == 0) & ~is_missing_in_train & (dataset.images.split == VAL).any()
    )
    for mask, kind, message in (
        (is_missing_in_train, "class-not-in-train", "no train objects, so it can't be learned"),
        (is_missing_in_val, "class-not-in-val", "no val objects, so its AP there is n/a"),
    ):
        findings += [
            Finding("note", kind, f"class {dataset.names[class_id]!r} has {message}")
            for class_id in mask.nonzero()[0]
        ]
    return findings
