"""The errors, repairs and notes that checking a dataset produces."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from synth.core.escaping import escape_control_characters

Severity = Literal["error", "repair", "note"]


@dataclass(frozen=True)
class Finding:
    """One result of a check. An error stops a run, a repair changes the data, and a note does neither."""

    severity: Severity
    kind: str  # a stable slug such as "box-outside-image"; findings are grouped by it
    message: str
    file: str = ""  # relative to the dataset; empty when the finding concerns all of it
    line: int = 0  # from 1; 0 when unknown
    action: str = ""  # what synth does about it
    image: str = ""  # the image that `--skip-invalid` excludes to resolve this error

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return escape_control_characters(f"{location}: {self.message}" if location else self.message)


def summarise_findings(findings: Sequence[Finding]) -> list[str]:
    """Return one line per severity and kind: its first finding, and the number of others."""
    counts = Counter((finding.severity, finding.kind) for finding in findings)
    first_by_key = {(finding.severity, finding.kind): finding for finding in reversed(findings)}
    return [
        f"{key[0].capitalize()}: {first_by_key[key]}"
        + (f"; {first_by_key[key].action}" if first_by_key[key].action else "")
        + (f" (and {count - 1:,} more like it)" if count > 1 else "")
        for key, count in counts.items()
    ]
