"""Writes a result's table as a CSV file."""

from pathlib import Path

from synth.formats.csv.writer import escape_cell
from synth.results.base import Table


def write_table(path: Path, table: Table) -> None:
    """Write `table` to `path` as CSV, with text escaped for spreadsheets and None as "n/a"."""
    lines = (",".join(map(_format_cell, row)) for row in (table.columns, *table.rows))
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def _format_cell(value: object) -> str:
    """Return one value as a CSV cell."""
    if value is None:
        return "n/a"
    return escape_cell(value) if isinstance(value, str) else str(value)
