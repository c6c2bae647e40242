"""Measures how often a plan reuses its source objects, and which classes it could not separate."""

from collections import Counter

import numpy as np

from synth.core.dataset import TRAIN, Dataset
from synth.core.table import Array, count_previous_occurrences
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas
from synth.results.balance import ClassCooccurrence, SourceDiversity
from synth.synthesis.planning.candidates import find_unlabelled_containers
from synth.synthesis.planning.planner import PlanningResult


def compute_class_diversity(planning_result: PlanningResult) -> list[SourceDiversity]:
    """Return, for each class, how many source objects it has and how evenly the plan reuses them."""
    dataset = planning_result.sources.dataset
    class_count = len(dataset.names)
    is_counted = dataset.get_counted_mask(TRAIN)
    label_uses = np.bincount(planning_result.labelled.object, minlength=len(is_counted))[is_counted]
    keys, source_indices = np.unique(_compute_source_keys(dataset, is_counted), return_inverse=True)
    class_ids = keys % class_count
    use_counts = np.bincount(source_indices, label_uses).astype(np.int64)

    source_counts = np.bincount(class_ids, minlength=class_count)
    used_counts = np.bincount(class_ids, use_counts > 0, class_count)
    use_sums = np.bincount(class_ids, use_counts, class_count)
    squared_use_sums = np.bincount(class_ids, use_counts**2, class_count)
    max_uses = np.zeros(class_count, np.int64)
    np.maximum.at(max_uses, class_ids, use_counts)
    return [
        SourceDiversity(
            source_objects=int(source_counts[class_id]),
            sources_used=int(used_counts[class_id]),
            mean_copies=float(use_sums[class_id] / max(used_counts[class_id], 1)),
            most_copies=int(max_uses[class_id]),
            effective_sources=float(use_sums[class_id] ** 2 / max(squared_use_sums[class_id], 1)),
        )
        for class_id in range(class_count)
    ]


def _compute_source_keys(dataset: Dataset, object_mask: Array) -> Array:
    """Return a key for the source object of each label in the (objects,) `object_mask`.

    Images of one group show the same objects, so the nth label of a class has one key in all of them.
    A key modulo the class count is the class id.
    """
    image_indices = dataset.objects.image[object_mask]
    class_ids = dataset.objects.cls[object_mask]
    class_count = len(dataset.names)
    group_ids = dataset.images.group_id
    occurrences = count_previous_occurrences(image_indices * class_count + class_ids)
    return (occurrences * (group_ids.max() + 1) + group_ids[image_indices]) * class_count + class_ids


def find_entangled_classes(planning_result: PlanningResult, deficits: Array) -> list[ClassCooccurrence]:
    """Return the class pairs in which oversampling one added excess or unlabelled objects of the other.

    `deficits`, of shape (classes,), is the number of objects requested. The most affected pair comes first.
    """
    sources = planning_result.sources
    candidates = planning_result.selected
    objects = sources.objects
    names = sources.dataset.names
    projections = candidates.projections
    seed_objects = candidates.seed_object[candidates.candidate_indices]

    labelled_rows = np.flatnonzero(projections.labelled & ~objects.crowd[projections.object])
    class_ids = objects.cls[projections.object[labelled_rows]]
    exceeds_deficit = count_previous_occurrences(class_ids) >= deficits[class_ids]
    excess_rows = labelled_rows[exceeds_deficit & (class_ids != objects.cls[seed_objects[labelled_rows]])]

    excess_seeds = seed_objects[excess_rows]
    excess_objects = projections.object[excess_rows]
    seed_boxes = objects.box[excess_seeds]
    excess_boxes = objects.box[excess_objects]
    is_same_image = objects.image[excess_seeds] == objects.image[excess_objects]
    min_areas = np.minimum(compute_box_areas(seed_boxes), compute_box_areas(excess_boxes))
    is_nested = is_same_image & (compute_intersection_areas(seed_boxes, excess_boxes) > min_areas / 2)

    def count_class_pairs(rows: Array) -> Counter[tuple[int, int]]:
        """Count the given projection rows by (class of the seed object, class of the projected object)."""
        seed_classes = objects.cls[seed_objects[rows]].tolist()
        projected_classes = objects.cls[projections.object[rows]].tolist()
        return Counter(zip(seed_classes, projected_classes, strict=True))

    excess_counts = count_class_pairs(excess_rows)
    nested_counts = count_class_pairs(excess_rows[is_nested])
    container_counts = count_class_pairs(find_unlabelled_containers(sources, candidates))
    return [
        ClassCooccurrence(
            raised=names[pair[0]],
            other=names[pair[1]],
            extra_objects=excess_counts[pair],
            nested_objects=nested_counts[pair],
            hidden_containers=container_counts[pair],
        )
        for pair, _ in (excess_counts + container_counts).most_common()
    ]
