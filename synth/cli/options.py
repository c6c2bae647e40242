"""Declares the options that several commands share. Their names match the Python functions' keywords."""

from collections.abc import Callable
from typing import Any

import click

from synth.core.input_formats import INPUT_FORMATS

Decorator = Callable[[Any], Any]


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all the click options, listed in the help in the order passed."""

    def add_options(command: Any) -> Any:
        """Apply the decorators to `command`, last first."""
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return add_options


def build_out_option(default: str) -> Decorator:
    """Return the `--out` option with `default` as the output directory."""
    return click.option("--out", default=default, show_default=True, metavar="DIR", help="Output directory.")


dataset = click.argument(
    "dataset",
    nargs=-1,
    callback=lambda _context, _parameter, paths: paths if len(paths) > 1 else (*paths, ".")[0],
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result to stdout as JSON.")
seed = click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Random seed.")
workers = click.option(
    "--workers", type=click.IntRange(min=1), help="Number of parallel workers. [default: all usable cores]"
)
executor = combine_options(
    click.option(
        "--executor",
        type=click.Choice(["local", "ray"]),
        help="Run locally or on Ray. [default: local, or ray with --ray-address]",
    ),
    click.option(
        "--ray-address",
        metavar="HOST:PORT",
        help="Address of a Ray cluster's head node, or auto. [default: start a local cluster]",
    ),
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the output directory if synth wrote it and it is unmodified."
)
formats = click.option(
    "--format",
    default="yolo,csv",
    show_default=True,
    help="Comma-separated label formats to write, from yolo, csv, coco, voc and rfdetr.",
)
rare = click.option(
    "--rare",
    multiple=True,
    metavar="NAME",
    help="Treat this class as rare. Repeatable. "
    "[default: classes with at most a quarter of the largest class's train objects]",
)

reading = combine_options(
    click.option(
        "--input-format",
        type=click.Choice(list(INPUT_FORMATS)),
        metavar="FORMAT",
        help=f"Label format of the dataset: {', '.join(INPUT_FORMATS)}. [default: detected]",
    ),
    click.option(
        "--labels",
        multiple=True,
        metavar="PATH",
        help="Read only this label file, or those in this directory. Repeatable. [default: detected]",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        help="Code page of label files without a byte order mark, such as cp1252 or gbk. [default: utf-8]",
    ),
    click.option(
        "--task",
        type=click.Choice(["detect", "segment", "obb", "pose"]),
        help="Annotation type: boxes, polygons, oriented boxes or keypoints. [default: detected]",
    ),
    click.option(
        "--rename",
        multiple=True,
        metavar="OLD=NEW",
        help="Rename class OLD, or merge it into an existing class NEW. Repeatable.",
    ),
    click.option(
        "--drop-class", multiple=True, metavar="NAME", help="Remove this class's labels. Repeatable."
    ),
    click.option(
        "--exclude",
        multiple=True,
        metavar="GLOB",
        help="Leave out matching files and directories, and the images that they label. Repeatable.",
    ),
    click.option("--skip-invalid", is_flag=True, help="Skip images that have errors instead of stopping."),
)
drawing_splits = combine_options(
    reading,
    click.option(
        "--split",
        metavar="A/B/C",
        help="Train/val/test proportions for creating missing splits. [default: 80/10/10]",
    ),
    click.option(
        "--group", metavar="REGEX", help="Keep images whose names have the same REGEX match in one split."
    ),
    click.option("--resplit", is_flag=True, help="Discard the dataset's splits and create new ones."),
    click.option(
        "--slice",
        type=int,
        metavar="SIZE",
        help="After splitting, slice every image into windows of SIZE pixels that overlap by 20%.",
    ),
)
splitting = combine_options(
    drawing_splits,
    click.option(
        "--splits-from",
        metavar="DIR",
        help="Keep each image in the split that it has in this earlier output.",
    ),
)
folds = click.option(
    "--folds",
    type=int,
    metavar="K",
    help="Number of cross-validation folds. Each image is in one fold's test split. Ignores given splits.",
)
