"""Declares the options that `train`, `eval` and `compare` share."""

import click

MODEL_HELP = "Ultralytics model name, .pt or .yaml file, or timm/NAME."

device = click.option(
    "--device", help="Device to run on: cpu, or GPU indices such as 0 or 0,1. [default: a GPU if available]"
)
overrides = click.option(
    "--set",
    multiple=True,
    metavar="KEY=VALUE",
    help="Pass an additional argument to Ultralytics. Repeatable.",
)
class_weight = click.option(
    "--class-weight",
    multiple=True,
    metavar="NAME=W",
    help="Loss weight of a class for the class-weights strategy. Repeatable. [default: inverse frequency]",
)
no_mirror = click.option("--no-mirror", is_flag=True, help="Disable image flips.")
score_on = click.option(
    "--score-on",
    type=click.Choice(["test", "val"]),
    help="Split to evaluate on. [default: test, or val if there is no test split]",
)
