"""Infer train, val or test from the names of files, directories and table columns."""

import re
from collections.abc import Sequence
from functools import lru_cache

from synth.core.dataset import TEST, TRAIN, UNSPLIT, VAL

_SPLIT_NAME = re.compile(
    r"(?:(train(?:ing|val)?)|(val(?:id|idate|idation)?|dev|eval(?:uation)?)"
    r"|(test(?:ing)?|h[eo]ld[\W_]?out|unseen))"
    r"(?:set|data)?\d*"
)
_HOLDOUT_WORD = re.compile(r"(?<![a-z])h[eo]ld[\W_]?out", re.IGNORECASE)
# These have other meanings, as in `test-dev` and `dev/train`, so any other split name takes precedence.
_WEAK_WORD = re.compile(r"(?<![a-z])(?:dev|eval|unseen)", re.IGNORECASE)
# A bare `valid` column says whether the label is correct.
_FLAG_COLUMN = re.compile(r"(?!valid$)(?:is|in|(?:use)?for)?(.+?)(?:image|split)?")
_FLAG_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0", ""), False
)


def match_split_name(name: str) -> int:
    """Return the split that the whole of `name` denotes, or `UNSPLIT`.

    >>> [match_split_name(name) for name in ("trainingset", "Valid", "test2017", "test_tube")]
    [0, 1, 2, -1]
    """
    match = _SPLIT_NAME.fullmatch(name.lower())
    return (TRAIN, VAL, TEST)[(match.lastindex or 0) - 1] if match else UNSPLIT


def search_split_name(name: str) -> int:
    """Return the split that a word in `name` denotes, or `UNSPLIT` if the words denote none or several.

    "Holdout" always means test. "dev", "eval" and "unseen" count only without another split word.

    >>> [search_split_name(name) for name in ("instances_val2017", "obj_train_data", "train_test_split")]
    [1, 0, -1]
    >>> [search_split_name(name) for name in ("train_held_out", "test-dev2017", "dev_images")]
    [2, 2, 1]
    """
    if _HOLDOUT_WORD.search(name):
        return TEST
    words = [word for word in re.split(r"[\W_]+", name) if match_split_name(word) != UNSPLIT]
    splits = set(map(match_split_name, [word for word in words if not _WEAK_WORD.match(word)] or words))
    return splits.pop() if len(splits) == 1 else UNSPLIT


@lru_cache(maxsize=4096)
def infer_directory_split(directory: str, match_words: bool = True) -> int:
    """Return the split that a directory path denotes, or `UNSPLIT`.

    The outermost component that is a split name decides. If there is none and `match_words` is true, the
    innermost component that contains a split name as a word decides. "dev", "eval" and "unseen" count only
    without another split name.
    """
    parts = directory.split("/")
    candidates = [(part, match_split_name(part)) for part in parts]
    if match_words:
        candidates += [(part, search_split_name(part)) for part in reversed(parts)]
    candidates.sort(key=lambda candidate: _WEAK_WORD.search(candidate[0]) is not None)
    return next((split for _, split in candidates if split != UNSPLIT), UNSPLIT)


def infer_file_split(file: str) -> int:
    """Return the split of a multi-image label file, from its stem or else from its directory."""
    directory, _, basename = file.rpartition("/")
    split = search_split_name(basename.rpartition(".")[0])
    return infer_directory_split(directory) if split == UNSPLIT else split


def infer_column_splits(name: str, cells: Sequence[str], is_split_column: bool = False) -> list[int]:
    """Return the split that each cell of a table column states, or an empty list if the column states none.

    A column states splits if it is a flag that is named after one, if it holds only split names, or if
    `is_split_column` is true.

    >>> infer_column_splits("is_valid", ["True", "0"]), infer_column_splits("is_train", ["yes", "no"])
    ([1, 0], [0, 2])
    >>> infer_column_splits("phase", ["holdout", ""]), infer_column_splits("valid", ["True", "False"])
    ([2, -1], [])
    """
    values = {cell: cell.strip().lower() for cell in set(cells)}
    match = _FLAG_COLUMN.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    flag_split = match_split_name(match[1]) if match else UNSPLIT
    if flag_split != UNSPLIT and all(value in _FLAG_VALUES for value in values.values()):
        other_split = TEST if flag_split == TRAIN else TRAIN
        split_by_cell = {
            cell: UNSPLIT if not value else flag_split if _FLAG_VALUES[value] else other_split
            for cell, value in values.items()
        }
    elif is_split_column or all(match_split_name(value) != UNSPLIT for value in values.values() if value):
        split_by_cell = {cell: search_split_name(value) for cell, value in values.items()}
    else:
        return []
    return [split_by_cell[cell] for cell in cells]
