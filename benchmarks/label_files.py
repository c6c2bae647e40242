"""Write one set of generated boxes in each format that synth only reads, as the labelling tools write it."""

import csv
import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

WIDTH, HEIGHT = 320, 240
CLASS_NAMES = ("pedestrian", "people", "bicycle", "car", "van")  # VisDrone's names are fixed
Box = tuple[str, int, int, int, int]  # the class name, and x1, y1, x2, y2 in pixels
BoxesByStem = dict[str, list[Box]]


def generate_boxes(image_count: int, boxes_per_image: int) -> BoxesByStem:
    """Return random boxes for each of `image_count` images."""
    rng = np.random.default_rng(0)
    corners = rng.integers(0, (WIDTH - 60, HEIGHT - 60), (image_count, boxes_per_image, 2))
    boxes = np.dstack([corners, corners + rng.integers(8, 60, corners.shape)]).tolist()
    return {
        f"frame_{index:06d}": [(CLASS_NAMES[sum(box) % len(CLASS_NAMES)], *box) for box in image_boxes]
        for index, image_boxes in enumerate(boxes)
    }


def write_images(directory: Path, boxes: BoxesByStem) -> None:
    """Write a distinct JPEG for each stem."""
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for stem in boxes:
        pixels = cv2.resize(rng.integers(0, 256, (6, 8, 3), np.uint8), (WIDTH, HEIGHT))
        cv2.imwrite(f"{directory}/{stem}.jpg", pixels)


