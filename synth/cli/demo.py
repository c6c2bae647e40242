"""Declares the `synth demo` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command


@click.command("demo")
@click.argument("directory", default="synth-demo", metavar="[DIR]")
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Generate a small imbalanced dataset and balance it."""
    run_command("demo", arguments)
