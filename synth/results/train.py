"""Defines the result of `train`."""

from dataclasses import dataclass
from pathlib import Path

from synth.results.base import Result, Table
from synth.results.eval import EvalResult
from synth.results.scores import TrainingStatistics, format_duration


@dataclass(frozen=True)
class TrainResult(Result):
    """Holds the best checkpoint's path, the training statistics and the scores on val."""

    out: Path
    weights: Path  # the checkpoint with the best val score
    model: str
    strategies: list[str]
    mirror: bool
    training: TrainingStatistics
    evaluation: EvalResult  # on val

    def build_sections(self) -> list[Table | str]:
        """Return the training summary, the score table, the notes and the checkpoint's path."""
        run = self.training
        energy = f" It used {run.energy}." if run.energy else ""
        return [
            f"Trained {self.model} for {run.steps:,} steps on {run.train_images:,} images, "
            f"in {format_duration(run.train_seconds)} on {run.device}.{energy}",
            self.evaluation.build_score_table(),
            *self.evaluation.notes,
            f"The best weights, from step {run.best_step:,}, are in {self.weights}",
        ]
