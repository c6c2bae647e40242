"""Declares the `synth recipes` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command


@click.command("recipes")
@click.argument("name", required=False)
@options.as_json
def execute_command(**arguments: Any) -> None:
    """List the built-in recipes, or print recipe NAME as YAML."""
    run_command("recipes", arguments, with_progress=False)
