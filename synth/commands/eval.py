"""`synth eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from synth.balancing.balancer import find_rare_classes
from synth.core.dataset import SPLITS, TRAIN, Dataset
from synth.core.options import DatasetLike, PathLike, SplitOptions
from synth.core.progress import Progress, ignore_progress
from synth.core.workers import resolve_worker_count
from synth.formats.manifest import read_lineage
from synth.learning import setup
from synth.learning.evaluation.advice import build_advice
from synth.learning.evaluation.metrics import SplitEvaluation, compute_group_means
from synth.learning.jobs import ScoreJob
from synth.learning.launch import locate_model, require_trainer, run_job
from synth.learning.split_record import load_evaluation_dataset
from synth.output.tables import write_table
from synth.results.eval import EvalResult


def eval(
    dataset: DatasetLike = ".",
    *,
    model: PathLike,
    score_on: str | None = None,
    rare: Sequence[str] = (),
    imgsz: int | None = None,
    device: str | None = None,
    set: setup.Assignments = (),
    out: PathLike | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
    **options: Unpack[SplitOptions],
) -> EvalResult:
    """Score a trained detector for each class, and write eval.json, eval.csv and confusion.csv.

    Args:
        model: Ultralytics weights. Its classes are matched to the dataset's by name.
        score_on: "test" or "val". By default test, or val when there is no test split.
        rare: The rare classes, in place of those with at most a quarter of the largest's original objects.
        imgsz: By default, the size that the model was trained at.
        set: Ultralytics' scoring arguments, such as {"iou": 0.6}.
        out: An empty or new directory. By default runs/eval, runs/eval-2, ...
        seed: Has no effect, since no split is drawn.
        splits_from: The output that `model` was trained on, for an unsplit dataset and weights that
            have no record of their training images.
    """
    setup.require_positive(imgsz=imgsz)
    overrides = setup.parse_overrides(set)
    require_trainer("synth eval")
    source = load_evaluation_dataset(dataset, options, model)
    split, notes = setup.choose_scored_split(source, score_on)
    find_rare_classes(source, rare)
    directory = setup.create_run_directory(out, "eval")
    with setup.create_scratch_directory(directory) as scratch:
        data = setup.stage_dataset(
            source.select_images(source.images.split == split), scratch / "data", progress
        )
        job = ScoreJob(
            kind="score",
            directory=str(scratch / "job"),
            model=locate_model(model),
            device=device,
            core_count=resolve_worker_count(),
            concurrent_jobs=1,
            data=str(data),
            task=source.task,
            splits=[SPLITS[split]],
            imgsz=imgsz,
            overrides=overrides,
        )
        progress("Scoring", 0, 1)
        outcome = run_job(job)
        progress("Scoring", 1, 1)
        return report_scores(source, job, outcome, directory, rare, str(model), notes)


def report_scores(
    source: Dataset,
    job: ScoreJob,
    outcome: Mapping[str, Any],
    directory: Path,
    rare: Sequence[str],
    model: str,
    notes: list[str],
) -> EvalResult:
    """Return the scores of the job's one split, and write them to `directory` as JSON and CSV."""
    (split,) = job["splits"]
    scoring = SplitEvaluation.from_npz(Path(job["directory"], f"{split}.npz"))
    # After balancing no class looks rare, so that is judged from the originals.
    originals = source.select_images(~read_lineage(source).is_generated)
    is_rare, scores = find_rare_classes(originals, rare), scoring.compute_class_scores()
    scored_counts = source.count_objects(SPLITS.index(split))
    result = EvalResult(
        out=directory,
        model=model,
        split=split,
        scored=outcome["scored"],
        imgsz=outcome["imgsz"],
        images=len(scoring.matches.truth),
        classes=setup.build_class_counts(source, originals.count_objects(TRAIN), is_rare, scored_counts),
        scores=scores,
        means=compute_group_means(scores, is_rare),
        confusion=scoring.confusion.tolist(),
        advice=build_advice(
            originals,
            outcome["imgsz"],
            np.array([row.to_tuple() for row in scores], float),
            scoring.confusion,
            scored_counts.tolist(),
        ),
        notes=[*notes, *setup.build_data_notes(source, scored_counts, SPLITS.index(split))],
    )
    (directory / "eval.json").write_text(result.to_json() + "\n", "utf-8")
    write_table(directory / "eval.csv", result.build_score_table())
    write_table(directory / "confusion.csv", result.build_confusion_table())
    return result
