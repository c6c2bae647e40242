"""Test the formats that synth only reads. Images are 100×50, and `BOX` is 10, 15, 40, 35."""

import base64
import io
import json

import numpy as np
import pytest
import shapely
from PIL import Image

import synth
from synth.core.errors import DataError, UsageError
from synth.formats import read_dataset
from tests.formats.files import (
    BOX,
    ROW,
    encode_noise_image,
    get_splits,
    list_errors,
    list_finding_kinds,
    list_objects,
    make_voc,
    write_and_read,
    write_files,
)

CVAT_BOX = '<box label="car" xtl="10" ytl="15" xbr="40" ybr="35"/>'
KITTI_ROW = "car 0.00 0 -1.2 10 15 40 35 1.5 1.6 3.9 1.0 1.5 9.0 -1.1\n"
PERCENT_BOX = {"x": 10, "y": 30, "width": 30, "height": 40, "rotation": 0, "rectanglelabels": ["car"]}
ORIGINAL_SIZE = {"original_width": 100, "original_height": 50}
OPEN_IMAGES_HEADER = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"


def make_shape(shape_type="rectangle", points=((40, 15), (10, 35)), label="car", **fields):
    return {"label": label, "shape_type": shape_type, "points": points} | fields


def make_labelme(*shapes, **fields):
    return json.dumps({"shapes": shapes, "imageWidth": 100, "imageHeight": 50} | fields, indent=1)


def make_cvat(*elements, meta=""):
    image = f'<image name="a.jpg" width="100" height="50">\n{"".join(elements)}\n</image>'
    return f"<annotations><meta><task>{meta}</task></meta>{image}</annotations>"


def make_annotation(*values, **fields):
    return {"result": [ORIGINAL_SIZE | {"value": value} for value in values]} | fields


def make_task(*annotations, url="/data/upload/1/0123abcd-a.jpg"):
    return {"data": {"image": url}, "annotations": annotations}


def make_ndjson(annotations, **header):
    header = {"type": "dataset", "class_names": {"0": "bus", "1": "car"}} | header
    record = {"type": "image", "file": "a.jpg", "split": "train", "annotations": annotations}
    return f"{json.dumps(header)}\n{json.dumps(record)}\n"


def assert_outline(dataset, expected, row=0):
    assert dataset.objects.polygon[row].symmetric_difference(expected).area < 0.01 * expected.area


_CELL = json.dumps([PERCENT_BOX | ORIGINAL_SIZE]).replace('"', '""')
_COORDINATES = {"x": 25, "y": 25, "width": 30, "height": 20}
SAMPLES = [  # the format, the file name and the content
    ("labelme", "a.json", make_labelme(make_shape())),
    ("labelme", "renamed.json", make_labelme(make_shape(), imagePath="..\\x\\a.jpg")),
    ("cvat", "annotations.xml", make_cvat(CVAT_BOX, '<tag label="day"/>')),
    ("label-studio", "project.json", json.dumps([make_task(make_annotation(PERCENT_BOX))], indent=1)),
    ("label-studio", "min.json", json.dumps([{"img": "/x/?d=a.jpg", "box": [PERCENT_BOX | ORIGINAL_SIZE]}])),
    ("label-studio", "project.csv", f'annotation_id,image,label\n1,s3://x/a.jpg,"{_CELL}"\n'),
    (
        "createml",
        "annotations.json",
        json.dumps(
            [{"imagefilename": "a.jpg", "annotation": [{"label": "car", "coordinates": _COORDINATES}]}]
        ),
    ),
    ("ndjson", "cars.ndjson", make_ndjson({"boxes": [[1, 0.25, 0.5, 0.3, 0.4]]})),
    ("kitti", "labels/a.txt", KITTI_ROW),
    ("visdrone", "annotations/a.txt", "10,15,30,20,1,4,0,0,\n"),
    ("open-images", "boxes.csv", OPEN_IMAGES_HEADER + "a,xclick,car,1,0.1,0.4,0.3,0.7,0\n"),
    ("open-images", "boxes.csv", OPEN_IMAGES_HEADER + "a,xclick,car,1,10,40,15,35,0\n"),
    ("csv", "boxes.csv", "a.jpg;10;15;40;35;car;100;50;\n"),
    ("csv", "boxes.csv", 'image_id,bbox,label\na,"[10, 15, 30, 20]",car\na,"[60, 5, 9, 9]",bus\n'),
    ("csv", "boxes.csv", "image_id,bbox_xyxy,label\na,10 15 40 35,car\n"),
    ("csv", "boxes.csv", 'image_id,bbox,label\na,"[10, 15, 40, 35]",car\na,"[60, 5, 69, 9]",bus\n'),
    ("csv", "boxes.csv", "a.jpg,10,15,40,35,car,100,50\n"),
    ("csv", "boxes.csv", "TRAIN,gs://x/a.jpg,car,0.1,0.3,,,0.4,0.7,,\n"),
    ("csv", "boxes.csv", "gs://x/a.jpg,car,0.1,0.3,0.4,0.3,0.4,0.7,0.1,0.7\n"),
]


