"""Infer the role of each column of a CSV file from its header or its content."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synth.formats.discovery.tree import IMAGE_SUFFIXES, FileReadError
from synth.formats.reading import parse_localized_floats

Row = tuple[list[str], int]  # the cells, and the line number on which the row ends

# Column names are compared in lower case, without spaces or punctuation. Earlier aliases take precedence.
_ALIASES_BY_ROLE = {
    "file": "filepath imagepath imgpath path filename imagename imagefile imagefilename imgname "
    "file image img imageid frame",
    "class": "classname labelname categoryname class label category classes labels celltype type "
    "species object name tag classid labelid categoryid cls",
    "xmin": "xmin x1 left minx bboxx1 bboxxmin bboxleft xtl",
    "ymin": "ymin y1 top miny bboxy1 bboxymin bboxtop ytl",
    "xmax": "xmax x2 right maxx bboxx2 bboxxmax xbr",
    "ymax": "ymax y2 bottom maxy bboxy2 bboxymax ybr",
    "x": "bboxx boxx x",
    "y": "bboxy boxy y",
    "cx": "xcenter centerx xcentre centrex cx xc",
    "cy": "ycenter centery ycentre centrey cy yc",
    "w": "bboxwidth boxwidth bboxw boxw w width",
    "h": "bboxheight boxheight bboxh boxh h height",
    "image_width": "imagewidth imgwidth imgw width",
    "image_height": "imageheight imgheight imgh height",
    "split": "split set subset",
}
_XYXY = ("xmin", "ymin", "xmax", "ymax")
_BOX_LAYOUTS = (_XYXY, ("cx", "cy", "w", "h"), ("xmin", "ymin", "w", "h"), ("x", "y", "w", "h"))
_HEADERLESS_LAYOUTS = (
    ("file", *_XYXY, "class"),
    ("file", "class", *_XYXY),
    ("file", "image_width", "image_height", "class", *_XYXY),
    ("file", *_XYXY, "class", "image_width", "image_height"),  # SKU-110K
)
# AutoML has four vertices. The second and the fourth may be empty.
_AUTOML_LAYOUT = ("split", "file", "class", "xmin", "ymin", "-", "-", "xmax", "ymax", "-", "-")
_PACKED_BOX_NAME = re.compile(r"(?:b?box|boundingbox)(xywh|xyxy)?")  # one cell holds all four numbers
_METADATA_NAMES = ("", "source")  # of columns that are never the class
_NUMERIC_CELL = re.compile(r"[-\d.,\s]*")


@dataclass(frozen=True)
class Header:
    """Maps roles, such as `file`, `class` or `xmin`, to the columns of one CSV file."""

    cells: list[str]
    column_by_role: dict[str, int]
    box_roles: tuple[str, ...]  # the four roles that define a box
    first_data_row: int  # 0 if the file has no header row
    note: str = ""  # the assumptions made, to report to the user
    packed_column: int | None = None  # the first of four columns that the file stores in one cell

    def has_roles(self, *roles: str) -> bool:
        """Return whether the file has a column for each of `roles`."""
        return all(role in self.column_by_role for role in roles)

    def get_column_name(self, role: str) -> str:
        """Return the header text of the column that has `role`."""
        return self.cells[self.column_by_role[role]]

    @cached_property
    def text_columns(self) -> list[int]:
        """Return the indices of the file name and class columns."""
        return [self.column_by_role[role] for role in ("file", "class") if self.has_roles(role)]

    def get_cells(self, rows: Iterable[Row], *roles: str) -> list[str]:
        """Return the cells of `roles` in row-major order, skipping roles that have no column."""
        columns = [self.column_by_role[role] for role in roles if self.has_roles(role)]
        return [cells[column] for cells, _ in rows for column in columns]


def find_header(first_rows: Sequence[Row]) -> Header | None:
    """Return the header among a file's first non-blank rows, or one inferred from the data, or None.

    Raise `FileReadError` if the columns are ambiguous or unsupported.
    """
    for row_index, (cells, line) in enumerate(first_rows):
        if header := _parse_header_row(cells, row_index, line) or _parse_packed_header(
            cells, row_index, line
        ):
            return header
    return _infer_header([cells for cells, _ in first_rows])


def _normalize_column_name(cell: str) -> str:
    """Return a column name in lower case, without punctuation or a unit in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower())


def _parse_packed_header(cells: list[str], row_index: int, line: int) -> Header | None:
    """Parse a header with a `bbox` column as if that were four columns; None if that gives no header."""
    for column, cell in enumerate(cells):
        if match := _PACKED_BOX_NAME.fullmatch(_normalize_column_name(cell)):
            sides = {"xyxy": "x1 y1 x2 y2", "xywh": "xmin ymin w h", None: "x y w h"}[match[1]]
            expanded = [*cells[:column], *(f"bbox_{side}" for side in sides.split()), *cells[column + 1 :]]
            if header := _parse_header_row(expanded, row_index, line):
                return replace(header, packed_column=column)
    return None


