"""Copy flags and pass-through fields between two formats that label the same images."""

from dataclasses import replace

import numpy as np

from synth.core.dataset import Objects
from synth.core.table import Array
from synth.formats.reading import Labels

_MAX_BOX_ERROR = 0.02  # pixels; each format rounds by less than half of this


def copy_metadata(labels: Labels, source: Labels) -> Labels:
    """Return `labels` with the `ignore` flags and metadata of `source`, its copy in a richer format.

    An object takes those of the one with the same image and box, so an edited object has none.
    """
    objects, originals = labels.objects, source.objects
    has_fields = originals.ignore | originals.metadata.astype(bool)
    if has_fields.any():
        rows, source_rows = _match_objects(objects, originals[has_fields])
        ignore, metadata = objects.ignore.copy(), objects.metadata.copy()
        ignore[rows] = originals.ignore[has_fields][source_rows]
        metadata[rows] = originals.metadata[has_fields][source_rows]
        objects = replace(objects, ignore=ignore, metadata=metadata)
    return replace(labels, objects=objects, image_metadata=source.image_metadata, metadata=source.metadata)


def _match_objects(objects: Objects, candidates: Objects) -> tuple[Array, Array]:
    """Return the rows of `objects` that match a candidate, and for each the row of its nearest candidate.

    A match is in the same image, with every box coordinate within 0.02 pixel. Classes are not compared.
    """
    from scipy.spatial import KDTree

    points, candidate_points = (np.column_stack([table.image, table.box]) for table in (objects, candidates))
    distances, nearest = KDTree(candidate_points).query(points, p=np.inf, distance_upper_bound=_MAX_BOX_ERROR)
    rows = np.flatnonzero(np.isfinite(distances))
    return rows, nearest[rows]
