"""Test that written labels keep their flags and fields, and that other trainers' readers accept them."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import affinity

import synth
from synth.formats import read_dataset
from tests.formats.files import encode_noise_image, list_objects, make_coco, make_voc, write_files

TRIANGLE = [10, 15, 40, 15, 10, 35]
IMAGES = {"a.jpg": encode_noise_image(), "b.png": encode_noise_image(kind="PNG")}


def convert_files(tmp_path, files, formats, **options):
    synth.convert(write_files(tmp_path / "in", files), format=formats, out=tmp_path / "out", **options)
    return tmp_path / "out"


def read_instances(directory):
    return json.loads((directory / "annotations/instances_train.json").read_text())


def test_coco_fields_survive_two_conversions(tmp_path):
    fields = [
        {"track_id": 7, "attributes": {"occluded": True}},
        {"ignore": 1, "note": "\ud800", "key": 10**30},
    ]
    content = make_coco(fields[0] | {"image_id": 50}, fields[1] | {"image_id": 50, "bbox": [1, 2, 3, 4]})
    content["images"][0] |= {"id": 50, "license": 3}
    content["licenses"] = [{"id": 3, "name": "CC BY"}]
    first = convert_files(tmp_path, {"a.jpg": IMAGES["a.jpg"], "all.json": content}, "yolo,coco")
    synth.convert(first, format="coco", out=tmp_path / "second")
    written = read_instances(tmp_path / "second")
    assert (written["licenses"], written["images"]) == (content["licenses"], content["images"])
    for expected, annotation in zip(fields, written["annotations"], strict=True):
        assert annotation.items() >= (expected | {"image_id": 50}).items()


def test_merged_datasets_keep_each_image_licence(tmp_path):
    for name in IMAGES:
        content = make_coco({}, images=[name]) | {"licenses": [{"id": 1, "name": f"licence of {name}"}]}
        content["images"][0]["license"] = 1
        write_files(tmp_path / name[0], {name: IMAGES[name], "all.json": content})
    synth.convert([tmp_path / "a", tmp_path / "b"], format="coco", out=tmp_path / "out")
    written = read_instances(tmp_path / "out")
    names = {entry["id"]: entry["name"] for entry in written["licenses"]}
    assert [names[image["license"]] for image in written["images"]] == [
        "licence of a.jpg",
        "licence of b.png",
    ]
    assert len({image["id"] for image in written["images"]}) == 2


def test_voc_flags_and_attributes_survive_through_coco(tmp_path):
    attribute = "<attributes><attribute><name>kind</name><value>a&lt;b</value></attribute></attributes>"
    inner = f"<pose>Left</pose><truncated>1</truncated><difficult>1</difficult>{attribute}"
    first = convert_files(tmp_path, IMAGES | {"a.xml": make_voc(inner=inner), "b.xml": make_voc()}, "coco")
    assert [entry.get("ignore") for entry in read_instances(first)["annotations"]] == [1, None]
    synth.convert(first, format="yolo,voc", out=tmp_path / "second")
    element = ElementTree.parse(tmp_path / "second/voc/Annotations/a.xml").find("object")
    tags = ("pose", "truncated", "difficult", "attributes/attribute/value")
    assert [element.findtext(tag) for tag in tags] == ["Left", "1", "1", "a<b"]
    assert read_dataset(tmp_path / "second").objects.ignore.tolist() == [True, False]


def test_flagged_objects_are_not_sources(tmp_path):
    files = {"train/a.xml": make_voc(inner="<difficult>1</difficult>"), "train/b.xml": make_voc()}
    source = write_files(tmp_path / "in", {f"train/{name}": image for name, image in IMAGES.items()}, files)
    write_files(source, {"val/c.jpg": encode_noise_image((90, 60)), "val/c.xml": make_voc()})
    synth.balance(source, target="cat=6", out=tmp_path / "out")
    entries = map(json.loads, (tmp_path / "out/manifest.jsonl").read_text().splitlines())
    sources = {
        item["source"] for entry in entries if entry["kind"] != "original" for item in entry["objects"]
    }
    assert sources == {"train/b.png"}


def test_voc_has_whole_pixels_and_images_where_detectron2_looks(tmp_path):
    boxes = {"a.xml": make_voc(box=[10.25, 15.75, 40, 35]), "b.xml": make_voc(box=[5.1, 5, 5.3, 9])}
    output = convert_files(tmp_path, IMAGES | boxes, "voc")
    written = []
    for image_id in (output / "voc/ImageSets/Main/train.txt").read_text().split():
        with Image.open(output / f"voc/JPEGImages/{image_id}.jpg") as image:
            assert image.size == (100, 50)
        bndbox = ElementTree.parse(output / f"voc/Annotations/{image_id}.xml").find("object/bndbox")
        written.append([int(child.text) for child in bndbox])
    assert written == [[10, 16, 40, 35], [5, 5, 6, 9]]
    assert list_objects(read_dataset(output))[0] == ("images/train/a.jpg", "cat", [10.25, 15.75, 40, 35])
    path = output / "voc/Annotations/a.xml"
    path.write_text(path.read_text().replace("<xmin>10<", "<xmin>12<"))
    assert list_objects(read_dataset(output))[0][2] == [12, 16, 40, 35]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_evaluates_masks_with_boxes_and_crowds(tmp_path):
    crowd = {"bbox": None, "segmentation": [[50.3, 5, 95, 20.7, 60, 50]], "iscrowd": 1}
    content = make_coco({"segmentation": [TRIANGLE]}, {"bbox": [1, 2, 6, 8]}, crowd)
    output = convert_files(tmp_path, {"a.jpg": IMAGES["a.jpg"], "all.json": content}, "coco")
    truth = COCO(output / "annotations/instances_train.json")
    y, x = np.mgrid[:50, :100] + 0.5
    outline = shapely.Polygon(np.reshape(crowd["segmentation"], (3, 2)))
    assert isinstance(truth.anns[3]["segmentation"], dict)
    assert (truth.annToMask(truth.anns[3]) == shapely.contains_xy(outline, x, y)).all()
    results = [
        {"image_id": 0, "category_id": 1, "score": 1, "segmentation": truth.annToRLE(truth.anns[key])}
        for key in (1, 2)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("formats", ["rfdetr", "coco,rfdetr"])
def test_rfdetr_layout_leads_to_the_images(tmp_path, formats):
    files = {"train.json": make_coco({}), "val.json": make_coco({}, images=["b.png"])}
    output = convert_files(tmp_path, IMAGES | files, formats)
    for split, name in (("train", "a.jpg"), ("valid", "b.png")):
        content = json.loads((output / split / "_annotations.coco.json").read_text())
        assert (output / split / content["images"][0]["file_name"]).read_bytes() == IMAGES[name]
        assert [entry["category_id"] for entry in content["annotations"]] == [0]
    dataset = read_dataset(output)
    assert (dataset.images.split.tolist(), len(dataset.objects), dataset.findings) == ([0, 1], 2, ())


def test_detect_writes_the_boxes_of_polygons(tmp_path):
    files = {"a.jpg": IMAGES["a.jpg"], "all.json": make_coco({"segmentation": [TRIANGLE]})}
    output = convert_files(tmp_path, files, "yolo,coco", task="detect")
    assert (output / "labels/train/a.txt").read_text() == "0 0.250000 0.500000 0.300000 0.400000\n"
    assert read_instances(output)["annotations"][0]["segmentation"] == []


def test_a_rounded_yolo_box_stays_inside_the_image(tmp_path):
    output = convert_files(
        tmp_path, {"a.jpg": IMAGES["a.jpg"], "a.xml": make_voc(box=[20, 0, 40, 37.50044])}, "yolo"
    )
    _, _, y, _, height = map(float, (output / "labels/train/a.txt").read_text().split())
    assert y - height / 2 >= 0 and height == pytest.approx(0.750009, abs=2e-6)


def test_an_overhanging_oriented_box_is_clipped_only_as_a_box(tmp_path):
    corners = shapely.get_coordinates(affinity.rotate(shapely.box(-2, 15, 28, 35), 30))[:4] / (100, 50)
    row = "0 " + " ".join(map(str, corners.ravel()))
    output = convert_files(tmp_path, {"a.jpg": IMAGES["a.jpg"], "a.txt": row}, "yolo,coco,voc,csv")
    assert np.loadtxt(output / "labels/train/a.txt")[1:] == pytest.approx(corners.ravel(), abs=1e-6)
    assert read_instances(output)["annotations"][0]["bbox"][0] == 0
    assert [read_dataset(output, name).objects.box[0, 0] for name in ("voc", "csv")] == [0, 0]
