"""Defines the result of `compare`. Scores and differences are AP50-95 in points, unless named otherwise."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synth.results.advice import ClassAdvice, format_advice
from synth.results.base import MULTILINE, Result, Table
from synth.results.scores import (
    GROUP_TITLES,
    ClassCounts,
    Energy,
    Scores,
    TrainingStatistics,
    format_duration,
)

BETTER = "better"
WORSE = "worse"
INCONCLUSIVE = "no clear difference"
INSUFFICIENT_DATA = "too little data"


@dataclass(frozen=True)
class Run(TrainingStatistics):
    """Holds the training statistics and scores of one finished (arm, model, seed) run."""

    arm: str
    model: str
    seed: int
    file: str  # path of the run's JSON record, relative to the output directory
    resumed: bool  # finished by an earlier command
    means: dict[str, Scores]  # "all", "rare" and "other"
    scores: list[Scores]  # one for each class


@dataclass(frozen=True)
class RunFailure:
    """Identifies a failed run and holds its error message."""

    arm: str
    model: str
    seed: int
    error: str = field(metadata=MULTILINE)


@dataclass(frozen=True)
class ScoreStatistics:
    """Holds the mean and standard deviation of a score over seeds.

    Both are None when there are no objects to score. `sd` is also None with a single seed.
    """

    mean: float | None
    sd: float | None

    def __str__(self) -> str:
        """Return "mean ± sd", the mean alone, or "n/a"."""
        if self.mean is None:
            return "n/a"
        return f"{self.mean:.1f}" if self.sd is None else f"{self.mean:.1f} ± {self.sd:.1f}"


@dataclass(frozen=True)
class ArmSummary:
    """Aggregates the finished runs of one arm and model over seeds."""

    arm: str
    model: str
    definition: dict[str, Any]  # dataset settings and training strategies
    equal_epochs: bool  # True for a reduction arm, which trains for fewer steps than the others
    seeds: list[int]  # finished seeds; the fields below are means over them
    steps: int
    train_images: int
    train_objects: list[int]
    train_seconds: float
    energy: Energy | None
    groups: dict[str, ScoreStatistics]  # "all", "rare" and "other"
    classes: list[ScoreStatistics]
    confusion: list[list[int]]  # summed over seeds; [labelled][predicted], the background last


@dataclass(frozen=True)
class Difference:
    """Holds an arm's score minus its control's, with a 95% interval over seed and test-image variance."""

    mean: float | None
    low: float | None = None
    high: float | None = None
    detectable: float | None = None  # minimum detectable effect at 80% power
    verdict: str = INSUFFICIENT_DATA

    def __str__(self) -> str:
        """Return the signed mean, the interval and the verdict, or "n/a"."""
        if self.mean is None:
            return "n/a"
        interval = "" if self.low is None else f" [{self.low:+.1f}, {self.high:+.1f}]"
        return f"{self.mean:+.1f}{interval} {self.verdict}"


@dataclass(frozen=True)
class Comparison:
    """Holds the differences between an arm and a control, paired by seed, by class group and by class."""

    arm: str
    control: str
    model: str
    seeds: list[int]  # seeds that both the arm and the control finished
    groups: dict[str, Difference]  # "all", "rare" and "other"
    classes: list[Difference]  # not corrected for multiple comparisons


@dataclass(frozen=True)
class Headline:
    """Identifies the primary comparison, which is fixed before training and determines the verdict."""

    arm: str
    control: str
    model: str
    group: str
    difference: Difference


@dataclass(frozen=True)
class CompareResult(Result):
    """Holds the runs, arm summaries, paired differences and verdict of an experiment."""

    out: Path
    verdict: str
    headline: Headline | None
    split: str  # where the runs were scored: "test" or "val"
    images: int  # in that split
    settings: dict[str, Any]  # common to all runs
    models: dict[str, str]  # description by model name
    classes: list[ClassCounts]
    arms: list[ArmSummary]
    comparisons: list[Comparison]
    runs: list[Run]
    failures: list[RunFailure]
    notes: list[str]
    advice: list[ClassAdvice]

    @property
    def failed(self) -> bool:
        """Return whether any run failed."""
        return bool(self.failures)

    def build_sections(self) -> list[Table | str]:
        """Return each model's tables, then the failures, notes and verdict."""
        sections: list[Table | str] = []
        for model, description in self.models.items():
            if arms := [arm for arm in self.arms if arm.model == model]:
                sections += [
                    f"Model: {description}",
                    self._build_arm_table(arms),
                    self._build_class_table(arms),
                ]
            if comparisons := [row for row in self.comparisons if row.model == model]:
                sections.append(self._build_difference_table(comparisons))
        sections += [f"FAILED: {run.arm}, {run.model}, seed {run.seed}: {run.error}" for run in self.failures]
        output_line = f"Wrote {self.out}, with a report in {self.out / 'report.html'}"
        return [*sections, *self.notes, f"Verdict: {self.verdict}", output_line, *format_advice(self.advice)]

    def _build_arm_table(self, arms: list[ArmSummary]) -> Table:
        """Return a table of each arm's training cost and its AP50-95 by class group."""
        has_energy = any(arm.energy for arm in arms)
        titles = [title.capitalize() for title in GROUP_TITLES.values()]
        return Table(
            f"AP50-95 on {self.images:,} {self.split} images, mean ± SD over runs",
            ["Arm", "Runs", "Steps", "Images", *titles, "Time a run", *["Energy a run"] * has_energy],
            [
                [
                    arm.arm + " (equal epochs)" * arm.equal_epochs,
                    len(arm.seeds),
                    arm.steps,
                    arm.train_images,
                    *(str(arm.groups[group]) for group in GROUP_TITLES),
                    format_duration(arm.train_seconds),
                    *[str(arm.energy or "n/a")] * has_energy,
                ]
                for arm in arms
            ],
        )

    def _build_class_table(self, arms: list[ArmSummary]) -> Table:
        """Return a table of mean AP50-95 with one row per class and one column per arm."""
        return Table(
            "AP50-95 of each class (their intervals are in results.csv)",
            ["Class", "Rare", "Train", self.split.capitalize(), *(arm.arm for arm in arms)],
            [
                [
                    row.name,
                    "rare" * row.rare,
                    row.train,
                    row.scored,
                    *(arm.classes[class_id].mean for arm in arms),
                ]
                for class_id, row in enumerate(self.classes)
            ],
        )

    def _build_difference_table(self, comparisons: list[Comparison]) -> Table:
        """Return a table of the paired differences between arms and controls, by class group."""
        return Table(
            "Paired differences, with 95% intervals",
            ["Arm", "Against", *(title.capitalize() for title in GROUP_TITLES.values())],
            [
                [row.arm, row.control, *(str(row.groups[group]) for group in GROUP_TITLES)]
                for row in comparisons
            ],
        )
