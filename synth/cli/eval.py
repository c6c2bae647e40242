"""Declares the `synth eval` command."""

from typing import Any

import click

from synth.cli import options, training_options
from synth.cli.execution import run_command


@click.command("eval")
@options.dataset
@click.option("--model", required=True, help="Path of the trained weights, such as best.pt.")
@training_options.score_on
@options.rare
@click.option(
    "--imgsz", type=int, help="Long side of the model's input, in pixels. [default: the training size]"
)
@training_options.device
@training_options.overrides
@click.option(
    "--out", metavar="DIR", help="New or empty output directory. [default: runs/eval, runs/eval-2, ...]"
)
@options.splitting
@options.seed
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Evaluate a trained detector and print per-class scores."""
    run_command("eval", arguments)
