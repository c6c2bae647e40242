"""The built-in photometric transforms: blur in one pass, then contrast, brightness and noise in another."""

from functools import lru_cache

import cv2
import numpy as np

from synth.core.table import Array
from synth.synthesis.rendering.planes import Planes

_MIN_BLUR_SIGMA = 0.28  # pixels; a narrower Gaussian adds under half a grey level to a neighbour
_NOISE_PERIOD = 786_433  # a prime, so that image rows never align with the repeats
_NOISE_BUFFER_SIGMA = 30  # grey levels
_NOISE_BUFFER_ALIGNMENT = 1 << 22  # lengths are rounded up to this, so that most sizes share one buffer
# The standard deviation in luma and in subsampled chroma of unit noise in each of red, green and blue.
_PLANE_NOISE_GAINS = (0.669, 0.64 / 2)


def apply_blur(planes: Planes, sigma: float, scratch_buffers: Planes) -> Planes:
    """Blur `planes` by `sigma` pixels into `scratch_buffers`, or return `planes` if that is negligible."""
    if sigma < _MIN_BLUR_SIGMA:
        return planes
    luma_kernel = _build_gaussian_kernel(sigma)
    # Chroma has half the resolution. A narrow Gaussian sampled that coarsely would blur too little, so a
    # three-tap kernel matches its variance instead.
    variance = float(luma_kernel @ (np.arange(len(luma_kernel)) - len(luma_kernel) // 2) ** 2) / 4
    if variance < 0.4:
        chroma_kernel = np.array([variance / 2, 1 - variance, variance / 2])
    else:
        chroma_kernel = _build_gaussian_kernel(sigma / 2)
    return (
        cv2.sepFilter2D(planes[0], -1, luma_kernel, luma_kernel, dst=scratch_buffers[0]),
        cv2.sepFilter2D(planes[1], -1, chroma_kernel, chroma_kernel, dst=scratch_buffers[1]),
    )


def apply_contrast_and_noise(
    planes: Planes, *, contrast: float, brightness: float, noise_sigma: float, per_channel: bool, seed: int
) -> None:
    """Apply `(value - 128) * contrast + 128 + 255 * brightness + noise` to `planes` in place.

    Brightness affects luma only, as does noise unless `per_channel`. The noise is a slice of a precomputed
    buffer, chosen by `seed`, because generating it would take longer than the rest of rendering.
    """
    for index, plane in enumerate(planes):
        is_luma = index == 0
        weight = noise_sigma / _NOISE_BUFFER_SIGMA * (_PLANE_NOISE_GAINS[index] if per_channel else is_luma)
        shift = 128 * (1 - contrast - weight) + 255 * brightness * is_luma
        if weight:
            length = -(-(plane.size + _NOISE_PERIOD) // _NOISE_BUFFER_ALIGNMENT) * _NOISE_BUFFER_ALIGNMENT
            start = (seed + index * (_NOISE_PERIOD // 2)) % _NOISE_PERIOD
            noise = _get_noise_buffer(length)[start : start + plane.size].reshape(plane.shape)
            cv2.addWeighted(plane, contrast, noise, weight, shift, dst=plane)
        elif shift or contrast != 1:
            cv2.addWeighted(plane, contrast, plane, 0, shift, dst=plane)


def _build_gaussian_kernel(sigma: float) -> Array:
    """Return a normalised 1-D Gaussian kernel, truncated where the tails hold about 1% of the weight."""
    size = 2 * max(1, int(2.5 * sigma)) + 1
    return cv2.getGaussianKernel(size, sigma).ravel()


@lru_cache(maxsize=4)
def _get_noise_buffer(length: int) -> Array:
    """Return `length` uint8 samples of fixed, periodic Gaussian noise with a mean of 128."""
    normal = np.random.default_rng(0).standard_normal(_NOISE_PERIOD, np.float32)
    return np.resize(np.rint(128 + _NOISE_BUFFER_SIGMA * normal).clip(1, 255).astype(np.uint8), length)
