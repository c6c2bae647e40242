from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

from synth import SynthError, UsageError
from synth.checks import assert_valid
from synth.checks.classes import edit_classes
from synth.checks.repairs import reject_unusable_labels, repair_labels
from tests.checks.builders import build_dataset, get_finding_kinds


def build_polygon_dataset(*polygons, task="segment"):
    return build_dataset(shapely.bounds(polygons), polygon=list(polygons), task=task)


@pytest.mark.parametrize(
    ("box", "expected_boxes", "expected_kinds"),
    [
        ([10, 10, 20, 20], [[10, 10, 20, 20]], []),
        ([0, 0, 100, 100], [[0, 0, 100, 100]], []),
        ([-0.00005, 0, 100.00005, 9], [[0, 0, 100, 9]], []),
        ([-5, 90, 20, 110], [[0, 90, 20, 100]], ["box-outside-image"]),
        ([20, 30, 10, 5], [[10, 5, 20, 30]], ["negative-size"]),
        ([120, 30, 10, 5], [[10, 5, 100, 30]], ["box-outside-image", "negative-size"]),
        ([10, 10, 10, 20], [], ["zero-area"]),
        ([100, 10, 130, 20], [], ["box-off-image"]),
    ],
)
def test_boxes_are_repaired_and_reported(box, expected_boxes, expected_kinds):
    result = repair_labels(build_dataset([box]))
    assert result.objects.box.tolist() == expected_boxes
    assert get_finding_kinds(result.findings, "repair") == expected_kinds


def test_only_a_duplicate_in_the_same_image_and_class_is_dropped():
    result = repair_labels(build_dataset([[1, 1, 9, 9]] * 5, image=[0, 0, 0, 1, 1], classes=[0, 1, 0, 0, 1]))
    assert result.objects.index.tolist() == [0, 1, 0, 1]
    assert [(finding.kind, finding.file, finding.line) for finding in result.findings] == [
        ("repeated-label", "labels.txt", 3)
    ]


def test_different_polygons_with_the_same_box_are_kept():
    lower, upper = shapely.Polygon([(0, 0), (9, 0), (9, 9)]), shapely.Polygon([(0, 0), (0, 9), (9, 9)])
    assert repair_labels(build_polygon_dataset(lower, upper, lower)).objects.polygon.tolist() == [
        lower,
        upper,
    ]


def test_a_self_crossing_polygon_keeps_both_lobes_as_one_object():
    result = repair_labels(build_polygon_dataset(shapely.Polygon([(0, 0), (20, 20), (20, 0), (0, 20)])))
    (polygon,) = result.objects.polygon
    assert polygon.is_valid and polygon.area == 200
    assert get_finding_kinds(result.findings) == ["self-crossing-polygon"]


def test_hole_joined_by_a_zero_width_bridge_is_not_reported():
    outer, hole = (
        [(0, 0), (30, 0), (30, 30), (0, 30), (0, 0)],
        [(10, 10), (10, 20), (20, 20), (20, 10), (10, 10)],
    )
    result = repair_labels(build_polygon_dataset(shapely.Polygon(outer + hole)))
    assert result.objects.polygon[0].is_valid and result.objects.polygon[0].area == 800
    assert not result.findings


def test_clipping_discards_zero_area_parts():
    hook = shapely.Polygon([(-20, 10), (10, 10), (10, 20), (-10, 20), (-10, 50), (0, 50), (0, 60), (-20, 60)])
    result = repair_labels(build_polygon_dataset(hook))
    assert result.objects.polygon[0].equals(shapely.box(0, 10, 10, 20))
    assert result.objects.box.tolist() == [[0, 10, 10, 20]]


def test_a_polygon_without_area_is_dropped():
    result = repair_labels(build_polygon_dataset(shapely.Polygon([(0, 0), (5, 5), (9, 9)])))
    assert not len(result.objects) and get_finding_kinds(result.findings) == ["zero-area"]


def test_an_overhanging_oriented_box_keeps_its_corners():
    tilted = affinity.rotate(shapely.box(70, 40, 120, 50), 30)
    result = repair_labels(build_polygon_dataset(tilted, task="obb"))
    assert result.objects.polygon.tolist() == [tilted] and not result.findings


def test_an_oriented_box_centred_outside_is_refitted_as_a_rectangle():
    tilted = affinity.rotate(shapely.box(60, 40, 150, 50), 30)
    result = repair_labels(build_polygon_dataset(tilted, affinity.translate(tilted, 100), task="obb"))
    (polygon,) = result.objects.polygon
    assert len(polygon.exterior.coords) == 5 and shapely.box(0, 0, 100, 100).covers(polygon)
    assert polygon.area == pytest.approx(polygon.oriented_envelope.area) and polygon.area > 250


