"""Decodes a dataset's images to thumbnails, and reports the files that are damaged."""

import cv2
import numpy as np
import simplejpeg

from synth.checks.damage import report_jpeg_damage
from synth.core.dataset import Dataset
from synth.core.errors import DataError
from synth.core.findings import Finding
from synth.core.parallel import map_parallel
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.imaging.codec import decode_image, read_encoded, select_decoder_reduction
from synth.imaging.exif import is_upright_jpeg

THUMBNAIL_SIZE = 32
_CORRELATIONS_PER_BATCH = 256


def decode_all_images(
    dataset: Dataset, progress: Progress = ignore_progress, mask: Array | None = None
) -> tuple[Array, list[Finding]]:
    """Decode the images, and return (images, 32, 32, 3) BGR thumbnails and findings on damaged files.

    The thumbnail is black for an undecodable image, and for one outside the (images,) `mask`.
    """
    thumbnails = np.zeros((len(dataset.images), THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3), np.uint8)
    invalid_paths = {finding.image for finding in dataset.findings if finding.severity == "error"}

    def load_thumbnail(row: int) -> Finding | None:
        """Store the thumbnail of image `row`, and return a finding if its file is damaged."""
        name = dataset.images.path[row]
        try:
            thumbnails[row], decoder_message = read_resized(dataset, row, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        except DataError:
            return Finding("error", "image-unreadable", "the image can't be decoded", name, image=name)
        if name not in invalid_paths and decoder_message:
            return report_jpeg_damage(name, read_encoded(dataset.root / name), decoder_message)
        return None

    rows = range(len(thumbnails)) if mask is None else mask.nonzero()[0].tolist()
    findings = map_parallel(load_thumbnail, rows, None, progress, "Decoding images")
    return thumbnails, [finding for finding in findings if finding]


def read_resized(
    dataset: Dataset, row: int, width: int, height: int, oversampling: int = 2
) -> tuple[Array, str]:
    """Return image `row` area-averaged to (height, width, 3) BGR, and any corruption message of libjpeg.

    A JPEG is decoded at `oversampling` times that size or more, which limits aliasing.
    """
    path = f"{dataset.root}/{dataset.images.path[row]}"
    source_width, source_height = dataset.images.size[row].tolist()
    encoded = read_encoded(path)
    pixels, decoder_message, reduction = None, "", 1
    # Only JPEG is averaged by its decoder. OpenCV reduces other formats by sampling, which aliases.
    if encoded.startswith(b"\xff\xd8"):
        reduction = select_decoder_reduction(oversampling * max(width / source_width, height / source_height))
        pixels, decoder_message = _decode_jpeg_strictly(
            encoded, -(-source_width // reduction), -(-source_height // reduction)
        )
    if pixels is None:
        pixels = decode_image(encoded, path, reduction)
    # A reduced JPEG is padded to whole pixels. Explicit scale factors keep the padding out of the result.
    scale_x = width / min(source_width / reduction, pixels.shape[1])
    scale_y = height / min(source_height / reduction, pixels.shape[0])
    resized = cv2.resize(pixels, None, fx=scale_x, fy=scale_y, interpolation=cv2.INTER_AREA)
    return resized[:height, :width], decoder_message


def _decode_jpeg_strictly(encoded: bytes, width: int, height: int) -> tuple[Array | None, str]:
    """Return a JPEG's BGR pixels at no less than `width` × `height`, and libjpeg's corruption message.

    The pixels are None for a rotated image or a failed decode. The message is empty unless the data is
    corrupt.
    """
    try:
        pixels = simplejpeg.decode_jpeg(encoded, "BGR", min_height=height, min_width=width, strict=True)
    except ValueError as error:
        return None, str(error) if str(error).startswith(("Corrupt", "Premature")) else ""
    return pixels if is_upright_jpeg(encoded) else None, ""


def compute_correlations(thumbnails: Array, first: Array, second: Array) -> Array:
    """Return the (pairs,) normalised cross-correlations of `thumbnails[first]` and `thumbnails[second]`.

    The result is independent of brightness and contrast, and is 1 for identical thumbnails.
    """

    def normalise_pixels(rows: Array) -> Array:
        """Flatten the thumbnails `rows` to unit vectors, after subtracting each channel's mean."""
        values: Array = (
            thumbnails[rows].reshape(len(rows), -1, 3).transpose(0, 2, 1).astype(np.float32, order="C")
        )
        values = (values - values.mean(axis=2, keepdims=True)).reshape(len(rows), -1)
        return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6)

    correlations = np.empty(len(first))
    for start in range(0, len(first), _CORRELATIONS_PER_BATCH):
        batch = slice(start, start + _CORRELATIONS_PER_BATCH)
        correlations[batch] = np.einsum(
            "ij,ij->i", normalise_pixels(first[batch]), normalise_pixels(second[batch])
        )
    return correlations
