"""Time loading and validating a YOLO dataset: synth, Ultralytics' dataset scan and supervision's loader.

python -m benchmarks.loading                      1,000 and 50,000 generated images, 20 boxes per image
python -m benchmarks.loading --supervision PYTHON that loader too, from another environment

Each loader runs in a process of its own, with the files in the page cache. It first loads ten other
images, so that no import is measured.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import Measurement, measure_command

BOXES_PER_IMAGE = 20
CLASS_COUNT = 80
LOADERS = {
    "synth": (
        "from synth.datasets.loading import load_dataset",
        "len(load_dataset(root, {}).objects)",
    ),
    "synth, and splitting": (
        "from synth.datasets.loading import load_and_split",
        "len(load_and_split(root, {}, seed=0).objects)",
    ),
    "Ultralytics": (
        "from ultralytics.data import YOLODataset",
        f"sum(len(label['cls']) for label in YOLODataset(root + '/images/train', augment=False,"
        f" data={{'names': dict(enumerate(map(str, range({CLASS_COUNT})))), 'channels': 3}}).labels)",
    ),
    "supervision": (
        "from supervision import DetectionDataset",
        "sum(map(len, DetectionDataset.from_yolo("
        "root + '/images/train', root + '/labels/train', root + '/data.yaml').annotations.values()))",
    ),
}
SCRIPT_TEMPLATE = """
import sys, time
{imports}
for root in sys.argv[1:]:
    start_time = time.perf_counter()
    objects = {load}
print(objects, time.perf_counter() - start_time)
"""


def generate_dataset(root: Path, count: int) -> None:
    """Write `count` distinct 320×240 JPEGs of similar file size, the worst case for duplicate detection."""
    rng = np.random.default_rng(0)
    texture = cv2.resize(rng.integers(0, 256, (100, 100, 3), np.uint8), (4000, 4000))
    for directory in ("images", "labels"):
        (root / directory / "train").mkdir(parents=True)
    class_weights = 1 / np.arange(1, CLASS_COUNT + 1)
    classes = rng.choice(CLASS_COUNT, (count, BOXES_PER_IMAGE, 1), p=class_weights / class_weights.sum())
    boxes = rng.uniform([0.1, 0.1, 0.02, 0.02], [0.9, 0.9, 0.2, 0.2], (count, BOXES_PER_IMAGE, 4))
    corners = np.divmod(rng.choice(3600 * 3600, count, replace=False), 3600)
    for index, (x, y, rows) in enumerate(zip(*corners, np.dstack([classes, boxes]), strict=True)):
        cv2.imwrite(f"{root}/images/train/{index:06d}.jpg", texture[y : y + 240, x : x + 320])
        text = "%d %.6f %.6f %.6f %.6f\n" * BOXES_PER_IMAGE % tuple(rows.ravel().tolist())
        (root / f"labels/train/{index:06d}.txt").write_text(text)
    names = [f"class{class_id}" for class_id in range(CLASS_COUNT)]
    (root / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")


def measure_loader(
    python: str, loader: str, sample: Path, root: Path, sample_memory: bool = False
) -> Measurement:
    """Measure `loader` on the dataset `root` in a subprocess, after a warm-up on `sample`."""
    imports, load = LOADERS[loader]
    command = [python, "-c", SCRIPT_TEMPLATE.format(imports=imports, load=load), sample, root]
    measurement = measure_command(
        command, sample_memory, YOLO_CONFIG_DIR=str(root.parent), YOLO_VERBOSE="false"
    )
    for directory in (sample, root):
        (directory / "labels/train.cache").unlink(missing_ok=True)
    return measurement


def main() -> None:
    """Print the time and peak memory of each loader at each dataset size."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[1000, 50_000])
    parser.add_argument("--supervision", metavar="PYTHON")
    arguments = parser.parse_args()
    pythons = dict.fromkeys(LOADERS, sys.executable) | {"supervision": arguments.supervision}
    print(f"{'images':>7}  {'loader':<21}{'objects':>10}{'seconds':>9}{'peak MB':>9}")
    for count in arguments.images:
        with tempfile.TemporaryDirectory() as temporary_directory:
            generate_dataset(sample := Path(temporary_directory, "sample"), 10)
            generate_dataset(root := Path(temporary_directory, "dataset"), count)
            for loader, python in pythons.items():
                if python:
                    peak_megabytes = measure_loader(
                        python, loader, sample, root, sample_memory=True
                    ).megabytes
                    objects, seconds = map(
                        float, measure_loader(python, loader, sample, root).stdout.split()[-2:]
                    )
                    line = f"{count:7,}  {loader:<21}{objects:10,.0f}{seconds:9.2f}{peak_megabytes:9.0f}"
                    print(line, flush=True)


if __name__ == "__main__":
    main()
