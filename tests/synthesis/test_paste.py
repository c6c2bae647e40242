"""The `paste` method composes plausible canvases, also from box labels of which some have outlines."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely

import synth
from synth.balancing.config import BalanceConfig
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.geometry.boxes import compute_box_sizes, compute_determinants, transform_boxes
from synth.synthesis.planning.labels import build_labels
from synth.synthesis.planning.planner import make_plan

SIZE = (400, 300)
COMMON, SCARCE, CONTENT = range(3)


def plan_pastes(rows, deficit):
    """Plan from `(image, class, box, has_outline)` rows. Return the result and its labels."""
    image, classes, boxes, has_outline = map(np.array, zip(*sorted(rows), strict=True))
    polygons = np.where(has_outline, shapely.box(*boxes.T), None)
    count = image.max() + 1
    images = Images.from_columns([f"{index}.png" for index in range(count)], [SIZE] * count, TRAIN)
    objects = Objects.from_columns(image, classes, boxes, polygon=polygons)
    dataset = Dataset(Path(), ("common", "scarce", "content"), images, objects)
    result = make_plan(
        dataset,
        np.array(deficit),
        np.ones(count, bool),
        np.ones(len(objects), bool),
        BalanceConfig(method="paste"),
    )
    return result, build_labels(result.sources, result.plan.layers, result.labelled)


def make_common_rows():
    """Return 60 images' rows of two common objects each, of which one has an outline."""
    return [
        (image, COMMON, (x, 170, x + 30, 200), x == 100) for image in range(60) for x in (100, 200 + image)
    ]


def get_pasted_mask(result):
    """Return a mask of the labels that come from cutouts."""
    return ~shapely.is_missing(result.plan.layers.outline)[result.labelled.layer]


@pytest.fixture(scope="module")
def street_plan():
    """Plan 150 objects of a class that occurs in the lower half only, and grows towards the bottom."""
    rows = make_common_rows()
    for index in range(24):
        x, y, side = 10 + 14 * index, 160 + 4 * index, 14 + index
        rows.append((60 + index % 6, SCARCE, (x, y, x + side, y + side), index % 4 > 0))
    return plan_pastes(rows, [0, 150, 0])


def test_canvases_are_exact_unpadded_and_keep_objects_whole(street_plan):
    result, labels = street_plan
    layers = result.plan.layers
    assert (labels.cls == SCARCE).sum() == 150
    assert result.labelled.visible.min() >= 0.9
    pairs = np.column_stack([labels.image, result.labelled.object])
    assert len(np.unique(pairs, axis=0)) == len(pairs)
    assert np.bincount(layers.canvas).max() <= 5
    backgrounds = layers[shapely.is_missing(layers.outline)]
    assert transform_boxes(backgrounds.window, backgrounds.matrix, 1) == pytest.approx(backgrounds.window)
    assert len(set(backgrounds.source)) > len(backgrounds) / 2


def test_cutouts_follow_their_class_in_position_and_size(street_plan):
    result, labels = street_plan
    is_pasted = get_pasted_mask(result) & (labels.cls == SCARCE)
    boxes, projections = labels.box[is_pasted], result.labelled[is_pasted]
    assert result.sources.has_polygon[projections.object].all()
    assert boxes[:, 3].min() > 0.45 * SIZE[1]
    scales = np.sqrt(np.abs(compute_determinants(result.plan.layers.matrix[projections.layer])))
    assert 0.8 < np.median(scales) < 1.25
    shifts = boxes[:, 3] - result.sources.objects.box[projections.object, 3]
    assert np.corrcoef(shifts, scales)[0, 1] > 0.3


def test_seams_vary_and_do_not_reveal_the_class(street_plan):
    result, labels = street_plan
    is_pasted = get_pasted_mask(result)
    assert 0.05 < (labels.cls[is_pasted] == COMMON).mean() < 0.5
    assert np.ptp(result.plan.layers.edge_sigma[result.labelled.layer[is_pasted]]) > 0.5


def test_truncated_object_stays_against_a_side_border():
    result, labels = plan_pastes([*make_common_rows(), (60, SCARCE, (0, 200, 30, 240), True)], [0, 30, 0])
    boxes = labels.box[get_pasted_mask(result) & (labels.cls == SCARCE)]
    assert set(np.minimum(boxes[:, 0], SIZE[0] - boxes[:, 2]).round(6)) == {0}
    assert np.divide(*compute_box_sizes(boxes).T) == pytest.approx(0.75)


def test_container_brings_its_contents_and_no_partial_neighbour():
    rows = make_common_rows()
    for image in range(60, 64):
        rows += [(image, SCARCE, (40, 180, 80, 260), True), (image, CONTENT, (50, 190, 70, 200), False)]
    rows += [(64, SCARCE, (40, 180, 80, 260), True), (64, COMMON, (70, 200, 120, 240), False)]
    result, labels = plan_pastes(rows, [0, 60, 0])
    is_pasted = get_pasted_mask(result)
    assert (labels.cls[is_pasted] == SCARCE).sum() == (labels.cls[is_pasted] == CONTENT).sum() > 30
    assert 64 not in result.plan.layers.source[result.labelled.layer[is_pasted]]


@pytest.mark.parametrize("deficit", range(40, 44))
def test_count_is_exact_where_most_objects_overlap(deficit):
    rows = [*make_common_rows(), (60, SCARCE, (40, 180, 80, 220), True)]
    rows += [
        (image, SCARCE, (x, 180, x + 40, 220), True) for image in range(61, 71) for x in (20, 40, 60, 80)
    ]
    _, labels = plan_pastes(rows, [0, deficit, 0])
    assert (labels.cls == SCARCE).sum() == deficit


def test_outlines_of_a_box_dataset_are_not_written(polygon_dataset, output_directory):
    objects = polygon_dataset.objects
    polygons = np.where(objects.image % 3, objects.polygon, None)
    dataset = replace(polygon_dataset, task="detect", objects=replace(objects, polygon=polygons))
    result = synth.balance(
        dataset, target={"rarest": 30}, method="paste", format="yolo,coco", out=output_directory
    )
    assert result.classes[2].after == 30
    rows = [row for path in output_directory.glob("labels/*/*.txt") for row in path.read_text().splitlines()]
    assert {len(row.split()) for row in rows} == {5}
    annotations = json.loads(next(output_directory.glob("annotations/*train*.json")).read_text())[
        "annotations"
    ]
    assert not any(annotation.get("segmentation") for annotation in annotations)
