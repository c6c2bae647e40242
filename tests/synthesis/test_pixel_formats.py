"""Synthetic images keep the bit depth and bands of their sources, and outputs keep `channels`."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps

import synth
from synth.balancing.balancer import plan_balancing
from synth.balancing.config import BalanceConfig
from synth.core.progress import ignore_progress
from synth.datasets.loading import load_dataset
from synth.distributed.rendering import _extract_chunk_plan
from synth.imaging.bands import read_bands
from synth.imaging.codec import read_image
from synth.imaging.exif import ORIENTATION_TAG
from synth.imaging.headers import probe_image
from synth.imaging.pixel_formats import PixelFormat, read_pixel_format
from synth.learning.setup import stage_dataset
from synth.synthesis.rendering.canvas import CanvasRenderer
from tests.synthesis.shapes import read_synthetic_entries

# Each band is `gain * grey level + offset`: (suffix, format, gains, offsets).
RASTERS = {
    "thermal": (".png", PixelFormat("uint16", 1), [8], [7000]),
    "16-bit colour": (".tif", PixelFormat("uint16", 3), [16, 8, 4], [0, 900, 50]),
    "four bands": (".png", PixelFormat("uint8", 4), [1, 1, -1, 1], [0, 9, 255, -50]),
    "five pages": (".tiff", PixelFormat("uint16", 5, True), [1, 2, 3, 4, 5], [0, 500, 90, 7, 3000]),
    "three pages": (".tiff", PixelFormat("uint8", 3, True), [1, -1, 1], [0, 255, -50]),
    "signed": (".tif", PixelFormat("int16", 1), [8], [-1500]),
    "float": (".tif", PixelFormat("float32", 1), [0.01], [-2]),
    "grey": (".jpg", PixelFormat("uint8", 1), [1], [0]),
}
GEOMETRY = {"rotation": {"range": [-30, 30]}, "horizontal_flip": {"p": 0.5}}


def write_rasters(source, directory, name):
    """Return `source` with its images rewritten in the raster format `name`."""
    suffix, pixel_format, gains, offsets = RASTERS[name]
    directory.mkdir(exist_ok=True)
    paths = np.array([f"{name}-{path}{suffix}" for path in source.images.path], object)
    for source_path, path in zip(source.images.path, paths, strict=True):
        levels = cv2.imread(source.root / source_path, cv2.IMREAD_GRAYSCALE)
        pixels = (levels[..., None] * np.array(gains) + offsets).astype(pixel_format.dtype)
        pages = list(cv2.split(pixels)) if pixel_format.is_multipage else [pixels]
        assert cv2.imwritemulti(directory / path, pages)
    images = replace(source.images, path=paths)
    return replace(source, root=directory, images=images, channels=pixel_format.band_count)


def read_synthetic_images(directory):
    for entry in read_synthetic_entries(directory):
        yield cv2.imreadmulti(directory / entry["file"], flags=cv2.IMREAD_UNCHANGED)[1]


@pytest.fixture(scope="module")
def balance_in_color(polygon_dataset, tmp_path_factory):
    """Return a cached function that gives the grey levels of the colour dataset's synthetic images."""
    levels_by_options = {}

    def get_levels(**options):
        if repr(options) not in levels_by_options:
            out = tmp_path_factory.mktemp("color") / "out"
            synth.balance(polygon_dataset, out=out, **options)
            images = read_synthetic_images(out)
            levels_by_options[repr(options)] = [cv2.cvtColor(page, cv2.COLOR_BGR2GRAY) for (page,) in images]
        return levels_by_options[repr(options)]

    return get_levels


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in RASTERS),
        ("thermal", {"method": "paste"}),
        ("five pages", {"method": "image", "max_size": 100}),
    ],
)
def test_bands_match_the_color_rendering(polygon_dataset, balance_in_color, tmp_path, name, options):
    _, pixel_format, gains, offsets = RASTERS[name]
    options = {"target": {"rarest": 14}, "recipe": GEOMETRY, **options}
    synth.balance(write_rasters(polygon_dataset, tmp_path / "data", name), out=tmp_path / "out", **options)
    for pages, expected in zip(
        read_synthetic_images(tmp_path / "out"), balance_in_color(**options), strict=True
    ):
        pixels = np.dstack(pages)
        assert (pixels.dtype.name, pixels.shape[2], len(pages) > 1) == pixel_format
        levels = (pixels - np.array(offsets, float)) / gains
        is_object = expected > 200
        assert np.abs(levels[is_object] - expected[is_object, None]).mean() < 5
        if pixel_format.dtype != "uint8":  # padding lies within the sources' range
            assert levels.min() > 110 and levels.max() < 240


