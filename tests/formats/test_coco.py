"""Test the COCO reader."""

import json

import numpy as np
import pytest
import shapely
from pycocotools import mask as mask_utils

from synth.core.errors import DataError
from synth.formats import read_dataset
from tests.formats.files import (
    BOX,
    get_splits,
    list_errors,
    list_finding_kinds,
    list_objects,
    make_coco,
    write_and_read,
    write_files,
)

SQUARE = [0, 0, 10, 0, 10, 10, 0, 10]


def read_coco(tmp_path, *annotations, **options):
    return write_and_read(tmp_path, "a.jpg", {"labels.json": make_coco(*annotations, **options)})


def test_categories_of_all_splits_are_merged_by_name(tmp_path):
    train = make_coco({"category_id": 7}, categories={0: "_background_", 3: "cat", 7: "dog", 9: "dog"})
    val = make_coco({}, {"category_id": 2}, {"category_id": 3}, categories={1: "dog", 2: "cat", 3: "owl"})
    dataset = write_and_read(
        tmp_path, "train/a.jpg", "valid/a.jpg", {"train/_a.json": train, "valid/_a.json": val}
    )
    assert [(path[:-6], name) for path, name, _ in list_objects(dataset)] == [
        ("train", "dog"), ("valid", "dog"), ("valid", "cat"), ("valid", "owl"),
    ]  # fmt: skip
    assert dict(zip(dataset.names, dataset.category_ids, strict=True)) == {"dog": 7, "cat": 2, "owl": 3}


def test_zero_based_ids_and_unused_classes_are_kept(tmp_path):
    dataset = read_coco(tmp_path, {"category_id": "0"}, categories={0: "cat", 10: "owl", 4: "dog"})
    assert (dataset.names, dataset.category_ids) == (("cat", "dog", "owl"), (0, 4, 10))


@pytest.mark.parametrize("segmentation", [[], None, [[]], [[1, 2, 3, 4]], [[0] * 8]])
def test_empty_segmentation_is_read_as_a_box(tmp_path, segmentation):
    dataset = read_coco(tmp_path, {"segmentation": segmentation})
    assert (dataset.task, list_objects(dataset), list_finding_kinds(dataset)) == (
        "detect",
        [("a.jpg", "cat", BOX)],
        [],
    )
    assert not dataset.objects.crowd.any()


@pytest.mark.parametrize(("shift", "area"), [(20, 200), (5, 175)])
def test_several_polygons_are_one_object(tmp_path, shift, area):
    dataset = read_coco(
        tmp_path, {"bbox": None, "segmentation": [SQUARE, [value + shift for value in SQUARE]]}
    )
    assert list_objects(dataset) == [("a.jpg", "cat", [0, 0, 10 + shift, 10 + shift])]
    assert dataset.objects.polygon[0].area == area


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_masks_are_traced_exactly(tmp_path, compressed, seed):
    mask = np.zeros((50, 100), np.uint8, order="F")
    blocks = np.random.default_rng(seed).random((5, 10)) < 0.7
    step = 10 if seed % 2 else 1
    mask[-5 * step :, -10 * step :] = blocks.repeat(step, axis=0).repeat(step, axis=1)
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    counts = (
        mask_utils.encode(mask)["counts"].decode() if compressed else np.diff([0, *changes, 5000]).tolist()
    )
    shape = read_coco(tmp_path, {"segmentation": {"size": [50, 100], "counts": counts}}).objects.polygon[0]
    y, x = np.mgrid[:50, :100] + 0.5
    assert shape.is_valid and shape.area == mask.sum()
    assert (shapely.contains_xy(shape, x, y) == mask).all()


def test_crowd_flags_are_kept_unless_every_mask_has_one(tmp_path):
    crowd = {"segmentation": [SQUARE[:6]], "iscrowd": 1}
    assert read_coco(tmp_path, crowd, {"segmentation": [SQUARE]}).objects.crowd.tolist() == [True, False]
    assert read_coco(tmp_path, crowd, {}).objects.crowd.tolist() == [True, False]
    dataset = read_coco(tmp_path, crowd, crowd)
    assert (dataset.count_objects().tolist(), list_finding_kinds(dataset)) == ([2], ["all-crowds"])


def test_a_rotated_box_keeps_its_angle(tmp_path):
    dataset = read_coco(tmp_path, {"attributes": {"rotation": 90}}, {"attributes": {"rotation": 0}})
    assert (dataset.task, [box for *_, box in list_objects(dataset)]) == ("obb", [[15, 10, 35, 40], BOX])


