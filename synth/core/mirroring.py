"""Decides which classes can be flipped without making their labels wrong. An ambiguous name is not."""

import re
from collections.abc import Collection

import numpy as np

from synth.core.dataset import Dataset
from synth.core.table import Array

_WORD_BOUNDARY = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# The name is the glyph itself: a letter of an alphabet or syllabary, a symbol, a number or a playing card.
_GLYPH_NAME = re.compile(
    r"[!-\u2bff\u3040-\u318f\uff00-\uffef]|[\d.]+[a-z]?"
    r"|zero|one|two|three|four|five|six|seven|eight|nine"
)
# Matched in lower-case words that are separated by single spaces.
_LATERAL_TERM = re.compile(
    r"""
    (?<!\bc)left(?!over) | (?<!\b[bfw])(?<!\bup)(?<!\bcopy)right
    | clockwise | starboard | (north|south)(east|west) | (east|west)bound | speed\ ?limit | \bu\ ?turn
    | \b(l|r|lh|rh|lhs|rhs|cw|ccw|east|west|slash|backslash|letter|digit|numeral|char|character)\b
    | \b(links|rechts|linke|rechte|gauche|droit|izquierd|derech[ao]|esquerd|direit[ao]|sinistr|destr[ao]\b)
    | \b(на)?(лев|прав)(о|ы|ая) | [左右] | 좌회전 | 우회전 | 왼 | 오른
    """,  # noqa: RUF001
    re.VERBOSE,
)


def has_laterality(name: str, class_names: Collection[str] = ()) -> bool:
    """Return whether a flip may change the class that `name` denotes, in a dataset with `class_names`.

    >>> [has_laterality(name) for name in ("leftturn", "RightHand", "b", "7", "upright", "copyright")]
    [True, True, True, True, False, False]
    >>> has_laterality("upright", ["upright", "upleft"])
    True
    """
    lower_name = name.strip().lower()
    words = " ".join(_WORD_BOUNDARY.split(name)).lower()
    if _GLYPH_NAME.fullmatch(lower_name) or _LATERAL_TERM.search(words):
        return True
    return "right" in lower_name and lower_name.replace("right", "left") in map(str.lower, class_names)


def get_flippable_classes(dataset: Dataset) -> Array:
    """Return a (classes,) mask of the classes that may be flipped, because their labels stay correct."""
    can_flip_keypoints = dataset.objects.keypoints.shape[1] == 0 or bool(dataset.keypoint_flip)
    can_flip = dataset.allows_mirroring and can_flip_keypoints
    return np.array([can_flip and not has_laterality(name, dataset.names) for name in dataset.names], bool)
