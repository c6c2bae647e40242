"""Read COCO labels: one JSON file per split, with boxes, polygons, masks, keypoints and crowds."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import shapely

from synth.core import limits
from synth.core.dataset import TEST, UNSPLIT, Objects, Task
from synth.formats.coco.ids import assign_unique_ids, merge_licenses, normalize_id
from synth.formats.coco.objects import parse_annotations
from synth.formats.discovery.layout import assign_label_files
from synth.formats.discovery.split_names import infer_file_split, match_split_name
from synth.formats.discovery.tree import (
    FileReadError,
    format_encoding_error,
    get_basename,
    get_stem,
    read_head,
)
from synth.formats.keypoints import infer_flip_indices, is_permutation
from synth.formats.names import PLACEHOLDER_NAME
from synth.formats.reading import Labels, ReadContext, build_objects, format_truncated_list, parse_floats

_COCO_KEY = re.compile(rb'"(file_name|image_id|categories|annotations|licenses)"\s*:')
_COCO_STEM = re.compile(r"coco|instances|annotations")
_OTHER_TASK_STEM = re.compile(r"captions|panoptic|stuff|image_info")
_PARSED_IMAGE_KEYS = ("file_name", "filename", "width", "height")


@dataclass
class _Document:
    """Holds one parsed COCO file. Ids are normalized to strings."""

    file: str
    info: dict[str, Any]  # synth writes `task` in it
    licenses: list[dict[str, Any]]
    categories: dict[str, dict[str, Any]]  # by category id
    images: dict[str, int]  # the image index by image id; -1 if the image is not in the dataset
    sizes: dict[int, list[float]]  # the declared width and height by image index
    image_metadata: dict[int, dict[str, Any]]  # the fields other than name and size, by image index
    annotations: list[dict[str, Any]]


class _Selection(NamedTuple):
    """Holds the annotations that are read from one file, with the image index and category id of each."""

    images: list[int]
    category_ids: list[str]
    annotations: list[dict[str, Any]]


def find_label_files(context: ReadContext) -> list[str]:
    """Return the JSON files that look like COCO labels, ordered train, val, test, then unsplit.

    A selected JSON file is returned alone. If there are both instance and keypoint files, only the pose task
    reads the keypoint files, and a note names the others.
    """
    if context.selected_file.lower().endswith(".json"):
        return [context.selected_file]
    files = [file for file in context.tree.list_files("json") if _is_coco_file(context, file)]
    if context.tree.is_synth_output:  # the RF-DETR layout repeats the files in annotations/
        files = [file for file in files if file.startswith("annotations/")] or files
    # The COCO dataset labels the same images twice, in `instances_*` and `person_keypoints_*`.
    keypoint_files = [file for file in files if "keypoints" in get_basename(file)]
    instance_files = [file for file in files if get_basename(file).startswith("instances")]
    if keypoint_files and instance_files:
        skipped = instance_files if context.task == "pose" else keypoint_files
        message = f"not read: {format_truncated_list(skipped)}"
        context.report_note("labels-not-read", message, "--task pose picks the keypoint files")
        files = [file for file in files if file not in skipped]
    return sorted(files, key=lambda file: infer_file_split(file) % 4)  # UNSPLIT is -1, so it sorts last


def _is_coco_file(context: ReadContext, file: str) -> bool:
    """Return whether a JSON file starts with COCO keys, or has a COCO file name and a truncated head.

    Files that are named after an image, `summary`, or another COCO task such as captions are rejected.
    """
    stem = get_stem(file).lower()
    if stem in context.matcher.images_by_stem or stem == "summary" or _OTHER_TASK_STEM.match(stem):
        return False
    head = read_head(context.get_absolute_path(file))
    if head.startswith(b"["):
        return False
    has_coco_name = _COCO_STEM.search(stem) or match_split_name(stem) != UNSPLIT
    return bool(_COCO_KEY.search(head) or (has_coco_name and not head.rstrip().endswith(b"}")))


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse COCO files into labels with one common class list, and report invalid files and annotations."""
    documents = []
    for file in files:
        try:
            documents.append(_load_document(context, file))
        except FileReadError as error:
            context.report_unreadable_file(file, error)
    images_by_file = {document.file: set(document.images.values()) - {-1} for document in documents}
    file_by_image = assign_label_files(context, images_by_file)
    selections = [_select_annotations(context, document, file_by_image) for document in documents]
    used_categories = {
        (document.file, category_id)
        for document, selection in zip(documents, selections, strict=True)
        for category_id in set(selection.category_ids)
    }
    names, category_ids = _merge_categories(context, documents, used_categories)
    class_by_name = {name: cls for cls, name in enumerate(names)}
    classes = [
        class_by_name[document.categories[category_id]["name"]]
        for document, selection in zip(documents, selections, strict=True)
        for category_id in selection.category_ids
    ]
    images = [image for selection in selections for image in selection.images]
    annotations = [annotation for selection in selections for annotation in selection.annotations]
    document_by_file = {document.file: document for document in documents}
    sizes = {image: document_by_file[file].sizes[image] for image, file in file_by_image.items()}
    box, is_valid, columns = parse_annotations(context, annotations, images, file_by_image, sizes)
    objects = _clear_spurious_crowd_flags(context, build_objects(images, classes, box, is_valid, **columns))

    categories = [category for document in documents for category in document.categories.values()]
    split_by_file = {file: infer_file_split(file) for file in files}
    return Labels(
        names,
        objects,
        file_by_image,
        task=_infer_task(documents, annotations, objects),
        splits={image: split_by_file[file] for image, file in file_by_image.items()},
        declared_sizes=sizes,
        metadata={
            "info": documents[0].info if documents else {},
            "licenses": merge_licenses(
                (document.licenses, document.image_metadata.values()) for document in documents
            ),
            "categories": {category["name"]: category for category in reversed(categories)},
        },
        image_metadata={
            image: document_by_file[file].image_metadata[image] for image, file in file_by_image.items()
        },
        lists_backgrounds=True,
        category_ids=category_ids,
        **_parse_keypoint_metadata(categories, objects.keypoints.shape[1]),
    )


