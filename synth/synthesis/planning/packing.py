"""Packs tile windows into canvases. A window may lose context to fit, but never any part of a label."""

from itertools import pairwise

import numpy as np

from synth.core.table import Array, count_previous_occurrences
from synth.geometry.boxes import clip_boxes, compute_box_sizes
from synth.synthesis.plan import Layers
from synth.synthesis.planning.candidates import Candidates
from synth.synthesis.planning.guillotine import pack_rectangles
from synth.synthesis.planning.methods.windows import SEAM_MARGIN
from synth.synthesis.planning.sources import SourceIndex

_MIN_CONTEXT_FRACTION = 0.35  # of each margin between the labels and the window's edge
_SPACING_FACTOR = 4  # canvases between consecutive copies of a seed object
_MIN_CHUNK_SIZE = 20_000  # windows; each separately packed chunk ends with some sparsely filled canvases


def pack_tiles(
    sources: SourceIndex, tiles: Candidates, queues: list[Array], rng: np.random.Generator
) -> Layers:
    """Return the tiles' layers, trimmed and translated onto shared canvases.

    `queues` partitions the tile indices. Each canvas takes its tiles from one queue, and shows no source
    object twice.
    """
    layers, canvas_size = tiles.layers, sources.tile_canvas_size
    labelled = tiles.projections[tiles.projections.labelled]
    starts = np.searchsorted(labelled.layer, np.arange(len(layers)))
    boxes = clip_boxes(labelled.box, layers.window[labelled.layer])
    label_bounds = np.hstack(
        [np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)]
    )
    margins = np.abs(layers.window - label_bounds)
    side_slack = np.clip(margins - SEAM_MARGIN, 0, margins * (1 - _MIN_CONTEXT_FRACTION)).astype(np.int64)
    axis_slack = side_slack[:, :2] + side_slack[:, 2:]
    max_sizes = compute_box_sizes(layers.window)
    min_sizes = max_sizes - axis_slack
    object_rows = labelled.object.tolist()
    tile_objects = [object_rows[start:stop] for start, stop in pairwise([*starts.tolist(), len(labelled)])]
    tiles_per_canvas = min(canvas_size.prod() / max_sizes.prod(axis=1).mean(), sources.max_objects)

    tables = []
    canvas_count = 0
    for queue in queues:
        queue = _spread_copies(queue, tiles.seed_object[queue], tiles_per_canvas)
        for chunk in np.array_split(queue, len(queue) // _MIN_CHUNK_SIZE or 1):
            chunk_objects = [tile_objects[tile] for tile in chunk.tolist()]
            table = pack_rectangles(
                min_sizes[chunk], max_sizes[chunk], chunk_objects, canvas_size, sources.max_objects
            )
            table[:, 0] += canvas_count
            table[:, 1] = chunk[table[:, 1]]
            canvas_count = table[-1, 0] + 1
            tables.append(table)

    table = np.concatenate(tables)
    canvas, tile, corner, size = table[:, 0], table[:, 1], table[:, 2:4], table[:, 4:]
    # Flip layouts at random, or the largest window would always be at the top left.
    is_flipped = rng.random((canvas_count, 2)) < 0.5
    corner = np.where(is_flipped[canvas], canvas_size - corner - size, corner)
    top_left_trim = (max_sizes[tile] - size) * side_slack[tile, :2] // np.maximum(axis_slack[tile], 1)
    matrix = layers.matrix[tile]
    matrix[:, :, 2] += corner - layers.window[tile, :2] - top_left_trim
    return Layers(
        canvas=canvas,
        source=layers.source[tile],
        matrix=matrix,
        window=np.hstack([corner, corner + size]),
        outline=layers.outline[tile],
        edge_sigma=layers.edge_sigma[tile],
    )


def _spread_copies(queue: Array, seed_objects: Array, tiles_per_canvas: float) -> Array:
    """Reorder `queue` so that the copies of each seed object are spread over separate canvases.

    Adjacent copies would fill the packer's pool with tiles that cannot share a canvas.
    """
    _, first_rows, inverse, counts = np.unique(
        seed_objects, return_index=True, return_inverse=True, return_counts=True
    )
    spans = np.minimum(counts * _SPACING_FACTOR * tiles_per_canvas, len(queue))[inverse]
    offsets = (count_previous_occurrences(seed_objects) / counts[inverse] - 0.5) * spans
    return queue[np.argsort((first_rows[inverse] + offsets) % len(queue), kind="stable")]
