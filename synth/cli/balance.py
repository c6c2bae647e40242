"""Declares the `synth balance` command."""

from typing import Any

import click

from synth.cli import options
from synth.cli.execution import run_command

planning_options = options.combine_options(
    click.option(
        "--target",
        multiple=True,
        help="Target number of train objects per class: 2500, max, min, 5x, NAME=800, NAME=keep, rare=5x, "
        "or a YAML or CSV file. Repeatable. [default: 5x for scarce classes, up to 150 objects]",
    ),
    click.option(
        "--method",
        type=click.Choice(["auto", "image", "tiles", "paste", "duplicate"]),
        default="auto",
        show_default=True,
        help="Synthesis method. auto uses whole images where they add no excess objects, else tiles.",
    ),
    click.option(
        "--recipe",
        default="default",
        show_default=True,
        help="Augmentation recipe: a built-in name or a YAML file.",
    ),
    click.option(
        "--undersample", is_flag=True, help="Also reduce classes above their target by removing train images."
    ),
    click.option(
        "--undersample-by",
        metavar="METHOD",
        help="Undersample, and select the images to keep with this `reduce` method.",
    ),
    options.rare,
    click.option("--max-reuse", type=int, metavar="N", help="Maximum number of copies of one source object."),
    click.option(
        "--max-size", type=int, metavar="PIXELS", help="Maximum length of a synthetic image's long side."
    ),
    click.option("--no-mirror", is_flag=True, help="Disable flips in synthetic images and in training."),
    click.option(
        "--skip-source",
        multiple=True,
        metavar="SOURCE",
        help="Never copy this image (PATH) or object (PATH#INDEX), or those in a .json list from "
        "review.html. Repeatable.",
    ),
    options.seed,
)


@click.command("balance")
@options.dataset
@planning_options
@options.splitting
@options.formats
@options.build_out_option("balanced")
@options.overwrite
@options.workers
@options.executor
@click.option("--dry-run", is_flag=True, help="Print the exact final counts without writing any file.")
@click.option("--train", is_flag=True, help="Train YOLOv8 on the balanced dataset afterwards.")
@options.as_json
def execute_command(**arguments: Any) -> None:
    """Add synthetic images until each class reaches its target count."""
    run_command("balance", arguments)
