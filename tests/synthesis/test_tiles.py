"""Tests that tiles show complete objects, with their containers, once per image and off the seams."""

from dataclasses import replace

import numpy as np
import pytest
import shapely

import synth
from benchmarks.audit import audit_output
from benchmarks.nested_dataset import draw_nested_dataset
from synth.balancing.config import BalanceConfig
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.geometry.boxes import compute_box_areas, compute_intersection_areas
from synth.synthesis.planning.containers import find_containers
from synth.synthesis.planning.guillotine import pack_rectangles
from synth.synthesis.planning.planner import make_plan


def plan_from_boxes(directory, boxes, classes, deficit, crowd=None):
    """Plan tiles for one 640 x 480 image that has the xyxy `boxes`."""
    objects = Objects.from_columns(np.zeros(len(boxes), int), classes, boxes, crowd=crowd)
    dataset = Dataset(directory, ("a", "b"), Images.from_columns(["a.jpg"], [(640, 480)], TRAIN), objects)
    is_source = np.ones(len(boxes), bool)
    return make_plan(dataset, np.array(deficit), np.ones(1, bool), is_source, BalanceConfig(method="tiles"))


@pytest.mark.parametrize("method", ["auto", "tiles"])
def test_nested_classes_reach_their_targets_with_complete_objects(tmp_path, method):
    dataset = draw_nested_dataset(tmp_path / "nested", image_count=30, size=(320, 240))
    result = synth.balance(dataset, target=120, method=method, out=tmp_path / "out")
    metrics = audit_output(dataset, tmp_path / "out").compute_statistics(120)

    assert metrics["lowest"] >= 120
    defects = ("wrong labels", "under 90%", "at seam", "repeated", "orphans", "slivers")
    assert {name: metrics[name] for name in defects} == dict.fromkeys(defects, 0)
    assert 0.8 <= metrics["smallest size"] <= metrics["largest size"] <= 1.25
    assert result.classes[0].status == "above" and result.classes[0].cause


def test_container_larger_than_the_canvas_is_scaled_to_fit(tmp_path):
    result = plan_from_boxes(tmp_path, [(0, 0, 640, 480), (300, 200, 310, 210)], [0, 1], [0, 20])
    assert np.bincount(result.labelled.object).tolist() == [20, 20]
    assert (result.labelled.visible == 1).all()


def test_target_is_met_when_every_window_has_hundreds_of_excess_objects(tmp_path):
    corners = np.mgrid[0:600:20, 0:440:20].reshape(2, -1).T
    boxes = np.hstack([corners, corners + 30])
    result = plan_from_boxes(tmp_path, boxes, np.arange(len(boxes)) == 300, [0, 3])
    assert (result.labelled.object == 300).sum() == 3
    assert result.labelled.visible.min() >= 0.9


def test_no_tile_shows_part_of_a_crowd_region(tmp_path):
    boxes = [(0, 0, 400, 480), (100, 100, 130, 130), (420, 200, 450, 230)]
    result = plan_from_boxes(tmp_path, boxes, [0, 0, 0], [30, 0], crowd=[True, False, False])
    assert result.selected.projections.object.tolist() == [2] * 30


def test_copies_that_fit_badly_are_not_left_for_empty_canvases():
    sizes = np.random.default_rng(0).integers(20, 120, (380, 2))
    sizes[:15] = 8
    objects = [[0]] * 15 + [[index] for index in range(1, 366)]
    table = pack_rectangles(sizes // 2, sizes, objects, np.array([320, 240]), 30)
    assert len(set(table[table[:, 1] < 15, 0])) == 15
    coverage = np.bincount(table[:, 0], table[:, 4:].prod(axis=1)) / (320 * 240)
    assert (coverage < 0.3).sum() <= 1


def test_miss_is_explained_when_every_object_is_inside_a_crowd_region(box_dataset, output_directory):
    objects = box_dataset.objects
    is_crowd = objects.index == 4
    boxes = np.where(is_crowd[:, None], (0.0, 0, 240, 180), objects.box)
    dataset = replace(box_dataset, objects=replace(objects, box=boxes, crowd=is_crowd))
    row = synth.balance(dataset, target={"scarce": 30}, out=output_directory, dry_run=True).classes[1]
    assert row.status == "missed" and "crowd" in row.cause


def test_containers_match_a_comparison_of_all_pairs():
    rng = np.random.default_rng(0)
    images, corners = np.sort(rng.integers(0, 5, 200)), rng.uniform(0, 100, (200, 2))
    boxes = np.hstack([corners, corners + rng.lognormal(2.7, 0.7, (200, 2))])
    areas = compute_box_areas(boxes)
    is_nested = compute_intersection_areas(boxes[:, None], boxes) > areas[:, None] / 2
    is_nested &= (images[:, None] == images) & (areas >= 2 * areas[:, None])
    expected = np.where(is_nested.any(axis=1), (is_nested * areas).argmax(axis=1), -1)
    assert 20 < (expected >= 0).sum() < 180
    assert find_containers(Objects.from_columns(images, images, boxes)).tolist() == expected.tolist()


def test_polygon_contains_only_objects_within_its_outline():
    objects = Objects.from_columns([0] * 3, [0] * 3, [(0, 0, 100, 100), (10, 10, 20, 20), (80, 80, 90, 90)])
    polygons = np.array([shapely.Polygon([(0, 0), (100, 0), (0, 100)]), None, None])
    assert find_containers(replace(objects, polygon=polygons)).tolist() == [-1, 0, -1]
