"""Draw a YOLO dataset of nested classes: people who wear helmets, vests and goggles.

python -m benchmarks.nested_dataset OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageDraw

NAMES = ("person", "helmet", "vest", "goggles")
COLORS = ("navy", "gold", "orangered", "cyan")
# Per class: the probability that a person has it, and its xyxy box as fractions of the person's box.
PROBABILITIES = (1, 0.6, 0.35, 0.1)
RELATIVE_BOXES = np.array(
    [(0, 0, 1, 1), (0.24, -0.03, 0.76, 0.1), (0.15, 0.25, 0.85, 0.58), (0.3, 0.1, 0.7, 0.15)]
)


def draw_nested_dataset(directory, image_count=200, size=(640, 480)):
    """Write `image_count` images of one to five people, who may overlap. Every tenth image is in `val`."""
    rng = np.random.default_rng(0)
    for index in range(image_count):
        image = Image.fromarray(rng.integers(90, 220, (4, 4, 3), np.uint8)).resize(size)
        drawing, rows = ImageDraw.Draw(image), []
        for height in np.sort(rng.uniform(0.25, 0.7, rng.integers(1, 6))) * size[1]:
            person_size = np.array([0.35 * height, height])
            corner = rng.uniform(0.03, 0.99, 2) * (size - person_size)
            corner[1] = max(corner[1], 0.04 * height)
            boxes = np.tile(corner, 2) + RELATIVE_BOXES * np.tile(person_size, 2)
            for class_id in np.flatnonzero(rng.random(len(NAMES)) < PROBABILITIES):
                box = boxes[class_id]
                drawing.rounded_rectangle(box.tolist(), height / 12, COLORS[class_id], "black")
                values = np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]] / np.tile(size, 2)
                rows.append(f"{class_id} {' '.join(f'{value:.6f}' for value in values)}\n")
        split = "val" if index % 10 == 9 else "train"
        for kind in ("images", "labels"):
            (directory / kind / split).mkdir(parents=True, exist_ok=True)
        image.save(directory / f"images/{split}/{index}.jpg")
        (directory / f"labels/{split}/{index}.txt").write_text("".join(rows))
    config = {"train": "images/train", "val": "images/val", "names": list(NAMES)}
    (directory / "data.yaml").write_text(yaml.safe_dump(config))
    return directory


if __name__ == "__main__":
    draw_nested_dataset(Path(sys.argv[1]))
