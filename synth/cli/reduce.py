"""Declares the `synth reduce` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command


@click.command("reduce")
@options.dataset
@click.option(
    "--keep", type=float, default=0.25, show_default=True, help="Fraction of the train images to keep."
)
@click.option(
    "--method",
    default="mms",
    show_default=True,
    metavar="NAME",
    help="Selection method: srs, prd, clc, rkm, mms, des, phl, nrmd or fes.",
)
@click.option(
    "--proportional",
    is_flag=True,
    help="Keep the same fraction of each category instead of prioritising rare ones.",
)
@click.option(
    "--features",
    default="quick",
    show_default=True,
    help="Image features: quick, yolo, YOLO weights (.pt), or a precomputed array (.npy, .npz).",
)
@options.rare
@options.formats
@options.build_out_option("reduced")
@options.splitting
@options.seed
@options.workers
@options.overwrite
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Select a subset of the train split that preserves the rare classes."""
    run_command("reduce", arguments)
