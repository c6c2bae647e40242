"""Test that a dataset gives the same labels in every format, under each harmless variation of its files."""

import io
import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageOps

from synth.formats import read_dataset
from tests.formats.files import list_errors, write_files

SIZE = (120, 80)  # of the upright images
NAMES = ("cat", "dog")
IMAGE_COUNT = 6
TRANSPOSE_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@dataclass
class Record:
    stem: str
    size: tuple[int, int]  # as the label file declares it
    objects: list[tuple[str, list[float]]]  # class name and xyxy box


def convert_to_stored(image, orientation):
    return image.transpose(TRANSPOSE_TO_STORED[orientation]) if orientation > 1 else image


@cache
def encode_image(orientation):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    convert_to_stored(Image.new("L", SIZE), orientation).save(buffer, "JPEG", exif=exif)
    assert ImageOps.exif_transpose(Image.open(buffer)).size == SIZE
    return buffer.getvalue()


def measure_stored_box(box, orientation):
    """Return an upright box in stored pixels, measured from a mask that Pillow transposes."""
    mask = Image.new("1", SIZE)
    mask.paste(1, box)
    return list(convert_to_stored(mask, orientation).getbbox())


def vary_record(variation, stem, objects, orientation):
    """Return what a label file states about one image under `variation`."""
    width, height = SIZE
    if variation.endswith("stored_frame"):
        size = (height, width) if orientation > 4 else SIZE
        divisor = np.tile(size, 2) if variation.startswith("normalized") else 1
        boxes = [(np.array(measure_stored_box(box, orientation)) / divisor).tolist() for _, box in objects]
        return Record(stem, size, [(name, box) for (name, _), box in zip(objects, boxes, strict=True)])
    size, scale = {
        "plain": (SIZE, 1),
        "upright_frame": (SIZE, 1),
        "enlarged": ((width // 2, height // 2), 0.5),
        "shrunk": ((3 * width, 3 * height), 3),
        "stale_size": ((3 * width, 3 * height), 1),
        "swapped_size": ((height, width), 1),
        "zero_size": ((0, 0), 1),
        "normalized": (SIZE, 1 / np.tile(SIZE, 2)),
        "stretched": ((3 * width, 2 * height), np.array([3, 2, 3, 2])),
    }[variation]
    return Record(stem, size, [(name, (np.array(box) * scale).tolist()) for name, box in objects])


def format_coco(records, random):
    style = random.choice(["xywh", "declared_corners", "corners_with_area"])
    annotations = [
        {
            "image_id": image_id,
            "category_id": NAMES.index(name),
            "bbox": [x1, y1, x2 - x1, y2 - y1] if style == "xywh" else [x1, y1, x2, y2],
            "area": (x2 - x1) * (y2 - y1),
            "score": 0.5,
        }
        | ({"bbox_mode": 0} if style == "declared_corners" else {})
        for image_id, record in enumerate(records)
        for name, (x1, y1, x2, y2) in record.objects
    ]
    images = [
        {"id": image_id, "file_name": f"{record.stem}.jpg", "width": record.size[0], "height": record.size[1]}
        for image_id, record in enumerate(records)
    ]
    categories = [{"id": class_id, "name": name} for class_id, name in enumerate(NAMES)]
    return {"labels.json": {"images": images, "annotations": annotations, "categories": categories}}


def format_voc(records, random):
    def format_object(name, box):
        tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        corners = "".join(random.permutation([f"<{tag}>{value}</{tag}>" for tag, value in tags]))
        return f"<object><name>{name}</name><score>1</score><bndbox>{corners}</bndbox></object>"

    return {
        f"{record.stem}.xml": "<annotation><size><width>{}</width><height>{}</height></size>".format(
            *record.size
        )
        + "".join(format_object(*entry) for entry in record.objects)
        + "</annotation>"
        for record in records
    }


def format_csv(records, random):
    header = ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "confidence"]
    rows = [
        [f"{record.stem}.jpg", *record.size, name, *box, 0.5]
        for record in records
        for name, box in record.objects
    ]
    order = random.permutation(len(header))
    return {
        "labels.csv": "\n".join(",".join(str(row[column]) for column in order) for row in [header, *rows])
    }


def format_labelme(records, random):
    return {
        f"{record.stem}.json": {
            "shapes": [
                {
                    "label": name,
                    "shape_type": "rectangle",
                    "points": [box[:2], box[2:]][:: random.choice([1, -1])],
                }
                for name, box in record.objects
            ],
            "imagePath": f"{record.stem}.jpg",
            "imageWidth": record.size[0],
            "imageHeight": record.size[1],
        }
        for record in records
    }


def format_cvat(records, _):
    images = "".join(
        '<image name="{}.jpg" width="{}" height="{}">'.format(record.stem, *record.size)
        + "".join(
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(name, *box)
            for name, box in record.objects
        )
        + "</image>"
        for record in records
    )
    return {"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"}


def format_label_studio(records, _):
    tasks = []
    for record in records:
        (width, height), results = record.size, []
        for name, box in record.objects:
            x1, y1, x2, y2 = (100 * np.array(box) / (width, height, width, height)).tolist()
            value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rectanglelabels": [name]}
            results.append({"original_width": width, "original_height": height, "value": value})
        tasks.append({"data": {"image": f"{record.stem}.jpg"}, "annotations": [{"result": results}]})
    return {"export.json": json.dumps(tasks)}


def format_yolo(records, template):
    files = {"classes.txt": "\n".join(NAMES)}
    for record in records:
        rows = []
        for track_id, (name, box) in enumerate(record.objects, 1):
            x1, y1, x2, y2 = np.array(box) / np.tile(record.size, 2)
            geometry = {
                "box": f"{(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}",
                "corners": f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2}",
            }
            rows.append(f"{NAMES.index(name)} " + template.format(id=track_id, confidence=0.93, **geometry))
        files[f"{record.stem}.txt"] = "\n".join(rows)
    return files


