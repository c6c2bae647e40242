"""Builders of small test datasets, in memory and on disk."""

import json
from pathlib import Path

import cv2
import numpy as np

from synth.core.dataset import Dataset, Images, Objects

IMAGE_SIZE = (96, 64)


def build_dataset(boxes, *, image=None, classes=None, names=("a", "b"), task="detect", **columns):
    """Build an in-memory dataset with `boxes` on 100×100 images that have no files."""
    image = [0] * len(boxes) if image is None else image
    count = max(image, default=0) + 1
    images = Images.from_columns(
        [f"{row}.jpg" for row in range(count)], [(100, 100)] * count, None, "labels.txt"
    )
    classes = [0] * len(boxes) if classes is None else classes
    objects = Objects.from_columns(image, classes, boxes, line=np.arange(len(boxes)) + 1, **columns)
    return Dataset(Path("."), tuple(names), images, objects, task)


def make_smooth_image(seed, size=IMAGE_SIZE):
    """Return smooth (height, width, 3) pixels that are dissimilar to those of every other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def make_label_rows(seed, classes=(0, 1)):
    """Return one YOLO label row per class, at a random position."""
    rng = np.random.default_rng(seed)
    return [(cls, *rng.uniform(0.2, 0.8, 2).round(4), 0.2, 0.2) for cls in classes]


def write_labelled_image(root, split, name, pixels, labels):
    """Write one image and its YOLO label file, and return the image's path.

    `pixels` is an array or encoded bytes. `split` may be empty. `labels` of None writes no label file.
    """
    image = root / "images" / split / name
    image.parent.mkdir(parents=True, exist_ok=True)
    image.write_bytes(
        pixels if isinstance(pixels, bytes) else cv2.imencode(image.suffix, pixels)[1].tobytes()
    )
    if labels is not None:
        label = (root / "labels" / split / name).with_suffix(".txt")
        label.parent.mkdir(parents=True, exist_ok=True)
        label.write_text("".join(" ".join(map(str, row)) + "\n" for row in labels))
    return image


def write_yolo_dataset(root, names=("a", "b"), **counts):
    """Write a YOLO dataset with `counts[split]` images per split. `unsplit` images get no subdirectory."""
    seed = 0
    root.mkdir(exist_ok=True)
    for split, count in counts.items():
        for _ in range(count):
            seed += 1
            classes = (0, 0, 1) if seed % 4 == 0 else (0, 0)
            write_labelled_image(
                root,
                split.removeprefix("unsplit"),
                f"{seed}.jpg",
                make_smooth_image(seed),
                make_label_rows(seed, classes),
            )
    (root / "classes.txt").write_text("\n".join(names))
    return root


def read_directory_contents(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def read_manifest_entries(directory):
    """Return the entries of the manifest in `directory`."""
    return [json.loads(line) for line in (directory / "manifest.jsonl").read_text("utf-8").splitlines()]


def get_finding_kinds(findings, severity=None):
    """Return the sorted kinds of the findings, optionally of one severity only."""
    return sorted(finding.kind for finding in findings if severity in (None, finding.severity))


def get_split_by_path(dataset):
    return dict(zip(dataset.images.path, dataset.images.split.tolist(), strict=True))
