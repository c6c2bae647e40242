"""Defines the result of `preview`."""

from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

from synth.results.base import Result, Table
from synth.results.findings import format_count


@dataclass(frozen=True)
class PreviewClass:
    """Holds one class's original and synthetic train object counts."""

    name: str
    original: int  # train objects
    synthetic: int


@dataclass(frozen=True)
class Example:
    """Identifies one image on the contact sheet, and its source image."""

    name: str  # class name
    file: str  # relative to the output of `balance`, or to the dataset for an original image
    method: str  # "original" for an image that synth didn't make
    source: str | None  # source image path, relative to the dataset


@dataclass(frozen=True)
class PreviewResult(Result):
    """Holds a contact sheet and lists the classes and images on it."""

    out: Path
    planned: bool  # False when the sheet shows an existing output directory
    classes: list[PreviewClass]  # classes on the sheet
    examples: list[Example]  # in reading order
    numbered: dict[str, int]  # IDs of classes drawn as "class N" because no installed font has their glyphs
    notes: list[str]
    _sheet: bytes = field(repr=False)  # the encoded image; orjson skips fields with an underscore

    def build_sections(self) -> list[Table | str]:
        """Return the object counts, then the notes and the sheet's path."""
        rows: list[list[str | int]] = [[row.name, row.original, row.synthetic] for row in self.classes]
        title = "Train objects, if balanced" if self.planned else "Train objects"
        numbered = [f"{name} is class {class_id}" for name, class_id in self.numbered.items()]
        font_notes = [f"No installed font can spell some names, so on the sheet {', '.join(numbered)}."]
        output_line = f"Wrote {self.out}, with {format_count(len(self.examples), 'example')}"
        lines = [*self.notes, *(font_notes if numbered else []), output_line]
        return [Table(title, ["class", "original", "synthetic"], rows), "\n".join(lines)]

    def _repr_html_(self) -> str:
        """Return the embedded sheet followed by the sections, for display in a notebook."""
        source = f"data:image/{'png' if self._is_png else 'jpeg'};base64,{b64encode(self._sheet).decode()}"
        return f'<img alt="Contact sheet" style="max-width:100%" src="{source}">{super()._repr_html_()}'

    def _repr_jpeg_(self) -> bytes | None:
        """Return the sheet's bytes if it is a JPEG, otherwise None."""
        return None if self._is_png else self._sheet

    def _repr_png_(self) -> bytes | None:
        """Return the sheet's bytes if it is a PNG, otherwise None."""
        return self._sheet if self._is_png else None

    @property
    def _is_png(self) -> bool:
        """Return whether the sheet is encoded as PNG."""
        return self._sheet.startswith(b"\x89PNG")
