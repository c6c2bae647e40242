"""Defines the result of `validate`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from synth.core.dataset import format_location
from synth.core.findings import Finding
from synth.results.base import Result, Table
from synth.results.findings import format_count, group_findings

_MAX_DISPLAYED_NOTES = 5


@dataclass(frozen=True)
class ValidateResult(Result):
    """Holds a dataset's size and its validation findings."""

    dataset: Path | list[Path]  # a list for merged datasets
    source_format: str
    images: int
    objects: int
    classes: int
    findings: list[Finding]  # errors, repairs, and warnings about the validity of val or test scores
    notes: list[Finding]  # informational findings, such as how the dataset was read

    @property
    def failed(self) -> bool:
        """Return whether any finding is an error."""
        return any(finding.severity == "error" for finding in self.findings)

    def build_sections(self) -> list[Table | str]:
        """Return the findings by kind, the notes, a table of counts and a summary line."""
        groups = group_findings(self.findings)
        sections: list[Table | str] = [
            "\n".join(
                [f"{group[0].severity.capitalize()}: {group[0].kind}", *(f"  {finding}" for finding in group)]
            )
            for group in groups
        ]
        if self.notes:
            sections.append("\n".join(["Notes", *(f"  {line}" for line in self._format_notes())]))
        if groups:
            rows: list[list[str | int]] = [
                [group[0].severity, group[0].kind, count, action]
                for group in groups
                for action, count in Counter(map(_describe_action, group)).items()
            ]
            sections.append(Table("Findings", ["severity", "kind", "count", "what synth does"], rows))
        return [*sections, self._format_summary()]

    def _format_notes(self) -> list[str]:
        """Return one line per note, truncated to `_MAX_DISPLAYED_NOTES` of each kind."""
        lines = []
        for group in group_findings(self.notes):
            lines += [
                f"{note}; {note.action}" if note.action else str(note)
                for note in group[:_MAX_DISPLAYED_NOTES]
            ]
            if len(group) > _MAX_DISPLAYED_NOTES:
                lines.append(
                    f"... and {len(group) - _MAX_DISPLAYED_NOTES:,} more like it; --json lists them all"
                )
        return lines

    def _format_summary(self) -> str:
        """Return one line with the dataset's size and the number of findings of each severity."""
        dataset_counts = ", ".join(
            map(format_count, (self.images, self.objects, self.classes), ("image", "object", "class"))
        )
        counts = Counter(group[0].severity for group in group_findings(self.findings) for _ in group)
        severity_counts = ", ".join(format_count(count, severity) for severity, count in counts.items())
        location = format_location(self.dataset)
        return f"{location} ({self.source_format}): {dataset_counts}. {severity_counts or 'No findings'}."


def _describe_action(finding: Finding) -> str:
    """Return a description of how other commands handle `finding`."""
    if finding.severity != "error":
        return finding.action or "nothing"
    return finding.action or (
        "stops the run; --skip-invalid leaves the image out" if finding.image else "stops the run"
    )
