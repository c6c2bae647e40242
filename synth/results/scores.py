"""Defines the detector scores and training statistics that `train`, `eval` and `compare` report."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from typing import Any, Self

SCORE_TITLES = ("Precision", "Recall", "F1", "AP50", "AP75", "AP50-95")
GROUP_TITLES = {"all": "all classes", "rare": "rare classes", "other": "other classes"}


@dataclass(frozen=True)
class Scores:
    """Holds detection metrics in points, from 0 to 100. All are None when there is no object to score."""

    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    ap50: float | None = None
    ap75: float | None = None
    ap50_95: float | None = None

    def to_tuple(self) -> tuple[float | None, ...]:
        """Return the metrics as a tuple, in the order of `SCORE_TITLES`."""
        return astuple(self)


@dataclass(frozen=True)
class ClassCounts:
    """Holds one class's object counts in the train split and in the scored split."""

    name: str
    rare: bool
    train: int  # objects in the original train split
    scored: int  # objects in the scored split


@dataclass(frozen=True)
class Energy:
    """Holds the energy use and CO₂ emissions of a training run."""

    kwh: float
    co2_kg: float
    source: str  # "measured" when CPU and GPU meters were read for this run alone, else "estimated"

    def __str__(self) -> str:
        """Return the energy in Wh and the emissions in grams, with their source."""
        return f"{1000 * self.kwh:,.2f} Wh and {1000 * self.co2_kg:,.2f} g of CO₂ ({self.source})"


@dataclass(frozen=True)
class TrainingStatistics:
    """Holds the measured statistics of one training run."""

    steps: int  # optimiser steps
    best_step: int  # step of the selected checkpoint
    train_seconds: float
    train_images: int
    train_objects: list[int]  # per class, in the train images
    seen_objects: list[int]  # per class, in the batches that the model received
    device: str
    versions: dict[str, str]
    energy: Energy | None  # None without CodeCarbon
    precision: str | None  # "bfloat16", "float16" or "float32"; None in runs stored before 0.8.0

    @classmethod
    def from_outcome(cls, outcome: Mapping[str, Any]) -> Self:
        """Build the statistics from a training outcome or a stored record, ignoring its other keys."""
        outcome = {"precision": None, **outcome}
        values = {field.name: outcome[field.name] for field in fields(cls)}
        return cls(**{**values, "energy": values["energy"] and Energy(**values["energy"])})


def format_duration(seconds: float) -> str:
    """Format a duration as seconds, minutes or hours, depending on its length.

    >>> [format_duration(seconds) for seconds in (42, 600, 9000)]
    ['42 s', '10 min', '2.5 h']
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
