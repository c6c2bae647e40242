"""The `aerial` recipe as a tuned Albumentations script.

One process a core, OpenCV's own threads off, each source decoded (and shrunk) once for all its copies,
labels passed as arrays, and blur kernels no wider than synth's. Polygons are passed as keypoints, which is
far faster than masks; they are clamped to the frame, where synth clips them.
"""

import random
from collections import Counter
from multiprocessing import get_context

import albumentations as A
import cv2
import numpy as np
import oversampling


def build_pipeline(has_polygons):
    """Return the `aerial` pipeline, for keypoints if `has_polygons` and for YOLO boxes otherwise."""
    steps = [
        A.Affine((0.8, 1.2), translate_percent=(-0.1, 0.1), rotate=(-30, 30), keep_ratio=True, fill=114, p=1),
        A.HorizontalFlip(p=0.5),
        A.VerticalFlip(p=0.5),
        # Sigma from 0 to 1. Like synth, it skips a blur too slight to see.
        A.OneOf(
            [
                A.GaussianBlur(blur_limit=(3, 3), sigma_limit=(0.28, 0.8), p=0.52),
                A.GaussianBlur(blur_limit=(5, 5), sigma_limit=(0.8, 1), p=0.2),
            ],
            p=0.72,
        ),
        A.GaussNoise(std_range=(0, 0.05), per_channel=True, p=1),
    ]  # fmt: skip
    if has_polygons:
        return A.Compose(steps, keypoint_params=A.KeypointParams("xy", remove_invisible=False))
    boxes = A.BboxParams(
        "yolo", min_visibility=oversampling.MIN_VISIBILITY, clip=True, check_each_transform=False
    )
    return A.Compose(steps, bbox_params=boxes)


def augment_with_boxes(image, rows):
    """Return an augmented copy of `image` and its YOLO box rows."""
    boxes = np.array([[*coordinates, class_id] for class_id, coordinates in rows], np.float32)
    augmented = PIPELINES[False](image=image, bboxes=boxes)
    return augmented["image"], [(int(box[4]), box[:4]) for box in augmented["bboxes"].tolist()]


def augment_with_polygons(image, rows):
    """Return an augmented copy of `image` and its YOLO polygon rows."""
    size = np.array(image.shape[1::-1], np.float32)
    points = np.concatenate([coordinates for _, coordinates in rows]).reshape(-1, 2) * size
    augmented = PIPELINES[True](image=image, keypoints=points)
    points = (augmented["keypoints"][:, :2] / size).astype(np.float32)
    split_indices = np.cumsum([len(coordinates) // 2 for _, coordinates in rows[:-1]], dtype=int)
    rings = zip(
        rows, np.split(points, split_indices), np.split(points.clip(0, 1), split_indices), strict=True
    )
    return augmented["image"], [
        (class_id, clamped.ravel().tolist())
        for (class_id, _), ring, clamped in rings
        if cv2.contourArea(clamped) > oversampling.MIN_VISIBILITY * cv2.contourArea(ring)
    ]


def write_augmented_copies(job):
    """Write the copies of one (path, copies, seed) job, and return their object counts by class."""
    path, copies, seed = job
    image = cv2.imread(str(path))
    rows = LABELS[path]
    added = Counter()
    if ARGUMENTS.max_size:
        image = A.LongestMaxSize(ARGUMENTS.max_size)(image=image)["image"]
    has_polygons = len(rows[0][1]) > 4
    PIPELINES[has_polygons].set_random_state(np.random.default_rng(seed), random.Random(seed))
    for index in range(copies):
        pixels, augmented = (augment_with_polygons if has_polygons else augment_with_boxes)(image, rows)
        oversampling.write_sample(ARGUMENTS.out, f"copy_{seed}_{index}", pixels, augmented)
        added.update(class_id for class_id, _ in augmented)
    return added


if __name__ == "__main__":
    cv2.setNumThreads(0)
    ARGUMENTS, LABELS = oversampling.prepare_run()
    PIPELINES = {has_polygons: build_pipeline(has_polygons) for has_polygons in (False, True)}
    counts = oversampling.count_objects(LABELS)
    job_count = image_count = 0
    with get_context("fork").Pool(ARGUMENTS.workers) as pool:
        # Objects that leave the frame are replaced in further, much smaller rounds.
        while copy_counts := oversampling.plan_copies(LABELS, counts, ARGUMENTS.target, ARGUMENTS.images):
            jobs = [
                (path, copies, seed)
                for seed, (path, copies) in enumerate(copy_counts.most_common(), job_count)
            ]
            counts = sum(pool.imap_unordered(write_augmented_copies, jobs), counts)
            job_count += len(jobs)
            image_count += copy_counts.total()
            if ARGUMENTS.images:
                break
    print(image_count)