@pytest.mark.parametrize(("format_name", "file", "text"), SAMPLES, ids=lambda value: value[:16])
def test_each_format_is_detected_and_read_however_it_is_saved(tmp_path, format_name, file, text):
    for content in (text, text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        dataset = write_and_read(tmp_path, "a.jpg", {file: content})
        assert (dataset.source_format, dataset.task) == (format_name, "detect")
        assert list_objects(dataset)[0] == ("a.jpg", "car", BOX)
        assert list_errors(dataset) == []
    assert list_objects(read_dataset(tmp_path, format_name, label_paths=[file])) == list_objects(dataset)


@pytest.mark.parametrize(("format_name", "file", "text"), SAMPLES[:11], ids=lambda value: value[:16])
def test_a_truncated_file_is_named_in_the_error(tmp_path, format_name, file, text):
    write_files(tmp_path, "a.jpg", {file: text[:-12]})
    with pytest.raises(DataError, match=file):
        synth.inspect(tmp_path, input_format=format_name, labels=file)


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": make_labelme(make_shape()).replace("car", "汽车")},
        {"a.xml": make_voc("汽车")},
        {"all.xml": make_cvat(CVAT_BOX.replace("car", "汽车"))},
        {"boxes.csv": "a.jpg,10,15,40,35,汽车"},
        {"a.txt": ROW, "classes.txt": "汽车"},
        {"a.txt": ROW, "data.yaml": "names: [汽车]"},
    ],
)
def test_encoding_names_the_code_page(tmp_path, files):
    write_files(tmp_path, "a.jpg", {name: text.encode("gbk") for name, text in files.items()})
    assert list_objects(read_dataset(tmp_path, encoding="gbk")) == [("a.jpg", "汽车", BOX)]
    with pytest.raises(DataError, match="--encoding"):
        synth.inspect(tmp_path)
    with pytest.raises(UsageError, match="unknown encoding 'gbq'"):
        read_dataset(tmp_path, encoding="gbq")


def test_labelme_polygons_circles_and_masks(tmp_path):
    buffer = io.BytesIO()
    Image.fromarray(np.array([[0, 1, 1], [0, 1, 1]], np.uint8)).save(buffer, "PNG")
    content = make_labelme(
        make_shape("polygon", [(0, 0), (9, 0), (0, 9)], group_id=0),
        make_shape("polygon", [(20, 0), (29, 0), (20, 9)], group_id=0),
        make_shape("circle", [(50, 25), (56, 33)], difficult=True),
        make_shape("mask", [(70, 10), (72, 11)], mask=base64.b64encode(buffer.getvalue()).decode()),
        make_shape("linestrip", [(0, 0), (9, 9), (5, 0)]),
        make_shape("point", [(5, 5)]),
    )
    dataset = write_and_read(tmp_path, "a.jpg", {"a.json": content})
    assert dataset.task == "segment"
    assert dataset.objects.box.tolist() == [[0, 0, 29, 9], [40, 15, 60, 35], [71, 10, 73, 12]]
    assert dataset.objects.polygon[0].area == 81
    assert dataset.objects.ignore.tolist() == [False, True, False]
    assert list_finding_kinds(dataset) == ["shape-without-area", "point-without-object"]


