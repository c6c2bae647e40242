"""Generates the small imbalanced dataset of coloured shapes that `synth demo` uses."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from synth.core.dataset import SPLITS, TEST, TRAIN, VAL, Dataset, Images, Objects
from synth.core.table import Array
from synth.formats import write_labels
from synth.imaging.codec import encode_jpeg


class _Shape(NamedTuple):
    """One class of the sample: a regular polygon or a star."""

    name: str
    probability: float
    vertex_count: int
    inner_radius_ratio: float  # Scales the radius of every second vertex.


_SHAPES = (
    _Shape("circle", 0.76, 40, 1.0),
    _Shape("square", 0.12, 4, 1.0),
    _Shape("triangle", 0.07, 3, 1.0),
    _Shape("star", 0.05, 10, 0.45),
)
_IMAGE_SIZE = (320, 240)  # Width and height.
_CELL_SIZE = 80  # Pixels. A grid cell contains at most one shape, so shapes never overlap.


def write_sample_dataset(directory: Path, image_count: int = 80) -> None:
    """Write a deterministic YOLO dataset in which the rare shapes occur in the same images as circles."""
    rng = np.random.default_rng(0)
    splits = np.resize([TRAIN] * 6 + [VAL, TEST], image_count)
    paths = [f"images/{SPLITS[split]}/shapes_{index:03d}.jpg" for index, split in enumerate(splits)]
    width, height = _IMAGE_SIZE
    cell_centers = np.mgrid[:width:_CELL_SIZE, :height:_CELL_SIZE].reshape(2, -1).T + _CELL_SIZE / 2
    object_rows = []
    for image_index, path in enumerate(paths):
        background = rng.integers(30, 110, (3, 4, 3), np.uint8)
        pixels = cv2.resize(background, _IMAGE_SIZE, interpolation=cv2.INTER_CUBIC)
        for center in rng.permutation(cell_centers)[: rng.integers(3, 8)]:
            class_id = rng.choice(len(_SHAPES), p=[shape.probability for shape in _SHAPES])
            vertices = center + rng.uniform(-12, 12, 2) + _sample_vertices(_SHAPES[class_id], rng)
            # OpenCV takes pixel-centre coordinates, here with 4 fractional bits.
            fixed_point = np.rint((vertices - 0.5) * 16).astype(np.int32)
            cv2.fillPoly(pixels, [fixed_point], rng.integers(130, 256, 3).tolist(), cv2.LINE_AA, shift=4)
            object_rows.append((image_index, class_id, [*vertices.min(axis=0), *vertices.max(axis=0)]))
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(encode_jpeg(pixels))
    names = tuple(shape.name for shape in _SHAPES)
    images = Images.from_columns(paths, [_IMAGE_SIZE] * image_count, splits)
    objects = Objects.from_columns(*zip(*object_rows, strict=True))
    write_labels(Dataset(directory, names, images, objects), directory, ["yolo"])


def _sample_vertices(shape: _Shape, rng: np.random.Generator) -> Array:
    """Return the shape's (vertices, 2) pixel offsets from its centre, at a random angle and radius."""
    angles = np.linspace(0, 2 * np.pi, shape.vertex_count, endpoint=False) + rng.uniform(0, 2 * np.pi)
    radii = rng.uniform(14, 26) * np.resize([1, shape.inner_radius_ratio], shape.vertex_count)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]
