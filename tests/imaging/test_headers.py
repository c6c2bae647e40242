import struct

import cv2
import numpy as np
import pytest

from synth.core import limits
from synth.imaging.codec import read_image
from synth.imaging.headers import ImageError, probe_image
from tests.formats.files import encode_noise_image

IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF"]


def probe_size(tmp_path, content):
    (tmp_path / "image").write_bytes(content)
    return probe_image(tmp_path / "image")[:2]


def get_error_kind(tmp_path, content):
    with pytest.raises(ImageError) as caught:
        probe_size(tmp_path, content)
    return caught.value.kind


@pytest.mark.parametrize("kind", IMAGE_FORMATS)
@pytest.mark.parametrize("orientation", [None, *range(1, 9)])
def test_size_matches_the_decoded_image(tmp_path, kind, orientation):
    size = probe_size(tmp_path, encode_noise_image(kind=kind, orientation=orientation))
    assert size == read_image(tmp_path / "image").shape[1::-1]
    if kind == "JPEG":
        assert size == ((50, 100) if (orientation or 1) > 4 else (100, 50))


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "L"), ("JPEG", "CMYK"), ("PNG", "P"), ("PNG", "RGBA"), ("PNG", "I;16")]
)
def test_size_is_read_in_every_colour_mode(tmp_path, kind, mode):
    assert probe_size(tmp_path, encode_noise_image(kind=kind, mode=mode)) == (100, 50)


def test_size_is_read_from_a_progressive_jpeg(tmp_path):
    encoded = cv2.imencode(".jpg", np.zeros((50, 100, 3), np.uint8), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1]
    assert probe_size(tmp_path, encoded.tobytes()) == (100, 50)


@pytest.mark.parametrize("kind", IMAGE_FORMATS)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.1, 0.6, 0.95])
def test_truncated_images_are_rejected(tmp_path, kind, fraction):
    content = encode_noise_image(kind=kind)
    assert get_error_kind(tmp_path, content[: int(fraction * len(content))]) in (
        "image-truncated",
        "image-unreadable",
    )


def insert_segment(jpeg, marker, payload):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload + jpeg[2:]


def test_embedded_thumbnail_size_and_end_marker_are_ignored(tmp_path):
    content = insert_segment(encode_noise_image(), 0xED, encode_noise_image((64, 64)))
    assert probe_size(tmp_path, content) == (100, 50)
    assert get_error_kind(tmp_path, content[:-200]) == "image-truncated"


def test_exif_orientation_after_xmp_is_applied(tmp_path):
    content = insert_segment(
        encode_noise_image(orientation=6), 0xE1, b"http://ns.adobe.com/xap/1.0/\0" + b" " * 5000
    )
    assert probe_size(tmp_path, content) == read_image(tmp_path / "image").shape[1::-1] == (50, 100)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_trailing_bytes_are_ignored(tmp_path, kind):
    assert probe_size(tmp_path, encode_noise_image(kind=kind) + b"trailer" * 2000) == (100, 50)


def test_html_file_is_rejected(tmp_path):
    assert get_error_kind(tmp_path, b"<html>404</html>") == "image-unreadable"


def test_pixel_limit_is_enforced_from_the_header(tmp_path):
    png, bmp, jpeg = encode_noise_image(kind="PNG"), encode_noise_image(kind="BMP"), encode_noise_image()
    frame = jpeg.index(b"\xff\xc0") + 5
    for content in (
        png[:16] + struct.pack(">II", 60_000, 60_000) + png[24:],
        bmp[:18] + struct.pack("<II", 60_000, 60_000) + bmp[26:],
        jpeg[:frame] + struct.pack(">HH", 60_000, 60_000) + jpeg[frame + 4 :],
    ):
        assert get_error_kind(tmp_path, content) == "image-too-large"


def test_file_size_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 100)
    assert get_error_kind(tmp_path, encode_noise_image()) == "image-too-large"
