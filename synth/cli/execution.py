"""Calls a command's function, displays its progress and result, and sets the exit status."""

import io
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

import synth
from synth.core.escaping import escape_control_characters

if TYPE_CHECKING:
    from synth.core.progress import Progress

# How native libraries, the dynamic loader and Python's threads report a failed allocation.
_OUT_OF_MEMORY_MESSAGES = (
    "Insufficient memory", "bad_alloc", "Cannot allocate memory", "failed to map segment",
    "can't start new thread",
)  # fmt: skip
_MEMORY_OPTIONS = ("workers", "max_size", "target", "batch", "imgsz")
_MIN_REMAINING_SECONDS_SHOWN = 10


def run_command(name: str, arguments: dict[str, Any], *, with_progress: bool = True) -> None:
    """Call `synth.<name>(**arguments)` and print its result, as JSON if `arguments["as_json"]` is true.

    Exit with status 2 on a usage error, 1 on any other error, and otherwise the result's `exit_status`.
    """
    from synth.core.errors import SynthError, UsageError

    as_json = arguments.pop("as_json", False)
    # SIGTERM raises KeyboardInterrupt too, so that partial output is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with _display_progress() as progress:
            progress_argument = {"progress": progress} if with_progress else {}
            result = getattr(synth, name)(**arguments, **progress_argument)
        click.echo(result.to_json().encode() if as_json else _escape_lines(result, indent=""))
    except UsageError as error:
        raise click.UsageError(_escape_lines(error)) from error
    except KeyboardInterrupt as error:
        raise click.ClickException(
            "interrupted. The dataset is unchanged, and no partial output remains."
        ) from error
    except BrokenPipeError:
        raise  # click exits quietly
    except Exception as error:
        if isinstance(error, SynthError):
            raise click.ClickException(_escape_lines(error)) from error
        if isinstance(error, MemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES):
            flags = [f"--{key.replace('_', '-')}" for key in _MEMORY_OPTIONS if key in arguments]
            hint = f" Try a lower {' or '.join(flags)}." if flags else ""
            raise click.ClickException(f"out of memory. The dataset is unchanged.{hint}") from error
        if isinstance(error, OSError):
            raise click.ClickException(_escape_lines(error)) from error
        raise
    if result.exit_status:
        sys.exit(result.exit_status)


def escape_unencodable_output() -> None:
    """Make stdout write a backslash escape for a character that its encoding lacks, as stderr does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _escape_lines(value: object, indent: str = "  ") -> str:
    """Return `str(value)` with control characters escaped, and every later line starting with `indent`.

    A name within an error message therefore can't start a line.
    """
    first_line, *lines = map(escape_control_characters, str(value).split("\n"))
    return "\n".join([first_line, *(indent + line.removeprefix(indent) for line in lines)])


@contextmanager
def _display_progress() -> Iterator["Progress"]:
    """Yield a progress callback that draws a bar on stderr, or logs lines if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield _ProgressLogger()
        return
    from rich import progress as rich_progress
    from rich.console import Console

    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.MofNCompleteColumn(),
        rich_progress.TimeRemainingColumn(),
    )
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, visible=False)

        def update_bar(stage: str, done: int, total: int) -> None:
            """Set the bar's label and position. Rich's refresh thread redraws it."""
            bar.update(
                task, description=escape_control_characters(stage), completed=done, total=total, visible=True
            )

        yield update_bar


class _ProgressLogger:
    """Prints a line to stderr for each 10% of a stage, with the time remaining at the latest rate."""

    def __init__(self) -> None:
        """Start with no line printed."""
        self.last_logged: tuple[str, int] | None = None
        self.last_done, self.last_time = 0, time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        """Print the progress if the stage or its decile has changed since the last line."""
        stage_and_decile = stage, 10 * done // max(total, 1)
        if stage_and_decile == self.last_logged:
            return
        from synth.results.scores import format_duration

        line, now = f"{stage}: {done}/{total}", time.monotonic()
        if self.last_logged and self.last_logged[0] == stage and done > self.last_done:
            remaining_seconds = (now - self.last_time) * (total - done) / (done - self.last_done)
            if remaining_seconds >= _MIN_REMAINING_SECONDS_SHOWN:
                line += f", about {format_duration(remaining_seconds)} left"
        self.last_logged, self.last_done, self.last_time = stage_and_decile, done, now
        click.echo(escape_control_characters(line), err=True)