def _infer_task(documents: list[_Document], annotations: list[dict[str, Any]], objects: Objects) -> Task:
    """Return pose for keypoints, else obb if every file declares it, else the task of the polygons."""
    if objects.keypoints.shape[1]:
        return "pose"
    if documents and all(document.info.get("task") == "obb" for document in documents):
        return "obb"
    if shapely.is_missing(objects.polygon[~objects.crowd]).all():
        return "detect"
    # Polygons without any `segmentation` come from rotated boxes.
    return "segment" if any(annotation.get("segmentation") for annotation in annotations) else "obb"


def _is_valid_name(value: Any) -> bool:
    """Return whether `value` is a non-empty string without lone surrogates."""
    return isinstance(value, str) and bool(value) and not re.search("[\ud800-\udfff]", value)


def _read_json(context: ReadContext, path: str) -> Any:
    """Parse a JSON file, or raise `FileReadError`. Unlike `documents.read_json`, this accepts NaN."""
    try:
        return json.loads(context.read_document(path, limits.MAX_LABEL_BYTES))
    except json.JSONDecodeError as error:
        raise FileReadError(f"not valid JSON: {error.msg} at column {error.colno}", error.lineno) from error
    except ValueError as error:
        raise FileReadError(format_encoding_error()) from error
    except RecursionError as error:
        raise FileReadError("the JSON nests too deeply") from error


def _load_document(context: ReadContext, file: str) -> _Document:
    """Read a COCO file and locate its images. Raise `FileReadError` if its structure is invalid."""
    content = _read_json(context, context.get_absolute_path(file))
    if not isinstance(content, dict):
        raise FileReadError("not COCO: expected an object with `images`, `annotations` and `categories`")
    if infer_file_split(file) == TEST:
        content.setdefault("annotations", [])
    for section in ("images", "annotations", "categories"):
        items = content.get(section)
        if not isinstance(items, list) or not all(type(item) is dict for item in items):
            raise FileReadError(f"not COCO: `{section}` must be a list of objects")
    for category in content["categories"]:
        if type(category.get("name")) is int:
            category["name"] = str(category["name"])
    for image in content["images"]:
        if "file_name" not in image:  # LVIS has only the URL
            image["file_name"] = image.get("filename") or image.get("coco_url")
    categories = _index_by_id(content, section="categories", name_key="name")
    images = _index_by_id(content, section="images", name_key="file_name")
    index_by_name = context.locate_images({image["file_name"]: 0 for image in images.values()}, file)
    index_by_id = {image_id: index_by_name.get(image["file_name"], -1) for image_id, image in images.items()}
    sides = parse_floats([image.get(side, 0) for image in images.values() for side in ("width", "height")])
    sizes = dict(zip(index_by_id.values(), sides.reshape(-1, 2).tolist(), strict=True))
    metadata = {
        index_by_id[image_id]: {key: value for key, value in image.items() if key not in _PARSED_IMAGE_KEYS}
        for image_id, image in images.items()
    }
    info = content["info"] if isinstance(content.get("info"), dict) else {}
    licenses = content["licenses"] if isinstance(content.get("licenses"), list) else []
    licenses = [entry for entry in licenses if isinstance(entry, dict)]
    return _Document(file, info, licenses, categories, index_by_id, sizes, metadata, content["annotations"])


def _index_by_id(content: dict[str, Any], section: str, name_key: str) -> dict[str, dict[str, Any]]:
    """Return the items of `content[section]` by id. Raise `FileReadError` for a bad id or `name_key`."""
    items: dict[str, dict[str, Any]] = {}
    for index, item in enumerate(content[section]):
        item_id = normalize_id(item.get("id"))
        if not item_id or not _is_valid_name(item.get(name_key)):
            raise FileReadError(f"{section}[{index}] needs an `id` and a `{name_key}`")
        first_name = items.setdefault(item_id, item)[name_key]
        if first_name != item[name_key]:
            raise FileReadError(f"{first_name!r} and {item[name_key]!r} have the same id, {item_id!r}")
    return items


