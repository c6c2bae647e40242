"""Declares the `synth train` command."""

from typing import Any

import click

from synth.cli import options, training_options
from synth.cli.execution import run_command


@click.command("train")
@options.dataset
@click.option("--model", help=f"{training_options.MODEL_HELP} [default: yolov8n.pt]")
@click.option(
    "--epochs", type=int, help="Number of passes over the train split. Excludes --steps. [default: 100]"
)
@click.option("--steps", type=int, help="Exact number of optimiser steps. Excludes --epochs.")
@click.option(
    "--imgsz", type=int, default=640, show_default=True, help="Long side of the model's input, in pixels."
)
@click.option("--batch", type=int, default=16, show_default=True, help="Batch size in images.")
@training_options.device
@click.option(
    "--strategy",
    multiple=True,
    metavar="NAME",
    help="Class-imbalance strategy: weighted-sampler, repeat-factor, class-weights, pos-weights, focal "
    "or mixup. Repeatable.",
)
@training_options.class_weight
@training_options.overrides
@options.rare
@training_options.no_mirror
@click.option(
    "--out", metavar="DIR", help="New or empty output directory. [default: runs/train, runs/train-2, ...]"
)
@options.splitting
@options.seed
@options.workers
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Train a YOLO detector on a dataset in any format."""
    run_command("train", arguments)
