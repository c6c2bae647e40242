"""Selects the train images to drop, so that large classes are reduced to their targets."""

import numpy as np

from synth.balancing.targets import ClassTargets
from synth.core.dataset import TRAIN, Dataset
from synth.core.table import Array, compute_offsets
from synth.synthesis.planning.solver import fill_quotas


def select_images_to_drop(dataset: Dataset, targets: ClassTargets, keep_priorities: Array) -> Array:
    """Return an (images,) mask whose removal brings classes nearest their targets, but never below.

    Dropping an image costs `largest count / class count` for each object of a class without a surplus, so
    rare classes lose least. `keep_priorities`, of shape (images,) and from 0 to 1, breaks ties.
    """
    train_counts = dataset.count_objects(TRAIN)
    image_count = len(dataset.images)
    objects = dataset.objects[dataset.get_counted_mask(TRAIN)]
    surpluses = np.where(targets.has_target, np.maximum(train_counts - targets.counts, 0), 0)
    is_surplus_object = surpluses[objects.cls] > 0

    def sum_per_image(object_values: Array) -> Array:
        """Sum values of shape (objects,) into shape (images,)."""
        return np.bincount(objects.image, object_values, image_count)

    surplus_counts = sum_per_image(is_surplus_object)
    losses = sum_per_image(np.where(is_surplus_object, 0, train_counts.max() / train_counts[objects.cls]))
    costs = losses + surplus_counts * keep_priorities / 100

    # Every class keeps one image: the one with the fewest surplus objects.
    object_order = np.lexsort((surplus_counts[objects.image], objects.cls))
    class_starts = np.flatnonzero(np.diff(objects.cls[object_order], prepend=-1))
    is_droppable = (surplus_counts > 0) & (sum_per_image(targets.is_protected[objects.cls]) == 0)
    is_droppable[objects.image[object_order[class_starts]]] = False

    # A remaining surplus object costs more than any image, and undershooting a target costs far more again.
    is_candidate = is_surplus_object & is_droppable[objects.image]
    surplus_cost = 10 * (costs.max(initial=0) + 1)
    undershoot_cost = 1e3 * surplus_cost
    drop_fractions = fill_quotas(
        costs + 1e-3,
        objects.image[is_candidate],
        objects.cls[is_candidate],
        surpluses,
        undershoot_cost,
        surplus_cost,
    )

    # Round the linear programme's solution greedily: largest fraction first, then lowest cost per object.
    is_dropped = np.zeros(image_count, bool)
    object_offsets = compute_offsets(objects.image, image_count)
    removable_counts = np.where(surpluses > 0, surpluses, train_counts)
    image_order = np.lexsort((costs / np.maximum(surplus_counts, 1), -drop_fractions))
    for image_index in image_order[is_droppable[image_order]]:
        class_ids = objects.cls[object_offsets[image_index] : object_offsets[image_index + 1]]
        class_counts = np.bincount(class_ids, minlength=len(train_counts))
        if (class_counts <= removable_counts).all():
            is_dropped[image_index] = True
            removable_counts = removable_counts - class_counts
    return is_dropped