def test_pixel_steps_scale_with_the_value_range(polygon_dataset, tmp_path):
    dataset = write_rasters(polygon_dataset, tmp_path / "data", "thermal")
    recipe = {"brightness": {"range": [0.1, 0.1]}, "noise": {"range": [10, 10]}}
    synth.balance(dataset, target={"rarest": 8}, method="image", recipe=recipe, out=tmp_path / "out")
    value_range = 8 * (235 - 114)
    for (pixels,) in read_synthetic_images(tmp_path / "out"):
        margin = pixels[:6]  # no shape reaches it
        assert margin.mean() == pytest.approx(7000 + 8 * 114 + 0.1 * value_range, abs=8)
        assert margin.std() == pytest.approx(10 / 255 * value_range, rel=0.15)


def test_ray_chunks_keep_their_source_formats(polygon_dataset, tmp_path):
    dataset = write_rasters(polygon_dataset, tmp_path / "data", "thermal")
    plan = plan_balancing(dataset, BalanceConfig(target=20)).planning_result.plan
    chunk_plan = _extract_chunk_plan(plan, range(1, 2))
    assert CanvasRenderer(chunk_plan).render_file(0) == CanvasRenderer(plan).render_file(1)


def test_mixed_depths_are_composed_as_the_trainer_reads_them(polygon_dataset, tmp_path):
    deep, grey = (write_rasters(polygon_dataset, tmp_path / "data", name) for name in ("thermal", "grey"))
    paths = np.where(np.arange(len(deep.images)) % 2, deep.images.path, grey.images.path)
    dataset = replace(deep, images=replace(deep.images, path=paths))
    synth.balance(dataset, target={"rarest": 14}, method="tiles", recipe=GEOMETRY, out=tmp_path / "out")
    (pixels,) = next(read_synthetic_images(tmp_path / "out"))
    assert pixels.dtype == np.uint8 and (pixels == (7000 + 8 * 114) >> 8).mean() > 0.01
    with pytest.raises(synth.DataError, match=r"channels: 5.*is 1-band uint16"):
        synth.balance(replace(dataset, channels=5), target=20, dry_run=True)


def test_third_party_pixel_steps_are_refused_above_8_bits(polygon_dataset, tmp_path):
    pytest.importorskip("albumentations")
    dataset = write_rasters(polygon_dataset, tmp_path / "data", "thermal")
    with pytest.raises(synth.UsageError, match="1-band uint16"):
        synth.balance(dataset, target=20, recipe={"albumentations": ["InvertImg"]}, dry_run=True)


def test_every_output_keeps_channels(polygon_dataset, tmp_path):
    source = tmp_path / "source"
    synth.convert(write_rasters(polygon_dataset, tmp_path / "data", "five pages"), out=source)
    synth.convert(source, out=tmp_path / "convert")
    assert "channels: 5" in str(synth.convert(source, format="coco", out=tmp_path / "coco").losses)
    synth.reduce(source, out=tmp_path / "reduce")
    synth.balance(source, target={"rarest": 8}, out=tmp_path / "balance")
    stage_dataset(load_dataset(tmp_path / "balance", {}), tmp_path / "train", ignore_progress)
    for name in ("convert", "reduce", "balance", "train"):
        assert yaml.safe_load((tmp_path / name / "data.yaml").read_text())["channels"] == 5
    (source / "data.yaml").write_text(
        (source / "data.yaml").read_text().replace("channels: 5", "channels: x")
    )
    with pytest.raises(synth.DataError, match=r"data.yaml:\d+: `channels` must be an integer"):
        synth.inspect(source)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".avif", ".tif", ".png", ".webp"])
def test_every_decoder_applies_the_orientation(tmp_path, suffix, orientation):
    path = str(tmp_path / f"image{suffix}")
    levels = cv2.resize(np.array([[20, 90], [160, 230]], np.uint8), (64, 32))
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    image = Image.fromarray(levels).convert("RGB")
    image.save(path, exif=exif)
    image.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(image), float)[..., 0]
    assert probe_image(path)[:2] == expected.shape[::-1]
    for reduction in (1, 2):
        reduced = expected[::reduction, ::reduction]
        assert np.abs(read_image(path, reduction)[..., 0] - reduced).mean() < 6
        if suffix != ".avif":  # always rendered as 8-bit
            assert np.abs(read_bands(path, read_pixel_format(path, False), reduction)[0] - reduced).mean() < 6
