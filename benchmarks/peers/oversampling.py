"""Code common to the augmentation peers: YOLO input and output, and conventional image-level oversampling."""

import argparse
import itertools
import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

JPEG_PARAMETERS = [cv2.IMWRITE_JPEG_QUALITY, 95]
MIN_VISIBILITY = 0.25


def prepare_run():
    """Parse the arguments, copy the originals as synth does, and return both arguments and train labels."""
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--target", type=int, required=True)
    parser.add_argument("--images", type=int, help="write this many, whether or not that meets the target")
    parser.add_argument("--max-size", type=int)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    for subdirectory in ("images", "labels"):
        shutil.copytree(
            arguments.dataset / subdirectory, arguments.out / subdirectory, copy_function=shutil.copyfile
        )
    labels = {}
    for path in sorted((arguments.dataset / "images/train").iterdir()):
        lines = (arguments.dataset / f"labels/train/{path.stem}.txt").read_text().splitlines()
        labels[path] = [(int(row[0]), np.array(row[1:], np.float32)) for row in map(str.split, lines)]
    return arguments, labels


def count_objects(labels):
    """Count the objects in `labels` by class id."""
    return Counter(class_id for rows in labels.values() for class_id, _ in rows)


def plan_copies(labels, counts, target, image_count=None):
    """Return the copy count of each image, cycling through each class's images, rarest class first."""
    counts = counts.copy()
    selected = []
    counts_by_image = {path: Counter(class_id for class_id, _ in rows) for path, rows in labels.items()}
    for class_id in sorted(counts, key=counts.get):
        candidates = itertools.cycle([path for path in labels if class_id in counts_by_image[path]])
        while counts[class_id] < target:
            selected.append(next(candidates))
            counts.update(counts_by_image[selected[-1]])
    if image_count is not None:
        selected = [selected[index * len(selected) // image_count] for index in range(image_count)]
    return Counter(selected)


def write_sample(output_directory, name, image, rows):
    """Write one train image and its YOLO label rows."""
    cv2.imwrite(f"{output_directory}/images/train/{name}.jpg", image, JPEG_PARAMETERS)
    with open(f"{output_directory}/labels/train/{name}.txt", "w") as file:
        file.writelines(
            f"{class_id}{' %.6f' * len(coordinates) % tuple(coordinates)}\n" for class_id, coordinates in rows
        )