def write_and_compare(root, seed, variation, format_files):
    """Write a random dataset and read it. Return its errors, after comparing its labels if it has none."""
    random = np.random.default_rng(seed)
    is_oriented = variation.endswith("_frame")
    orientations = [6, *random.integers(1, 9, IMAGE_COUNT - 1).tolist()] if is_oriented else [1] * IMAGE_COUNT
    records, expected = [], []
    for index, orientation in enumerate(orientations):
        origins = random.integers(0, np.subtract(SIZE, 30), (3, 2))
        boxes = np.hstack([origins, origins + random.integers(4, 31, (3, 2))]).tolist()
        objects = [(NAMES[random.integers(2)], box) for box in boxes]
        expected += [(f"i{index}.jpg", name, pytest.approx(box)) for name, box in objects]
        records.append(vary_record(variation, f"i{index}", objects, orientation))
        write_files(root, {f"i{index}.jpg": encode_image(orientation)})
    dataset = read_dataset(write_files(root, format_files(records, random)))
    if not (errors := list_errors(dataset)):
        table = dataset.objects
        columns = dataset.images.path[table.image], np.take(dataset.names, table.cls), table.box.tolist()
        assert (dataset.task, list(zip(*columns, strict=True))) == ("detect", expected)
    return errors


SEEDS = range(2)
PIXEL_FORMATS = [format_coco, format_voc, format_csv, format_labelme, format_cvat]
FRAME_VARIATIONS = ["plain", "upright_frame", "stored_frame", "enlarged", "shrunk"]
SIZE_VARIATIONS = ["stale_size", "swapped_size", "zero_size", "normalized", "normalized_stored_frame"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("format_files", "variation"),
    [(function, name) for function in PIXEL_FORMATS for name in FRAME_VARIATIONS + SIZE_VARIATIONS]
    + [(format_label_studio, name) for name in [*FRAME_VARIATIONS, "stretched"]],
)
def test_coordinate_frames_give_the_same_labels(tmp_path, format_files, variation, seed):
    assert write_and_compare(tmp_path, seed, variation, format_files) == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "template",
    [
        "{box}",
        "{box} {confidence}",
        "{box} {id}",
        "{box} {confidence} {id}",
        "{box} {id} {confidence}",
        "{confidence} {box}",
        "{id} {box}",
        "{corners}",
        "{corners} {confidence}",
        "{corners} {confidence} {id}",
    ],
)
def test_yolo_columns_give_the_same_labels(tmp_path, template, seed):
    errors = write_and_compare(
        tmp_path, seed, "upright_frame", lambda records, _: format_yolo(records, template)
    )
    assert errors == []


@pytest.mark.parametrize("format_files", PIXEL_FORMATS)
def test_a_changed_aspect_ratio_is_refused(tmp_path, format_files):
    # The image may have been stretched, cropped or padded, and each moves the labels differently.
    errors = write_and_compare(tmp_path, 0, "stretched", format_files)
    assert [kind for kind, _, _ in errors] == ["labels-for-another-size"] * IMAGE_COUNT
