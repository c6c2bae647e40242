"""Candidates, which are proposed canvases or windows together with the objects that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import shapely

from synth.core.table import Array, compute_offsets, expand_ranges
from synth.geometry.boxes import clip_boxes, compute_box_areas
from synth.synthesis.plan import Layers
from synth.synthesis.planning.projection import ProjectedObjects, project_objects
from synth.synthesis.planning.sources import SourceIndex


@dataclass(frozen=True, eq=False)
class Candidates:
    """A batch of proposed canvases (single windows for tiles). `layers.canvas` is the candidate index."""

    seed_object: Array  # (n,) seed object: the dataset object that each candidate was built around
    kind: Array  # (n,) index into KINDS
    layers: Layers
    projections: ProjectedObjects

    @classmethod
    def from_layers(
        cls, sources: SourceIndex, seed_objects: Array, kind: int, layers: Layers, approximate: bool = False
    ) -> Self:
        """Create candidates by projecting objects into `layers`. `approximate` estimates occlusion."""
        kinds = np.full(len(seed_objects), kind)
        return cls(seed_objects, kinds, layers, project_objects(sources, layers, approximate))

    def __len__(self) -> int:
        return len(self.seed_object)

    @cached_property
    def candidate_indices(self) -> Array:
        """The candidate index of each projection."""
        return self.layers.canvas[self.projections.layer]

    def sum_by_candidate(self, values: Array) -> Array:
        """Sum `values`, which has one entry per projection, into one total per candidate."""
        return np.bincount(self.candidate_indices, values, len(self))

    def take_rows(self, indices: Array) -> Self:
        """Return the candidates at `indices`, renumbered from 0 in that order."""
        layer_offsets = compute_offsets(self.layers.canvas, len(self))
        canvas, layer_rows = expand_ranges(layer_offsets[indices], layer_offsets[indices + 1])
        projection_offsets = compute_offsets(self.projections.layer, len(self.layers))
        layer, projection_rows = expand_ranges(
            projection_offsets[layer_rows], projection_offsets[layer_rows + 1]
        )
        return type(self)(
            self.seed_object[indices],
            self.kind[indices],
            replace(self.layers[layer_rows], canvas=canvas),
            replace(self.projections[projection_rows], layer=layer),
        )

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        """Concatenate `batches`, renumbering their candidates and layers consecutively."""
        layers, projections = [], []
        candidate_count = layer_count = 0
        for batch in batches:
            layers.append(replace(batch.layers, canvas=batch.layers.canvas + candidate_count))
            projections.append(replace(batch.projections, layer=batch.projections.layer + layer_count))
            candidate_count += len(batch)
            layer_count += len(batch.layers)
        return cls(
            np.concatenate([batch.seed_object for batch in batches]),
            np.concatenate([batch.kind for batch in batches]),
            Layers.concat(layers),
            ProjectedObjects.concat(projections),
        )


def find_unlabelled_containers(sources: SourceIndex, candidates: Candidates) -> Array:
    """Return a mask of the unlabelled projections that fill over half of their layer.

    An example is a facade behind a pasted window. A detector would learn such an object as background.
    """
    projections, layers = candidates.projections, candidates.layers
    is_cutout = ~shapely.is_missing(layers.outline)
    layer_areas = np.where(is_cutout, shapely.area(layers.outline), compute_box_areas(layers.window))
    rows = np.flatnonzero(~projections.labelled)
    layer_indices = projections.layer[rows]
    areas = sources.compute_transformed_areas(
        projections.object[rows], layers.matrix[layer_indices], projections.box[rows]
    )
    is_container = np.zeros(len(projections), bool)
    is_container[rows] = projections.visible[rows] * areas > layer_areas[layer_indices] / 2
    return is_container


def find_duplicate_boxes(sources: SourceIndex, candidates: Candidates) -> Array:
    """Return the rows of projections whose clipped box repeats another of the same class and layer."""
    projections, layers = candidates.projections, candidates.layers
    is_cutout = ~shapely.is_missing(layers.outline)
    rows = np.flatnonzero(projections.labelled & ((projections.visible < 1) | is_cutout[projections.layer]))
    boxes = clip_boxes(projections.box[rows], layers.window[projections.layer[rows]])
    is_masked = ~shapely.is_missing(projections.visible_polygon[rows])
    boxes[is_masked] = shapely.bounds(projections.visible_polygon[rows[is_masked]])
    classes = sources.objects.cls[projections.object[rows]]
    keys = np.column_stack([boxes.round(1), classes, projections.layer[rows]])

    # A six-column sort is slow and duplicates are rare, so sort only the rows whose hashes collide.
    hashes = (keys * np.pi ** np.arange(6)).sum(axis=1)
    _, hash_indices, hash_counts = np.unique(hashes, return_inverse=True, return_counts=True)
    collides = hash_counts[hash_indices] > 1
    rows, keys = rows[collides], keys[collides]
    order = np.lexsort(keys.T)
    return rows[order[1:][(keys[order[1:]] == keys[order[:-1]]).all(axis=1)]]