def test_labelme_points_become_the_keypoints_of_their_group(tmp_path):
    content = make_labelme(
        make_shape("point", [(12, 20)], "left_light", group_id=1),
        make_shape(group_id=1),
        make_shape(points=[(50, 5), (90, 5), (90, 45), (50, 45)], group_id=2),
        make_shape("point", [(80, 30)], "right_light", group_id=2),
    )
    dataset = write_and_read(tmp_path, "a.jpg", {"a.json": content})
    assert (dataset.task, dataset.names, dataset.keypoint_flip) == ("pose", ("car",), (1, 0))
    assert dataset.objects.keypoints.tolist() == [[[12, 20, 2], [0, 0, 0]], [[0, 0, 0], [80, 30, 2]]]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (make_labelme(make_shape("spline")), "bad-annotation"),
        (make_labelme(make_shape(label=None)), "class-without-name"),
        (make_labelme(make_shape("polygon", [(0, 0), (9, "x"), (0, 9)])), "not-a-number"),
        ("", "file-unreadable"),
    ],
)
def test_an_invalid_labelme_file_is_an_error_of_its_image(tmp_path, content, kind):
    files = {"a.json": make_labelme(make_shape()), "b.json": content}
    dataset = write_and_read(tmp_path, "a.jpg", "b.jpg", files)
    assert [(finding.kind, finding.image) for finding in dataset.findings[:1]] == [(kind, "b.jpg")]


def test_rotated_boxes_turn_clockwise_around_each_tool_s_origin(tmp_path):
    corners = [(50, 5), (74, 23), (68, 31), (44, 13)]  # 30×10, at the angle of a 3-4-5 triangle
    rotated = PERCENT_BOX | {"x": 50, "y": 10, "height": 20, "rotation": 36.8699}
    for content, file in (
        (make_labelme(make_shape("rotation", corners)), "a.json"),
        (make_cvat('<box label="car" xtl="44" ytl="13" xbr="74" ybr="23" rotation="36.8699"/>'), "all.xml"),
        (json.dumps([make_task(make_annotation(rotated))]), "project.json"),
    ):
        dataset = write_and_read(tmp_path / file, "a.jpg", {file: content})
        assert dataset.task == "obb"
        assert_outline(dataset, shapely.Polygon(corners))


def test_cvat_polygons_ellipses_and_masks(tmp_path):
    content = make_cvat(
        '<polygon label="car" points="0,0;9,0;0,9"><attribute name="color">red</attribute></polygon>',
        '<ellipse label="car" cx="50" cy="25" rx="20" ry="5" rotation="90"/>',
        '<mask label="car" rle="0, 4, 2" left="70" top="10" width="3" height="2"/>',
        meta="<labels><label><name>van</name></label><label><name>car</name></label></labels>",
    )
    dataset = write_and_read(tmp_path, "a.jpg", {"annotations.xml": content})
    assert (dataset.task, dataset.names) == ("segment", ("van", "car"))
    assert list_objects(dataset)[1][2] == [45, 5, 55, 45]
    assert_outline(dataset, shapely.box(70, 10, 73, 11) | shapely.box(70, 11, 71, 12), row=2)
    assert dataset.objects.metadata[0]["attributes"]["color"] == "red"


@pytest.mark.parametrize(("group", "box"), [("", [20, 20, 30, 25]), ('group_id="1"', BOX)])
def test_cvat_skeletons_follow_the_declared_order(tmp_path, group, box):
    points = '<points label="b" occluded="1" points="20,20"/><points label="a" points="30,25"/>'
    points += '<points label="c" outside="1" points="99,49"/>'
    sublabels = "".join(f"<label><name>{name}</name><parent>car</parent></label>" for name in "abc")
    elements = f'<skeleton label="car" {group}>{points}</skeleton>', CVAT_BOX.replace("/>", f" {group}/>")
    content = make_cvat(*elements, meta=f"<labels>{sublabels}</labels>")
    dataset = write_and_read(tmp_path, "a.jpg", {"annotations.xml": content})
    assert (dataset.keypoint_names, list_objects(dataset)[0][2]) == (("a", "b", "c"), box)
    assert dataset.objects.keypoints[0].tolist() == [[30, 25, 2], [20, 20, 1], [0, 0, 0]]


