"""Keyword arguments that several commands share."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from synth.core.dataset import Dataset, Task

PathLike = str | os.PathLike[str]
DatasetLike = PathLike | Dataset | Sequence[PathLike | Dataset]  # several are merged


class ReadOptions(TypedDict, total=False):
    """Options that control how a dataset is read."""

    input_format: str | None  # a key of `INPUT_FORMATS`; detected when absent
    labels: PathLike | Sequence[PathLike] | None  # the label files, or directories of them
    encoding: str | None  # the code page of label files without a byte order mark
    task: Task | None  # decides whether eight numbers are a polygon or an oriented box
    rename: Mapping[str, str] | Sequence[str]  # {"old": "new"} or ["old=new"]
    drop_class: Sequence[str]
    exclude: str | Sequence[str]  # patterns, in .gitignore syntax, of files and directories to leave out
    skip_invalid: bool


class SplitOptions(ReadOptions, total=False):
    """Read options, plus those that control how a dataset is split."""

    split: str | None  # train/val/test ratios, such as "80/10/10", for splits that the dataset lacks
    group: str | None  # images whose paths give the same match of this regex stay in one split
    resplit: bool
    splits_from: PathLike | None  # an earlier output, whose images keep the split that they have there
    slice: int | None  # side in pixels of the overlapping windows that replace the images after splitting


def list_label_paths(options: ReadOptions) -> list[str]:
    """Return the `labels` option as a list of strings, absolute for the paths that exist."""
    labels = options.get("labels") or ()
    paths = map(os.path.expanduser, [labels] if isinstance(labels, str | os.PathLike) else labels)
    return [os.path.abspath(path) if os.path.exists(path) else path for path in paths]


def format_command(command: str, dataset: str | Sequence[str], arguments: Mapping[str, Any]) -> str:
    """Return the shell command that runs `command` on the `dataset` paths, with these keyword `arguments`."""
    paths = [dataset] if isinstance(dataset, str) else dataset
    flags = [token for name, value in arguments.items() for token in _format_option(name, value)]
    return shlex.join(["synth", command, *paths, *flags])


def _format_option(name: str, value: Any) -> list[str]:
    """Return the command-line tokens for a keyword argument, repeating the flag for each item of a list.

    >>> _format_option("drop_class", ["cat", "dog"])
    ['--drop-class', 'cat', '--drop-class', 'dog']
    """
    flag = f"--{name.replace('_', '-')}"
    if value is True:
        return [flag]
    if isinstance(value, Mapping):
        value = [f"{old_name}={new_name}" for old_name, new_name in value.items()]
    items = value if isinstance(value, list | tuple) else [value]
    return [token for item in items for token in (flag, str(item))]
