"""Generates datasets of solid shapes, coloured by class, and asserts that labels match their pixels."""

import cv2
import numpy as np
import shapely
from shapely import affinity

from benchmarks.audit import read_label_rows, read_manifest_entries
from synth.core.dataset import TRAIN, VAL, Dataset, Images, Objects

BACKGROUND_LEVEL = 114
# BGR. All have about the same luma, because JPEG keeps luma at full resolution and chroma at half.
COLOURS = np.array([(235, 235, 235), (120, 255, 235), (255, 255, 175)])
NAMES = ("common", "scarce", "rarest")
OUTLINES = (
    shapely.Point(0, 0).buffer(14, 4),
    shapely.Polygon([(-14, -14), (-2, -14), (-2, 2), (14, 2), (14, 14), (-14, 14)]),
    shapely.Polygon([(-15, -9), (6, -13), (15, 2), (8, 12), (-12, 8)]),
)


def make_shape_dataset(directory, task="segment", names=NAMES, size=(240, 180), images=12, seed=0):
    """Write `images` PNG files of five shapes each, and return their dataset. The last two are `val`."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    cells = np.mgrid[30:240:60, 30:180:60].reshape(2, -1).T
    scale = size[0] / 240
    rows, paths = [], [f"{index}.png" for index in range(images)]
    for index, path in enumerate(paths):
        pixels = np.full((size[1], size[0], 3), float(BACKGROUND_LEVEL))
        for cls, centre in zip([1, 2 * (index % 3 > 0), 0, 0, 0], rng.permutation(cells), strict=False):
            outline = shapely.box(-15, -9, 15, 9) if task == "obb" else OUTLINES[cls]
            outline = affinity.translate(
                affinity.rotate(outline, rng.uniform(0, 360)), *centre + rng.uniform(-5, 5, 2)
            )
            outline = affinity.scale(outline, scale, scale, origin=(0, 0))
            pixels += _compute_coverage(outline, size)[..., None] * (COLOURS[cls] - BACKGROUND_LEVEL)
            rows.append((index, cls, outline))
        cv2.imwrite(str(directory / path), pixels.round().astype(np.uint8))
    image, classes, polygons = map(np.array, zip(*rows, strict=True))
    objects = Objects.from_columns(
        image, classes, shapely.bounds(polygons), polygon=polygons if task in ("segment", "obb") else None
    )
    splits = [TRAIN] * (images - 2) + [VAL] * 2
    return Dataset(
        directory, names, Images.from_columns(paths, [size] * images, splits, paths), objects, task
    )


def _compute_coverage(outline, size):
    """Return the (height, width) fraction of each pixel that `outline` covers, by 4×4 supersampling."""
    left, top, right, bottom = np.array(outline.bounds, int) + np.array([0, 0, 1, 1])
    y, x = (np.mgrid[4 * top : 4 * bottom, 4 * left : 4 * right] + 0.5) / 4
    coverage = np.zeros(size[::-1])
    coverage[top:bottom, left:right] = (
        shapely.contains_xy(outline, x, y).reshape(bottom - top, 4, -1, 4).mean((1, 3))
    )
    return coverage


def read_synthetic_entries(output_directory):
    """Return the manifest entries of the added images, and assert that there are some."""
    entries = [entry for entry in read_manifest_entries(output_directory) if entry["kind"] != "original"]
    assert entries
    return entries


def assert_labels_match_pixels(output_directory, tolerance=1.0, same_colours=True):
    """Assert that the synthetic polygon labels cover the shapes in the pixels, and nothing else.

    The recipe needs `min_visibility: 0.01`, or small fragments would correctly have no label.
    """
    for entry in read_synthetic_entries(output_directory):
        pixels = cv2.imread(str(output_directory / entry["file"]))
        size = pixels.shape[1::-1]
        is_foreground = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) > (BACKGROUND_LEVEL + 235) / 2
        y, x = np.mgrid[: size[1], : size[0]] + 0.5
        is_labelled = np.zeros_like(is_foreground)
        for (cls, coordinates), provenance in zip(
            read_label_rows(output_directory, entry), entry["objects"], strict=True
        ):
            polygon = shapely.make_valid(shapely.Polygon(coordinates.reshape(-1, 2) * size)).buffer(0)
            dilated, eroded = (
                shapely.contains_xy(polygon.buffer(sign * tolerance), x, y) for sign in (1, -1)
            )
            assert is_foreground[eroded].all(), entry["file"]
            is_labelled |= dilated
            interior = shapely.contains_xy(polygon.buffer(-3), x, y)
            if same_colours and interior.sum() > 9:
                assert np.abs(COLOURS - pixels[interior].mean(axis=0)).sum(axis=1).argmin() == cls, entry[
                    "file"
                ]
            if provenance["visible"] == 1:
                shape_mask = dilated & is_foreground
                box = (
                    x[shape_mask].min() - 0.5,
                    y[shape_mask].min() - 0.5,
                    x[shape_mask].max() + 0.5,
                    y[shape_mask].max() + 0.5,
                )
                # The last pixel of a corner is less than half covered, so it may fall below the threshold.
                assert np.abs(np.subtract(box, polygon.bounds)).max() <= tolerance + 0.5, entry["file"]
        statistics = cv2.connectedComponentsWithStats((is_foreground & ~is_labelled).astype(np.uint8))[2]
        unlabelled_areas = statistics[1:, cv2.CC_STAT_AREA]
        assert unlabelled_areas.max(initial=0) <= 10, entry["file"]  # 1% of a shape
