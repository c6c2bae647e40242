"""Classifies libjpeg's warnings. A decoder fills or shifts damaged blocks, so labels miss their objects."""

import re

import cv2
import numpy as np

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.core.table import Array

_KIND = "image-damaged"
_LOST_DATA = re.compile("premature end|bad (huffman|arithmetic) code|instead of RST", re.IGNORECASE)
_UNUSED_SCAN_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_MAX_PADDING_BYTES = 32  # webcams pad intact scans with a few bytes
_MISSING_BLOCK_LEVEL = 128


def report_jpeg_damage(name: str, encoded: bytes, warning: str) -> Finding | None:
    """Classify the libjpeg `warning` of the file `name`, whose bytes are `encoded`.

    Return an error finding if data is lost, a note if over 32 bytes of scan data are unused, and otherwise
    None.
    """
    if _LOST_DATA.search(warning) or _ends_in_missing_block(encoded):
        message = f"part of the image data is damaged or missing ({warning})"
        return Finding("error", _KIND, message, name, image=name)
    # A decoder that lost synchronisation can finish early, which looks the same as harmless trailing bytes.
    if (match := _UNUSED_SCAN_BYTES.search(warning)) and int(match[1]) > _MAX_PADDING_BYTES:
        return Finding("note", _KIND, warning, name, action="kept, but never a source; inspect the image")
    return None


def _ends_in_missing_block(encoded: bytes) -> bool:
    """Return whether a JPEG is undecodable, or its last block has the decoder's fill value.

    The pixels are checked because libjpeg reports only its first warning.
    """
    flags = cv2.IMREAD_REDUCED_COLOR_8 | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    return pixels is None or bool((pixels[-1, -1] == _MISSING_BLOCK_LEVEL).all())


def find_damaged_images(dataset: Dataset) -> Array:
    """Return an (images,) mask of the images that were kept although they may be damaged."""
    paths = {finding.file for finding in dataset.findings if finding.kind == _KIND}
    return np.array([path in paths for path in dataset.images.path], bool)
