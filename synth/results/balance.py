"""Defines the result of `balance`, which is also written as summary.json."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from synth.core.findings import Finding, summarise_findings
from synth.results.base import Result, Table

TargetStatus = Literal["met", "missed", "above", "left alone", "grew", "shrank"]
MISSED_TARGET_EXIT_STATUS = 3

_MAX_DISPLAYED_PAIRS = 8
_METHOD_LABELS = {
    "image": "whole images",
    "tiles": "tiled canvases",
    "paste": "pastes",
    "duplicate": "duplicates",
}


@dataclass(frozen=True)
class SourceDiversity:
    """Measures the diversity of the source objects behind one class's synthetic objects.

    Images of one group (duplicates, augmented copies, adjacent video frames) count as one source.
    """

    source_objects: int
    sources_used: int
    mean_copies: float  # per source object that was used
    most_copies: int  # of any one source object
    effective_sources: float  # (Σ uses)² ÷ Σ uses²


@dataclass(frozen=True)
class ClassBalance:
    """Holds one class's train object and image counts before and after balancing."""

    name: str
    before: int
    target: int
    after: int
    status: TargetStatus
    cause: str  # the reason for a status other than "met"
    rare: bool
    images_before: int
    images_after: int
    variety: SourceDiversity


@dataclass(frozen=True)
class ClassCooccurrence:
    """Counts the objects of class `other` that were added as a side effect of oversampling `raised`."""

    raised: str
    other: str
    extra_objects: int  # labels of `other` beyond its target
    nested_objects: int  # extra objects that contain, or are contained in, an object of `raised`
    hidden_containers: int  # layers mostly filled by a part of `other` that is too small to label


@dataclass(frozen=True)
class BalanceResult(Result):
    """Holds the counts, diversity statistics, findings and settings of a `balance` run."""

    out: Path
    report: Path | None  # None after a dry run
    dry_run: bool
    mirror: bool  # False when training must not flip images either
    classes: list[ClassBalance]
    original_images: dict[str, int]  # by split
    left_out_images: int
    synthetic_images: int
    images_by_method: dict[str, int]
    objects_by_method: dict[str, int]
    estimated_bytes: int
    entanglements: list[ClassCooccurrence]
    advice: list[str]
    findings: list[Finding]
    settings: dict[str, Any]
    versions: dict[str, str]
    next_command: str
    training: Result | None = None

    @property
    def exit_status(self) -> int:
        """Return `MISSED_TARGET_EXIT_STATUS` if any class ends below its target, and otherwise 0."""
        return MISSED_TARGET_EXIT_STATUS if any(row.status == "missed" for row in self.classes) else 0

    def build_sections(self) -> list[Table | str]:
        """Return the count tables, findings and summary, then the training result or the next command."""
        sections: list[Table | str] = [self._build_count_table()]
        if self.synthetic_images:
            sections.append(self._build_diversity_table())
        if self.entanglements:
            sections.append(self._build_cooccurrence_table())
        causes = [f"{row.name}: {row.status}. {row.cause}" for row in self.classes if row.cause]
        sections += [
            "\n".join(lines) for lines in (causes, summarise_findings(self.findings), self.advice) if lines
        ]
        sections.append(self._format_summary())
        return [
            *sections,
            *(self.training.build_sections() if self.training else [f"Next: {self.next_command}"]),
        ]

    def _build_count_table(self) -> Table:
        """Return a table of each class's original, target and final train object counts."""
        rows: list[list[Any]] = [
            [row.name, row.before, row.target, row.after, row.status] for row in self.classes
        ]
        return Table("Train objects", ["class", "before", "target", "after", "status"], rows)

    def _build_diversity_table(self) -> Table:
        """Return a table of each class's image counts and source object reuse."""
        columns = ["class", "images before", "images after", "source objects", "used", "copies of each"]
        rows: list[list[Any]] = [
            [
                row.name,
                row.images_before,
                row.images_after,
                diversity.source_objects,
                diversity.sources_used,
                diversity.mean_copies,
            ]
            for row in self.classes
            for diversity in [row.variety]
        ]
        return Table("Variety", columns, rows)

    def _build_cooccurrence_table(self) -> Table:
        """Return a table of the class pairs where oversampling one class added objects of the other."""
        columns = ["raising", "brought in", "extra objects", "of them nested", "unlabelled containers"]
        rows: list[list[Any]] = [
            [pair.raised, pair.other, pair.extra_objects, pair.nested_objects, pair.hidden_containers]
            for pair in self.entanglements[:_MAX_DISPLAYED_PAIRS]
        ]
        return Table("Classes that could not be kept apart", columns, rows)

    def _format_summary(self) -> str:
        """Return a paragraph with the original and synthetic image counts and the output path."""
        splits = ", ".join(f"{count:,} {split}" for split, count in self.original_images.items() if count)
        synthetic_counts = " and ".join(
            f"{count:,} {_METHOD_LABELS[method]} ({self.objects_by_method[method]:,} objects)"
            for method, count in self.images_by_method.items()
        )
        lines = [
            f"Original images: {splits}.",
            f"Method {self.settings['method']} adds {synthetic_counts or 'nothing'}.",
        ]
        if self.left_out_images:
            lines.append(f"Undersampling leaves out {self.left_out_images:,} train images.")
        if self.dry_run:
            lines.append(
                f"Nothing was written. The output would take about {self.estimated_bytes / 1e6:,.0f} MB."
            )
        else:
            lines.append(f"Wrote {self.out}, with a report in {self.report} and review.html beside it")
        return "\n".join(lines)
