"""A damaged JPEG is an error or is never a source, and harmless decoder warnings change nothing."""

import cv2
import pytest

import synth
from tests.checks.builders import make_label_rows, make_smooth_image, write_labelled_image, write_yolo_dataset
from tests.synthesis.shapes import read_synthetic_entries

JPEG = cv2.imencode(".jpg", make_smooth_image(40))[1].tobytes()
JPEG_WITH_RESTARTS = cv2.imencode(".jpg", make_smooth_image(40), [cv2.IMWRITE_JPEG_RST_INTERVAL, 2])[
    1
].tobytes()
END = b"\xff\xd9"


def insert_header_bytes(encoded):
    return encoded.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)


@pytest.fixture
def write_dataset(tmp_path):
    def write_with_image(encoded, name="odd.jpg"):
        dataset = write_yolo_dataset(tmp_path / "data", train=3, val=1)
        write_labelled_image(dataset, "train", name, encoded, make_label_rows(40))
        return dataset

    return write_with_image


@pytest.mark.parametrize(
    ("name", "encoded"),
    [
        ("cut.jpg", JPEG[:1200] + END),
        ("cut.png", JPEG[:1200] + END),
        ("after-another-warning.jpg", insert_header_bytes(JPEG[:1200] + END)),
        ("lost-interval.jpg", JPEG_WITH_RESTARTS[:900] + JPEG_WITH_RESTARTS[1300:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_missing_data_is_an_error_that_can_be_skipped(write_dataset, name, encoded):
    dataset = write_dataset(encoded, name)
    with pytest.raises(synth.DataError, match=f"{name}: part of the image data is damaged"):
        synth.balance(dataset, dry_run=True)
    assert synth.balance(dataset, dry_run=True, skip_invalid=True).original_images["train"] == 3


@pytest.mark.parametrize(
    ("encoded", "is_source"),
    [
        (JPEG[:-2] + bytes(range(200)) + END, False),
        (JPEG[:-2] + bytes(16) + END, True),
        (insert_header_bytes(JPEG), True),
    ],
    ids=["unused data", "padding", "header bytes"],
)
def test_unused_scan_data_excludes_a_source(write_dataset, output_directory, encoded, is_source):
    result = synth.balance(write_dataset(encoded), target="4x", method="duplicate", out=output_directory)
    sources = {source for entry in read_synthetic_entries(output_directory) for source in entry["sources"]}
    assert result.original_images["train"] == 4
    assert ("images/train/odd.jpg" in sources) == is_source
