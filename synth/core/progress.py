"""The callback through which long jobs report progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""A callback that takes the stage name, the completed item count and the total item count."""


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Ignore a progress report. This is the default callback."""
