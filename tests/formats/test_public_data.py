"""Compare the readers' counts on public datasets with pycocotools and direct row counts."""

import csv
from collections import Counter
from xml.etree import ElementTree

import pytest
from pycocotools.coco import COCO

from synth.core.errors import DataError
from synth.formats import read_dataset

FIXTURES = "format-fixtures/"
COCO_SETS = [
    "coco/coco_instances",
    "coco/coco_person_keypoints",
    "coco/coco_roboflow",
    "coco/mmdet_coco",
    "roboflow/coco",
]
VOC_SETS = ["roboflow/voc", "voc/voc_dataset1", "voc/voc_dataset3"]
YOLO_SETS = ["roboflow/yolo", "roboflow/yolo_obb", "yolo/annotations", "yolo/labels", "yolo/strict"]


def read_and_count_classes(source):
    dataset = read_dataset(source)
    assert {finding.severity for finding in dataset.findings} <= {"note"}
    assert len(dataset.objects)
    return dataset, Counter(dataset.names[cls] for cls in dataset.objects.cls)


@pytest.mark.parametrize("name", ["facade", *(FIXTURES + name for name in COCO_SETS)])
def test_coco_counts_match_pycocotools(datasets_directory, name):
    dataset, counts = read_and_count_classes(datasets_directory / name)
    files = [COCO(file) for file in (datasets_directory / name).rglob("*.json")]
    assert counts == Counter(
        file.cats[item["category_id"]]["name"] for file in files for item in file.anns.values()
    )
    assert len(dataset.images) == sum(len(file.imgs) for file in files)


@pytest.mark.parametrize("name", ["bccd", *(FIXTURES + name for name in VOC_SETS)])
def test_voc_counts_match_the_xml_elements(datasets_directory, name):
    roots = map(ElementTree.parse, (datasets_directory / name).rglob("*.xml"))
    assert read_and_count_classes(datasets_directory / name)[1] == Counter(
        item.text for root in roots for item in root.findall("object/name")
    )


@pytest.mark.parametrize(
    "name", ["aquarium", "chess", "ingredients", "football", *(FIXTURES + name for name in YOLO_SETS)]
)
def test_yolo_counts_match_the_text_rows(datasets_directory, name):
    dataset, counts = read_and_count_classes(datasets_directory / name)
    stems = [image.stem for image in (datasets_directory / name).rglob("*.jpg")]
    files = [file for file in (datasets_directory / name).rglob("*.txt") if file.stem in stems]
    rows = [line.split() for file in files for line in file.read_text().splitlines()]
    assert counts == Counter(row[8] if "obb" in name else dataset.names[int(row[0])] for row in rows)
    assert len(dataset.images) == len(stems)


def test_csv_counts_match_the_csv_rows(datasets_directory):
    rows = csv.DictReader((datasets_directory / "bccd/test.csv").read_text().splitlines())
    assert read_and_count_classes(datasets_directory / "bccd/test.csv")[1] == Counter(
        row["cell_type"] for row in rows
    )


def test_labels_without_any_image_are_rejected(datasets_directory):
    with pytest.raises(DataError, match="no images"):
        read_dataset(datasets_directory / FIXTURES / "voc/voc_dataset2")
