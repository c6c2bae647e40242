import pytest
from PIL import Image

from synth.imaging.exif import EXIF_HEADER, ORIENTATION_TAG, UPRIGHT, parse_orientation


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_parsed_in_both_byte_orders(byte_order, orientation):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[ORIENTATION_TAG] = orientation
    assert parse_orientation(exif.tobytes().removeprefix(EXIF_HEADER)) == orientation


@pytest.mark.parametrize("exif", [b"", b"II*\0", b"II*\0\xff\xff\0\0"])
def test_damaged_data_is_treated_as_upright(exif):
    assert parse_orientation(exif) == UPRIGHT
