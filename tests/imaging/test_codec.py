import io

import cv2
import numpy as np
import pytest
from PIL import Image

from synth.core.errors import DataError
from synth.imaging.codec import read_image
from synth.imaging.exif import ORIENTATION_TAG


def make_jpeg(mode="RGB", orientation=None, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 50, 3), np.uint8)
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[ORIENTATION_TAG] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


JPEGS = {
    **{f"orientation-{orientation}": make_jpeg(orientation=orientation) for orientation in range(1, 9)},
    **{f"subsampling-{kind}": make_jpeg(subsampling=kind) for kind in range(3)},
    "progressive": make_jpeg(progressive=True),
    "grey": make_jpeg("L"),
    "cmyk": make_jpeg("CMYK"),
    "rgb": make_jpeg(keep_rgb=True),
    "bytes-after-the-end": make_jpeg() + b"trailer",
    "second-image-upright": make_jpeg(orientation=3) + make_jpeg(orientation=1),
    "stray-bytes": make_jpeg().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "damaged-pixels": make_jpeg()[:900] + make_jpeg()[1000:],
}


@pytest.mark.parametrize("kind", JPEGS)
def test_decoded_jpeg_matches_opencv(tmp_path, kind):
    (tmp_path / "a.jpg").write_bytes(JPEGS[kind])
    expected = cv2.imdecode(np.frombuffer(JPEGS[kind], np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(read_image(tmp_path / "a.jpg"), expected)


@pytest.mark.parametrize("content", [b"", b"\xff\xd8", b"\xff\xd8Exif\0\0", make_jpeg()[:200]])
def test_undecodable_file_raises_an_error_with_its_path(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=r"a\.jpg: the image can't be decoded"):
        read_image(tmp_path / "a.jpg")
