"""Declares the `synth validate` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command


@click.command("validate")
@options.dataset
@options.reading
@options.as_json
def execute_command(**arguments: Any) -> None:
    """List a dataset's errors and warnings by file and line.

    Checks labels, images, class names and leaks between splits. Exits with status 1 if there are errors.
    """
    run_command("validate", arguments)
