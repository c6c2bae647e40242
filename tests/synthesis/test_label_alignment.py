"""Labels stay aligned with the rendered pixels, for every method and task."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

import synth
from benchmarks.audit import audit_output, read_label_rows, to_pixel_box
from synth.geometry.boxes import compute_clipped_edge_areas, transform_boxes
from tests.synthesis.shapes import (
    BACKGROUND_LEVEL,
    assert_labels_match_pixels,
    make_shape_dataset,
    read_synthetic_entries,
)

STRONG_RECIPE = {
    "rotation": {"range": [-180, 180]},
    "scale": {"range": [0.8, 1.25]},
    "translation": {"range": [-0.2, 0.2]},
    "horizontal_flip": {"p": 0.5},
    "vertical_flip": {"p": 0.5},
    "min_visibility": 0.01,
}


def make_random_recipe(seed):
    rng = np.random.default_rng(seed)
    steps = {
        name: step for name, step in STRONG_RECIPE.items() if name == "min_visibility" or rng.random() < 0.7
    }
    return {**steps, "blur": {"range": [0, 0.5], "p": 0.5}, "noise": {"range": [0, 4], "p": 0.5}}


@pytest.mark.parametrize("recipe", [STRONG_RECIPE, make_random_recipe(1), make_random_recipe(2)])
@pytest.mark.parametrize("method", ["image", "tiles", "paste", "auto", "duplicate"])
def test_polygons_match_rendered_shapes(polygon_dataset, output_directory, method, recipe):
    synth.balance(polygon_dataset, target=30, method=method, recipe=recipe, out=output_directory)
    # Blending dims the border of a pasted shape.
    assert_labels_match_pixels(output_directory, tolerance=1.5 if method == "paste" else 1)


def test_pixel_assertion_detects_a_two_pixel_offset(polygon_dataset, output_directory):
    shifted = shapely.transform(polygon_dataset.objects.polygon, lambda points: points + np.array([2, 0]))
    misaligned = replace(
        polygon_dataset,
        objects=replace(polygon_dataset.objects, polygon=shifted, box=shapely.bounds(shifted)),
    )
    synth.balance(misaligned, target=20, method="image", recipe=STRONG_RECIPE, out=output_directory)
    with pytest.raises(AssertionError):
        assert_labels_match_pixels(output_directory)


@pytest.mark.parametrize("method", ["image", "tiles"])
@pytest.mark.parametrize(("size", "max_size"), [((240, 180), None), ((964, 723), 200)])
def test_labels_have_no_half_pixel_offset(tmp_path, output_directory, method, size, max_size):
    dataset = make_shape_dataset(tmp_path / "dataset", size=size, images=9)
    synth.balance(
        dataset, target=20, method=method, recipe=STRONG_RECIPE, max_size=max_size, out=output_directory
    )
    errors = []
    for entry in read_synthetic_entries(output_directory):
        intensity = cv2.imread(str(output_directory / entry["file"]), cv2.IMREAD_GRAYSCALE) - float(
            BACKGROUND_LEVEL
        )
        assert intensity.shape == ((150, 200) if max_size else (180, 240))
        y, x = np.mgrid[: intensity.shape[0], : intensity.shape[1]] + 0.5
        for (_, coordinates), provenance in zip(
            read_label_rows(output_directory, entry), entry["objects"], strict=True
        ):
            if provenance["visible"] == 1:
                polygon = shapely.Polygon(coordinates.reshape(-1, 2) * intensity.shape[::-1])
                weights = intensity * shapely.contains_xy(polygon.buffer(2), x, y)
                centre = np.array([(weights * x).sum(), (weights * y).sum()]) / weights.sum()
                errors.append(np.abs(centre - polygon.centroid.coords[0]).max())
    assert np.median(errors) < 0.12


@pytest.mark.parametrize("method", ["image", "tiles", "paste", "duplicate"])
def test_exactly_the_visible_objects_are_labelled(polygon_dataset, box_dataset, tmp_path, method):
    for name, dataset in {"polygons": polygon_dataset, "boxes": box_dataset}.items():
        if (name, method) != ("boxes", "paste"):
            synth.balance(
                dataset,
                target=60,
                method=method,
                recipe={**STRONG_RECIPE, "min_visibility": 0.25},
                out=tmp_path / name,
            )
            assert audit_output(dataset, tmp_path / name).mislabeled_files == []


@pytest.mark.parametrize("method", ["image", "tiles", "duplicate"])
def test_oriented_boxes_stay_rectangular_and_aligned(tmp_path, output_directory, method):
    synth.balance(
        make_shape_dataset(tmp_path / "dataset", "obb"),
        target=70,
        method=method,
        recipe=STRONG_RECIPE,
        out=output_directory,
    )
    for entry in read_synthetic_entries(output_directory):
        grey = cv2.imread(str(output_directory / entry["file"]), cv2.IMREAD_GRAYSCALE)
        y, x = np.mgrid[:180, :240] + 0.5
        for (_, coordinates), provenance in zip(
            read_label_rows(output_directory, entry), entry["objects"], strict=True
        ):
            assert coordinates.min() >= 0 and coordinates.max() <= 1
            a, b, c, d = corners = coordinates.reshape(4, 2) * (240, 180)
            assert a + c == pytest.approx(b + d, abs=0.01)
            assert np.linalg.norm(a - c) == pytest.approx(np.linalg.norm(b - d), abs=0.01)
            assert (grey[shapely.contains_xy(shapely.Polygon(corners).buffer(-1), x, y)] > 175).all()
            if provenance["visible"] > 0.5:
                assert shapely.Polygon(corners).area > 0.15 * 30 * 18 * 0.8**2


@pytest.mark.parametrize("method", ["image", "tiles"])
@pytest.mark.parametrize("flip", [(1, 0, 2), ()])
def test_keypoints_swap_on_flip_and_are_zeroed_outside_the_window(
    box_dataset, output_directory, method, flip
):
    # Left, right and top of each box, in that winding order.
    x1, y1, x2, y2 = box_dataset.objects.box.T
    points = np.stack([[x1, y2], [x2, y2], [(x1 + x2) / 2, y1]]).transpose(2, 0, 1)
    keypoints = np.concatenate([points, np.full((len(points), 3, 1), 2.0)], axis=2)
    dataset = replace(
        box_dataset,
        task="pose",
        objects=replace(box_dataset.objects, keypoints=keypoints),
        keypoint_flip=flip,
    )
    result = synth.balance(dataset, target=90, method=method, recipe=STRONG_RECIPE, out=output_directory)

    flipped_count = hidden_count = 0
    for entry in read_synthetic_entries(output_directory):
        flipped_count += any(
            np.linalg.det(np.reshape(layer["matrix"], (2, 3))[:, :2]) < 0 for layer in entry["layers"]
        )
        for _, coordinates in read_label_rows(output_directory, entry):
            label_keypoints = coordinates[4:].reshape(3, 3)
            assert (label_keypoints[label_keypoints[:, 2] == 0] == 0).all()
            assert label_keypoints[:, :2].min() >= 0 and label_keypoints[:, :2].max() <= 1
            hidden_count += (label_keypoints[:, 2] == 0).any()
            if label_keypoints[:, 2].all():
                assert np.linalg.det(label_keypoints[1:, :2] - label_keypoints[0, :2]) < 0
    assert hidden_count
    assert bool(flipped_count) == bool(flip) == result.mirror


def test_boxes_are_exact_under_flips_and_90_degree_rotations(box_dataset, output_directory):
    recipe = {
        "rotation": {"range": [90, 90], "p": 0.5},
        "horizontal_flip": {"p": 0.5},
        "vertical_flip": {"p": 0.5},
    }
    synth.balance(box_dataset, target=30, method="image", recipe=recipe, out=output_directory)
    errors = []
    for entry in read_synthetic_entries(output_directory):
        is_foreground = (
            cv2.imread(str(output_directory / entry["file"]), cv2.IMREAD_GRAYSCALE) > BACKGROUND_LEVEL + 25
        )
        left, top, width, height = cv2.connectedComponentsWithStats(is_foreground.astype(np.uint8))[2][
            1:, :4
        ].T
        component_boxes = np.column_stack([left, top, left + width, top + height])
        for (_, coordinates), provenance in zip(
            read_label_rows(output_directory, entry), entry["objects"], strict=True
        ):
            if provenance["visible"] == 1:
                errors.append(
                    np.abs(component_boxes - to_pixel_box(coordinates, (240, 180))).max(axis=1).min()
                )
    assert errors and max(errors) <= 1


@pytest.mark.parametrize(("roundness", "side"), [(1, 2**0.5), (1.5, 2 ** (1 / 6)), (2, 1)])
def test_roundness_sets_the_box_growth_under_45_degree_rotation(roundness, side):
    rotation = np.array([[[1, 1, 0], [-1, 1, 0]]]) / 2**0.5
    assert transform_boxes(np.array([[-1.0, -1, 1, 1]]), rotation, roundness)[0] == pytest.approx(
        [-side, -side, side, side]
    )


def test_swept_areas_match_shapely():
    rng = np.random.default_rng(0)
    for _ in range(200):
        # Integer coordinates put edges on, along and through the window's sides.
        hull = shapely.MultiPoint(rng.integers(0, 10, (6, 2))).convex_hull
        window = np.r_[rng.integers(0, 5, 2), rng.integers(5, 10, 2)].astype(float)
        ring = shapely.get_coordinates(hull)
        area = abs(
            compute_clipped_edge_areas(
                *(ring - window[:2]).T, *np.tile(window[2:] - window[:2], (len(ring), 1)).T
            ).sum()
        )
        assert area == pytest.approx((hull & shapely.box(*window)).area, abs=1e-9)
