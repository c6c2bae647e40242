"""Normalize COCO ids, and renumber those that collide."""

import re
from collections.abc import Iterable
from itertools import count
from typing import Any

_ID_TYPES = (int, str, float)


def normalize_id(value: Any) -> str:
    """Return an id as a string that is equal for 1, 1.0 and "1", or an empty string if it is no valid id."""
    return str(value).removesuffix(".0") if type(value) in _ID_TYPES else ""


def merge_licenses(
    sources: Iterable[tuple[list[dict[str, Any]], Iterable[dict[str, Any]]]],
) -> list[dict[str, Any]]:
    """Return the licences of all `sources`, which are pairs of licences and image fields.

    A licence whose id is in use is renumbered, and the fields of its images are updated in place.
    """
    licenses: list[dict[str, Any]] = []
    for source_licenses, image_fields in sources:
        new_ids = {}
        for entry in source_licenses:
            old_id = normalize_id(entry.get("id"))
            used_ids = {normalize_id(other.get("id")) for other in licenses}
            if entry in licenses:
                continue
            if old_id in used_ids:
                new_ids[old_id] = next(number for number in count(1) if str(number) not in used_ids)
            licenses.append(entry | {"id": new_ids[old_id]} if old_id in new_ids else entry)
        for fields in image_fields:
            if (old_id := normalize_id(fields.get("license"))) in new_ids:
                fields["license"] = new_ids[old_id]
    return licenses


def assign_unique_ids(raw_ids: list[str]) -> list[int]:
    """Convert ids to integers, and replace non-integer or repeated ones with unused ids above the maximum.

    >>> assign_unique_ids(["7", "cat", "7", "2"])
    [7, 8, 9, 2]
    """
    preferred_ids = [int(raw_id) if re.fullmatch(r"-?\d{1,15}", raw_id) else None for raw_id in raw_ids]
    unused_ids = count(max(filter(None, preferred_ids), default=0) + 1)
    assigned: dict[int, None] = {}
    for preferred_id in preferred_ids:
        assigned[next(unused_ids) if preferred_id is None or preferred_id in assigned else preferred_id] = (
            None
        )
    return list(assigned)
