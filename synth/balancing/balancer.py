"""Builds a balance plan from a dataset and a `BalanceConfig`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from synth.balancing.config import BalanceConfig
from synth.balancing.skipped_sources import find_skipped_sources
from synth.balancing.source_formats import read_source_formats
from synth.balancing.targets import ClassTargets, build_default_rules, resolve_targets
from synth.balancing.undersampling import select_images_to_drop
from synth.checks.damage import find_damaged_images
from synth.checks.outliers import find_outliers
from synth.core.dataset import TRAIN, Dataset, compute_rare_mask
from synth.core.errors import DataError, UsageError, format_unknown_name
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.synthesis.planning.planner import PlanningResult, make_plan
from synth.synthesis.planning.selection import METHODS

_MIN_SOURCE_VISIBILITY = 0.5  # A smaller fragment of a sliced object is a poor example of its class.


@dataclass(frozen=True, eq=False)
class BalancePlan:
    """A balance plan: the original images to keep and the synthetic images to add."""

    config: BalanceConfig
    dataset: Dataset
    kept_dataset: Dataset  # `dataset` without the images that undersampling drops.
    is_source_image: Array  # (images,) mask of the images of `dataset` that synthesis may use.
    kept_counts: Array  # (classes,) train objects in `kept_dataset`.
    is_rare: Array  # (classes,)
    targets: ClassTargets
    deficits: Array  # (classes,) objects to add, after undersampling.
    allows_mirroring: bool
    planning_result: PlanningResult
    plan_synthesis: Callable[..., PlanningResult]  # `make_plan` with all but the config bound, to redraw.


def find_rare_classes(dataset: Dataset, names: Sequence[str]) -> Array:
    """Return a (classes,) mask of the classes in `names` or, if it is empty, those rare by train count.

    Raise `UsageError` for an unknown name.
    """
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in dataset.names:
            raise UsageError(f"rare: {format_unknown_name('class', name, dataset.names)}")
    return np.isin(dataset.names, names) if names else compute_rare_mask(dataset.count_objects(TRAIN))


def plan_balancing(
    dataset: Dataset, config: BalanceConfig, progress: Progress = ignore_progress, workers: int | None = None
) -> BalancePlan:
    """Resolve the targets, undersample if configured, and plan synthetic images for the deficits.

    Raise `DataError` if the train split has no objects.
    """
    train_counts = dataset.count_objects(TRAIN)
    if not train_counts.any():
        raise DataError("the train split has no labelled objects, so there is nothing to balance")
    is_rare = find_rare_classes(dataset, config.rare)
    rules = config.rules or build_default_rules(dataset.names, train_counts, config.rare)
    targets = resolve_targets(rules, dataset.names, train_counts, is_rare)

    kept_dataset = dataset
    is_skipped_image, is_skipped_object = find_skipped_sources(dataset, config.source_references)
    is_source_image = (
        _find_leak_free_train_images(dataset) & ~is_skipped_image & ~find_damaged_images(dataset)
    )
    if config.undersampling_method:
        # Imported here, so that runs without undersampling don't load the reduction package.
        from synth.reduction.features import compute_keep_priority

        priorities = compute_keep_priority(dataset, config.undersampling_method, config.seed)
        is_dropped = select_images_to_drop(dataset, targets, priorities)
        kept_dataset = dataset.select_images(~is_dropped)
        # A crop of a dropped image can add only its rare objects; a full copy would undo the undersampling.
        if not METHODS[config.method].can_isolate_objects:
            is_source_image &= ~is_dropped
    kept_counts = kept_dataset.count_objects(TRAIN)
    deficits = np.where(targets.has_target, np.maximum(targets.counts - kept_counts, 0), 0)
    allows_mirroring = dataset.allows_mirroring and not config.no_mirror
    plan_synthesis = partial(
        _plan_synthesis,
        dataset,
        deficits,
        is_source_image,
        find_source_objects(dataset, is_skipped_object),
        mirror=allows_mirroring,
    )
    planning_result = plan_synthesis(config, workers=workers, progress=progress)
    return BalancePlan(
        config=config,
        dataset=dataset,
        kept_dataset=kept_dataset,
        is_source_image=is_source_image,
        kept_counts=kept_counts,
        is_rare=is_rare,
        targets=targets,
        deficits=deficits,
        allows_mirroring=allows_mirroring,
        planning_result=planning_result,
        plan_synthesis=plan_synthesis,
    )


def _plan_synthesis(dataset: Dataset, *arguments: Any, **keywords: Any) -> PlanningResult:
    """Call `make_plan`, then read the pixel formats of the sources that it uses."""
    planning_result = make_plan(dataset, *arguments, **keywords)
    return replace(planning_result, plan=read_source_formats(planning_result.plan, dataset.channels))


def find_source_objects(dataset: Dataset, is_skipped: Array) -> Array:
    """Return an (objects,) mask of the objects that synthetic images may show.

    Every rule that excludes an object from synthesis belongs here. `is_skipped` masks the user's choices.
    Size outliers, and objects that slicing left under half visible, are excluded too.
    """
    is_source = ~is_skipped
    is_source &= dataset.objects.visible >= _MIN_SOURCE_VISIBILITY
    is_source &= ~find_outliers(dataset)
    return is_source


def _find_leak_free_train_images(dataset: Dataset) -> Array:
    """Return an (images,) mask of the train images whose group has no image in another split.

    Copying any other train image would multiply an existing leak into val or test.
    """
    images = dataset.images
    return (images.split == TRAIN) & ~np.isin(images.group_id, images.group_id[images.split != TRAIN])
