"""Test the YOLO and DOTA readers."""

import pytest

from synth.core.errors import UsageError
from tests.formats.files import (
    BOX,
    ROW,
    encode_noise_image,
    list_errors,
    list_finding_kinds,
    list_objects,
    write_and_read,
)

DIAMOND = "0 0.5 0.1 0.7 0.5 0.5 0.9 0.3 0.5\n"  # a square, in pixels
KITE = "0 0.5 0.1 0.9 0.5 0.5 0.9 0.3 0.5\n"


def read_yolo(tmp_path, rows, config="names: [cat, dog]", **options):
    return write_and_read(tmp_path, "a.jpg", {"a.txt": rows, "data.yaml": config}, **options)


@pytest.mark.parametrize(
    "text",
    [
        "1.0 0.25 0.5 0.3 0.4",
        "1\t0.25\t0.5\t0.3\t0.4\r\n",
        "1,0.25,0.5,0.3,0.4\r",
        "1, 0.25, 0.5, 0.3, 0.4,\n",
        "1 0,25 0,5 0,3 0,4\n",
        "1;0,25;0,5;0,3;0,4\n",
        "\ufeff\n\n  1  .25 5e-1 0.3\xa00.4  \n\n",
    ],
)
def test_row_syntax_variants_parse_to_the_same_box(tmp_path, text):
    dataset = read_yolo(tmp_path, text)
    assert (list_objects(dataset), list_finding_kinds(dataset)) == ([("a.jpg", "dog", BOX)], [])


@pytest.mark.parametrize(
    ("row", "kind", "expected_message"),
    [
        ("0 25 25 30 20", "row-in-pixels", "pixels"),
        ("0 0.5 0.5 0.2", "wrong-column-count", "4 columns"),
        ("0 0.5 0.5 0.2 0.2 0.97", "wrong-column-count", "6 columns"),
        ("0 0.5 nan 0.2 0.2", "not-a-number", "column 3 is 'nan'"),
        ("0 0.5 0.5 inf 0.2", "not-a-number", "column 4"),
        ("cat 0.5 0.5 0.2 0.2", "not-a-number", "'cat'"),
        ("2 0.5 0.5 0.2 0.2", "class-without-name", "class 2"),
        ("-1 0.5 0.5 0.2 0.2", "bad-class-id", "class -1"),
        ("0.5 0.5 0.5 0.2 0.2", "bad-class-id", "class 0.5"),
    ],
)
def test_an_invalid_row_is_reported_and_the_rest_are_read(tmp_path, row, kind, expected_message):
    dataset = read_yolo(tmp_path, f"{ROW}\n{row}\n{ROW}")
    assert list_errors(dataset) == [(kind, "a.txt", 3)]
    assert expected_message in dataset.findings[0].message
    assert dataset.findings[0].image == "a.jpg"
    assert (dataset.objects.index.tolist(), dataset.objects.line.tolist()) == ([0, 2], [1, 4])


def test_utf16_with_a_byte_order_mark_is_read(tmp_path):
    assert list_objects(read_yolo(tmp_path, ROW.encode("utf-16")))[0][2] == BOX


def test_boxes_are_returned_unrepaired(tmp_path):
    assert list_objects(read_yolo(tmp_path, "0 1 0.5 0.2 -0.4"))[0][2] == [90, 35, 110, 15]


def test_labels_refer_to_the_upright_image(tmp_path):
    dataset = write_and_read(tmp_path, {"a.jpg": encode_noise_image((50, 100), orientation=6), "a.txt": ROW})
    assert list_objects(dataset) == [("a.jpg", "0", BOX)]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"data.yaml": "names: [no, 010, 1.50, null]"}, ("no", "010", "1.50", "null")),
        ({"data.yaml": "names:\n  2: dog\n  0: cat"}, ("cat", "1", "dog")),
        ({"data.yaml": "names: [é]".encode("utf-16")}, ("é",)),
        ({"data.yaml": "names: [cat, dog, cat]"}, ("cat", "dog")),
        ({"classes.txt": "\ufeffsea lion \r\ndog\r\n\r\n"}, ("sea lion", "dog")),
        ({"obj.names": "cat\ndog", "labels/classes.txt": "cat"}, ("cat", "dog")),
        ({}, ("0",)),
    ],
)
def test_class_names_are_read_from_config_and_names_files(tmp_path, files, names):
    dataset = write_and_read(tmp_path, "a.jpg", {"a.txt": ROW}, files)
    assert (dataset.names, list_errors(dataset)) == (names, [])


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"data.yaml": "names:\n  0:cat\n  1:bear"}, "1:bear"),
        ({"data.yaml": "names:\n- 0:cat\n- 1:bear"}, "1:bear"),
        ({"data.yaml": "names: {0:cat, 1:bear}"}, "1:bear"),
        ({"data.yaml": "nc: 3\nnames: [cat dog, bear]"}, "`nc` is 3"),
        ({"data.yaml": "names: {999999999: cat}"}, "not a class id"),
        ({"classes.txt": "cat\ndog\n\nbear"}, "blank line"),
        ({"classes.txt": "cat", "obj.names": "dog"}, "disagree"),
    ],
)
def test_invalid_class_names_are_an_error(tmp_path, files, expected_message):
    error = write_and_read(tmp_path, "a.jpg", {"a.txt": ROW}, files).findings[0]
    assert error.severity == "error" and expected_message in error.message


