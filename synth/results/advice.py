"""Defines the advice for a weak class, with which `eval` and `compare` end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Action = Literal["label more of it", "check its labels", "raise the image size"]


@dataclass(frozen=True)
class ClassAdvice:
    """Holds one recommended action for a class, and the figures that support it."""

    name: str
    action: Action
    reason: str


def format_advice(advice: Sequence[ClassAdvice]) -> list[str]:
    """Return the advice as one section of text, or no section if there is none."""
    lines = [f"  {row.name}: {row.action}. {row.reason}" for row in advice]
    return ["\n".join(["What to do next", *lines])] if lines else []
