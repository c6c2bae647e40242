"""Defines the result of `reduce`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synth.core.findings import Finding, summarise_findings
from synth.results.base import Result, Table


@dataclass(frozen=True)
class ReducedClass:
    """Holds one class's train object and image counts before and after reduction."""

    name: str
    rare: bool
    before: int  # objects
    after: int
    images_before: int
    images_after: int
    epsilon: float | None  # among the images in which this is the rarest class; None when there are none


@dataclass(frozen=True)
class StageDurations:
    """Holds the wall-clock duration of each reduction stage, in seconds."""

    features: float
    selection: float
    total: float


@dataclass(frozen=True)
class ReduceResult(Result):
    """Holds the counts of a reduced train split, and its feature distances from the full split."""

    out: Path
    method: str
    images_before: int  # in the train split
    images_after: int
    classes: tuple[ReducedClass, ...]
    epsilon: float  # infinite, and null in JSON, when a category keeps no image
    mean_distance: float
    p95_distance: float
    seconds: StageDurations
    mirror: bool  # False when training must not flip images
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    settings: dict[str, Any]
    versions: dict[str, str]

    def build_sections(self) -> list[Table | str]:
        """Return the count table, the distances and timings, the findings and the output path."""
        table = Table(
            "Train split",
            ("class", "objects", "kept", "images", "kept", "ε", ""),
            [
                (
                    row.name,
                    row.before,
                    row.after,
                    row.images_before,
                    row.images_after,
                    row.epsilon,
                    "rare" * row.rare,
                )
                for row in self.classes
            ],
        )
        messages = [*self.notes, *summarise_findings(self.findings)]
        return [
            table,
            f"Kept {self.images_after:,} of {self.images_before:,} train images with {self.method}.\n"
            f"ε {self.epsilon:.3f}; mean distance {self.mean_distance:.3f}, "
            f"95th percentile {self.p95_distance:.3f} (lower is closer to the whole).\n"
            f"{self.seconds.total:.2f} s: features {self.seconds.features:.2f} s, "
            f"selection {self.seconds.selection:.2f} s.",
            *(["\n".join(messages)] if messages else []),
            f"Wrote {self.out}",
        ]
