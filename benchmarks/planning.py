"""Time a dry run on 1,000,000 objects in 100 long-tailed classes, with a target that adds 200,000.

python -m benchmarks.planning DIRECTORY
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.timing import measure_command
from synth.core.dataset import TRAIN, VAL, Dataset, Images, Objects
from synth.formats import write_labels
from synth.imaging.codec import encode_jpeg

OBJECT_COUNT = 1_000_000
IMAGE_COUNT = 100_000
CLASS_COUNT = 100
ADDED_OBJECT_COUNT = 200_000


def build_long_tailed_dataset(root):
    """Return an in-memory dataset whose class frequencies follow a power law."""
    rng = np.random.default_rng(0)
    class_weights = 1 / np.arange(1, CLASS_COUNT + 1) ** 1.2
    size = np.exp(rng.normal(3.8, 0.6, (OBJECT_COUNT, 1)) + rng.normal(0, 0.2, (OBJECT_COUNT, 2))).clip(
        6, 400
    )
    corner = rng.random((OBJECT_COUNT, 2)) * ((640, 480) - size)
    classes = rng.choice(CLASS_COUNT, OBJECT_COUNT, p=class_weights / class_weights.sum())
    objects = Objects.from_columns(
        np.sort(rng.integers(IMAGE_COUNT, size=OBJECT_COUNT)), classes, np.hstack([corner, corner + size])
    )
    splits = np.where(np.arange(IMAGE_COUNT) < 10, VAL, TRAIN)
    paths = [f"images/{'val' if split else 'train'}/{index}.jpg" for index, split in enumerate(splits)]
    images = Images.from_columns(paths, [(640, 480)] * IMAGE_COUNT, splits)
    return Dataset(root, tuple(f"class{cls}" for cls in range(CLASS_COUNT)), images, objects)


def main():
    """Write the dataset if it is missing, then print the time and memory of a dry run."""
    parser = argparse.ArgumentParser(description="Time a dry run on 1,000,000 objects.")
    parser.add_argument("directory", type=Path, help="where the generated dataset (1.2 GB) is kept")
    directory = parser.parse_args().directory
    dataset = build_long_tailed_dataset(directory)
    if not directory.exists():
        blank = encode_jpeg(np.zeros((480, 640, 3), np.uint8))
        for index, path in enumerate(dataset.images.path):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            # A comment segment makes each file differ in content and in size, as photographs do.
            comment = str(index).encode().ljust(6 + index % 2000)
            segment = b"\xff\xfe" + (len(comment) + 2).to_bytes(2, "big") + comment
            (directory / path).write_bytes(blank[:2] + segment + blank[2:])
        write_labels(dataset, directory, ["yolo"])

    counts = dataset.count_objects(TRAIN)
    target = next(t for t in range(counts.max()) if np.maximum(t - counts, 0).sum() >= ADDED_OBJECT_COUNT)
    command = [sys.executable, "-m", "synth", "balance", directory, "--target", str(target), "--dry-run"]
    peak_megabytes = measure_command(command, sample_memory=True).megabytes
    measurement = measure_command(command)
    stdout = measurement.stdout
    seconds = measurement.seconds
    print(*stdout.splitlines()[-4:-2], sep="\n")
    print(f"target {target}: {stdout.count(' met')} classes met, {seconds:.1f} s, {peak_megabytes:.0f} MB")


if __name__ == "__main__":
    main()