def _write_text(path: Path, text: str) -> None:
    """Write `text` to `path`, and create its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _write_labelme(root: Path, boxes: BoxesByStem) -> None:
    """Write one indented JSON file per image."""
    for stem, image_boxes in boxes.items():
        shapes = [
            {"label": name, "points": [[float(x1), float(y1)], [float(x2), float(y2)]], "group_id": None}
            | {"description": "", "shape_type": "rectangle", "flags": {}, "mask": None}
            for name, x1, y1, x2, y2 in image_boxes
        ]
        content = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": f"../images/{stem}.jpg"}
        content |= {"imageData": None, "imageHeight": HEIGHT, "imageWidth": WIDTH}
        _write_text(root / f"labels/{stem}.json", json.dumps(content, indent=2))


def _write_cvat(root: Path, boxes: BoxesByStem) -> None:
    """Write `CVAT for images 1.1`."""
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in CLASS_NAMES)
    lines = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations>", "<version>1.1</version>"]
    lines.append(f"<meta><task><size>{len(boxes)}</size><labels>{labels}</labels></task></meta>")
    for index, (stem, image_boxes) in enumerate(boxes.items()):
        lines.append(f'  <image id="{index}" name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">')
        lines += [
            f'    <box label="{name}" source="manual" occluded="0" xtl="{x1:.2f}" ytl="{y1:.2f}" '
            f'xbr="{x2:.2f}" ybr="{y2:.2f}" z_order="0">\n    </box>'
            for name, x1, y1, x2, y2 in image_boxes
        ]
        lines.append("  </image>")
    _write_text(root / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def _write_label_studio(root: Path, boxes: BoxesByStem) -> None:
    """Write the full JSON export."""
    region = {"original_width": WIDTH, "original_height": HEIGHT, "image_rotation": 0}
    region |= {"from_name": "label", "to_name": "image", "type": "rectanglelabels", "origin": "manual"}
    tasks = []
    for index, (stem, image_boxes) in enumerate(boxes.items()):
        values = [
            {"x": 100 * x1 / WIDTH, "y": 100 * y1 / HEIGHT, "rotation": 0, "rectanglelabels": [name]}
            | {"width": 100 * (x2 - x1) / WIDTH, "height": 100 * (y2 - y1) / HEIGHT}
            for name, x1, y1, x2, y2 in image_boxes
        ]
        result = [region | {"id": f"r{key}", "value": value} for key, value in enumerate(values)]
        data = {"image": f"/data/upload/1/{index:08x}-{stem}.jpg"}
        tasks.append({"id": index, "annotations": [{"result": result, "was_cancelled": False}], "data": data})
    _write_text(root / "project-1.json", json.dumps(tasks))


def _write_createml(root: Path, boxes: BoxesByStem) -> None:
    """Write one JSON file beside the images."""
    items = []
    for stem, image_boxes in boxes.items():
        annotations = [
            {
                "label": name,
                "coordinates": {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1},
            }
            for name, x1, y1, x2, y2 in image_boxes
        ]
        items.append({"image": f"{stem}.jpg", "annotations": annotations})
    _write_text(root / "_annotations.createml.json", json.dumps(items))


def _write_ndjson(root: Path, boxes: BoxesByStem) -> None:
    """Write a dataset record, and a record for each image."""
    size = np.array([WIDTH, HEIGHT])
    records: list[object] = [
        {"type": "dataset", "task": "detect", "class_names": dict(enumerate(CLASS_NAMES))}
    ]
    for stem, image_boxes in boxes.items():
        rows = [
            [
                CLASS_NAMES.index(name),
                *(np.array([x1 + x2, y1 + y2]) / 2 / size),
                *([x2 - x1, y2 - y1] / size),
            ]
            for name, x1, y1, x2, y2 in image_boxes
        ]
        record = {"type": "image", "file": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT, "split": "train"}
        records.append(record | {"annotations": {"boxes": rows}})
    _write_text(root / "dataset.ndjson", "\n".join(map(json.dumps, records)))


def _write_kitti(root: Path, boxes: BoxesByStem) -> None:
    """Write one text file per image."""
    for stem, image_boxes in boxes.items():
        rows = [
            f"{name} 0.00 0 -1.20 {x1:.2f} {y1:.2f} {x2:.2f} {y2:.2f} 1.50 1.60 3.90 1.00 1.50 9.00 -1.10\n"
            for name, x1, y1, x2, y2 in image_boxes
        ]
        _write_text(root / f"training/label_2/{stem}.txt", "".join(rows))


def _write_visdrone(root: Path, boxes: BoxesByStem) -> None:
    """Write one text file per image."""
    for stem, image_boxes in boxes.items():
        rows = [
            f"{x1},{y1},{x2 - x1},{y2 - y1},1,{CLASS_NAMES.index(name) + 1},0,0\n"
            for name, x1, y1, x2, y2 in image_boxes
        ]
        _write_text(root / f"annotations/{stem}.txt", "".join(rows))


def _write_open_images(root: Path, boxes: BoxesByStem) -> None:
    """Write the boxes, with class names in place of ids, since not every peer reads the descriptions."""
    header = "ImageID Source LabelName Confidence XMin XMax YMin YMax"
    header += " IsOccluded IsTruncated IsGroupOf IsDepiction IsInside"
    rows = [
        [f"{stem}.jpg", "xclick", name, 1]
        + [f"{value:.6f}" for value in (x1 / WIDTH, x2 / WIDTH, y1 / HEIGHT, y2 / HEIGHT)]
        + [0] * 5
        for stem, image_boxes in boxes.items()
        for name, x1, y1, x2, y2 in image_boxes
    ]
    with open(root / "train-annotations-bbox.csv", "w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


WRITERS: dict[str, Callable[[Path, BoxesByStem], None]] = {
    "labelme": _write_labelme,
    "cvat": _write_cvat,
    "label-studio": _write_label_studio,
    "createml": _write_createml,
    "ndjson": _write_ndjson,
    "kitti": _write_kitti,
    "visdrone": _write_visdrone,
    "open-images": _write_open_images,
}


def write_dataset(root: Path, format_name: str, boxes: BoxesByStem, image_directory: Path) -> None:
    """Write the labels of one format under `root`, with hard links to the images in `image_directory`."""
    directory = root / ("training/image_2" if format_name == "kitti" else "images")
    directory.mkdir(parents=True)
    for stem in boxes:
        (directory / f"{stem}.jpg").hardlink_to(image_directory / f"{stem}.jpg")
    WRITERS[format_name](root, boxes)