def test_boxes_and_polygons_are_read_row_by_row(tmp_path):
    dataset = read_yolo(tmp_path, ROW + "1 0 0 0.5 0 0 1\n")
    assert (dataset.task, list_finding_kinds(dataset)) == ("segment", ["mixed-rows"])
    assert dataset.objects.polygon[0] is None and dataset.objects.polygon[1].area == 1250


def test_a_self_intersecting_polygon_is_returned_unrepaired(tmp_path):
    assert not read_yolo(tmp_path, "0 0 0 1 1 1 0 0 1").objects.polygon[0].is_valid


@pytest.mark.parametrize(
    ("rows", "requested_task", "task"),
    [(DIAMOND, None, "obb"), (KITE, None, "segment"), (DIAMOND, "segment", "segment"), (KITE, "obb", "obb")],
)
def test_four_corner_rows_are_read_as_obb_or_segment(tmp_path, rows, requested_task, task):
    dataset = read_yolo(tmp_path, rows, task=requested_task)
    assert dataset.task == task
    assert list_finding_kinds(dataset) == ([] if requested_task else ["label-kind"])


def test_requested_task_converts_the_geometry(tmp_path):
    dataset = read_yolo(tmp_path, DIAMOND, task="detect")
    assert (dataset.task, list_objects(dataset)[0][2]) == ("detect", [30, 5, 70, 45])
    assert dataset.objects.polygon[0].area == pytest.approx(800)
    assert read_yolo(tmp_path, "0 0 0 0.5 0 0 1", task="obb").objects.polygon[0].area == pytest.approx(2500)
    with pytest.raises(UsageError, match="no keypoints"):
        read_yolo(tmp_path, ROW, task="pose")


@pytest.mark.parametrize(
    ("config", "points"),
    [("kpt_shape: [2, 3]", "0.2 0.5 2 0 0 0"), ("kpt_shape: [2, 2]", "0.2 0.5 0 0"), ("", "0.2 0.5 2 0 0 0")],
)
def test_keypoints_are_read_with_or_without_kpt_shape(tmp_path, config, points):
    dataset = read_yolo(tmp_path, f"{ROW.strip()} {points}", f"names: [cat]\nflip_idx: [1, 0]\n{config}")
    assert (dataset.task, dataset.keypoint_flip) == ("pose", (1, 0))
    assert dataset.objects.keypoints.tolist() == [[[20, 25, 2], [0, 0, 0]]]


def test_keypoint_settings_that_contradict_the_rows_are_an_error(tmp_path):
    row = f"{ROW.strip()} 0.2 0.5 2"
    assert list_errors(read_yolo(tmp_path, row, "kpt_shape: [2, 3]")) == [("wrong-column-count", "a.txt", 1)]
    assert list_errors(read_yolo(tmp_path, row, "kpt_shape: [1, 3]\nflip_idx: [1]")) == [
        ("keypoint-shape", "data.yaml", 2)
    ]


def test_dota_rows_are_read_as_oriented_boxes(tmp_path):
    dataset = read_yolo(tmp_path, "imagesource:x\ngsd:1\n10 15 40 15 40 35 10 35 dog 0\n1 2 3\n")
    assert (dataset.task, dataset.names) == ("obb", ("cat", "dog"))
    assert (list_objects(dataset), list_errors(dataset)) == (
        [("a.jpg", "dog", BOX)],
        [("wrong-column-count", "a.txt", 4)],
    )
