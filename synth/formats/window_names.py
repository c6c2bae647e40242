"""Name the windows of a sliced image, so that any later run can tell which images they came from."""

import re
from collections.abc import Sequence

_WINDOW_PATH = re.compile(r"(?s)(.*)_([^_/]*)\.slice-([0-9a-f]{12})(?:_\d+){4}[^/]*")


def format_group_token(checksum: str) -> str:
    """Return the token for a group of related images, from the file checksum of its first image."""
    return checksum[:12]


def format_window_path(source_path: str, token: str, window: Sequence[int], suffix: str) -> str:
    """Return the path of the xyxy pixel `window` of an image whose group has `token`.

    >>> path = format_window_path("a/b.tif", "0123456789ab", (0, 512, 640, 1152), ".png")
    >>> path, parse_source_path(path), parse_group_token(path)
    ('a/b_tif.slice-0123456789ab_0_512_640_1152.png', 'a/b.tif', '0123456789ab')
    """
    stem, _, source_suffix = source_path.rpartition(".")
    return f"{stem}_{source_suffix}.slice-{token}_{'_'.join(map(str, window))}{suffix}"


def parse_source_path(path: str) -> str:
    """Return the path of the image that a window was sliced from, or `path` if it is not a window."""
    match = ".slice-" in path and _WINDOW_PATH.fullmatch(path)
    return f"{match[1]}.{match[2]}" if match else path


def parse_group_token(path: str) -> str | None:
    """Return the token that the windows of related images share, or None if `path` is not a window."""
    match = ".slice-" in path and _WINDOW_PATH.fullmatch(path)
    return match[3] if match else None
