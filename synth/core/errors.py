"""The exceptions that synth raises for expected failures."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Self

from synth.core.escaping import escape_control_characters
from synth.core.findings import Finding

_MAX_FINDINGS_SHOWN = 50


class SynthError(Exception):
    """A failure with a message meant for the user. The command line exits with status 1."""


class UsageError(SynthError):
    """An invalid option or argument. The command line exits with status 2."""


class OutputError(SynthError):
    """The output can't be written, or must not be replaced."""


class MissingExtraError(SynthError):
    """An optional dependency is not installed."""

    @classmethod
    def from_feature(cls, feature: str, extra: str) -> Self:
        """Build the error that says which `extra` to install for `feature`."""
        return cls(
            f'{feature} needs the `{extra}` extra. In synth\'s directory, run: pip install ".[{extra}]"'
        )


class DataError(SynthError):
    """The dataset has errors that synth can't repair. `findings` holds all of them."""

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)

    def __str__(self) -> str:
        lines = [self.args[0], *(f"  {finding}" for finding in self.findings[:_MAX_FINDINGS_SHOWN])]
        if (omitted_count := len(self.findings) - _MAX_FINDINGS_SHOWN) > 0:
            lines.append(f"  ... and {omitted_count} more; `synth validate` lists them all")
        return "\n".join(lines)


def format_unknown_name(kind: str, name: str, known_names: Iterable[str]) -> str:
    """Return an "unknown `kind`" message that suggests a similar one of `known_names`, or else lists all."""
    choices = list(known_names)
    matches = get_close_matches(name, choices, n=1)
    hint = (
        f"Did you mean {matches[0]!r}?"
        if matches
        else f"Choose from: {escape_control_characters(', '.join(choices))}."
    )
    return f"unknown {kind} {name!r}. {hint}"
