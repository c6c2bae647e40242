from dataclasses import asdict, replace

import cv2
import numpy as np
import pytest

from synth.learning.mosaic import MosaicConfig, _jitter_colors, render_batch

SIDE = 96
CONFIG = MosaicConfig(
    SIDE, mosaic=1, mixup=0, scale=0.5, translate=0.1, fliplr=0.5, flipud=0.5, hsv_h=0, hsv_s=0, hsv_v=0
)


def draw_rectangle(slot):
    """Return a black image with one rectangle in the RGB channel of its class."""
    width, height = [(96, 96), (96, 60), (50, 96)][slot]
    image = np.zeros((height, width, 3), np.uint8)
    image[10:34, 8:38, 2 - slot] = 255
    return image, np.array([[slot, 23 / width, 22 / height, 30 / width, 24 / height]])


def render_images(config, count=200):
    pixels = np.full((count, SIDE, SIDE, 3), 255, np.uint8)
    labels = render_batch(config, draw_rectangle, 3, np.arange(count) % 3, np.random.default_rng(0), pixels)
    return pixels, labels


@pytest.mark.parametrize("mosaic", [0, 1])
def test_labels_follow_pixels(mosaic):
    pixels, labels = render_images(replace(CONFIG, mosaic=mosaic))
    is_object = pixels > 127
    is_labelled, centroid_errors = np.zeros_like(is_object), []
    for index, cls, *box in labels:
        center, size = SIDE * np.reshape(box, (2, 2))
        (left, top), (right, bottom) = np.rint([center - size / 2, center + size / 2]).astype(int)
        assert is_object[int(index), top + 1 : bottom - 1, left + 1 : right - 1, int(cls)].all()
        window = np.s_[int(index), max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1, int(cls)]
        is_labelled[window] = True
        rows, columns = np.nonzero(is_object[window])
        centroid = np.array([columns.mean() + max(left - 1, 0), rows.mean() + max(top - 1, 0)]) + 0.5
        centroid_errors.append(centroid - center)
    assert len(labels) > 150
    assert np.abs(np.mean(centroid_errors, axis=0)).max() < 0.1 and np.abs(centroid_errors).max() < 1
    # Only slivers under a tenth of their object go without a label.
    assert (is_object & ~is_labelled).sum() < 0.01 * is_object.sum()


def test_mixup_blends_two_images_and_keeps_both_labels():
    pixels, labels = render_images(replace(CONFIG, mosaic=0, mixup=1, scale=0))
    assert len(labels) == 2 * len(pixels)
    assert np.median(pixels.max((1, 2, 3))) < 220


@pytest.mark.parametrize(
    "arguments", [{"degrees": 5}, {"scale": (0.5, 1.5)}, {"cutmix": 0.1}, {"augmentations": [{}]}]
)
def test_other_arguments_are_left_to_ultralytics(arguments):
    assert MosaicConfig.from_arguments(asdict(CONFIG)) == CONFIG
    assert MosaicConfig.from_arguments(asdict(CONFIG) | arguments) is None


@pytest.mark.parametrize("seed", range(6))
def test_color_jitter_equals_lookup_tables_in_hsv(seed):
    config = replace(CONFIG, hsv_h=0.4, hsv_s=0.7, hsv_v=0.4)
    image = np.random.default_rng(0).integers(0, 256, (50, 51, 3), np.uint8)
    hue, saturation, value = np.random.default_rng(seed).uniform(-1, 1, 3) * (0.4, 0.7, 0.4)
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV) * (1, 1 + saturation, 1 + value)
    hsv[..., 0] = (hsv[..., 0] + 180 * hue) % 180
    expected = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    _jitter_colors(config, np.random.default_rng(seed), image)
    errors = np.abs(image.astype(int) - expected)
    assert errors.mean() < 0.3 and errors.max() < 10