def _select_annotations(
    context: ReadContext, document: _Document, file_by_image: dict[int, str]
) -> _Selection:
    """Return the annotations of the images that take their labels from `document`.

    Annotations with an unknown image id or category id are reported and omitted.
    """
    images, category_ids, annotations = selection = _Selection([], [], [])
    unknown_image_ids = set()
    for annotation in document.annotations:
        image_id = normalize_id(annotation.get("image_id"))
        category_id = normalize_id(annotation.get("category_id"))
        if (image := document.images.get(image_id)) is None:
            unknown_image_ids.add(image_id)
        elif file_by_image.get(image) != document.file:
            continue
        elif category_id in document.categories:
            images.append(image)
            category_ids.append(category_id)
            annotations.append(annotation)
        else:
            annotation_id = normalize_id(annotation.get("id"))
            message = f"annotation {annotation_id!r}: `category_id` {category_id!r} is not in `categories`"
            context.report_error("class-without-name", message, document.file, image=image)
    if "" in unknown_image_ids:
        context.report_error("row-without-image", "some annotations have no `image_id`", document.file)
    for image_id in sorted(unknown_image_ids - {""}):
        message = f"annotations have `image_id` {image_id!r}, which is not in `images`"
        context.report_orphan_label(document.file, message)
    return selection


def _merge_categories(
    context: ReadContext, documents: list[_Document], used_categories: set[tuple[str, str]]
) -> tuple[list[str], list[int]]:
    """Merge the categories of all files by name, and return the class names and a unique id for each.

    `used_categories` holds the (file, category id) pairs that have objects. A class keeps the first of its
    ids that has objects, unless that is taken. Unused placeholder categories are dropped.
    """
    entries = [
        (category["name"], category_id, (document.file, category_id) in used_categories)
        for document in documents
        for category_id, category in sorted(
            document.categories.items(), key=lambda item: (len(item[0]), item[0])
        )
    ]
    used_entries = {(name, category_id) for name, category_id, is_used in entries if is_used}
    used_names = {name for name, _ in used_entries}
    supercategories = {
        normalize_id(category.get("supercategory"))
        for document in documents
        for category in document.categories.values()
    }
    id_by_name: dict[str, str] = {}
    for name, category_id in dict.fromkeys(entry[:2] for entry in entries):
        # Roboflow writes the project name as category 0, the supercategory of the real ones.
        is_placeholder = PLACEHOLDER_NAME.fullmatch(name) or (category_id == "0" and name in supercategories)
        is_redundant = name in used_names or (is_placeholder and not context.tree.is_synth_output)
        if (name, category_id) not in used_entries and is_redundant:
            message = f"category {category_id}, {name!r}, has no objects"
            context.report_note("category-unused", message, "not a class of its own")
        elif id_by_name.setdefault(name, category_id) != category_id:
            message = f"categories {id_by_name[name]} and {category_id} are both {name!r}"
            context.report_note("category-merged", message, "one class")
    return list(id_by_name), assign_unique_ids(list(id_by_name.values()))


def _clear_spurious_crowd_flags(context: ReadContext, objects: Objects) -> Objects:
    """Clear the crowd flags if most objects have masks and all masks are flagged, as some exporters do."""
    has_mask = ~shapely.is_missing(objects.polygon)
    # A few masked crowds among plain boxes are real crowds.
    if (
        context.tree.is_synth_output
        or 2 * has_mask.sum() <= len(has_mask)
        or not objects.crowd[has_mask].all()
    ):
        return objects
    message = "every mask is marked `iscrowd`, as some tools export them"
    context.report_note("all-crowds", message, "counted as objects")
    return replace(objects, crowd=np.zeros_like(objects.crowd))


def _parse_keypoint_metadata(categories: list[dict[str, Any]], keypoint_count: int) -> dict[str, Any]:
    """Return the `keypoint_names` and `keypoint_flip` fields of `Labels`.

    The result is empty unless all categories with keypoints list the same `keypoint_count` names. Without a
    valid `flip_idx`, the flip order is inferred from the names.
    """
    pose_categories = [
        category
        for category in categories
        if isinstance(category.get("keypoints"), list) and category["keypoints"]
    ]
    names = pose_categories[0]["keypoints"] if pose_categories else []
    if not keypoint_count or len(names) != keypoint_count or not all(map(_is_valid_name, names)):
        return {}
    if any(category["keypoints"] != names for category in pose_categories):
        return {}
    raw_flip = pose_categories[0].get("flip_idx", [])
    is_declared = is_permutation(raw_flip, keypoint_count)
    return {
        "keypoint_names": () if names == list_default_keypoint_names(keypoint_count) else names,
        "keypoint_flip": parse_floats(raw_flip).astype(int).tolist()
        if is_declared
        else infer_flip_indices(names),
    }


def list_default_keypoint_names(keypoint_count: int) -> list[str]:
    """Return "0", "1" and so on, the names that synth writes for unnamed keypoints."""
    return [str(index) for index in range(keypoint_count)]