def test_keypoints_are_read_with_flip_indices(tmp_path):
    content = make_coco({"keypoints": [1, 2, 2, 3, 4, 1, 0, 0, 0]}, {})
    content["categories"][0]["keypoints"] = ["nose", "left_ear", "right_ear"]
    files = {
        "person_keypoints_train.json": content,
        "instances_train.json": make_coco({}),
        "captions_train.json": {},
    }
    assert write_and_read(tmp_path, "a.jpg", files).task == "detect"
    dataset = read_dataset(tmp_path, task="pose")
    assert dataset.keypoint_flip == (0, 2, 1)
    assert dataset.objects.keypoints.tolist() == [[[1, 2, 2], [3, 4, 1], [0, 0, 0]], [[0, 0, 0]] * 3]


@pytest.mark.parametrize("name", ["a.jpg", "cam\\a.jpg", "C:\\old\\cam\\A.JPG", "./images/cam/a.jpg"])
def test_images_are_found_by_name(tmp_path, name):
    write_files(tmp_path, "images/cam/a.jpg", {"annotations/all.json": make_coco({}, images=[name])})
    for source in (tmp_path, tmp_path / "annotations/all.json"):
        assert list_objects(read_dataset(source)) == [("images/cam/a.jpg", "cat", BOX)]


def test_a_basename_in_two_directories_is_an_error(tmp_path):
    content = make_coco({}, images=["a.jpg", "b.jpg"])
    dataset = write_and_read(tmp_path, "x/a.jpg", "y/a.jpg", "x/b.jpg", {"labels.json": content})
    assert list_finding_kinds(dataset, "error") == ["ambiguous-image"] * 2


def test_a_missing_image_does_not_match_the_same_basename_elsewhere(tmp_path):
    content = make_coco({}, {"image_id": 1, "bbox": [0, 0, 5, 5]}, images=["x/a.jpg", "y/a.jpg"])
    dataset = write_and_read(tmp_path, "images/x/a.jpg", {"labels.json": content})
    assert (list_objects(dataset), list_finding_kinds(dataset)) == (
        [("images/x/a.jpg", "cat", BOX)],
        ["label-without-image"],
    )


def test_unlisted_images_are_excluded(tmp_path):
    dataset = write_and_read(
        tmp_path, "a.jpg", "b.jpg", "c.jpg", {"labels.json": make_coco({}, images=["a.jpg", "b.jpg"])}
    )
    assert (list(get_splits(dataset)), list_finding_kinds(dataset)) == (
        ["a.jpg", "b.jpg"],
        ["images-ignored"],
    )


def test_files_that_share_images_are_never_counted_twice(tmp_path):
    both = make_coco({}, {"image_id": 1}, images=["a.jpg", "b.jpg"])
    files = {"all.json": both, "train.json": make_coco({}), "val.json": make_coco({}, images=["b.jpg"])}
    dataset = write_and_read(tmp_path, "a.jpg", "b.jpg", files)
    assert (get_splits(dataset), len(dataset.objects)) == ({"a.jpg": "train", "b.jpg": "val"}, 2)
    assert list_finding_kinds(write_and_read(tmp_path, {"train_v2.json": make_coco({})}), "error") == [
        "competing-labels"
    ]


def test_declared_size_mismatch_is_reported(tmp_path):
    assert list_finding_kinds(read_coco(tmp_path, {}, size=(0, 0))) == ["wrong-image-size"]
    assert list_finding_kinds(read_coco(tmp_path, {"bbox": [10, 60, 30, 30]}, size=(50, 100)), "error") == [
        "labels-for-another-size"
    ]


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [1, 2, 3]},
        {"bbox": [1, 2, 3, float("nan")]},
        {"category_id": 5},
        {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]},
        {"segmentation": {"size": [50, 100], "counts": [10, 10**9]}},
        {"segmentation": {"size": [10**6, 10**6], "counts": "0"}},
        {"keypoints": [1, 2]},
    ],
)
def test_an_invalid_annotation_is_reported_and_the_rest_are_read(tmp_path, annotation):
    dataset = read_coco(tmp_path, {}, annotation)
    (error,) = dataset.findings
    assert (error.severity, error.image, len(dataset.objects)) == ("error", "a.jpg", 1)
    assert error.message.startswith(("annotation 1 of a.jpg:", "annotation '1':"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark_is_decoded(tmp_path, encoding):
    text = json.dumps(make_coco({}, categories={1: "é"}), ensure_ascii=False, indent=1).replace("\n", "\r\n")
    assert write_and_read(tmp_path, "a.jpg", {"labels.json": text.encode(encoding)}).names == ("é",)


@pytest.mark.parametrize("text", ["", '{"info": {', '{\n"images": [{"file_name": '])
def test_a_corrupt_file_beside_a_valid_one_is_an_error(tmp_path, text):
    files = {"train.json": text, "val.json": make_coco({})}
    assert [error[:2] for error in list_errors(write_and_read(tmp_path, "a.jpg", files))] == [
        ("file-unreadable", "train.json")
    ]


def test_deeply_nested_json_is_rejected(tmp_path):
    with pytest.raises(DataError, match="nests too deeply"):
        write_and_read(tmp_path, "a.jpg", {"labels.json": '{"categories":' + "[" * 200_000})
