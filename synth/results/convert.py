"""Defines the result of `convert`, which is also written as summary.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth.core.findings import Finding, summarise_findings
from synth.results.base import Result, Table


@dataclass(frozen=True)
class ConvertResult(Result):
    """Holds the counts, findings and settings of a format conversion."""

    out: Path
    source_format: str
    formats: list[str]
    classes: list[str]
    images: dict[str, int]  # by split
    objects: dict[str, int]
    mirror: bool  # False when training must not flip images
    losses: list[Finding]  # annotations that an output format cannot represent
    findings: list[Finding]
    settings: dict[str, Any]
    versions: dict[str, str]

    def build_sections(self) -> list[Table | str]:
        """Return the counts by split, then the findings and the output path."""
        rows: list[list[Any]] = [[split, count, self.objects[split]] for split, count in self.images.items()]
        lines = [*summarise_findings(self.findings), *(f"Note: {loss}" for loss in self.losses)]
        return [
            Table(f"{self.source_format} to {', '.join(self.formats)}", ["split", "images", "objects"], rows),
            "\n".join([*lines, f"Wrote {self.out}"]),
        ]
