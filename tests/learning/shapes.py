"""Small datasets that a detector can learn in a minute, and simulated detections."""

import hashlib

import cv2
import numpy as np
import yaml

from synth.learning.evaluation.matches import Matches
from synth.learning.evaluation.metrics import SplitEvaluation

NAMES = ("red", "green", "blue")
_COLORS = ((30, 30, 240), (30, 240, 30), (240, 30, 30))


def write_shapes(root, splits, names=NAMES, polygons=False, side=64):
    """`splits` maps each split to how many images of each class it has. An image shows one square."""
    rng = np.random.default_rng(0)
    for split, counts in splits.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index, cls in enumerate(rng.permutation(np.repeat(range(len(counts)), counts))):
            size = int(rng.integers(side // 4, side // 2))
            x, y = rng.integers(1, side - size - 1, 2)
            image = rng.integers(60, 140, (side, side, 3), dtype=np.uint8)
            image[y : y + size, x : x + size] = _COLORS[cls]
            cv2.imwrite(str(root / "images" / split / f"{split}{index:03}.jpg"), image)
            corners = [x, y, x + size / 2, y + 1, x + size, y, x + size, y + size, x, y + size]
            row = np.array(corners if polygons else [x + size / 2, y + size / 2, size, size]) / side
            (root / "labels" / split / f"{split}{index:03}.txt").write_text(
                f"{cls} {' '.join(map(str, row))}\n"
            )
    config = {**{split: f"images/{split}" for split in splits}, "names": list(names)}
    (root / "data.yaml").write_text(yaml.safe_dump(config))
    return root


def hash_files(directory):
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in directory.rglob("*") if path.is_file()}


def simulate_evaluation(truth, recall, rng, false_positives_per_image=2):
    """Detect each object with probability `recall[image, class]`, and add false positives."""
    image, cls = np.divmod(np.repeat(np.arange(truth.size), truth.ravel()), truth.shape[1])
    is_detected = rng.random(len(cls)) < np.broadcast_to(recall, truth.shape)[image, cls]
    false_count = false_positives_per_image * len(truth)
    hits = np.r_[rng.integers(1, 11, is_detected.sum()), np.zeros(false_count, int)][:, None] > np.arange(10)
    confidence = np.r_[rng.uniform(0.3, 1, is_detected.sum()), rng.uniform(0, 0.6, false_count)]
    image = np.r_[image[is_detected], rng.integers(len(truth), size=false_count)]
    cls = np.r_[cls[is_detected], rng.integers(truth.shape[1], size=false_count)]
    order = np.lexsort((-confidence, cls))
    confusion = np.diag([*np.bincount(cls[hits[:, 0]], minlength=truth.shape[1]), 0])
    return SplitEvaluation(
        Matches(truth, cls[order], image[order], hits[order]), confidence[order], confusion
    )
