"""Compares the YCbCr renderer with a reference that warps, blurs and adds noise in BGR, then encodes."""

import cv2
import numpy as np
import pytest
import shapely

from synth.augmentation.recipe import load_recipe
from synth.synthesis.plan import IMAGE, PADDING_VALUE, Canvases, Layers, Plan
from synth.synthesis.rendering.blending import compute_fixed_point_rings, rasterize_alpha_masks
from synth.synthesis.rendering.canvas import CanvasRenderer


def render_single_layer(directory, pixels, matrix=None, size=None, max_scale=1, per_channel=True, **steps):
    cv2.imwrite(str(directory / "source.png"), pixels)
    source_size = pixels.shape[1::-1]
    size, matrix = size or source_size, np.eye(2, 3) if matrix is None else matrix
    values = {"kind": IMAGE, "size": size, "shard": 0, "seed": 1, "blur": 0, "noise": 0, "brightness": 0}
    plan = Plan(
        directory,
        np.array(["source.png"], object),
        np.array([source_size]),
        np.array([max_scale]),
        load_recipe({"noise": {"range": [0, 1], "per_channel": per_channel}}),
        Canvases(**{name: np.array([value]) for name, value in (values | {"contrast": 1} | steps).items()}),
        Layers.from_windows(np.array([0]), matrix[None], np.array([[0, 0, *size]])),
    )
    return decode_jpeg(CanvasRenderer(plan).render_file(0))


def decode_jpeg(encoded):
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR).astype(float)


def round_trip_jpeg(pixels):
    quantized = np.rint(pixels).clip(0, 255).astype(np.uint8)
    return decode_jpeg(cv2.imencode(".jpg", quantized, [cv2.IMWRITE_JPEG_QUALITY, 95])[1])


def assert_within_jpeg_error(actual, expected):
    """Assert that `actual` is about as close to `expected` as a JPEG round trip of `expected` is."""
    assert (
        np.abs(actual - expected).mean() <= 1.05 * np.abs(round_trip_jpeg(expected) - expected).mean() + 0.7
    )


def make_colour_patches(width, height, side=7):
    """Return sharp edges between saturated colours, the worst case for chroma subsampling."""
    colours = np.random.default_rng(0).integers(0, 256, (height // side + 1, width // side + 1, 3), np.uint8)
    return colours.repeat(side, 0).repeat(side, 1)[:height, :width].copy()


@pytest.mark.parametrize("size", [(96, 64), (97, 64), (96, 63), (33, 17), (3, 3), (1, 9), (9, 1), (1, 1)])
def test_identity_transform_reproduces_the_source_at_any_size(tmp_path, size):
    pixels = make_colour_patches(*size)
    assert_within_jpeg_error(render_single_layer(tmp_path, pixels), pixels)


@pytest.mark.parametrize(
    ("angle", "scale", "flip_sign"), [(25, 1.2, 1), (-140, 0.8, -1), (10, 0.5, 1), (15, 1.4, 1)]
)
def test_chroma_stays_aligned_with_luma(tmp_path, angle, scale, flip_sign):
    pixels, size = make_colour_patches(240, 180, 14), (121, 90)
    linear = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2] * (flip_sign, 1)
    shift = np.divide(size, 2) - linear @ (120, 90)
    actual = render_single_layer(tmp_path, pixels, np.column_stack([linear, shift]), size, scale)

    def warp_reference(offset):
        centred = np.column_stack([linear, shift + linear.sum(axis=1) / 2 - 0.5 + offset])
        return cv2.warpAffine(pixels, centred, size, borderValue=(PADDING_VALUE,) * 3)

    def compute_chroma_error(offset):
        return np.abs(np.diff(actual - round_trip_jpeg(warp_reference(offset)), axis=2)).mean()

    assert_within_jpeg_error(actual, warp_reference(0))
    assert compute_chroma_error(0) < min(
        map(compute_chroma_error, [(0.3, 0), (-0.3, 0), (0, 0.3), (0, -0.3)])
    )


@pytest.mark.parametrize("sigma", [0.2, 0.5, 0.79, 1, 1.5, 3])
def test_blur_is_close_to_a_full_gaussian(tmp_path, sigma):
    pixels = make_colour_patches(128, 128, 9)
    expected = cv2.GaussianBlur(pixels.astype(float), (31, 31), sigma)
    assert_within_jpeg_error(render_single_layer(tmp_path, pixels, blur=sigma), expected)


@pytest.mark.parametrize("contrast", [1, 0.5])
@pytest.mark.parametrize("per_channel", [True, False])
def test_buffered_noise_matches_gaussian_noise_statistics(tmp_path, per_channel, contrast):
    grey = np.full((300, 400, 3), 128, np.uint8)
    reference = round_trip_jpeg(
        grey + np.random.default_rng(0).normal(0, 10, (300, 400, 3 if per_channel else 1))
    )
    first, second = (
        render_single_layer(tmp_path, grey, per_channel=per_channel, noise=10, seed=seed, contrast=contrast)
        for seed in (1, 200_000)
    )
    assert first.mean() == pytest.approx(128, abs=0.2)
    assert first.std(axis=(0, 1)) == pytest.approx(reference.std(axis=(0, 1)), rel=0.12)
    assert (np.abs(first - 128) > 2 * first.std()).mean() == pytest.approx(0.045, abs=0.012)
    assert (np.diff(first, axis=2).std() > 2) == per_channel
    assert np.corrcoef(first.flat, second.flat)[0, 1] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("contrast", "brightness"), [(1, 0.08), (1, -0.08), (1.2, 0.04), (0.7, 0), (1, 0.3)])
def test_contrast_and_brightness_match_the_bgr_formula(tmp_path, contrast, brightness):
    pixels = make_colour_patches(128, 128, 8)
    expected = ((pixels - 128.0) * contrast + 128 + 255 * brightness).clip(0, 255)
    assert_within_jpeg_error(
        render_single_layer(tmp_path, pixels, contrast=contrast, brightness=brightness), expected
    )


@pytest.mark.parametrize("seed", range(4))
def test_alpha_mask_matches_the_area_and_centroid_of_its_outline(seed):
    rng = np.random.default_rng(seed)
    centre = shapely.Point(rng.uniform(39, 41, 2))
    ring = centre.buffer(rng.uniform(20, 30), 3) - centre.buffer(rng.uniform(6, 10), 2)
    window, first = [3, 4, 77, 78], np.zeros(1, int)
    layers = Layers(first, first, np.eye(2, 3)[None], np.array([window]), np.array([ring]), np.ones(1))
    masks = rasterize_alpha_masks(
        compute_fixed_point_rings(layers)[0], window, [2, 2, 39, 39], 0.3 + 0.3 * seed
    )
    assert (masks[1][..., 0] == masks[1][..., 1]).all()
    for alpha, step, corner in zip((masks[0], masks[1][..., 0]), (1, 2), [(3, 4), (4, 4)], strict=True):
        moments = cv2.moments(alpha / 255)
        centroid = corner + step * (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5)
        assert abs(moments["m00"] * step**2 - ring.area) < 0.15 * ring.length
        assert centroid == pytest.approx([centre.x, centre.y], abs=0.3)
        assert (alpha.min(), alpha.max()) == (0, 255)
