"""Read VisDrone labels: one text file per image, with x, y, width, height, score, category and two flags."""

import re
from collections.abc import Iterator
from dataclasses import replace

from synth.formats.discovery.tree import FileReadError
from synth.formats.readers.records import ImageRecord, read_per_image_files
from synth.formats.readers.shapes import Shape
from synth.formats.readers.signatures import find_per_image_files
from synth.formats.reading import Labels, ReadContext

_SIGNATURE = re.compile(
    rb'"?(-?\d+(\.0)?[,;" \t]+){4}[01](\.0)?[,;" \t]+\d\d?(\.0)?'  # the box, the score and the category
    rb'([,;" \t]+-?[0-2](\.0)?){2}[,;" \t]*([\r\n]|$)'
)
_SEPARATORS = str.maketrans(',;"', "   ")
_CLASS_NAMES = (  # categories 1 to 10
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
_NAME_BY_CATEGORY = dict(zip(map(float, range(12)), ("ignored", *_CLASS_NAMES, "others"), strict=True))


def find_label_files(context: ReadContext) -> list[str]:
    """Return the text files with VisDrone rows."""
    return find_per_image_files(context, _SIGNATURE, "txt")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse VisDrone files into labels. An image without a file is left out of the dataset."""
    return replace(read_per_image_files(context, files, _parse_file), lists_backgrounds=True)


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield the record of the one image that `file` labels. A score or category of 0 marks a crowd region.

    Raise `FileReadError` for a malformed row.
    """
    text = context.read_text(context.get_absolute_path(file)).translate(_SEPARATORS)
    shapes = []
    for line, row in enumerate(text.splitlines(), 1):
        if tokens := row.split():
            try:
                x, y, width, height, score, category = map(float, tokens[:-2])
                shape = Shape(_NAME_BY_CATEGORY[category], "box", (x, y, x + width, y + height), line)
                shape.crowd = not (score and category)
                shape.is_class_agnostic = shape.crowd and shape.label not in _CLASS_NAMES
                shapes.append(shape)
            except (ValueError, KeyError) as error:
                raise FileReadError("expected 8 numbers, the sixth a category from 0 to 11", line) from error
    yield ImageRecord("", shapes, class_names=_CLASS_NAMES)