@pytest.mark.parametrize(
    "corners", [[(0, 0), (20, 0), (0, 10), (20, 10)], [(0, 0), (20, 0), (4, 2), (0, 10)]]
)
def test_self_crossing_or_concave_corners_become_a_rectangle(corners):
    result = repair_labels(
        build_polygon_dataset(affinity.translate(shapely.Polygon(corners), 30, 30), task="obb")
    )
    assert get_finding_kinds(result.findings) == ["not-a-rectangle"]
    assert result.objects.polygon[0].area == pytest.approx(200)


def test_a_crowd_among_oriented_boxes_keeps_its_outline():
    crowd = shapely.Point(100, 50).buffer(20)
    result = repair_labels(build_dataset([crowd.bounds], polygon=[crowd], crowd=[True], task="obb"))
    assert result.objects.polygon[0].area == pytest.approx(crowd.area / 2)


def test_a_keypoint_outside_the_image_becomes_absent():
    result = repair_labels(build_dataset([[1, 1, 9, 9]], keypoints=[[[5, 5, 2], [120, 5, 2]]], task="pose"))
    assert result.objects.keypoints.tolist() == [[[5, 5, 2], [0, 0, 0]]]


@pytest.mark.filterwarnings("error")
def test_non_finite_coordinates_and_unknown_classes_are_errors():
    boxes = [[1, 1, np.nan, 9], [-np.inf, 1, np.inf, 9], [1, 1, 9, 9], [2, 2, 9, 9]]
    result = reject_unusable_labels(build_dataset(boxes, classes=[0, 0, 2, 1]))
    assert get_finding_kinds(result.findings, "error") == ["not-a-number", "not-a-number", "unknown-class"]
    assert result.objects.cls.tolist() == [1]


coordinate = st.one_of(st.integers(-2, 12).map(lambda n: 10.0 * n), st.floats(-50, 150))
points = st.tuples(coordinate, coordinate)


@given(
    st.lists(st.lists(points, min_size=4, max_size=7), min_size=1, max_size=8),
    st.sampled_from(["detect", "segment", "obb"]),
)
def test_repair_gives_valid_labels_and_is_idempotent(rings, task):
    if task == "detect":
        dataset = build_dataset([[*ring[0], *ring[1]] for ring in rings])
    else:
        corners = [ring[:4] if task == "obb" else ring for ring in rings]
        dataset = build_polygon_dataset(*(shapely.Polygon([*ring, ring[0]]) for ring in corners), task=task)
    repaired = repair_labels(dataset)
    assert_valid(repaired)
    assert repair_labels(repaired).findings == repaired.findings


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (build_dataset([[1, 1, np.nan, 9]]), "finite"),
        (build_dataset([[1, 1, 9, 9]], classes=[2]), "without a name"),
        (build_dataset([[1, 1, 1, 9]]), "no area"),
        (build_dataset([[1, 1, 101, 9]]), "outside"),
        (build_dataset([[1, 1, 9, 9]], keypoints=[[[-3, 5, 2]]]), "keypoint"),
        (build_dataset([[1, 1, 9, 9]], polygon=[shapely.box(1, 1, 5, 5)]), "polygon"),
        (build_dataset([[1, 1, 9, 9]] * 2, image=[1, 0]), "order"),
    ],
)
def test_final_validation_rejects_an_invalid_label(dataset, cause):
    with pytest.raises(SynthError, match=cause):
        assert_valid(dataset)


@pytest.mark.parametrize(
    ("rename", "drop", "names", "classes", "ids"),
    [
        (["a=c"], [], ("x=y", "c"), [1, 0, 1], (5, 9)),
        ({"a": "c", "c": "a"}, [], ("c", "x=y", "a"), [0, 1, 2], (2, 5, 9)),
        ("x=y=z", "a", ("z", "c"), [0, 1], (5, 9)),
        (["a=new", "c=new"], ["new"], ("x=y",), [0], (5,)),
        (["a=c"], ["c"], ("c", "x=y"), [0, 1], (2, 5)),
    ],
)
def test_classes_are_renamed_merged_and_dropped(rename, drop, names, classes, ids):
    dataset = build_dataset([[1, 1, 9, 9]] * 3, classes=[0, 1, 2], names=("a", "x=y", "c"))
    result = edit_classes(replace(dataset, category_ids=(2, 5, 9)), rename, drop)
    assert (result.names, result.objects.cls.tolist(), result.category_ids) == (names, classes, ids)


@pytest.mark.parametrize(
    ("rename", "drop", "message"),
    [
        (["catt=dog"], [], "Did you mean 'cat'"),
        (["cat"], [], "OLD=NEW"),
        (["cat="], [], "no new name"),
        (["cat=x", "cat=y"], [], "two new names"),
        ([], ["bird"], "unknown class"),
        ([], ["cat", "dog"], "no class"),
    ],
)
def test_invalid_class_edits_are_rejected(rename, drop, message):
    with pytest.raises(UsageError, match=message):
        edit_classes(build_dataset([[1, 1, 9, 9]], names=("cat", "dog")), rename, drop)
