"""Write Pascal VOC labels: one XML file per image, split lists and links to the images."""

import os
import re
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.core.table import Array, compute_offsets
from synth.formats.discovery.tree import (
    VOC_IMAGE_LINKS,
    get_basename,
    get_directory,
    get_stem,
)
from synth.formats.voc.labels import DEFAULT_FLAGS
from synth.formats.writing import (
    clip_to_images,
    compute_split_masks,
    create_loss_finding,
    format_boxes,
    list_box_format_losses,
    write_slices,
)

_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})


def _escape_xml(text: str) -> str:
    """Escape `text` as XML content, and replace the characters that XML forbids with U+FFFD."""
    return _INVALID_XML_CHARACTER.sub("\ufffd", text).translate(_XML_ESCAPES)


def write_labels(dataset: Dataset, directory: Path) -> list[Finding]:
    """Write Annotations, ImageSets and JPEGImages in voc/, and return notes on data that is lost."""
    documents = _format_documents(dataset)
    image_ids = _assign_image_ids(dataset.images.path)
    annotations_directory = directory / "voc" / "Annotations"
    lists_directory = directory / "voc" / "ImageSets" / "Main"
    lists_directory.mkdir(parents=True, exist_ok=True)
    for subdirectory in set(map(get_directory, image_ids)):
        (annotations_directory / subdirectory).mkdir(parents=True, exist_ok=True)
    paths = (f"{annotations_directory}/{image_id}.xml" for image_id in image_ids)
    write_slices(paths, b"".join(documents), accumulate(map(len, documents), initial=0))
    for split, mask in compute_split_masks(dataset).items():
        text = "".join(f"{image_id}\n" for image_id in image_ids[mask])
        (lists_directory / f"{split}.txt").write_bytes(text.encode())
    losses = list_box_format_losses(dataset, "VOC") + _link_images(dataset, image_ids, directory)
    return losses + [
        create_loss_finding(f"XML can't hold the control characters in the name {name!r}", "replaced in it")
        for name in dataset.names
        if _INVALID_XML_CHARACTER.search(name)
    ]


def _link_images(dataset: Dataset, image_ids: Array, directory: Path) -> list[Finding]:
    """Symlink each image as voc/JPEGImages/ID.jpg, where VOC loaders look. Return a note if that fails."""
    try:
        for subdirectory in set(map(get_directory, image_ids)):
            (directory / VOC_IMAGE_LINKS / subdirectory).mkdir(parents=True, exist_ok=True)
        for path, image_id in zip(dataset.images.path, image_ids, strict=True):
            target = "../" * (2 + image_id.count("/")) + path
            os.symlink(os.path.normpath(target), f"{directory}/{VOC_IMAGE_LINKS}/{image_id}.jpg")
    except OSError as error:
        message = f"{VOC_IMAGE_LINKS} needs symbolic links ({error.strerror})"
        return [create_loss_finding(message, "the images are only in images/")]
    return []


def _format_flags(metadata: dict[str, Any] | None, is_difficult: bool) -> str:
    """Return the XML of an object's flags, and of its other attributes and track id in CVAT's form."""
    fields = metadata or {}
    attributes = dict(fields["attributes"]) if isinstance(fields.get("attributes"), dict) else {}
    if "track_id" in fields:
        attributes["track_id"] = fields["track_id"]
    attributes["difficult"] = is_difficult
    flags = {tag: attributes.pop(tag, default) for tag, default in DEFAULT_FLAGS.items()}
    text = "".join(
        f"    <{tag}>{int(value) if isinstance(value, bool) else _escape_xml(str(value))}</{tag}>\n"
        for tag, value in flags.items()
    )
    entries = "".join(
        f"<attribute><name>{_escape_xml(name)}</name><value>{_escape_xml(str(value))}</value></attribute>"
        for name, value in attributes.items()
    )
    return f"{text}    <attributes>{entries}</attributes>\n" if entries else text


def _format_bndboxes(box: Array) -> list[str]:
    """Return a <bndbox> for each of (n, 4) xyxy boxes, in whole pixels because Detectron2 calls `int`."""
    whole = np.rint(box)
    # A box thinner than a pixel takes the pixels that it touches.
    is_thin = np.tile(whole[:, 2:] <= whole[:, :2], 2)
    whole = np.where(is_thin, np.hstack([np.floor(box[:, :2]), np.ceil(box[:, 2:])]), whole)
    return [
        ("<bndbox>" if exact == rounded else f'<bndbox exact="{exact}" rounded="{rounded}">')
        + f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>"
        for exact, rounded in zip(format_boxes(box), format_boxes(whole), strict=True)
        for x1, y1, x2, y2 in [rounded.split(",")]
    ]


def _format_documents(dataset: Dataset) -> list[bytes]:
    """Return the UTF-8 XML document of each image, without crowd regions."""
    images = dataset.images
    objects = dataset.objects[~dataset.objects.crowd]
    names = [_escape_xml(name) for name in dataset.names]
    default_flags = _format_flags(None, False)
    flags = [
        _format_flags(metadata, ignore) if metadata or ignore else default_flags
        for metadata, ignore in zip(objects.metadata, objects.ignore.tolist(), strict=True)
    ]
    bndboxes = _format_bndboxes(clip_to_images(objects.box, images.size[objects.image]))
    elements = [
        f"  <object>\n    <name>{names[cls]}</name>\n{flag_text}    {bndbox}\n  </object>\n"
        for cls, flag_text, bndbox in zip(objects.cls.tolist(), flags, bndboxes, strict=True)
    ]
    row_offsets = compute_offsets(objects.image, len(images)).tolist()
    return [
        f"<annotation>\n  <folder>{_escape_xml(get_directory(path))}</folder>\n"
        f"  <filename>{_escape_xml(get_basename(path))}</filename>\n"
        f"  <size><width>{width}</width><height>{height}</height><depth>3</depth></size>\n"
        f"{''.join(elements[row_offsets[image] : row_offsets[image + 1]])}</annotation>\n".encode()
        for image, (path, (width, height)) in enumerate(zip(images.path, images.size.tolist(), strict=True))
    ]


def _assign_image_ids(paths: Array) -> Array:
    """Return the (n,) VOC id of each image path: its stem, or `SPLIT/stem` if several splits use the stem."""
    stem_counts = Counter(get_stem(path).lower() for path in paths)
    image_ids = [
        get_stem(path)
        if stem_counts[get_stem(path).lower()] == 1
        else path.removeprefix("images/").rpartition(".")[0]
        for path in paths
    ]
    return np.array(image_ids, object)
