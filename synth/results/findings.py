"""Groups validation findings and formats counts for display."""

from collections.abc import Iterable
from typing import get_args

from synth.core.findings import Finding, Severity


def group_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group findings by severity and kind, with errors first."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)):
        groups.setdefault((finding.severity, finding.kind), []).append(finding)
    return list(groups.values())


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is pluralized unless `count` is 1.

    >>> format_count(1, "image"), format_count(1200, "image"), format_count(0, "class")
    ('1 image', '1,200 images', '0 classes')
    """
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
