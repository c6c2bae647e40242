"""Test that written labels are read back unchanged, by synth and by other tools."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import shapely
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from shapely import affinity

from synth.core.dataset import Dataset, Images, Objects
from synth.formats import FORMATS, read_dataset, write_labels
from tests.formats.files import encode_noise_image, list_finding_kinds, make_coco, write_and_read, write_files

PATHS = ["images/test/고양이 1.png", "images/train/=a,b.jpg", "images/train/x.jpg", "images/val/x.jpg"]
SIZES = [(9000, 16), (333, 77), (64, 48), (64, 48)]
EDGE_CASE_NAMES = (
    "<script>",
    "=1+1",
    "yes",
    "a,b",
    "[red]",
    "../x",
    "'=x",
    ' "q" ',
    "1.0",
    "é: #",
    "-1",
    "a\nb",
    "NA",
)
TASKS = ["detect", "segment", "obb", "pose"]


def make_random_shape(random, task, box):
    (x1, y1, x2, y2), frame = box, shapely.box(*box)
    if task == "obb":
        side = min(x2 - x1, y2 - y1) / 2
        return affinity.rotate(shapely.box(x1, y1, x1 + side, y1 + side / 2), random.uniform(0, 180))
    corners = random.uniform((x1, y1), (x2, y2), (6, 5, 2))
    first, *others = shapely.convex_hull(shapely.multipoints(corners))
    hole = affinity.scale(frame, 0.5, 0.5)
    island = (frame - hole) | affinity.scale(hole, 0.5, 0.5)
    return [first, island, frame - first, first ^ others[0], shapely.union_all(others) - first][
        random.integers(5)
    ]


def make_random_dataset(seed, task="detect", names=("b", "a", "unused")):
    random = np.random.default_rng(seed)
    image = np.sort(random.choice([0, 1, 3], 14))
    size = np.array(SIZES)[image]
    box = np.hstack([random.uniform(0.2, 0.4, (14, 2)) * size, random.uniform(0.6, 0.8, (14, 2)) * size])
    columns = {}
    if task in ("segment", "obb"):
        columns["polygon"] = [make_random_shape(random, task, row) for row in box]
        box = shapely.bounds(columns["polygon"])
    else:
        box[0] = 0, 0, *size[0]
    if task == "pose":
        flags = random.integers(0, 3, (14, 3, 1))
        columns["keypoints"] = np.dstack([random.random((14, 3, 2)) * size[:, None] * (flags > 0), flags])
    objects = Objects.from_columns(image, np.arange(14) % max(len(names) - 1, 1), box, **columns)
    dataset = Dataset(Path(), tuple(names), Images.from_columns(PATHS, SIZES, [2, 0, 0, 1]), objects, task)
    return (
        replace(dataset, keypoint_names=("a", "b", "c"), keypoint_flip=(0, 2, 1))
        if task == "pose"
        else dataset
    )


def write_output(dataset, directory, formats):
    for path, size in zip(dataset.images.path, dataset.images.size.tolist(), strict=True):
        write_files(
            directory, {path: encode_noise_image(tuple(size), "PNG" if path.endswith("png") else "JPEG")}
        )
    write_files(
        directory, {"manifest.jsonl": '{"file":"","split":"","kind":""}', "summary.json": {"categories": []}}
    )
    return write_labels(dataset, directory, formats)


def assert_datasets_equal(expected, actual, compare_geometry):
    assert actual.findings == ()
    for column in ("path", "size", "split"):
        assert getattr(actual.images, column).tolist() == getattr(expected.images, column).tolist()
    assert actual.objects.image.tolist() == expected.objects.image.tolist()
    assert [actual.names[cls] for cls in actual.objects.cls] == [
        expected.names[cls] for cls in expected.objects.cls
    ]
    assert np.abs(actual.objects.box - expected.objects.box).max() < 0.01
    if not compare_geometry:
        return
    for field in ("names", "task", "keypoint_names", "keypoint_flip"):
        assert getattr(actual, field) == getattr(expected, field)
    assert np.abs(actual.objects.keypoints - expected.objects.keypoints).max(initial=0) < 0.01
    for old, new in zip(expected.objects.polygon, actual.objects.polygon, strict=True):
        assert (old is None) == (new is None)
        if old is not None:
            assert new.is_valid and (old ^ new).area < 0.005 * old.length
            assert shapely.distance(shapely.points(shapely.get_coordinates(new)), old).max() < 0.01


@given(seed=st.integers(0, 10**6), task=st.sampled_from(TASKS), format_order=st.permutations(FORMATS))
def test_successive_conversions_preserve_supported_data(tmp_path_factory, seed, task, format_order):
    original = dataset = make_random_dataset(seed, task)
    compare_geometry = True
    for name in format_order:
        directory = tmp_path_factory.mktemp(name)
        write_output(dataset, directory, [name])
        dataset = read_dataset(directory)
        compare_geometry &= task == "detect" or name in ("yolo", "coco")
        assert dataset.names == original.names
        assert_datasets_equal(original, dataset, compare_geometry)


@pytest.mark.parametrize("name", ["yolo", "coco"])
@pytest.mark.parametrize("task", TASKS[1:])
@pytest.mark.parametrize("seed", range(5))
def test_every_task_survives_a_round_trip(tmp_path, name, task, seed):
    dataset = make_random_dataset(seed, task)
    assert write_output(dataset, tmp_path, [name]) == []
    assert_datasets_equal(dataset, read_dataset(tmp_path), compare_geometry=True)


@given(
    names=st.just(EDGE_CASE_NAMES)
    | st.lists(st.text(min_size=1, max_size=5), min_size=2, max_size=5, unique=True)
)
def test_class_names_survive_a_round_trip(tmp_path_factory, names):
    dataset, directory = (
        make_random_dataset(0, names=[*names, "the unused one"]),
        tmp_path_factory.mktemp("names"),
    )
    losses = write_output(dataset, directory, FORMATS)
    for name in FORMATS:
        if name != "voc" or not losses:
            assert_datasets_equal(
                dataset, read_dataset(directory, name), compare_geometry=name in ("yolo", "coco")
            )


def test_class_names_are_strings_for_third_party_parsers(tmp_path):
    write_output(make_random_dataset(0, names=EDGE_CASE_NAMES), tmp_path, ["yolo", "csv"])
    config = yaml.safe_load((tmp_path / "data.yaml").read_bytes())
    assert tuple(config["names"].values()) == EDGE_CASE_NAMES and "path" not in config
    cells = set()
    for file in tmp_path.glob("*.csv"):
        with file.open(newline="", encoding="utf-8") as lines:
            cells |= {row["class"] for row in csv.DictReader(lines)}
    assert cells == set(EDGE_CASE_NAMES[:-1]) - {"=1+1", "'=x", "-1"} | {"'=1+1", "''=x", "'-1"}


def test_output_in_all_formats_keeps_category_ids_and_crowds(tmp_path):
    dataset = make_random_dataset(0, "segment")
    dataset.objects.polygon[13] = shapely.box(2, 3, 30, 20) - shapely.box(5, 5, 9, 9)  # RLE has whole pixels
    dataset.objects.box[13] = 2, 3, 30, 20
    dataset = replace(
        dataset, category_ids=(0, 7, 90), objects=replace(dataset.objects, crowd=np.arange(14) == 13)
    )
    losses = write_output(dataset, tmp_path, FORMATS)
    assert [finding.message.split()[0] for finding in losses] == ["YOLO", "VOC", "VOC", "CSV", "CSV"]
    reloaded = read_dataset(tmp_path)
    assert_datasets_equal(dataset, reloaded, compare_geometry=True)
    assert (reloaded.category_ids, reloaded.objects.crowd.tolist()) == (
        (0, 7, 90),
        dataset.objects.crowd.tolist(),
    )
    assert len(read_dataset(tmp_path, "csv").objects) == 13


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", FORMATS)
def test_dataset_without_objects_survives_a_round_trip(tmp_path, name, task):
    dataset = make_random_dataset(0, task)
    write_output(replace(dataset, objects=dataset.objects[:0]), tmp_path, [name])
    reloaded = read_dataset(tmp_path)
    assert (len(reloaded.images), len(reloaded.objects), reloaded.names, list_finding_kinds(reloaded)) == (
        4,
        0,
        dataset.names,
        [],
    )


def test_boxes_among_polygons_become_rectangles(tmp_path):
    dataset = make_random_dataset(0, "segment")
    dataset.objects.polygon[0] = None
    (finding,) = write_output(dataset, tmp_path, ["yolo"])
    assert "every row is a polygon" in finding.action
    assert read_dataset(tmp_path).objects.polygon[0].area == pytest.approx(
        shapely.box(*dataset.objects.box[0]).area, 1e-4
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_rasterizes_written_polygons_to_the_original_mask(tmp_path):
    mask = np.zeros((50, 100), np.uint8)
    mask[5:45, 5:60], mask[15:35, 15:50], mask[20:25, 20:30], mask[10:20, 80:90] = 1, 0, 1, 1
    counts = np.diff([0, *np.flatnonzero(np.diff(mask.ravel("F"), prepend=0)), 5000]).tolist()
    content = make_coco({"segmentation": {"size": [50, 100], "counts": counts}})
    write_output(
        write_and_read(tmp_path / "in", "images/train/a.jpg", {"train.json": content}), tmp_path, ["coco"]
    )
    written = COCO(tmp_path / "annotations/instances_train.json")
    assert (written.annToMask(written.anns[1]) == mask).all()
    assert written.anns[1]["area"] == mask.sum()


SCAN_SCRIPT = """
import json, sys
from ultralytics.data import YOLODataset, utils
utils.check_font = lambda *_: None
for directory, task in zip(sys.argv[1::2], sys.argv[2::2]):
    data = utils.check_det_dataset(directory + "/data.yaml", autodownload=False)
    scans = [YOLODataset(data[key], data=data, task=task, augment=False) for key in ("test", "train", "val")]
    labels = [label for scan in scans for label in scan.labels]
    print("SCAN", json.dumps([[len(label["cls"]), len(label["segments"])] for label in labels]))
"""


@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the train extra")
def test_ultralytics_accepts_every_image_and_row(tmp_path):
    arguments, expected = [], []
    for task in TASKS:
        dataset = make_random_dataset(1, task, EDGE_CASE_NAMES)
        write_output(dataset, tmp_path / task, ["yolo"])
        arguments += [str(tmp_path / task), task]
        rows = np.diff(dataset.object_offsets).tolist()
        expected.append([[count, count * (task in ("segment", "obb"))] for count in rows])
    environment = os.environ | {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_AUTOINSTALL": "false"}
    process = subprocess.run(
        [sys.executable, "-c", SCAN_SCRIPT, *arguments], env=environment, capture_output=True, text=True
    )
    scans = [json.loads(line.partition("SCAN")[2]) for line in process.stdout.splitlines() if "SCAN" in line]
    assert scans == expected, process.stderr
