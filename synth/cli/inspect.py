"""Declares the `synth inspect` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.balance import planning_options
from synth.cli.execution import run_command


@click.command("inspect")
@options.dataset
@click.option("--report", metavar="FILE.html", help="Also write an HTML report with charts and a gallery.")
@planning_options
@options.splitting
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Print a dataset's class counts, object sizes and co-occurrences.

    With --target, also forecast the result of `synth balance` with the same options.
    """
    run_command("inspect", arguments)
