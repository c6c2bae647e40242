"""Declares the `synth convert` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command


@click.command("convert")
@options.dataset
@options.formats
@options.build_out_option("converted")
@options.splitting
@options.folds
@options.seed
@options.workers
@options.overwrite
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Write a repaired copy of a dataset in other label formats.

    The splits are unchanged unless --split, --group or --resplit is passed.
    """
    run_command("convert", arguments)
