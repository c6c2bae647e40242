"""Declares the `synth compare` command."""

from typing import Any

import click

from synth.cli import options, training_options
from synth.cli.execution import run_command


@click.command("compare")
@options.dataset
@click.option(
    "--experiment",
    metavar="FILE",
    help="Experiment YAML file, or the preset six-way. Options override its settings.",
)
@click.option(
    "--arms",
    metavar="A,B,...",
    help="Comma-separated experiment arms to train. [default: baseline,duplicate,synthetic]",
)
@click.option(
    "--target",
    multiple=True,
    help="Target train objects per class, with the syntax and default of `balance`. Repeatable.",
)
@options.rare
@click.option(
    "--model", multiple=True, help=f"{training_options.MODEL_HELP} Repeatable. [default: yolov8n.pt]"
)
@click.option(
    "--seeds", type=int, help="Number of seeds to train each arm with. [default: 3, or 1 with --folds]"
)
@options.folds
@click.option("--steps", type=int, help="Number of optimiser steps per run. Excludes --epochs.")
@click.option(
    "--epochs",
    type=int,
    help="Run length in passes over the original train split. Excludes --steps. [default: 50]",
)
@click.option(
    "--checkpoints", type=int, help="Number of evenly spaced checkpoints to select from on val. [default: 5]"
)
@click.option("--imgsz", type=int, help="Long side of the model's input, in pixels. [default: 640]")
@click.option("--batch", type=int, help="Batch size in images. [default: 16]")
@training_options.score_on
@training_options.class_weight
@training_options.overrides
@training_options.no_mirror
@training_options.device
@click.option(
    "--jobs",
    type=int,
    help="Number of concurrent runs per device. [default: as many as memory and cores allow; 1 on Ray]",
)
@options.build_out_option("runs/compare")
@options.splitting
@options.seed
@options.workers
@options.executor
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Train with and without balancing, and compare the scores.

    All arms except reduction arms train for the same number of steps. Run the same command again to
    resume an experiment.
    """
    run_command("compare", arguments)
