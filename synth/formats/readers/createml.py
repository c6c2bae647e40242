"""Read Create ML labels: a JSON list of images, with each box's center and size in pixels."""

import re
from collections.abc import Iterator
from typing import Any

from synth.formats.documents import read_json
from synth.formats.readers.records import ImageRecord, read_multi_image_files
from synth.formats.readers.shapes import Shape
from synth.formats.readers.signatures import find_matching_files
from synth.formats.reading import Labels, ReadContext

_SIGNATURE = re.compile(
    rb'\[(?=.*?"(image|imagefilename|filename)"\s*:).*?"(coordinates"\s*:\s*\{|annotations?"\s*:\s*\[\s*\])',
    re.DOTALL,
)


def find_label_files(context: ReadContext) -> list[str]:
    """Return the JSON files that list images with `coordinates`."""
    return find_matching_files(context, _SIGNATURE, "json")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse Create ML files into labels."""
    return read_multi_image_files(context, files, _parse_file)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield a record for each image. Apple's documentation and the labelling tools use different keys."""
    for item in read_json(context, file):
        reference = item.get("imagefilename") or item.get("filename") or item["image"]
        annotations = item["annotation"] if "annotation" in item else item["annotations"]
        yield ImageRecord(reference, map(_parse_annotation, annotations))


def _parse_annotation(annotation: dict[str, Any]) -> Shape:
    """Convert one annotation from a centre and a size to an xyxy box."""
    box = annotation["coordinates"]
    x, y, half_width, half_height = (
        float(box["x"]),
        float(box["y"]),
        float(box["width"]) / 2,
        float(box["height"]) / 2,
    )
    return Shape(
        annotation["label"], "box", (x - half_width, y - half_height, x + half_width, y + half_height)
    )
