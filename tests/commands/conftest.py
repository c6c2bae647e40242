"""A small YOLO dataset, with and without defects."""

import cv2
import pytest

from tests.checks.builders import make_label_rows, make_smooth_image, write_labelled_image, write_yolo_dataset


@pytest.fixture
def dataset(tmp_path):
    return write_yolo_dataset(tmp_path / "data", train=8, val=4)


@pytest.fixture
def invalid_dataset(dataset):
    write_labelled_image(
        dataset,
        "train",
        "overhang.jpg",
        make_smooth_image(20),
        [(0, 0.5, 0.5, 0, 0.2), (1, 0.9, 0.5, 0.4, 0.5)],
    )
    write_labelled_image(
        dataset, "train", "short.jpg", make_smooth_image(21), [*make_label_rows(21), (0, 0.5, 0.5)]
    )
    write_labelled_image(
        dataset, "train", "cut.jpg", (dataset / "images/train/1.jpg").read_bytes()[:-200], make_label_rows(22)
    )
    png = bytearray(cv2.imencode(".png", make_smooth_image(23))[1].tobytes())
    png[200:400] = bytes(200)
    write_labelled_image(dataset, "train", "garbled.png", bytes(png), make_label_rows(23))
    return dataset
