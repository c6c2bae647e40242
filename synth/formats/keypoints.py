"""Infer and validate the permutation that swaps left and right keypoints in a horizontal flip."""

import re
from collections.abc import Sequence
from typing import Any

from synth.formats.reading import parse_floats

_OPPOSITE_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def infer_flip_indices(names: Sequence[str]) -> tuple[int, ...]:
    """Return the index of each keypoint's mirror counterpart, from `left` and `right` in the names.

    The result is empty if no name has a side, or if a counterpart is missing.

    >>> infer_flip_indices(["nose", "left_eye", "rightEye"]), infer_flip_indices(["head", "tail"])
    ((0, 2, 1), ())
    """
    keys = [tuple(re.split(r"[\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())) for name in names]
    index_by_key = {key: index for index, key in enumerate(keys)}
    flip = [index_by_key.get(tuple(_OPPOSITE_SIDE.get(word, word) for word in key), -1) for key in keys]
    identity = list(range(len(names)))
    return tuple(flip) if sorted(flip) == identity and flip != identity else ()


def is_permutation(value: Any, length: int) -> bool:
    """Return whether `value` is a list that contains each index below `length` exactly once."""
    return isinstance(value, list) and sorted(parse_floats(value).tolist()) == list(range(length))
