"""Decide which class names are equal, and which are only similar."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from synth.formats.reading import format_truncated_list

SIMILAR_NAMES_ACTION = "kept apart; --rename merges"


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for names that differ only in whitespace or Unicode composition."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def describe_similar_names(names: Iterable[str]) -> list[str]:
    """Return a message for each set of names that differ only in case, character width or a final period.

    >>> describe_similar_names(["Cat", "dog", "cat"])
    ["'Cat', 'cat' may be one class"]
    """
    names_by_key = defaultdict(list)
    for name in names:
        key = unicodedata.normalize("NFKC", normalize_class_name(name)).casefold().rstrip(".")
        names_by_key[key].append(repr(name))
    return [
        f"{format_truncated_list(similar)} may be one class"
        for similar in names_by_key.values()
        if len(similar) > 1
    ]
