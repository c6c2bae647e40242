"""Write COCO labels: one JSON file per split."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.formats.coco.ids import assign_unique_ids, normalize_id
from synth.formats.coco.labels import list_default_keypoint_names
from synth.formats.coco.objects import build_annotations
from synth.formats.discovery.tree import (
    get_basename,
)
from synth.formats.writing import compute_split_masks

_REWRITTEN_CATEGORY_KEYS = ("id", "name", "keypoints", "skeleton", "flip_idx")


def _build_categories(dataset: Dataset, category_ids: list[int]) -> list[dict[str, Any]]:
    """Return a COCO category for each class, with its source's fields and any keypoint metadata."""
    pose_fields: dict[str, Any] = {}
    if dataset.task == "pose":
        default_names = list_default_keypoint_names(dataset.objects.keypoints.shape[1])
        pose_fields["keypoints"] = dataset.keypoint_names or default_names
        if dataset.keypoint_flip:
            pose_fields["flip_idx"] = dataset.keypoint_flip
    categories = []
    for category_id, name in zip(category_ids, dataset.names, strict=True):
        source = dataset.metadata.get("categories", {}).get(name, {})
        category = {"id": category_id, "name": name, "supercategory": ""}
        category |= {key: value for key, value in source.items() if key not in _REWRITTEN_CATEGORY_KEYS}
        if pose_fields:
            category |= pose_fields | {"skeleton": source.get("skeleton", [])}
        categories.append(category)
    return categories


def _assign_image_ids(dataset: Dataset) -> list[int | str]:
    """Return each image's id: that of its source where it is unique in the split, or else an unused one.

    If no image has an id, they are numbered from 1.
    """
    source_ids = np.array(
        [normalize_id((fields or {}).get("id")) for fields in dataset.images.metadata], object
    )
    if not any(source_ids):
        return list(range(1, len(source_ids) + 1))
    image_ids = source_ids.copy()
    for mask in compute_split_masks(dataset).values():
        raw_ids = source_ids[mask].tolist()
        # Readers sort the ids of a file, so string ids stay only if every image has one.
        has_strings = all(type((fields or {}).get("id")) is str for fields in dataset.images.metadata[mask])
        if not (has_strings and len(set(raw_ids)) == len(raw_ids)):
            image_ids[mask] = assign_unique_ids(raw_ids)
    return image_ids.tolist()


def build_documents(dataset: Dataset) -> dict[str, dict[str, Any]]:
    """Return the content of each split's COCO file, with file names relative to images/SPLIT."""
    category_ids = list(map(int, dataset.category_ids)) or list(range(1, len(dataset.names) + 1))
    image_ids = _assign_image_ids(dataset)
    table = dataset.images
    images = [
        (fields or {}) | {"id": image_id, "file_name": get_basename(path), "width": width, "height": height}
        for image_id, path, (width, height), fields in zip(
            image_ids, table.path, table.size.tolist(), table.metadata, strict=True
        )
    ]
    annotations = build_annotations(dataset, category_ids, image_ids)
    info = {"description": "Written by synth"} | dataset.metadata.get("info", {}) | {"task": dataset.task}
    return {
        split: {
            "info": info,
            "licenses": dataset.metadata.get("licenses", []),
            "categories": _build_categories(dataset, category_ids),
            "images": [images[row] for row in np.flatnonzero(mask).tolist()],
            "annotations": [annotations[row] for row in np.flatnonzero(mask[dataset.objects.image]).tolist()],
        }
        for split, mask in compute_split_masks(dataset).items()
    }


def write_document(content: dict[str, Any], path: Path) -> None:
    """Write a COCO file as ASCII, because pycocotools reads in the locale's encoding."""
    text = b""
    with suppress(orjson.JSONEncodeError):  # a field of the source may hold a surrogate or a huge integer
        text = orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)
    if not text or not text.isascii():
        text = json.dumps(content, separators=(",", ":"), default=lambda array: array.tolist()).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)


def write_labels(dataset: Dataset, directory: Path) -> list[Finding]:
    """Write annotations/instances_SPLIT.json. Return no findings, because COCO can store all the data."""
    for split, content in build_documents(dataset).items():
        write_document(content, directory / "annotations" / f"instances_{split}.json")
    return []
