"""Defines the result of `eval`."""

from dataclasses import dataclass
from pathlib import Path

from synth.results.advice import ClassAdvice, format_advice
from synth.results.base import Result, Table
from synth.results.scores import GROUP_TITLES, SCORE_TITLES, ClassCounts, Scores


@dataclass(frozen=True)
class EvalResult(Result):
    """Holds a detector's per-class scores and confusion matrix on one split."""

    out: Path
    model: str
    split: str
    scored: str  # "boxes" or "masks"
    imgsz: int
    images: int
    classes: list[ClassCounts]
    scores: list[Scores]  # one for each class
    means: dict[str, Scores]  # "all", "rare" and "other"
    confusion: list[list[int]]  # [labelled class][predicted class]; the last of each is the background
    notes: list[str]
    advice: list[ClassAdvice]

    def build_score_table(self) -> Table:
        """Return a table of scores with one row per class and one per class group mean."""
        rows = [
            [row.name, "rare" * row.rare, row.train, row.scored, *scores.to_tuple()]
            for row, scores in zip(self.classes, self.scores, strict=True)
        ]
        for group, scores in self.means.items():
            members = [row for row in self.classes if group == "all" or row.rare == (group == "rare")]
            counts = [sum(row.train for row in members), sum(row.scored for row in members)]
            rows.append([f"mean of {GROUP_TITLES[group]}", "", *counts, *scores.to_tuple()])
        return Table(
            f"Scores of {self.scored} on {self.images:,} {self.split} images",
            ["Class", "Rare", "Train", self.split.capitalize(), *SCORE_TITLES],
            rows,  # type: ignore[arg-type]
        )

    def build_confusion_table(self) -> Table:
        """Return the confusion matrix as a table, with labels as rows and predictions as columns."""
        names = [*(row.name for row in self.classes), "(background)"]
        return Table(
            "Confusion matrix: labelled classes down, predicted classes across",
            ["Labelled", *names],
            [[name, *row] for name, row in zip(names, self.confusion, strict=True)],
        )

    def build_sections(self) -> list[Table | str]:
        """Return the score and confusion tables, the notes and the output path."""
        return [
            self.build_score_table(),
            self.build_confusion_table(),
            *self.notes,
            f"Wrote {self.out}",
            *format_advice(self.advice),
        ]
