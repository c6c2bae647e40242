"""Read CSV labels: one row per box, in any of the common column layouts."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from synth.core import limits
from synth.core.dataset import TEST, TRAIN, UNSPLIT, VAL
from synth.core.table import Array
from synth.formats.coordinates import MAX_NORMALIZED_COORDINATE
from synth.formats.csv.columns import Header, Row, find_header
from synth.formats.discovery.layout import assign_label_files
from synth.formats.discovery.split_names import infer_column_splits, infer_file_split
from synth.formats.discovery.tree import IMAGE_SUFFIXES, FileReadError, read_head
from synth.formats.names import assign_class_ids
from synth.formats.reading import (
    Labels,
    ReadContext,
    build_objects,
    format_number_error,
    parse_localized_floats,
)

_HEADER_SEARCH_ROWS = 30
_NO_HEADER_ERROR = "no header names the columns; expected filename, class, xmin, ymin, xmax and ymax"
_THOUSANDS_SEPARATOR = re.compile(r"(?<=^\d)[.,](?=\d{3}$)")  # in an image size, never a decimal separator
FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
_IMAGE_SUFFIX = re.compile(rf"\.({'|'.join(sorted(IMAGE_SUFFIXES))})\b", re.IGNORECASE)
# The class and the coordinates of a row that marks an image without objects, concatenated.
_BACKGROUND_ROW = re.compile(
    r"(?:(?:no[ _]?(?:finding|object)s?|_*background_*|negative|normal|none)(?:\s*nan)*)?", re.IGNORECASE
)
_BOX_COLUMN_NAME = re.compile(r"box|[xy].?(min|max|1)\b", re.IGNORECASE)


@dataclass
class _Table:
    """Holds the n rows of one CSV file that refer to an image of the dataset."""

    image: Array  # (n,) image index
    line: Array  # (n,) line number
    label: Array  # (n,) class text
    box: Array  # (n, 4) pixel xyxy
    is_object: Array  # (n,) false for a row with only a file name, which marks a background image
    splits: dict[int, int]  # by image index, for every image of the file
    sizes: dict[int, list[float]]  # the declared width and height by image index


def find_label_files(context: ReadContext) -> list[str]:
    """Return the CSV and TSV files that contain boxes, and the file that the user selected."""
    files = context.tree.list_files("csv", "tsv")
    return [file for file in files if file == context.selected_file or _has_boxes(context, file)]


def _has_boxes(context: ReadContext, file: str) -> bool:
    """Return whether the start of a file looks like a table of boxes.

    A table with an invalid header counts too, because skipping it would turn its images into backgrounds.
    """
    head = read_head(context.get_absolute_path(file))[:8192].decode(errors="replace")
    try:
        parse_csv(head)
    except FileReadError as error:
        has_label_hint = (
            str(error) != _NO_HEADER_ERROR
            or _BOX_COLUMN_NAME.search(head)
            or infer_file_split(file) != UNSPLIT
        )
        lines = filter(_IMAGE_SUFFIX.search, head.splitlines())
        return bool(has_label_hint) and any(
            len(re.findall(r"[,;\t|][ \"]*-?\d", line)) >= 3 for line in lines
        )
    return True


def read_labels(context: ReadContext, files: list[str]) -> Labels:
    """Parse CSV files into labels, and report invalid files and rows."""
    tables = {}
    for file in files:
        try:
            tables[file] = _read_table(context, file)
        except FileReadError as error:
            context.report_unreadable_file(file, error)
    file_by_image = assign_label_files(context, {file: set(table.splits) for file, table in tables.items()})
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0, object), np.empty((0, 4)))]
    for file, table in tables.items():
        assigned_images = [image for image in table.splits if file_by_image[image] == file]
        mask = table.is_object & np.isin(table.image, assigned_images)
        parts.append((table.image[mask], table.line[mask], table.label[mask], table.box[mask]))
    images, lines, labels, box = map(np.concatenate, zip(*parts, strict=True))
    names, classes = assign_class_ids(context, labels.tolist(), next(iter(tables), ""))
    is_valid = (classes >= 0) & ~np.isnan(box).any(axis=1)
    return Labels(
        names,
        build_objects(images, classes, box, is_valid, line=lines),
        file_by_image,
        splits={image: tables[file].splits[image] for image, file in file_by_image.items()},
        declared_sizes={
            image: tables[file].sizes[image] for image, file in file_by_image.items() if tables[file].sizes
        },
    )


def parse_csv(text: str) -> tuple[Header, Iterator[Row], str]:
    """Return the header, the data rows without repeated headers, and the detected delimiter.

    Comma, semicolon, tab and `|` are tried in that order. Raise `FileReadError` if none yields a header.
    """
    for delimiter in ",;\t|":
        rows = iterate_rows(text, delimiter)
        first_rows = list(islice(rows, _HEADER_SEARCH_ROWS))
        if header := find_header(first_rows):
            break
    else:
        raise FileReadError(_NO_HEADER_ERROR, 1)
    # Concatenated files repeat the header.
    header_cells = first_rows[header.first_data_row - 1][0] if header.first_data_row else None
    data_rows = chain(first_rows[header.first_data_row :], rows)
    return header, (row for row in data_rows if row[0] != header_cells), delimiter


def iterate_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows of CSV `text` that are not blank. Raise `FileReadError` if it is invalid."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield cells, reader.line_num
    except csv.Error as error:
        raise FileReadError(f"not valid CSV; is a quote left open? ({error})", reader.line_num) from error


def _read_table(context: ReadContext, file: str) -> _Table:
    """Read one CSV file and report its invalid rows. Raise `FileReadError` if the whole file is invalid."""
    header, row_iterator, delimiter = parse_csv(
        context.read_text(context.get_absolute_path(file), limits.MAX_LABEL_BYTES)
    )
    rows = list(row_iterator)
    if header.note:
        context.report_note("csv-columns", header.note, file=file)
    for cells, line in rows:
        if (column := header.packed_column) is not None and column < len(cells):
            numbers = re.findall(r"[^][(),;\s]+", cells[column])
            cells[column : column + 1] = numbers if len(numbers) == 4 else [" ".join(numbers), "", "", ""]
        cells += [""] * (len(header.cells) - len(cells))
        if not context.tree.is_synth_output and any("\n" in cells[column] for column in header.text_columns):
            raise FileReadError("a name runs over several lines up to here; is a quote left open?", line)
    rows, images = _match_rows_to_images(context, file, header, rows)
    if header.has_roles("class"):
        labels = _unescape_cells(context, header.get_cells(rows, "class"))
    else:
        labels = ["object"] * len(rows)
    box_cells = header.get_cells(rows, *header.box_roles)
    values = parse_localized_floats(box_cells, is_period_ambiguous=delimiter != ",").reshape(-1, 4)
    is_object = np.ones(len(rows), bool)
    is_irregular = [
        not label or len(cells) > len(header.cells) for label, (cells, _) in zip(labels, rows, strict=True)
    ]
    for row in np.flatnonzero(np.isnan(values).any(axis=1) | np.array(is_irregular, bool)).tolist():
        if _BACKGROUND_ROW.fullmatch(
            "".join(header.get_cells([rows[row]], "class", *header.box_roles)).strip()
        ):
            is_object[row] = False
        elif error := _find_row_error(header, rows[row], labels[row], values[row]):
            context.report_error(*error, file, line=rows[row][1], image=images[row])
            values[row] = np.nan
            labels[row] = ""
    last_row_by_image = dict(zip(images, rows, strict=True))
    return _Table(
        image=np.array(images, int),
        line=np.array([line for _, line in rows], int),
        label=np.array(labels, object),
        box=_convert_to_xyxy(context, file, header, values, context.tree.read_image_sizes(images)),
        is_object=is_object,
        splits=_parse_splits(file, header, rows, images),
        sizes=_parse_image_sizes(header, last_row_by_image),
    )


def _parse_splits(file: str, header: Header, rows: list[Row], images: list[int]) -> dict[int, int]:
    """Return the split of each image, from the columns that state one or else from the path of `file`.

    Where rows or columns disagree, val takes precedence over test, and test over train.
    """
    declared: set[tuple[int, int]] = set()
    split_column = header.column_by_role.get("split")
    file_split = infer_file_split(file)
    for column, name in enumerate(header.cells):
        if column == split_column or column not in header.column_by_role.values():
            column_splits = infer_column_splits(
                name, [row[column] for row, _ in rows], column == split_column
            )
            declared.update(zip(images, column_splits, strict=False))
    splits = dict.fromkeys(images, file_split)
    # Where rows or columns disagree, the later split wins. `is_valid=False` keeps test.csv's images in test.
    is_train_allowed = split_column is not None or file_split == UNSPLIT
    for split in (TRAIN, TEST, VAL) if is_train_allowed else (TEST, VAL):
        splits |= {image: split for image, declared_split in declared if declared_split == split}
    return splits


def _parse_image_sizes(header: Header, row_by_image: dict[int, Row]) -> dict[int, list[float]]:
    """Return the declared width and height of each image in pixels, if the file has those columns."""
    if not header.has_roles("image_width", "image_height"):
        return {}
    cells = header.get_cells(row_by_image.values(), "image_width", "image_height")
    sides = parse_localized_floats([_THOUSANDS_SEPARATOR.sub("", cell) for cell in cells])
    return dict(zip(row_by_image, sides.reshape(-1, 2).tolist(), strict=True))


def _match_rows_to_images(
    context: ReadContext, file: str, header: Header, rows: list[Row]
) -> tuple[list[Row], list[int]]:
    """Return the rows whose image is in the dataset and their image indices, and report the other rows."""
    references = _unescape_cells(context, header.get_cells(rows, "file"))
    first_lines: dict[str, int] = {}
    for reference, (_, line) in zip(references, rows, strict=True):
        if reference:
            first_lines.setdefault(reference, line)
        else:
            context.report_error(
                "row-without-image", f"`{header.get_column_name('file')}` is empty", file, line
            )
    located = context.locate_images(first_lines, file)
    matched_rows = [row for row, reference in zip(rows, references, strict=True) if reference in located]
    return matched_rows, [located[reference] for reference in references if reference in located]


def _find_row_error(header: Header, row: Row, label: str, values: Array) -> tuple[str, str] | None:
    """Return the finding kind and message of a row's first error, or None. `values` is its (4,) box."""
    cells, _ = row
    column_count = len(header.cells)
    if "".join(cells[column_count:]).strip():
        message = f"the row has {len(cells)} cells, not {column_count}; quote those with commas"
        return "wrong-column-count", message
    if not label:
        return "class-without-name", f"`{header.get_column_name('class')}` is empty"
    if np.isnan(values).any():
        role = header.box_roles[np.isnan(values).argmax()]
        (cell,) = header.get_cells([row], role)
        return "not-a-number", format_number_error(f"`{header.get_column_name(role)}`", cell)
    return None