def _match_aliases(keys: list[str]) -> dict[str, int]:
    """Map each role to the index of the normalized column name in `keys` that denotes it."""
    columns = {}
    for role, aliases in _ALIASES_BY_ROLE.items():
        if alias := next((alias for alias in aliases.split() if alias in keys), None):
            columns[role] = keys.index(alias)
    # Beside x0 and y0, the columns x1 and y1 are the maximum corner.
    if "x0" in keys and "y0" in keys and "xmin" in columns and "ymin" in columns and "xmax" not in columns:
        columns |= {
            "xmax": columns["xmin"],
            "ymax": columns["ymin"],
            "xmin": keys.index("x0"),
            "ymin": keys.index("y0"),
        }
    if "file" not in columns and "name" in keys:
        columns["file"] = keys.index("name")
        if columns.get("class") == columns["file"]:
            del columns["class"]
    return columns


def _parse_header_row(cells: list[str], row_index: int, line: int) -> Header | None:
    """Parse a row as a header, or return None if it does not name a file column and four box columns.

    Raise `FileReadError` if it does, but the columns are ambiguous or unsupported.
    """
    keys = list(map(_normalize_column_name, cells))
    columns = _match_aliases(keys)
    box_roles = next((roles for roles in _BOX_LAYOUTS if set(roles) <= set(columns)), None)
    if not box_roles or "file" not in columns:
        return None
    if "x3" in keys:
        raise FileReadError("the columns give four corners; synth reads only upright boxes from CSV", line)
    for box_role, image_role in (("w", "image_width"), ("h", "image_height")):
        if box_role in box_roles and columns[box_role] == columns.get(image_role):
            del columns[image_role]
    used_roles = (*box_roles, "file", "class", "image_width", "image_height", "split")
    used_columns = {columns[role] for role in used_roles if role in columns}
    for column in used_columns:
        if keys.count(keys[column]) > 1:
            raise FileReadError(f"two columns are named {cells[column]!r}; keep one", line)
    notes = ["x and y are read as each box's top left corner"] if box_roles[0] == "x" else []
    if "class" not in columns:
        if unused_columns := [
            column
            for column, key in enumerate(keys)
            if key not in _METADATA_NAMES and column not in used_columns
        ]:
            names = ", ".join(repr(cells[column]) for column in unused_columns)
            message = f"no column is named `class` or `label`; if one of {names} is, rename it"
            raise FileReadError(message, line)
        notes.append("no column gives a class, so every box is an `object`")
    return Header(cells, columns, box_roles, first_data_row=row_index + 1, note="; ".join(notes))


def _infer_header(rows: list[list[str]]) -> Header | None:
    """Infer the columns of a file without a header row, or return None if it fits no known layout.

    Raise `FileReadError` if the class column is ambiguous.
    """
    if not rows:
        return None
    if all(len(row) in (7, 9, 12) and not row[-1].strip() for row in rows):  # a separator ends each row
        rows = [row[:-1] for row in rows]
    first_row = rows[0]
    is_image = [cell.strip().rpartition(".")[2].lower() in IMAGE_SUFFIXES for cell in first_row]
    for automl_roles in (_AUTOML_LAYOUT, _AUTOML_LAYOUT[1:]):
        has_image = True in is_image and is_image.index(True) == automl_roles.index("file")
        if has_image and any(_is_automl_row(row[automl_roles.index("xmin") :]) for row in rows):
            return _build_inferred_header(automl_roles)
    if len(first_row) not in map(len, _HEADERLESS_LAYOUTS) or not is_image[0]:
        return None
    text_columns = {
        column
        for row in rows
        for column, cell in enumerate(row)
        if column and not _NUMERIC_CELL.fullmatch(cell)
    }
    layouts = [
        roles
        for roles in _HEADERLESS_LAYOUTS
        if len(roles) == len(first_row) and roles.index("class") in text_columns
    ]
    if not layouts and len(first_row) == 6:
        # With numeric classes, only min < max in the coordinates shows which column is the class.
        table = np.array([parse_localized_floats(row[1:]) for row in rows if len(row) == 6])
        class_last_votes = (table[:, 0:2] < table[:, 2:4]).all(axis=1).sum()
        class_first_votes = (table[:, 1:3] < table[:, 3:5]).all(axis=1).sum()
        layouts = [_HEADERLESS_LAYOUTS[0]] if class_last_votes >= class_first_votes else []
    if not layouts:
        raise FileReadError("without a header, it is unclear which column is the class; add one", 1)
    return _build_inferred_header(layouts[0])


def _is_automl_row(vertices: list[str]) -> bool:
    """Return whether the cells are an upright box as four vertices, or as the first and the third."""
    if len(vertices) != 8:
        return False
    x1, y1, x2, y2, x3, y3, x4, y4 = (cell.strip() for cell in vertices)
    return bool(x1 and y3) and (x2, y2, x4, y4) in (("", "", "", ""), (x3, y1, x1, y3))


def _build_inferred_header(roles: Sequence[str]) -> Header:
    """Return the header of a file that has the columns `roles` and no header row."""
    note = f"there is no header, so the columns are read as {', '.join(roles)}"
    column_by_role = {role: column for column, role in enumerate(roles)}
    return Header(list(roles), column_by_role, _XYXY, first_data_row=0, note=note)
