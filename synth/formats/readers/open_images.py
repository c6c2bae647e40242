"""Read Open Images boxes: a CSV of normalized corners, whose class ids another CSV describes."""

import re
from collections.abc import Iterator
from operator import itemgetter

from synth.core import limits
from synth.formats.coordinates import MAX_NORMALIZED_COORDINATE
from synth.formats.csv.labels import parse_csv
from synth.formats.discovery.tree import FileReadError, get_basename, get_stem
from synth.formats.readers.records import ImageRecord, read_multi_image_files
from synth.formats.readers.shapes import Shape
from synth.formats.readers.signatures import find_matching_files
from synth.formats.reading import Labels, ReadContext, format_truncated_list, parse_localized_floats

_SIGNATURE = re.compile(
    rb"(?:.*\n){0,5}?(?=.*\bImageID\b)(?=.*\bLabelName\b)(?=.*\bXMin\b)(?=.*\b(Source|Confidence|IsGroupOf)\b)",
    re.IGNORECASE,
)
_DESCRIPTION_ROW = re.compile(r'^"?(/\w/\w+)"?\s*[,;\t]\s*"?(.*?)"?\s*$', re.MULTILINE)


def find_label_files(context: ReadContext) -> list[str]:
    """Return the CSV files that have the Open Images box columns."""
    return find_matching_files(context, _SIGNATURE, "csv")


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse Open Images CSV files into labels."""
    return read_multi_image_files(context, files, _parse_file)


def _read_descriptions(context: ReadContext) -> dict[str, str]:
    """Return the class names by id, such as `/m/01yrx`, from the tree's class description CSV files."""
    name_by_id: dict[str, str] = {}
    for file in context.tree.list_files("csv"):
        if re.search("class-descriptions|^classes", get_basename(file)):
            name_by_id |= dict(_DESCRIPTION_ROW.findall(context.read_text(context.get_absolute_path(file))))
    return name_by_id


def _parse_file(context: ReadContext, file: str) -> Iterator[ImageRecord]:
    """Yield a record for each listed image that is on disk, and report the others in one finding.

    `IsGroupOf` boxes become crowds. Coordinates are fractions, unless a sample shows that they are pixels.
    """
    name_by_id = _read_descriptions(context)
    header, rows, _ = parse_csv(context.read_text(context.get_absolute_path(file), limits.MAX_LABEL_BYTES))
    keys = [cell.strip().lower() for cell in header.cells]
    get_image_id, get_label_id = itemgetter(keys.index("imageid")), itemgetter(keys.index("labelname"))
    get_box = itemgetter(*map(keys.index, ("xmin", "ymin", "xmax", "ymax")))
    group_column = keys.index("isgroupof") if "isgroupof" in keys else None
    shapes_by_id: dict[str, list[Shape] | None] = {}  # None for a missing image
    for cells, line in rows:
        if len(cells) < len(keys):
            raise FileReadError(f"the row has {len(cells)} cells, not {len(keys)}", line)
        if (image_id := get_image_id(cells).strip()) not in shapes_by_id:
            names = get_basename(image_id).lower(), get_stem(image_id).lower()
            shapes_by_id[image_id] = None if context.matcher.images_by_stem.keys().isdisjoint(names) else []
        if (shapes := shapes_by_id[image_id]) is not None:
            label = get_label_id(cells).strip()
            is_group = group_column is not None and cells[group_column].startswith("1")
            shapes.append(Shape(name_by_id.get(label, label), "box", get_box(cells), line, None, is_group))
    if missing_ids := [image_id for image_id, shapes in shapes_by_id.items() if shapes is None]:
        message = f"{len(missing_ids):,} images are not in the dataset: {format_truncated_list(missing_ids)}"
        context.report_orphan_label(file, message)
    # Converters that borrow these column names often write pixels.
    sample = [value for shapes in shapes_by_id.values() if shapes for value in shapes[0].values]
    frame = None if (parse_localized_floats(sample) > MAX_NORMALIZED_COORDINATE).any() else (1, 1)
    for image_id, shapes in shapes_by_id.items():
        if shapes is not None:
            yield ImageRecord(image_id, shapes, frame, is_relative=True)