def test_an_invalid_cvat_shape_is_an_error_of_its_image(tmp_path):
    dataset = write_and_read(tmp_path, "a.jpg", {"annotations.xml": make_cvat('<box label="car" xtl="1"/>')})
    assert [(finding.image, "'ytl' is missing" in finding.message) for finding in dataset.findings] == [
        ("a.jpg", True)
    ]


def test_cvat_entities_are_not_expanded(tmp_path):
    content = '<!DOCTYPE annotations [<!ENTITY name "car">]>' + make_cvat(CVAT_BOX.replace("car", "&name;"))
    with pytest.raises(DataError, match="declares entities"):
        write_and_read(tmp_path, "a.jpg", {"annotations.xml": content})


def test_cvat_project_subsets_are_splits(tmp_path):
    images = "".join(f'<image name="a.jpg" subset="{name}">{CVAT_BOX}</image>' for name in ("Train", "Test"))
    files = {"annotations.xml": f"<annotations>{images}</annotations>"}
    dataset = write_and_read(tmp_path, "images/Train/a.jpg", "images/Test/a.jpg", files)
    assert list(get_splits(dataset).values()) == ["test", "train"]
    assert len(dataset.objects) == 2


def test_cvat_tracks_label_the_frames_in_which_they_are_inside(tmp_path):
    boxes = [CVAT_BOX.replace('label="car"', f'frame="{frame}" outside="{frame}"') for frame in (0, 1)]
    meta = "<meta><job><start_frame>0</start_frame><stop_frame>2</stop_frame></job></meta>"
    files = {
        "video.xml": f'<annotations>{meta}<track id="7" label="car">{"".join(boxes)}</track></annotations>'
    }
    dataset = write_and_read(tmp_path / "a", files, *(f"frame_{frame:06d}.jpg" for frame in range(3)))
    assert (list_objects(dataset), len(dataset.images)) == ([("frame_000000.jpg", "car", BOX)], 3)
    assert dataset.objects.metadata[0]["attributes"]["track_id"] == 7
    with pytest.raises(DataError, match="named from frame_000000"):  # ffmpeg counts from 1
        write_and_read(tmp_path / "b", files, *(f"frame_{frame:06d}.jpg" for frame in range(1, 4)))


def test_label_studio_reads_one_annotation_and_omits_unannotated_tasks(tmp_path):
    other_box = PERCENT_BOX | {"rectanglelabels": ["bus"]}
    tasks = [
        make_task(make_annotation(PERCENT_BOX, ground_truth=True), make_annotation(other_box)),
        make_task(make_annotation(), url="https://example.com/b%20b.jpg?token=1"),
        make_task(make_annotation(was_cancelled=True), url="c.jpg"),
        make_task(url="d.jpg") | {"predictions": [make_annotation(other_box)]},
    ]
    dataset = write_and_read(tmp_path, "a.jpg", "b b.jpg", "c.jpg", "d.jpg", {"p.json": json.dumps(tasks)})
    assert list_objects(dataset) == [("a.jpg", "car", BOX)]
    assert dataset.images.path.tolist() == ["a.jpg", "b b.jpg"]


def test_label_studio_percentages_follow_a_resized_image(tmp_path):
    plain_box = {key: PERCENT_BOX[key] for key in ("x", "y", "width", "height")}
    annotation = make_annotation(plain_box, plain_box | {"labels": ["car"]}, {"choices": ["day"]})
    files = {"a.jpg": encode_noise_image((200, 200)), "p.json": json.dumps([make_task(annotation)])}
    assert list_objects(write_and_read(tmp_path, files)) == [("a.jpg", "car", [20, 60, 80, 140])]


