"""The `synth demo` command."""

from dataclasses import replace
from pathlib import Path

from synth.commands.balance import balance
from synth.core.options import PathLike
from synth.core.progress import Progress, ignore_progress
from synth.datasets.sample import write_sample_dataset
from synth.results.balance import BalanceResult


def demo(directory: PathLike = "synth-demo", *, progress: Progress = ignore_progress) -> BalanceResult:
    """Draw a small imbalanced dataset into `directory`/dataset, and balance it into `directory`/balanced.

    An existing dataset there is reused, and an earlier output is overwritten.
    """
    sample_directory = Path(directory, "dataset")
    if not sample_directory.exists():
        write_sample_dataset(sample_directory)
    out = Path(directory, "balanced")
    result = balance(sample_directory, target="max", out=out, overwrite=True, progress=progress)
    return replace(result, next_command=f"open {result.report} in a browser")
