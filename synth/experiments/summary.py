"""Aggregates finished runs into means, paired differences and a verdict."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from synth.core.dataset import TRAIN, Dataset
from synth.core.errors import UsageError, format_unknown_name
from synth.core.table import Array
from synth.core.versions import VERSION
from synth.experiments.arms import BASELINE, DUPLICATE, SYNTHETIC, Arm, find_random_control
from synth.experiments.config import ExperimentConfig
from synth.experiments.runs import FinishedRun
from synth.learning.evaluation.advice import build_advice
from synth.learning.evaluation.intervals import estimate_ap_difference, estimate_fold_difference
from synth.learning.evaluation.metrics import compute_group_means, get_class_groups
from synth.learning.setup import build_data_notes
from synth.results.advice import ClassAdvice
from synth.results.compare import (
    INCONCLUSIVE,
    INSUFFICIENT_DATA,
    ArmSummary,
    Comparison,
    Difference,
    Headline,
    Run,
    ScoreStatistics,
)
from synth.results.scores import Energy, Scores

ArmPair = tuple[str, str]  # an arm and its control
RunsByArm = dict[tuple[str, str], list[FinishedRun]]  # by model and arm
_MIN_INFORMATIVE_AP = 2  # points of AP50-95


def plan_comparisons(arms: Sequence[Arm], config: ExperimentConfig) -> tuple[list[ArmPair], ArmPair | None]:
    """Return the (arm, control) name pairs to compare, and the headline pair (None with a single arm).

    Raise `UsageError` if `config` names an unknown arm.
    """
    names = [arm.name for arm in arms]
    for name in (*(config.controls or ()), *(config.headline or ())):
        if name not in names:
            raise UsageError(f"controls and headline: {format_unknown_name('arm', name, names)}")
    controls = config.controls or [name for name in (BASELINE, DUPLICATE) if name in names] or names[:1]
    pairs = []
    for arm in arms:
        arm_controls = controls[: controls.index(arm.name)] if arm.name in controls else controls
        if random_arm := find_random_control(arm, arms):
            arm_controls = [random_arm.name, *arm_controls[:1]]
        pairs += [(arm.name, control) for control in arm_controls if control != arm.name]
    pairs = list(dict.fromkeys([*pairs, *filter(None, [config.headline])]))
    # The headline defaults to synthetic against duplicate, then to the first arm that is not a control.
    headline_candidates = [
        (SYNTHETIC, DUPLICATE),
        *(pair for pair in pairs if pair[0] not in controls),
        *pairs,
    ]
    return pairs, config.headline or next((pair for pair in headline_candidates if pair in pairs), None)


def build_run_entry(run: FinishedRun, rare: Array, resumed: bool) -> Run:
    """Return the result entry of a finished run. `rare` is a mask of shape (classes,)."""
    plan = run.plan
    scores = [Scores(*row) for row in run.scores]
    return Run(
        **vars(run.training),
        arm=plan.arm.name,
        model=plan.model,
        seed=plan.seed,
        file=plan.file,
        resumed=resumed,
        means=compute_group_means(scores, rare),
        scores=scores,
    )


def summarise_arm(runs: Sequence[FinishedRun], rare: Array) -> ArmSummary:
    """Average the runs of one arm and model over their seeds. `rare` is a mask of shape (classes,)."""
    plan = runs[0].plan
    ap = np.array([run.ap for run in runs])

    def compute_mean(name: str) -> Any:
        """Return the mean over runs of the training statistic `name`."""
        return np.mean([getattr(run.training, name) for run in runs], axis=0)

    return ArmSummary(
        arm=plan.arm.name,
        model=plan.model,
        definition=plan.arm.to_definition(),
        equal_epochs=bool(plan.arm.reduce),
        seeds=[run.plan.seed for run in runs],
        steps=round(compute_mean("steps")),
        train_images=round(compute_mean("train_images")),
        train_objects=[round(count) for count in compute_mean("train_objects")],
        train_seconds=round(float(compute_mean("train_seconds")), 2),
        energy=_compute_mean_energy([run.training.energy for run in runs if run.training.energy]),
        groups={
            name: _compute_score_statistics(ap[:, group]) for name, group in get_class_groups(rare).items()
        },
        classes=[_compute_score_statistics(ap[:, [index]]) for index in range(len(rare))],
        confusion=np.sum([run.confusion for run in runs], axis=0).tolist(),
    )


def _compute_score_statistics(ap: Array) -> ScoreStatistics:
    """Return the mean and standard deviation over seeds of the class-averaged AP.

    `ap` has shape (seeds, classes), in points. Classes whose AP is NaN are ignored.
    """
    scored = ap[:, ~np.isnan(ap).all(0)]
    if not scored.size:
        return ScoreStatistics(None, None)
    # A fold may lack a class, which then counts with its mean over the other folds.
    per_seed = np.where(np.isnan(scored), np.nanmean(scored, axis=0), scored).mean(1)
    return ScoreStatistics(
        round(float(per_seed.mean()), 4), round(float(per_seed.std(ddof=1)), 4) if len(ap) > 1 else None
    )


def _compute_mean_energy(readings: Sequence[Energy]) -> Energy | None:
    """Return the mean energy and emissions of `readings`, or None if there are none."""
    if not readings:
        return None
    kwh, co2 = np.mean([(reading.kwh, reading.co2_kg) for reading in readings], axis=0).tolist()
    is_measured = all(reading.source == "measured" for reading in readings)
    return Energy(kwh, co2, "measured" if is_measured else "estimated")


def group_runs_by_arm(runs: Sequence[FinishedRun], models: Sequence[str], arms: Sequence[Arm]) -> RunsByArm:
    """Group the runs by (model, arm name), in the order of `models` and `arms`. A group may be empty."""
    groups: RunsByArm = {(model, arm.name): [] for model in models for arm in arms}
    for run in runs:
        groups[run.plan.model, run.plan.arm.name].append(run)
    return groups


def compare_pairs(
    runs: RunsByArm, models: Sequence[str], pairs: Sequence[ArmPair], rare: Array
) -> list[Comparison]:
    """Return a paired comparison for each model and (arm, control) pair with a finished seed in common."""
    comparisons = (
        _compare_runs(runs[model, arm], runs[model, control], rare)
        for model in models
        for arm, control in pairs
    )
    return [comparison for comparison in comparisons if comparison]


def _compare_runs(
    runs: Sequence[FinishedRun], controls: Sequence[FinishedRun], rare: Array
) -> Comparison | None:
    """Return the AP differences of `runs` from `controls`, paired by seed and precision, or else None."""
    pairs = [
        (run, control_run)
        for run in runs
        for control_run in controls
        if run.plan.seed == control_run.plan.seed and run.training.precision == control_run.training.precision
    ]
    if not pairs:
        return None
    pairs_by_fold = defaultdict(list)
    for pair in pairs:
        pairs_by_fold[pair[0].plan.fold].append(pair)
    folds = list(pairs_by_fold.values())
    differences = [np.array([run.ap - control.ap for run, control in fold]) for fold in folds]
    jackknives = [
        np.mean([run.jackknife_ap - control.jackknife_ap for run, control in fold], 0) for fold in folds
    ]
    object_counts = [fold[0][0].matches.truth for fold in folds]

    def estimate_difference(class_ids: Array) -> Difference:
        """Return the difference in the mean AP of `class_ids`, with its interval over seeds or folds."""
        if len(folds) == 1:
            return estimate_ap_difference(class_ids, differences[0], jackknives[0], object_counts[0])
        by_fold = np.array([by_seed.mean(0) for by_seed in differences])
        return estimate_fold_difference(class_ids, by_fold, jackknives, object_counts)

    return Comparison(
        arm=runs[0].plan.arm.name,
        control=controls[0].plan.arm.name,
        model=runs[0].plan.model,
        seeds=[run.plan.seed for run, _ in pairs],
        groups={name: estimate_difference(group) for name, group in get_class_groups(rare).items()},
        classes=[estimate_difference(np.array([index])) for index in range(len(rare))],
    )


def build_verdict(
    comparisons: Sequence[Comparison], pair: ArmPair | None, model: str
) -> tuple[str, Headline | None]:
    """Return the verdict text and the headline for the (arm, control) `pair` on `model`.

    The verdict is about the rare classes, or about all classes if no rare class was scored. The headline is
    None when the pair was not compared.
    """
    primary = next(
        (row for row in comparisons if (row.arm, row.control) == pair and row.model == model), None
    )
    if pair is None:
        return "none: a single arm has nothing to be compared with.", None
    if primary is None:
        return f"none: {pair[0]} and {pair[1]} finished no seed in common.", None
    group = "all" if primary.groups["rare"].mean is None else "rare"
    difference = primary.groups[group]
    seed_count = len(primary.seeds)
    classes = "all classes" if group == "all" else "the rare classes"
    subject = f"{primary.arm} against {primary.control} on {classes}"
    effect_size = f"{difference.mean:+.1f} points of AP50-95"
    if difference.verdict == INSUFFICIENT_DATA:
        text = (
            f"{subject}: {effect_size}. "
            "An interval needs two seeds, and two scored images with those classes."
        )
    else:
        outcome = (
            INCONCLUSIVE if difference.verdict == INCONCLUSIVE else f"{primary.arm} is {difference.verdict}"
        )
        interval = f"95% interval {difference.low:+.1f} to {difference.high:+.1f}"
        text = f"{subject}: {outcome} ({effect_size}, {interval})."
        if round(difference.detectable or 0, 1):
            text += (
                f" With {seed_count} runs of each and these images, a true difference of "
                f"{difference.detectable:.1f} points would be found four times in five."
            )
    return text, Headline(primary.arm, primary.control, model, group, difference)


def build_arm_advice(
    runs: Sequence[FinishedRun], source: Dataset, scored_counts: Sequence[int]
) -> list[ClassAdvice]:
    """Return advice for the weak classes of one arm, from the errors of all its `runs`."""
    scores = np.ma.masked_invalid(np.array([run.scores for run in runs], float)).mean(0).filled(np.nan)
    confusion = np.sum([run.confusion for run in runs], axis=0)
    return build_advice(source, runs[0].plan.shared_settings["imgsz"], scores, confusion, scored_counts)


def collect_notes(
    runs: Sequence[FinishedRun], source: Dataset, scored_counts: Array, split: int
) -> list[str]:
    """Return caveats for interpreting the results, such as undertrained models or mixed devices."""
    messages = build_data_notes(source, scored_counts, split)
    if max(np.nanmean(run.ap) for run in runs) < _MIN_INFORMATIVE_AP:
        messages.append(
            f"No run reached {_MIN_INFORMATIVE_AP} points, so this says nothing about balancing. "
            "Raise --steps."
        )
    if any(run.plan.arm.reduce for run in runs):
        messages.append("Reduction arms train for equal epochs, so for fewer steps. Read them against srs.")
    original_counts = source.count_objects(TRAIN).tolist()
    unchanged_arms = {
        run.plan.arm.name: None
        for run in runs
        if run.plan.arm.balance and run.training.train_objects == original_counts
    }
    if unchanged_arms:
        messages.append(f"The target changed no class's count in: {', '.join(unchanged_arms)}.")
    if len(devices := {run.training.device for run in runs}) > 1:
        messages.append(
            f"Runs were trained on different devices ({', '.join(sorted(devices))}), so times differ."
        )
    if len(precisions := {run.training.precision for run in runs if run.training.precision}) > 1:
        names = " and ".join(sorted(precisions))
        messages.append(f"Runs were trained in {names}; only runs of one precision are paired.")
    if releases := {run.plan.release for run in runs} - {VERSION}:
        messages.append(
            f"Runs are reused from synth {', '.join(sorted(releases))}, whose images and training may differ "
            "from this release's. To train them again, choose another --out."
        )
    return messages
