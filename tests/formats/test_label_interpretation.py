"""Test the readings of label files that depend on evidence: frames, box styles, columns, tasks and files."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from synth.formats import read_dataset
from tests.formats.files import (
    BOX,
    ROW,
    encode_noise_image,
    list_errors,
    list_finding_kinds,
    list_objects,
    make_coco,
    make_voc,
    make_yolo_files,
    write_and_read,
)

TRIANGLE = [10, 15, 40, 15, 10, 35]  # its bounds are BOX
TRIANGLE_ROW = "0 0.1 0.3 0.4 0.3 0.1 0.7\n"


def read_coco(tmp_path, *annotations, **options):
    return write_and_read(tmp_path, "a.jpg", {"labels.json": make_coco(*annotations, **options)})


def read_yolo(tmp_path, rows, **options):
    return write_and_read(tmp_path, "a.jpg", {"a.txt": rows}, **options)


def test_polygons_and_keypoints_follow_an_exif_rotation(tmp_path):
    annotation = {"bbox": [15, 60, 20, 30], "segmentation": [[15, 90, 15, 60, 35, 90]]}
    content = make_coco(annotation | {"keypoints": [15, 90, 2, 0, 0, 0]}, size=(50, 100))
    image = encode_noise_image((50, 100), orientation=6)
    objects = write_and_read(tmp_path, {"a.jpg": image, "labels.json": content}).objects
    assert shapely.get_coordinates(objects.polygon)[:3].ravel() == pytest.approx(TRIANGLE)
    assert objects.keypoints.ravel() == pytest.approx([10, 15, 2, 0, 0, 0])


def test_an_rle_mask_of_the_declared_size_is_scaled(tmp_path):
    mask = {"size": [5, 10], "counts": [6, 2, 42]}
    dataset = read_coco(tmp_path, {"bbox": None, "segmentation": mask}, size=(10, 5))
    assert list_objects(dataset) == [("a.jpg", "cat", [10, 10, 20, 30])]


def test_one_box_that_fits_two_similar_sizes_is_an_error(tmp_path):
    assert list_finding_kinds(read_coco(tmp_path, {}, size=(120, 60))) == ["labels-for-another-size"]


def test_a_tiny_yolo_box_is_not_taken_for_a_normalized_one(tmp_path):
    dataset = write_and_read(tmp_path, make_yolo_files("a"), "b.jpg", {"b.txt": "0 0.005 0.005 0.005 0.005"})
    assert dataset.objects.box[1].max() < 1


@pytest.mark.parametrize("scale", [0.5, 1.25, 4, (0.01, 0.02)])
def test_a_stale_segmentation_is_scaled_to_its_box(tmp_path, scale):
    points = np.reshape(TRIANGLE, (3, 2)) * scale
    dataset = read_coco(tmp_path, {"segmentation": [points.ravel().tolist()]})
    assert shapely.get_coordinates(dataset.objects.polygon)[:3].ravel() == pytest.approx(TRIANGLE)
    assert list_finding_kinds(dataset) == ["stale-segmentation"]


@pytest.mark.parametrize("bbox", [[4, 9, 42, 32], [40, 60, 120, 80], [0.1, 0.3, 0.3, 0.4], [0, 0, 0, 0]])
def test_a_mask_overrules_a_loose_or_stale_box(tmp_path, bbox):
    dataset = read_coco(tmp_path, {"bbox": bbox, "segmentation": [TRIANGLE]})
    assert (list_objects(dataset), list_finding_kinds(dataset)) == ([("a.jpg", "cat", BOX)], [])


def test_masks_apart_from_their_boxes_are_an_error(tmp_path):
    annotations = [{"bbox": [60, 15, 30, 20], "segmentation": [TRIANGLE]}] * 5
    assert list_finding_kinds(read_coco(tmp_path, *annotations)) == ["masks-disagree-with-boxes"]


def test_corner_boxes_are_recognized_by_the_image_size(tmp_path):
    boxes = [[x, 15, x + 20, 35] for x in range(50, 80, 6)]
    assert read_coco(tmp_path, *({"bbox": box} for box in boxes)).objects.box.tolist() == boxes
    # One overhanging box is no evidence.
    assert read_coco(tmp_path, {"bbox": boxes[0]}).objects.box.tolist() == [[50, 15, 120, 50]]


def test_boxes_that_fit_only_as_centres_are_an_error(tmp_path):
    annotations = [{"bbox": [x, 40, 20, 20]} for x in range(50, 80, 6)]
    assert list_finding_kinds(read_coco(tmp_path, *annotations)) == ["ambiguous-boxes"]


@pytest.mark.parametrize(
    "inner",
    [
        "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>",
        "<robndbox><cx>25</cx><cy>25</cy><w>30</w><h>20</h><angle>0.5235988</angle></robndbox>",
    ],
)
def test_voc_rotations_give_oriented_boxes(tmp_path, inner):
    dataset = write_and_read(tmp_path, "a.jpg", {"a.xml": make_voc(inner=inner)})
    assert (dataset.task, dataset.objects.metadata[0]) == ("obb", None)
    assert dataset.objects.polygon[0].equals_exact(affinity.rotate(shapely.box(*BOX), 30), 1e-4)


@pytest.mark.parametrize("angle", ["45", "1.57", "-0.3"])
def test_a_sixth_column_like_an_angle_is_an_error(tmp_path, angle):
    assert list_errors(read_yolo(tmp_path, f"{ROW.strip()} {angle}")) == [("wrong-column-count", "a.txt", 1)]


def test_seven_columns_among_other_polygons_are_a_triangle(tmp_path):
    dataset = read_yolo(tmp_path, "0 0.3 0.5 0.2 0.5 0.8 1\n0 0.1 0.1 0.5 0.1 0.5 0.5 0.3 0.9 0.1 0.5")
    assert (dataset.task, list_objects(dataset)[0][2]) == ("segment", [20, 25, 80, 50])


def test_landmarks_are_keypoints_unless_they_also_form_a_polygon(tmp_path):
    face = "0 0.5 0.5 0.2 0.4 0.45 0.4 0.55 0.4 0.45 0.6 0.55 0.6"
    assert read_yolo(tmp_path, face).objects.keypoints[0, 1] == pytest.approx([55, 20, 2])
    ambiguous = "0 0.3 0.5 0.2 0.5 0.25 0.35 0.35 0.35 0.35 0.65 0.25 0.65"
    assert list_finding_kinds(read_yolo(tmp_path, ambiguous), "error") == ["ambiguous-columns"]
    for task in ("pose", "segment"):
        dataset = read_dataset(tmp_path, task=task)
        assert (dataset.task, list_errors(dataset)) == (task, [])


@pytest.mark.parametrize(("box_count", "polygon_count", "task"), [(9, 1, "detect"), (1, 9, "segment")])
def test_the_task_follows_most_objects(tmp_path, box_count, polygon_count, task):
    yolo = read_yolo(tmp_path / "yolo", ROW * box_count + TRIANGLE_ROW * polygon_count)
    coco = read_coco(tmp_path / "coco", *[{}] * box_count, *[{"segmentation": [TRIANGLE]}] * polygon_count)
    for dataset in (yolo, coco):
        assert (dataset.task, shapely.is_geometry(dataset.objects.polygon).sum()) == (task, polygon_count)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("b.json", '{"objects": [{"name": "cat", "bbox": [1, 2, 3, 4]}]}'),
        ("b.jpg.json", '[{"x": 1, "y": 2, "w": 3, "h": 4}]'),
        ("b.txt.txt", ROW),
        ("b.ann", "cat 1 2 3 4"),
        ("extra.odgt", '{"ID": "b.jpg", "gtboxes": [{"fbox": [1, 2, 3, 4]}]}'),
    ],
)
def test_an_unread_label_file_does_not_make_a_background(tmp_path, file, content):
    dataset = write_and_read(
        tmp_path, "a.jpg", "b.jpg", {"a.xml": make_voc(), file: content}, input_format="voc"
    )
    errors = [(finding.file, finding.image) for finding in dataset.findings if finding.severity == "error"]
    assert errors == [(file, "b.jpg")]


def test_an_unread_label_file_of_a_labelled_image_is_noted(tmp_path):
    dataset = write_and_read(tmp_path, "a.jpg", {"a.xml": make_voc(), "a.ann": "cat 1 2 3 4"})
    assert [(finding.severity, finding.kind) for finding in dataset.findings] == [("note", "labels-not-read")]


def test_captions_metadata_and_training_files_are_not_labels(tmp_path):
    files = {"b.txt": "Two cats, 2019", "b.jpg.json": '{"geoData": {"latitude": 1.5}, "views": 3}'}
    files |= {"hyp.yaml": "lr0: 0.01\nbox: 7.5", "results.csv": "epoch,box_loss,cls_loss\n1,0.5,0.7"}
    assert write_and_read(tmp_path, "a.jpg", "b.jpg", {"a.xml": make_voc()}, files).findings == ()


def test_percent_encoded_names_match_their_images(tmp_path):
    yolo = write_and_read(tmp_path / "yolo", "a é.jpg", {"a%20%C3%A9.txt": ROW})
    coco = write_and_read(
        tmp_path / "coco", "a é.jpg", {"all.json": make_coco({}, images=["a%20%C3%A9.jpg"])}
    )
    assert [list_objects(dataset)[0][::2] for dataset in (yolo, coco)] == [("a é.jpg", BOX)] * 2