def test_label_studio_polygons_ellipses_and_brushes(tmp_path):
    # Rows 10 and 11 are opaque: three repeated blocks, each with a 16-bit length.
    runs = ((4000, 0), (800, 255), (15200, 0))
    bits = f"{20000:032b}{7:05b}{'1111' * 4}" + "".join(f"100{n - 1:016b}{value:08b}" for n, value in runs)
    annotation = make_annotation(
        {"points": [[0, 0], [10, 0], [0, 20]], "polygonlabels": ["car"]},
        {"x": 50, "y": 50, "radiusX": 20, "radiusY": 10, "ellipselabels": ["car"]},
        {"format": "rle", "rle": list(int(bits + "00", 2).to_bytes(17)), "brushlabels": ["car"]},
    )
    dataset = write_and_read(tmp_path, "a.jpg", {"p.json": json.dumps([make_task(annotation)])})
    assert [box for *_, box in list_objects(dataset)] == [[0, 0, 10, 10], [30, 20, 70, 30], [0, 10, 100, 12]]


def test_label_studio_keypoints_belong_to_their_parent(tmp_path):
    annotation = make_annotation({"x": 20, "y": 40, "width": 0.3, "keypointlabels": ["wheel"]}, PERCENT_BOX)
    annotation["result"][0]["parentID"] = annotation["result"][1]["id"] = "Xy1"
    dataset = write_and_read(tmp_path, "a.jpg", {"p.json": json.dumps([make_task(annotation)])})
    assert (dataset.keypoint_names, dataset.objects.keypoints.tolist()) == (("wheel",), [[[20, 20, 2]]])


@pytest.mark.parametrize(
    ("task", "key", "row"),
    [
        ("segment", "segments", [1, 0.1, 0.3, 0.4, 0.3, 0.1, 0.7]),
        ("obb", "obb", [1, 0.1, 0.5, 0.25, 0.3, 0.4, 0.5, 0.25, 0.7]),
        ("pose", "pose", [1, 0.25, 0.5, 0.3, 0.4, 0.2, 0.4, 1, 0, 0, 0]),
    ],
)
def test_ndjson_tasks(tmp_path, task, key, row):
    content = make_ndjson({key: [row]}, task=task, kpt_shape=[2, 3], flip_idx=[1, 0])
    dataset = write_and_read(tmp_path, "a.jpg", {"cars.ndjson": content})
    assert (dataset.task, list_objects(dataset)) == (task, [("a.jpg", "car", BOX)])
    if task == "pose":
        assert (dataset.objects.keypoints[0, 0].tolist(), dataset.keypoint_flip) == ([20, 20, 1], (1, 0))


def test_ndjson_rows_in_pixels_are_errors(tmp_path):
    dataset = write_and_read(
        tmp_path, "a.jpg", {"cars.ndjson": make_ndjson({"boxes": [[1, 25, 25, 30, 20]]})}
    )
    assert list_errors(dataset) == [("bad-annotation", "cars.ndjson", 2)]


def test_kitti_reads_the_left_camera_and_skips_calibration_and_testing(tmp_path):
    files = {
        "training/label_2/0.txt": KITTI_ROW + KITTI_ROW.replace("car", "DontCare"),
        "training/calib/0.txt": "P0: " + "7.07e+02 0.0 6.04e+02 0.0 " * 3,
    }
    images = "training/image_2/0.jpg", "training/image_3/0.jpg", "testing/image_2/0.jpg"
    dataset = write_and_read(tmp_path, files, *images)
    assert (dataset.images.path.tolist(), list_errors(dataset)) == ([images[0]], [])
    assert (dataset.names, dataset.objects.crowd.tolist()) == (("car",), [False, True])
    assert dataset.objects.cls.tolist() == [0, 0]


