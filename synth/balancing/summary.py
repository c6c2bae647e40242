"""Summarises a balance plan: each class's counts and status, and advice for training."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from synth.balancing.balancer import BalancePlan
from synth.balancing.config import BalanceConfig
from synth.balancing.diversity import compute_class_diversity, find_entangled_classes
from synth.balancing.skipped_sources import find_skipped_sources
from synth.balancing.targets import (
    MIN_CLASS_OBJECTS,
    SCARCE_OBJECT_THRESHOLD,
    find_scarce_classes,
    format_rules,
)
from synth.balancing.writer import estimate_output_bytes
from synth.core.dataset import SPLITS, TRAIN
from synth.core.mirroring import get_flippable_classes
from synth.core.options import SplitOptions, format_command
from synth.core.table import sort_unique
from synth.core.versions import get_versions
from synth.results.balance import BalanceResult, ClassBalance, TargetStatus
from synth.results.findings import format_count
from synth.synthesis.plan import KINDS

_MAX_MET_RATIO = 1.01  # A count up to 1% above its target has the status "met".
# A class with fewer source objects, and at least this many copies of each, gets a warning.
_LOW_DIVERSITY_OBJECT_THRESHOLD = 20
_LOW_DIVERSITY_COPY_THRESHOLD = 10


def build_balance_result(
    balance_plan: BalancePlan, settings: dict[str, Any], out: Path, report_path: Path | None
) -> BalanceResult:
    """Return the result that executing the plan will have. A `report_path` of None denotes a dry run."""
    dataset = balance_plan.dataset
    kept_images = balance_plan.kept_dataset.images
    planning_result = balance_plan.planning_result
    image_kinds = planning_result.plan.canvases.kind
    object_kinds = image_kinds[planning_result.plan.layers.canvas[planning_result.counted_labels.layer]]
    used_kinds = {KINDS[kind]: kind for kind in np.unique(image_kinds)}
    classes = summarize_classes(balance_plan)
    dry_run = report_path is None
    compare_command = format_compare_command(balance_plan.config, settings["dataset"], settings)
    next_command = "the same command without --dry-run" if dry_run else f"synth train {shlex.quote(str(out))}"
    return BalanceResult(
        out=out,
        report=report_path,
        dry_run=dry_run,
        mirror=balance_plan.allows_mirroring and bool(get_flippable_classes(dataset).all()),
        classes=classes,
        original_images={name: int((kept_images.split == split).sum()) for split, name in enumerate(SPLITS)},
        left_out_images=len(dataset.images) - len(kept_images),
        synthetic_images=len(image_kinds),
        images_by_method={name: int((image_kinds == kind).sum()) for name, kind in used_kinds.items()},
        objects_by_method={name: int((object_kinds == kind).sum()) for name, kind in used_kinds.items()},
        estimated_bytes=estimate_output_bytes(balance_plan),
        entanglements=find_entangled_classes(planning_result, balance_plan.deficits),
        advice=build_advice(balance_plan, classes, compare_command),
        findings=list(dataset.findings),
        settings=settings,
        versions=get_versions(),
        next_command=next_command,
    )


def summarize_classes(balance_plan: BalancePlan) -> list[ClassBalance]:
    """Return each class's train counts before and after the plan, with its status and diversity."""
    dataset = balance_plan.dataset
    planning_result = balance_plan.planning_result
    class_count = len(dataset.names)
    added_objects = planning_result.counted_labels
    class_ids = dataset.objects.cls[added_objects.object]
    canvas_indices = planning_result.plan.layers.canvas[added_objects.layer]
    classes_per_canvas = sort_unique(canvas_indices * class_count + class_ids) % class_count

    counts_before = dataset.count_objects(TRAIN).tolist()
    counts_after = (balance_plan.kept_counts + np.bincount(class_ids, minlength=class_count)).tolist()
    images_before = dataset.count_images(TRAIN)
    added_images = np.bincount(classes_per_canvas, minlength=class_count)
    images_after = balance_plan.kept_dataset.count_images(TRAIN) + added_images

    summaries = []
    for class_id, diversity in enumerate(compute_class_diversity(planning_result)):
        status, cause = _get_status(balance_plan, class_id, counts_before[class_id], counts_after[class_id])
        summaries.append(
            ClassBalance(
                name=dataset.names[class_id],
                before=counts_before[class_id],
                target=int(balance_plan.targets.counts[class_id]),
                after=counts_after[class_id],
                status=status,
                cause=cause,
                rare=bool(balance_plan.is_rare[class_id]),
                images_before=int(images_before[class_id]),
                images_after=int(images_after[class_id]),
                variety=diversity,
            )
        )
    return summaries


def _get_status(
    balance_plan: BalancePlan, class_id: int, count_before: int, count_after: int
) -> tuple[TargetStatus, str]:
    """Return how the class's final count compares with its target, and the cause of a difference.

    A count up to 1% above the target is "met".
    """
    target = balance_plan.targets.counts[class_id]
    if not balance_plan.targets.has_target[class_id]:
        if count_after > count_before:
            return "grew", _explain_added_objects(balance_plan, count_after - count_before)
        if count_after < count_before:
            return "shrank", "It shares images with classes that were undersampled."
        return "left alone", _explain_no_target(balance_plan, class_id, count_before)
    if count_after < target:
        return "missed", _explain_deficit(balance_plan, class_id, count_before)
    if count_after <= target * _MAX_MET_RATIO:
        return "met", ""
    return "above", _explain_surplus(balance_plan, class_id, count_after)