def _convert_to_xyxy(context: ReadContext, file: str, header: Header, values: Array, size: Array) -> Array:
    """Convert (n, 4) box values in the file's layout to xyxy. `size` is the (n, 2) image size.

    Normalized values are scaled to pixels, except corners with a declared image size, which assembly scales.
    Raise `FileReadError` if x and y could be centres, or a packed box could end with either a size or a
    corner.
    """
    valid_values = values[~np.isnan(values).any(axis=1)]
    is_normalized = bool(
        len(valid_values)
        and np.abs(valid_values).max() <= MAX_NORMALIZED_COORDINATE
        and (valid_values % 1).any()
    )
    if is_normalized and header.has_roles("image_width", "image_height") and header.box_roles[2] == "xmax":
        return values  # assembly scales them, once it knows whether the declared frame is rotated
    if is_normalized and not context.tree.is_synth_output:
        action = "read as fractions of the image size"
        context.report_note("csv-columns", "coordinates run from 0 to 1", action, file)
        values = values * np.tile(size, 2)
    if header.box_roles[2] == "xmax":
        return values
    origin, extent = values[:, :2], values[:, 2:]
    if header.box_roles[0] == "x":
        outside_as_corner = (origin + extent > size + 1).any(axis=1).sum()
        if (
            header.packed_column is not None
            and (extent > origin)[~np.isnan(extent + origin)].all()
            and len(valid_values)
        ):
            if not outside_as_corner:
                advice = "name the column `bbox_xywh` or `bbox_xyxy`"
                raise FileReadError(f"a box could end with its size or with its second corner; {advice}", 1)
            context.report_note("csv-columns", "the boxes fit only as x1, y1, x2, y2", "read so", file)
            return values
        outside_as_centre = ((origin - extent / 2 < -1) | (origin + extent / 2 > size + 1)).any(axis=1).sum()
        # Normalized coordinates suggest YOLO's centres, so they break a tie.
        if outside_as_corner + is_normalized > outside_as_centre:
            advice = "name them `xmin` and `ymin`, or `x_center` and `y_center`"
            raise FileReadError(f"x and y could be each box's corner or its centre; {advice}", 1)
    top_left = origin - extent / 2 if header.box_roles[0] == "cx" else origin
    return np.hstack([top_left, top_left + extent])


def _unescape_cells(context: ReadContext, cells: Sequence[str]) -> list[str]:
    """Remove the apostrophe that escapes a formula and, except in synth's output, surrounding whitespace."""
    text_by_cell = {}
    for cell in set(cells):
        text = cell if context.tree.is_synth_output else cell.strip()
        text_by_cell[cell] = text[1:] if text.startswith("'") and FORMULA_PREFIX.match(text) else text
    return [text_by_cell[cell] for cell in cells]
