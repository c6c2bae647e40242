"""Declares the `synth preview` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.balance import planning_options
from synth.cli.execution import run_command


@click.command("preview")
@options.dataset
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Show only this class. Repeatable.")
@click.option(
    "--count", type=int, metavar="N", help="Number of examples per class. [default: enough to fill the sheet]"
)
@click.option(
    "--out", metavar="FILE", help="Output .jpg or .png file. [default: preview.jpg, outside the dataset]"
)
@planning_options
@options.drawing_splits
@click.option(
    "--splits-from",
    default="balanced",
    show_default=True,
    metavar="DIR",
    help="The --out directory of `balance`. If it holds an earlier output, its splits are reused.",
)
@options.workers
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Draw a labelled contact sheet of the images that balance would generate.

    If DATASET is an output of `synth balance` and no balancing option is passed, show its existing images.
    """
    run_command("preview", arguments)
