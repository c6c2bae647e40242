"""Seeded datasets with mixed sizes, tiny and image-sized objects, holes and multipolygons."""

import cv2
import numpy as np
import pytest
import shapely

import synth
from benchmarks.audit import count_train_objects
from synth.core.dataset import TRAIN, VAL, Dataset, Images, Objects

SIZES = [(12, 12), (64, 48), (48, 64), (300, 20), (160, 120), (333, 777)]


def make_edge_case_polygon(box, rng):
    corner, size = box[:2], box[2:] - box[:2]
    unit_polygon = [
        shapely.box(0, 0, 1, 1),
        shapely.box(0, 0, 1, 1) - shapely.box(0.2, 0.2, 0.8, 0.8),
        shapely.box(0, 0, 0.3, 0.3) | shapely.box(0.7, 0.7, 1, 1),
        shapely.Polygon([(0, 0), (1, 0.95), (1, 1)]),
        None,
    ][rng.integers(5)]
    return shapely.transform(unit_polygon, lambda points: corner + points * size)


def make_edge_case_dataset(directory, seed):
    rng = np.random.default_rng(seed)
    directory.mkdir()
    sizes = rng.choice(rng.choice(SIZES, 3), rng.integers(3, 9))
    rows = []
    for image, size in enumerate(sizes):
        cv2.imwrite(str(directory / f"{image}.png"), rng.integers(0, 255, (size[1], size[0], 3), np.uint8))
        for _ in range(rng.choice([1, 2, 5, 25])):
            extent = np.maximum(size * rng.choice([0, 0.1, 0.4, 0.97]) * rng.uniform(0.9, 1, 2), 1.2)
            corner = (size - extent) * rng.choice([0, 1, rng.random(), rng.random()], 2)
            box = np.r_[corner, corner + extent]
            cls = rng.choice(3, p=[0.7, 0.2, 0.1])
            polygon = make_edge_case_polygon(box, rng) if seed % 2 else None
            rows.append((image, cls, box, polygon))
    image, classes, boxes, polygons = zip(*rows, strict=True)
    paths = [f"{image}.png" for image in range(len(sizes))]
    images = Images.from_columns(paths, sizes, [TRAIN] * (len(sizes) - 1) + [VAL], paths)
    objects = Objects.from_columns(image, classes, boxes, polygon=polygons)
    return Dataset(directory, ("a", "b", "c"), images, objects, "segment" if seed % 2 else "detect")


@pytest.mark.parametrize("seed", range(10))
def test_targets_are_reached_with_valid_labels(tmp_path, seed):
    dataset = make_edge_case_dataset(tmp_path / "dataset", seed)
    recipe = ("default", "aerial", "microscopy")[seed % 3]
    for method in ["auto", "image", "tiles", "duplicate", *["paste"] * (seed % 2)]:
        out = tmp_path / method
        result = synth.balance(dataset, target={"b": 40, "c": 25}, method=method, recipe=recipe, out=out)
        assert count_train_objects(out) == {row.name: row.after for row in result.classes if row.after}
        for row in result.classes:
            assert row.after >= row.target or not row.before or "no polygons" in row.cause, (method, row)
        assert [finding for finding in synth.validate(out).findings if finding.severity != "note"] == [], (
            method
        )


def test_pasting_nested_polygons_creates_no_duplicate_labels(tmp_path):
    for name in ("0.png", "1.png"):
        cv2.imwrite(str(tmp_path / name), np.full((200, 200, 3), int(name[0]), np.uint8))
    boxes = np.array([[70.0, 70, 130, 130], [55, 55, 145, 145], [50, 50, 150, 150], [5, 160, 35, 190]])
    images = Images.from_columns(["0.png", "1.png"], [(200, 200)] * 2, [TRAIN, VAL], ["0.png", "1.png"])
    objects = Objects.from_columns([0] * 4, [0] * 4, boxes, polygon=shapely.box(*boxes.T))
    dataset, out = Dataset(tmp_path, ("a",), images, objects, "segment"), tmp_path / "out"
    synth.balance(dataset, target={"a": 300}, method="paste", out=out)
    assert count_train_objects(out)["a"] >= 300
    assert [finding for finding in synth.validate(out).findings if finding.kind == "repeated-label"] == []
