"""Generate YOLO datasets with long-tailed classes: python -m benchmarks.inputs NAME DIRECTORY SCALE"""

import sys
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np


@dataclass(frozen=True)
class DatasetSpec:
    """The parameters of a generated dataset; a `vertex_count` of 0 gives box labels."""

    image_count: int
    sizes: tuple[tuple[int, int], ...]
    objects_per_image: int
    class_count: int
    suffix: str = "jpg"
    vertex_count: int = 0


SPECS = {
    "photos": DatasetSpec(100, ((4000, 3000), (4000, 3000), (3000, 4000)), 6, 5),
    "png": DatasetSpec(300, ((800, 600),), 8, 6, suffix="png"),
    "outlines": DatasetSpec(600, ((640, 427), (500, 375), (480, 640), (1280, 720)), 7, 20, vertex_count=60),
    "thumbnails": DatasetSpec(100_000, ((128, 96),), 3, 30),
}


def generate_texture(rng, side):
    """Return a square BGR image of multi-scale noise, which compresses like a photograph."""
    pixels = np.full((4, 4, 3), 128, np.uint8)
    while len(pixels) < side:
        pixels = cv2.resize(pixels, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        detail = rng.integers(0, 256, (*pixels.shape[:2], 3 if len(pixels) < side / 8 else 1), np.uint8)
        weight = 0.8 / len(pixels) ** 0.33
        pixels = cv2.addWeighted(pixels, 1, np.repeat(detail, 3 // detail.shape[2], 2), weight, -128 * weight)
    return pixels


def sample_shapes(rng, spec):
    """Return one image's normalized YOLO coordinates: (objects, 4) boxes or (objects, 2 × vertices)."""
    centers = rng.uniform(0.12, 0.88, (spec.objects_per_image, 2))
    sizes = rng.uniform(0.05, 0.22, (spec.objects_per_image, 2))
    if not spec.vertex_count:
        return np.hstack([centers, sizes])
    angles = np.linspace(0, 2 * np.pi, spec.vertex_count, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(
        0.35, 0.5, (spec.objects_per_image, len(angles), 1)
    )
    return (centers[:, None] + ring * sizes[:, None]).reshape(spec.objects_per_image, -1)


def generate_dataset(spec, root, scale):
    """Write a YOLO dataset to `root`, with the image count of `spec` multiplied by `scale`."""
    rng = np.random.default_rng(0)
    texture = generate_texture(rng, 4096)
    class_weights = 1 / np.arange(1, spec.class_count + 1) ** 1.3
    for index in range(max(20, round(spec.image_count * scale))):
        split = "val" if index % 10 == 9 else "train"
        for subdirectory in ("images", "labels") if index < 10 else ():
            (root / subdirectory / split).mkdir(parents=True, exist_ok=True)
        width, height = spec.sizes[index % len(spec.sizes)]
        x, y = rng.integers(len(texture) - np.array([width, height]))
        pixels, lines = texture[y : y + height, x : x + width].copy(), []
        classes = rng.choice(
            spec.class_count, spec.objects_per_image, p=class_weights / class_weights.sum()
        ).tolist()
        for class_id, row in zip(classes, sample_shapes(rng, spec), strict=True):
            points = row.reshape(-1, 2)
            if not spec.vertex_count:
                points = points[0] + points[1] * [[-0.5, 0], [0, -0.5], [0.5, 0], [0, 0.5]]
            color = [class_id * step % 256 for step in (67, 113, 199)]
            cv2.fillPoly(pixels, [(points * (width, height)).astype(np.int32)], color)
            lines.append(f"{class_id}{' %.6f' * len(row) % tuple(row.tolist())}\n")
        cv2.imwrite(f"{root}/images/{split}/{index:06d}.{spec.suffix}", pixels)
        (root / f"labels/{split}/{index:06d}.txt").write_text("".join(lines))
    names = [f"class{class_id}" for class_id in range(spec.class_count)]
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {names}\n")


if __name__ == "__main__":
    generate_dataset(SPECS[sys.argv[1]], Path(sys.argv[2]), float(sys.argv[3]))