def _explain_no_target(balance_plan: BalancePlan, class_id: int, count_before: int) -> str:
    """Return why a class has no target; empty if there is nothing to report."""
    if not count_before:
        return "It has no train objects."
    if balance_plan.targets.is_too_small[class_id]:
        name = balance_plan.dataset.names[class_id]
        return (
            f"With fewer than {MIN_CLASS_OBJECTS} train objects it may be a labelling error, "
            f"and can't be learned from copies. The target {name}=N raises it anyway."
        )
    return ""


def _explain_deficit(balance_plan: BalancePlan, class_id: int, count_before: int) -> str:
    """Return why a class ends below its target."""
    if not count_before:
        return "It has no train objects to draw on."
    dataset = balance_plan.dataset
    is_in_class = dataset.get_counted_mask() & (dataset.objects.cls == class_id)
    is_skipped = find_skipped_sources(dataset, balance_plan.config.source_references)[1]
    is_in_skipped_image = np.isin(dataset.objects.image, dataset.objects.image[is_skipped])
    if is_in_skipped_image[is_in_class & dataset.get_counted_mask(TRAIN)].all():
        return "--skip-source leaves too few of its objects to copy."
    if not balance_plan.is_source_image[dataset.objects.image[is_in_class]].any():
        return "Its train images are all damaged, or have near copies in val or test, which --resplit avoids."
    has_excluded_object = balance_plan.planning_result.sources.has_excluded_object[dataset.objects.image]
    if has_excluded_object[is_in_class & dataset.get_counted_mask(TRAIN)].all():
        return "Too few of its objects are clear of crowd regions, outliers and other excluded objects."
    if not balance_plan.planning_result.eligible_counts[class_id]:
        return "It has no polygons to paste. Use --method tiles."
    if max_reuse := balance_plan.config.max_reuse:
        return f"--max-reuse {max_reuse} allows no more copies of its objects."
    return "The recipe moves its objects out of view, or they don't fit on a canvas."


def _explain_surplus(balance_plan: BalancePlan, class_id: int, count_after: int) -> str:
    """Return why a class ends above its target; empty if it started there and nothing was to change that."""
    target = int(balance_plan.targets.counts[class_id])
    kept_count = int(balance_plan.kept_counts[class_id])
    causes = []
    if kept_count > target and balance_plan.config.undersampling_method:
        causes.append("Its remaining images also hold classes that must be kept.")
    if (excess_count := count_after - max(target, kept_count)) > 0:
        causes.append(_explain_added_objects(balance_plan, excess_count))
    return " ".join(causes)


def _explain_added_objects(balance_plan: BalancePlan, excess_count: int) -> str:
    """Return a sentence on why the plan's method added `excess_count` objects that no target requested."""
    if balance_plan.config.method == "paste":
        return (
            f"Pasting adds {format_count(excess_count, 'extra object')}: backgrounds keep their labels, "
            "and common objects are pasted too, so that seams don't identify the classes being raised."
        )
    cause = (
        f"Correct labels force {format_count(excess_count, 'extra object')}: "
        "every object in view of a synthetic image is labelled"
    )
    if balance_plan.config.method in ("auto", "tiles"):
        return f"{cause}, and these overlap or contain objects being raised."
    return f"{cause}, and these share images with objects being raised. --method tiles keeps them apart."


def format_compare_command(
    config: BalanceConfig, dataset: str | list[str], options: Mapping[str, Any]
) -> str:
    """Return the `compare` command for `config`'s targets, with the read and split keys of `options`."""
    arguments = {name: options.get(name) for name in SplitOptions.__annotations__}
    arguments |= {"target": format_rules(config.rules), "rare": config.rare}
    return format_command("compare", dataset, {name: value for name, value in arguments.items() if value})


def build_advice(
    balance_plan: BalancePlan, classes: list[ClassBalance], compare_command: str = ""
) -> list[str]:
    """Return warnings for a plan that is unlikely to help, outnumbers the originals or has few sources.

    `compare_command` is suggested if the plan adds images.
    """
    config = balance_plan.config
    dataset = balance_plan.dataset
    added_image_count = len(balance_plan.planning_result.plan)
    is_scarce = find_scarce_classes(dataset.names, dataset.count_objects(TRAIN), config.rare)
    compare_hint = f"`{compare_command}` measures it on your data."
    advice = []
    if not is_scarce.any() and (added_image_count or not config.rules):
        condition = "its name in --rare" if config.rare else "at most a tenth of the largest class's"
        target_hint = "So nothing is added; to raise classes anyway, pass --target max."
        advice.append(
            f"Balancing is unlikely to help: no class has both fewer than {SCARCE_OBJECT_THRESHOLD} train "
            f"objects and {condition}. {compare_hint if added_image_count else target_hint}"
        )
    elif added_image_count > (balance_plan.kept_dataset.images.split == TRAIN).sum():
        advice.append(
            "Added images outnumber the original ones. At equal training steps that usually costs the common "
            f"classes accuracy, and a lower target may do as well. {compare_hint}"
        )
    low_diversity_classes = [
        f"{row.name} ({row.variety.source_objects})"
        for row in classes
        if 0 < row.variety.source_objects < _LOW_DIVERSITY_OBJECT_THRESHOLD
        and row.variety.mean_copies >= _LOW_DIVERSITY_COPY_THRESHOLD
    ]
    if low_diversity_classes:
        advice.append(
            f"Raised tenfold or more from very few objects: {', '.join(low_diversity_classes)}. "
            "Copies add no new examples; label more of these."
        )
    return advice
