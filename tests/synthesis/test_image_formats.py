"""Synthetic images match their sources as a trainer decodes them, in every format and colour mode."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import synth
from tests.synthesis.shapes import assert_labels_match_pixels, make_shape_dataset, read_synthetic_entries

ORIENTATION, GPS = 0x0112, 0x8825


def save_with_exif_rotation(image, path):
    exif = Image.Exif()
    exif[ORIENTATION], exif[GPS] = 6, {1: "N"}
    image.transpose(Image.Transpose.ROTATE_90).save(path, quality=98, exif=exif)


SAVE_FUNCTIONS = {
    "rotated.JPG": save_with_exif_rotation,
    "grey.png": lambda image, path: image.convert("L").save(path),
    "alpha.png": lambda image, path: image.convert("RGBA").save(path),
    "palette.png": lambda image, path: image.quantize().save(path),
    "16-bit.tif": lambda image, path: Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 257).save(
        path
    ),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=98),
    "lossless.webp": lambda image, path: image.save(path, lossless=True),
    "uncompressed.bmp": lambda image, path: image.save(path),
}


@pytest.mark.parametrize("file_name", SAVE_FUNCTIONS)
def test_labels_match_pixels_for_each_source_format(tmp_path, output_directory, file_name):
    dataset = make_shape_dataset(tmp_path / "shapes")
    paths = np.array([f"{index}-{file_name}" for index in range(len(dataset.images))], object)
    for png_path, converted_path in zip(dataset.images.path, paths, strict=True):
        SAVE_FUNCTIONS[file_name](Image.open(dataset.root / png_path), dataset.root / converted_path)
    synth.convert(replace(dataset, images=replace(dataset.images, path=paths)), out=tmp_path / "saved")

    recipe = {"rotation": {"range": [-30, 30]}, "min_visibility": 0.01}
    synth.balance(tmp_path / "saved", target=25, recipe=recipe, out=output_directory)
    assert_labels_match_pixels(output_directory, same_colours=file_name not in ("grey.png", "16-bit.tif"))
    for entry in read_synthetic_entries(output_directory):
        with Image.open(output_directory / entry["file"]) as image:
            assert image.size == (240, 180) and not image.getexif()