def test_visdrone_ignored_regions_are_crowds_of_every_class(tmp_path):
    dataset = write_and_read(tmp_path, "a.jpg", {"a.txt": "0,0,9,9,0,0,0,0\n10,15,30,20,1,4,0,0"})
    assert dataset.objects.crowd.tolist() == [True] * 10 + [False]
    assert dataset.objects.cls.tolist() == [*range(10), 3]
    assert (len(dataset.names), dataset.names[3], list_finding_kinds(dataset)) == (10, "car", [])


def test_open_images_names_groups_and_missing_images(tmp_path):
    rows = [f"{stem},xclick,/m/0k4j,1,0.1,0.4,0.3,0.7,{flag}\n" for stem, flag in ("a0", "a1", "x0", "y0")]
    files = {"boxes.csv": OPEN_IMAGES_HEADER + "".join(rows), "class-descriptions.csv": '/m/0k4j,"Car, old"'}
    dataset = write_and_read(tmp_path, "a.jpg", files)
    assert (dataset.names, dataset.objects.crowd.tolist()) == (("Car, old",), [False, True])
    assert list_finding_kinds(dataset) == ["label-without-image"]


def test_csv_rows_without_a_finding_are_backgrounds(tmp_path):
    text = "image,class,xmin,ymin,xmax,ymax\na.jpg,car,10,15,40,35\nb.jpg,No finding,,,,\nc.jpg,bus,,,,\n"
    dataset = write_and_read(tmp_path, "a.jpg", "b.jpg", "c.jpg", {"boxes.csv": text})
    assert (dataset.names, list_errors(dataset)) == (("car",), [("not-a-number", "boxes.csv", 4)])


def test_a_bbox_cell_that_fits_two_layouts_is_an_error(tmp_path):
    with pytest.raises(DataError, match="`bbox_xywh` or `bbox_xyxy`"):
        write_and_read(tmp_path, "a.jpg", {"boxes.csv": "image,bbox,label\na.jpg,10 15 30 20,car"})


def test_automl_splits(tmp_path):
    text = "TRAIN,a.jpg,car,0.1,0.3,,,0.4,0.7,,\nVALIDATE,b.jpg,car,0.1,0.3,,,0.4,0.7,,\nTEST,c.jpg\n"
    dataset = write_and_read(tmp_path, "a.jpg", "b.jpg", "c.jpg", {"boxes.csv": text})
    assert list(get_splits(dataset).values()) == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"a.txt": ROW, "labels.txt": "car\nbus"}, ("car", "bus")),
        ({"a.txt": ROW, "labels.txt": "bus", "classes.txt": "car"}, ("car",)),
        ({"a.txt": ROW, "labels.txt": "a.jpg car"}, ("0",)),
        ({"a.xml": make_voc("car"), "labels.txt": "__ignore__\n_background_\nvan\ncar"}, ("van", "car")),
    ],
)
def test_labels_txt_names_the_classes_without_placeholders(tmp_path, files, names):
    assert write_and_read(tmp_path, "a.jpg", files).names == names


def test_labels_selects_files_outside_the_dataset(tmp_path):
    write_files(tmp_path / "set", "a.jpg", {"a.xml": make_voc("old")})
    write_files(tmp_path / "new", {"a.json": make_labelme(make_shape())})
    assert synth.inspect(tmp_path / "set", labels=tmp_path / "new").source_format == "labelme"
    with pytest.raises(DataError, match="--labels missing"):
        synth.inspect(tmp_path / "set", labels="missing")


def test_images_that_only_unselected_files_label_are_not_backgrounds(tmp_path):
    write_files(
        tmp_path, "a.jpg", "b.jpg", "c.jpg", {"a.xml": make_voc(), "b.json": make_labelme(make_shape())}
    )
    with pytest.raises(DataError, match=r"LabelMe for 1 \(b.json\)"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, "voc").images.path.tolist() == ["a.jpg", "c.jpg"]


def test_unknown_files_are_named(tmp_path):
    with pytest.raises(DataError, match=r"(?s)via.json: COCO needs.*truth.mat: not a known label file"):
        write_and_read(tmp_path, "a.jpg", {"via.json": {"regions": []}, "truth.mat": b"MATLAB"})
