"""Defines the base class of command results, and formats results as JSON, plain text and HTML."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, is_dataclass
from html import escape
from pathlib import PurePath
from typing import Any, ClassVar

import orjson

from synth.core.escaping import escape_control_characters

MULTILINE = {"multiline": True}  # the metadata of a field whose line breaks are displayed


@dataclass(frozen=True)
class Table:
    """Holds a titled table of plain text and numbers, without markup. None is displayed as "n/a"."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]

    def format_cells(self) -> list[list[str]]:
        """Return the rows with every value formatted as a string."""
        return [[_format_cell(value) for value in row] for row in self.rows]

    def is_numeric(self, column_index: int) -> bool:
        """Return whether the column at `column_index` contains no strings."""
        return not any(isinstance(row[column_index], str) for row in self.rows)


def _format_cell(value: str | int | float | None) -> str:
    """Format a table value: thousands separators for numbers, two decimals for floats, "n/a" for None."""
    if value is None:
        return "n/a"
    if isinstance(value, str):
        return value
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"


def _serialize_path(value: Any) -> str:
    """Return a path as a string for orjson, and raise TypeError for any other type."""
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not JSON serializable")


def _escape_strings(value: Any) -> Any:
    """Return a copy of `value` for display, in which no string or path has a control character."""
    if isinstance(value, str):
        return escape_control_characters(value)
    if isinstance(value, PurePath):
        return type(value)(escape_control_characters(str(value)))
    if type(value) in (list, tuple):
        return type(value)(map(_escape_strings, value))
    if isinstance(value, dict):
        return dict(zip(map(_escape_strings, value), map(_escape_strings, value.values()), strict=True))
    if is_dataclass(value):
        value = copy(value)
        for field in fields(value):
            if not field.metadata.get("multiline"):
                object.__setattr__(value, field.name, _escape_strings(getattr(value, field.name)))
    return value


@dataclass(frozen=True)
class Result:
    """Serves as the base class of command results. Its dataclass fields are the keys of its JSON form."""

    format_version: ClassVar[int] = 1

    def build_sections(self) -> list[Table | str]:
        """Return the tables and paragraphs that terminals and notebooks display, in reading order."""
        raise NotImplementedError

    @property
    def failed(self) -> bool:
        """Return whether the command line must exit with status 1."""
        return False

    @property
    def exit_status(self) -> int:
        """Return the status with which the command line exits."""
        return int(self.failed)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and `format_version` as a dictionary of JSON types."""
        content = orjson.loads(orjson.dumps(self, _serialize_path, orjson.OPT_SERIALIZE_NUMPY))
        return {"format_version": self.format_version, **content}

    def to_json(self) -> str:
        """Return the fields and `format_version` as indented JSON."""
        return orjson.dumps(self.to_dict(), option=orjson.OPT_INDENT_2).decode()

    def __str__(self) -> str:
        """Return the sections as plain text."""
        return "\n\n".join(
            section if isinstance(section, str) else _format_text_table(section)
            for section in _escape_strings(self).build_sections()
        )

    def _repr_html_(self) -> str:
        """Return the sections as HTML, for display in a notebook."""
        return "".join(
            f'<p style="white-space:pre-wrap">{escape(section)}</p>'
            if isinstance(section, str)
            else _format_html_table(section)
            for section in _escape_strings(self).build_sections()
        )


def _format_text_table(table: Table) -> str:
    """Format a table as aligned plain text, with numeric columns right-aligned."""
    rows = [list(table.columns), *table.format_cells()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    styles = [f"{'>' if table.is_numeric(column) else '<'}{width}" for column, width in enumerate(widths)]
    return "\n".join([table.title, *("  ".join(map(format, row, styles)).rstrip() for row in rows)])


def _format_html_table(table: Table) -> str:
    """Format a table as an HTML `<table>` element, escaping all text."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        """Return a `<tr>` element with each cell wrapped in `tag`."""
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(format_row("td", cells) for cells in table.format_cells())
    return f"<table><caption>{escape(table.title)}</caption>{format_row('th', table.columns)}{body}</table>"
