"""Write small datasets to disk, and summarize parsed datasets as plain values."""

import io
import json
from functools import cache

from PIL import Image

from synth.core.dataset import SPLITS
from synth.formats import read_dataset

ROW = "0 0.25 0.5 0.3 0.4\n"  # BOX, in an image of the default size
BOX = [10, 15, 40, 35]


@cache
def encode_noise_image(size=(100, 50), kind="JPEG", orientation=None, mode="RGB"):
    """Return an encoded noise image of `size` (width, height), with an optional EXIF orientation."""
    image, buffer, options = Image.effect_noise(size, 60).convert(mode), io.BytesIO(), {}
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_files(root, *files):
    """Write `files` under `root`; each is an image path, or a mapping of paths to text, bytes or JSON."""
    for item in files:
        for name, content in ({item: encode_noise_image()} if isinstance(item, str) else item).items():
            content = json.dumps(content) if isinstance(content, dict) else content
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def write_and_read(root, *files, **options):
    return read_dataset(write_files(root, *files), **options)


def make_yolo_files(*stems):
    """Return the content by path of an image and a one-box YOLO label file for each stem."""
    return {
        name: content
        for stem in stems
        for name, content in (
            (f"{stem}.jpg", encode_noise_image()),
            (f"{stem.replace('images/', 'labels/')}.txt", ROW),
        )
    }


def list_objects(dataset):
    """Return (image path, class name, pixel xyxy box) for each object."""
    table = dataset.objects
    return [
        (dataset.images.path[image], dataset.names[cls], box)
        for image, cls, box in zip(table.image, table.cls, table.box.round(6).tolist(), strict=True)
    ]


def get_splits(dataset):
    return {
        path: (*SPLITS, None)[split]
        for path, split in zip(dataset.images.path, dataset.images.split, strict=True)
    }


def list_finding_kinds(dataset, severity=None):
    return [finding.kind for finding in dataset.findings if severity in (None, finding.severity)]


def list_errors(dataset):
    """Return (kind, file, line) for each error finding."""
    return [
        (finding.kind, finding.file, finding.line)
        for finding in dataset.findings
        if finding.severity == "error"
    ]


def make_coco(*annotations, images=("a.jpg",), categories=None, size=(100, 50)):
    return {
        "images": [
            {"id": key, "file_name": name, "width": size[0], "height": size[1]}
            for key, name in enumerate(images)
        ],
        "categories": [{"id": key, "name": name} for key, name in (categories or {1: "cat"}).items()],
        "annotations": [
            {"id": key, "image_id": 0, "category_id": 1, "bbox": [10, 15, 30, 20], **annotation}
            for key, annotation in enumerate(annotations)
        ],
    }


def make_voc(name="cat", box=BOX, head="", inner=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    body = f"<object><name>{name}</name>{inner}<bndbox>{corners}</bndbox></object>"
    return f"<annotation>{head}\n{body}\n</annotation>"
