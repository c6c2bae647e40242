"""Read KITTI object labels: one text file per image, with a class name and 14 or 15 numbers in each row."""

import re
from collections.abc import Iterator
from dataclasses import replace

from synth.formats.discovery.tree import FileReadError
from synth.formats.readers.records import ImageRecord, read_per_image_files
from synth.formats.readers.shapes import Shape
from synth.formats.readers.signatures import find_per_image_files
from synth.formats.reading import Labels, ReadContext

_SIGNATURE = re.compile(rb"(?![-\d.]+\s)[^\s:]+([ \t]+[-+\d.,eE]+){14,15}[ \t]*([\r\n]|$)")


def find_label_files(context: ReadContext) -> list[str]:
    """Return the text files with KITTI rows."""
    return find_per_image_files(context, _SIGNATURE, "txt")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse KITTI files into labels. An image without a file, as in `testing`, is left out of the dataset."""
    return replace(read_per_image_files(context, files, _parse_file), lists_backgrounds=True)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield the record of the one image that `file` labels, with `DontCare` regions as crowds.

    Raise `FileReadError` for a malformed row.
    """
    shapes = []
    for line, row in enumerate(context.read_text(context.get_absolute_path(file)).splitlines(), 1):
        tokens = row.split()
        if len(tokens) in (15, 16) and not tokens[1][0].isalpha():  # the 16th is a score
            shape = Shape(tokens[0], "box", tokens[4:8], line)
            shape.crowd = shape.is_class_agnostic = shape.label == "DontCare"
            shapes.append(shape)
        elif tokens:
            raise FileReadError("expected a class name without spaces, and 14 or 15 numbers", line)
    yield ImageRecord("", shapes)
