"""Fuzz the readers: any corruption must give a valid dataset or a `DataError`."""

import json
import os
import random

import numpy as np
import pytest

from synth.core.errors import DataError
from synth.formats import read_dataset
from tests.formats.files import ROW, encode_noise_image, make_coco, make_voc, write_files

ITERATION_COUNT = int(os.environ.get("SYNTH_GARBLE_ROUNDS", "60"))
COCO = make_coco(
    {"segmentation": [[0, 0, 10, 0, 10, 10], [20, 20, 30, 20, 30, 30]], "keypoints": [1, 2, 2]},
    {"segmentation": {"size": [50, 100], "counts": [100, 20, 4880]}, "iscrowd": 1},
    {"segmentation": {"size": [50, 100], "counts": "T3d0`h4"}},
    {"attributes": {"rotation": 30}},
) | {"info": {"task": "obb"}, "categories": [{"id": 1, "name": "cat", "keypoints": ["a"], "flip_idx": [0]}]}
BRIDGED_ROW = "0 0 0 1 0 1 1 0 1 0 0 0.2 0.2 0.2 0.8 0.8 0.8 0.2 0.2\n"
POSE_CONFIG = "kpt_shape: [1, 3]\nflip_idx: [0]\nkpt_names: {0: [nose]}\n"
SAMPLES = {
    "yolo": {"labels/a.txt": ROW + BRIDGED_ROW, "classes.txt": "cat\ndog", "train.txt": "images/a.jpg\n"},
    "pose": {
        "labels/a.txt": "0 0.5 0.5 0.2 0.2 0.5 0.5 2\n",
        "data.yaml": f"train: images\nnc: 1\nnames:\n  0: cat\n{POSE_CONFIG}",
    },
    "obb": {"labels/a.txt": "0 0.5 0.1 0.7 0.5 0.5 0.9 0.3 0.5\n"},
    "dota": {"labelTxt/a.txt": "10 15 40 15 40 35 10 35 dog 0\n" * 2},
    "coco": {"train.json": json.dumps(COCO)},
    "voc": {
        "a.xml": make_voc(
            head="<size><width>100</width></size>", inner="<polygon><x1>1</x1><y1>1</y1></polygon>"
        )
    },
    "csv": {
        "train.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n" + 'a.jpg,100,50,"c",1,2,30,40\n' * 2
    },
    "bare csv": {"train.csv": "a.jpg,1,2,30,40,1\n" * 2, "classes.txt": "cat"},
    **{
        kind: {"labels/a.txt": ROW, "images/a.jpg": encode_noise_image((12, 12), kind, 6)}
        for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
    },
}
BYTE_FRAGMENTS = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b" ",
    b'"',
    b",",
    b"-",
    b"{",
    b"[",
    b"<",
    b":",
    b"&a",
    b"*a",
    b"e99",
    b"9" * 5000,
    b"nan",
    b"\\ud800",
    "²".encode(),
]
JSON_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    [],
    {},
    [[]],
    [None] * 6,
    [[1, 2], 3],
    {"a": 1},
]


def corrupt_bytes(content, rng):
    for _ in range(rng.randint(1, 3)):
        offset, length = rng.randrange(len(content) + 1), rng.choice([0, 1, 1, 4, 20, 10**6])
        fragment = rng.choice(
            [b"", rng.randbytes(1), rng.choice(BYTE_FRAGMENTS), content[offset - 9 : offset]]
        )
        content = content[:offset] + fragment + content[offset + length :]
    return content


def replace_random_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.12:
        return rng.choice(JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value = value.copy()
    value[key] = replace_random_value(value[key], rng)
    return value


def assert_valid_or_rejected(directory):
    try:
        dataset = read_dataset(directory)
    except DataError as error:
        assert str(error).encode()
        return
    objects = dataset.objects
    assert np.isfinite(objects.box).all() and np.isfinite(objects.keypoints).all()
    assert ((objects.cls >= 0) & (objects.cls < len(dataset.names))).all()
    assert (dataset.images.size > 0).all()
    assert all(str(text).encode() for text in (*dataset.findings, *dataset.names))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", SAMPLES)
def test_corrupt_bytes_give_a_valid_dataset_or_a_data_error(tmp_path, sample):
    files, rng = SAMPLES[sample], random.Random(0)
    assert len(read_dataset(write_files(tmp_path, "images/a.jpg", files)).objects)
    for _ in range(ITERATION_COUNT):
        name = rng.choice(list(files))
        content = files[name] if isinstance(files[name], bytes) else files[name].encode()
        assert_valid_or_rejected(write_files(tmp_path, files, {name: corrupt_bytes(content, rng)}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["train.json", "data.yaml"])
def test_wrong_value_types_give_a_valid_dataset_or_a_data_error(tmp_path, name):
    config = {"path": ".", "train": ["images"], "names": ["cat"], "nc": 1, "task": "obb"}
    config |= {"kpt_shape": [1, 3], "flip_idx": [0], "kpt_names": {"0": ["nose"]}}
    valid_content, rng = COCO if name == "train.json" else config, random.Random(0)
    write_files(tmp_path, "images/a.jpg", SAMPLES["pose"] if name == "data.yaml" else {})
    for _ in range(4 * ITERATION_COUNT):
        assert_valid_or_rejected(
            write_files(tmp_path, {name: json.dumps(replace_random_value(valid_content, rng))})
        )
