"""Makes some classes of a dataset scarce, and turns the images that this removes into test data."""

from dataclasses import replace

import numpy as np

from synth.core.dataset import TRAIN, VAL

MAX_SCARCE_OBJECTS = 20
MIN_SCARCE_OBJECTS = 12
MIN_ORIGINAL_OBJECTS = 50
SCARCE_CLASS_COUNT = 3


def thin_dataset(dataset, seed):
    """Return the thinned dataset, with every scored image in val; its scarce classes; and its image rows.

    Train images are kept in random order while no scarce class exceeds its limit. Those that are not kept
    are scored, unless they are related to one that is.
    """
    rng, images = np.random.default_rng(seed), dataset.images
    counts = np.zeros((len(images), len(dataset.names)), int)
    np.add.at(counts, (dataset.objects.image, dataset.objects.cls), 1)
    train_counts = dataset.count_objects(TRAIN)
    eligible = np.flatnonzero((train_counts >= MIN_ORIGINAL_OBJECTS) & (train_counts < train_counts.max()))
    while True:
        scarce = np.sort(rng.choice(eligible, SCARCE_CLASS_COUNT, replace=False))
        is_train, totals = np.zeros(len(images), bool), np.zeros(SCARCE_CLASS_COUNT, int)
        for image in rng.permutation(np.flatnonzero(images.split == TRAIN)):
            if (totals + counts[image, scarce] <= MAX_SCARCE_OBJECTS).all():
                is_train[image] = True
                totals += counts[image, scarce]
        if totals.min() >= MIN_SCARCE_OBJECTS:
            break
    is_kept = is_train | ~np.isin(images.group_id, images.group_id[is_train])
    split = np.where(is_train, TRAIN, VAL).astype(images.split.dtype)
    thinned = replace(dataset, images=replace(images, split=split)).select_images(is_kept)
    return thinned, scarce, np.flatnonzero(is_kept)
