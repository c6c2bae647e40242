"""The `paste` method, which cuts objects out along their polygons and pastes them on training images."""

from dataclasses import replace

import numpy as np

from synth.core.dataset import TRAIN, compute_rare_mask
from synth.core.table import Array, count_previous_occurrences, expand_ranges
from synth.geometry.boxes import (
    clip_boxes,
    compute_box_sizes,
    compute_intersection_areas,
    get_image_boxes,
)
from synth.synthesis.plan import Layers
from synth.synthesis.planning.methods import whole_images
from synth.synthesis.planning.methods.paste_cutouts import CutoutIndex
from synth.synthesis.planning.methods.paste_placement import CutoutPlacer, sample_by_key
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.polygons import transform_polygons
from synth.synthesis.planning.shards import Shards
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import SelectionState

# Seed objects per canvas in each attempt. One that finds no free position moves on to the next attempt.
_SEEDS_PER_CANVAS = (3, 3, 1, 1)
# Per canvas. If only scarce classes were pasted, a detector could recognise them by their seams.
_COMMON_CUTOUT_PROBABILITY = 0.6
_BACKGROUND_SAMPLES = 6
# Per canvas: it prefers a background that has its first seed object's class, by `_CONTEXT_BONUS`.
_CONTEXT_PROBABILITY = 0.25
_CONTEXT_BONUS = 10.0
_COMMON_OBJECT_COST = 0.03  # per object in a background; one earlier use of the background costs 1
_PROHIBITIVE_COST = 1000.0
# The range of the Gaussian sigma of a cutout's edge, in canvas pixels: from sharp to feathered.
_EDGE_SIGMA_RANGE = (0.3, 1.5)
_MAX_RELATIVE_EDGE_SIGMA = 0.04  # of the cutout's short side, so that a small object stays opaque


class PasteSampler:
    """Composes paste canvases, and spreads them over the backgrounds. It only reads `state`."""

    def __init__(
        self, sources: SourceIndex, parameters: ParameterSampler, state: SelectionState, shards: Shards
    ) -> None:
        self._sources = sources
        self._parameters = parameters
        self._state = state
        self._shards = shards
        self._rng = parameters.rng
        objects = sources.objects
        self._object_shards = shards.shard_indices[objects.image]
        is_source_object = (self._object_shards >= 0) & ~objects.crowd & ~sources.is_excluded
        self._source_objects = np.flatnonzero(is_source_object)
        self._cutouts = CutoutIndex.from_sources(sources, is_source_object)
        self._placer = CutoutPlacer(sources, self._cutouts, is_source_object)
        is_common = ~state.is_raised & ~compute_rare_mask(sources.dataset.count_objects(TRAIN))
        self._common_objects = np.flatnonzero(
            is_source_object & self._cutouts.is_cuttable & is_common[objects.cls]
        )
        self._background_uses = np.zeros(len(sources.sizes))

    def sample_layers(self, seed_objects: Array) -> tuple[Array, Layers]:
        """Distribute `seed_objects` over backgrounds. Return a seed object per canvas, and the layers.

        A seed object that can't be cut out, or fits on no background, is proposed in its own image.
        """
        image_costs = self._compute_background_costs()
        seed_objects = self._replace_blocked_seeds(seed_objects, image_costs)
        pending = seed_objects[self._cutouts.is_cuttable[seed_objects]]
        batches = []
        unpasted = seed_objects
        for max_seed_count in _SEEDS_PER_CANVAS:
            if not len(pending):
                break
            pending, canvas = self._group_seed_objects(pending, max_seed_count)
            layers, is_placed = self._compose_canvases(pending, canvas, image_costs)
            used_canvases, first_rows = np.unique(canvas[is_placed], return_index=True)
            batches.append((pending[is_placed][first_rows], layers.select_canvases(used_canvases)))
            unpasted = unpasted[~np.isin(unpasted, pending[is_placed])]
            pending = pending[~is_placed]
        unpasted = whole_images.deduplicate_by_image(self._sources, unpasted)
        batches.append((unpasted, self._build_backgrounds(self._sources.objects.image[unpasted])))

        offsets = np.cumsum([0, *(len(seeds) for seeds, _ in batches[:-1])])
        renumbered = [
            replace(layers, canvas=layers.canvas + offset)
            for (_, layers), offset in zip(batches, offsets, strict=True)
        ]
        return np.concatenate([seeds for seeds, _ in batches]), Layers.concat(renumbered)

    def _replace_blocked_seeds(self, seed_objects: Array, image_costs: Array) -> Array:
        """Replace each uncuttable seed object whose image would exceed a target by a cutout of its class."""
        objects, is_cuttable = self._sources.objects, self._cutouts.is_cuttable
        pool = self._source_objects[is_cuttable[self._source_objects]]
        pool = pool[self._state.is_below_reuse_limit(pool)]
        substitutes = sample_by_key(pool, objects.cls[pool], objects.cls[seed_objects], self._rng)
        is_blocked = ~is_cuttable[seed_objects] & (
            image_costs[objects.image[seed_objects]] >= _PROHIBITIVE_COST
        )
        return np.where(is_blocked & (substitutes >= 0), substitutes, seed_objects)

    def _group_seed_objects(self, seed_objects: Array, max_seed_count: int) -> tuple[Array, Array]:
        """Return `seed_objects` in a new order, and the sorted canvas index of each."""
        queues = self._shards.build_queues(self._sources.objects.image[seed_objects], self._rng)
        seed_objects = seed_objects[np.concatenate(queues)]
        # A canvas gets fewer cutouts as the deficit shrinks, so that the target can be met exactly.
        seed_counts = np.clip(self._state.deficit[self._state.cls[seed_objects]] // 4, 1, max_seed_count)
        keys = np.floor(np.cumsum(1 / seed_counts) - 1e-6) + self._object_shards[seed_objects]
        return seed_objects, np.unique(keys, return_inverse=True)[1]

    def _compose_canvases(
        self, seed_objects: Array, canvas: Array, image_costs: Array
    ) -> tuple[Layers, Array]:
        """Return the layers of each canvas, and a mask of the `seed_objects` that are pasted in them."""
        sources = self._sources
        first_seeds = seed_objects[np.unique(canvas, return_index=True)[1]]
        backgrounds = self._build_backgrounds(self._select_backgrounds(first_seeds, image_costs))
        common_canvases, common_objects = self._sample_common_objects(first_seeds)
        objects = np.concatenate([seed_objects, common_objects])
        canvas = np.concatenate([canvas, common_canvases])
        rows = np.argsort(canvas, kind="stable")
        rows = rows[~_find_repeated_objects(sources, backgrounds.source, canvas[rows], objects[rows])]

        images = sources.objects.image[objects[rows]]
        canvas_sizes = compute_box_sizes(backgrounds.window)[canvas[rows]]
        base_scales = canvas_sizes.max(axis=1) / sources.sizes[images].max(axis=1)
        matrices = self._parameters.sample_linear_transforms(images, base_scales)
        matrices, is_placed = self._placer.place_cutouts(
            backgrounds, canvas[rows], objects[rows], matrices, self._rng
        )
        rows = rows[is_placed]
        cutouts = self._build_cutouts(objects[rows], matrices[is_placed], canvas_sizes[is_placed])
        layers = Layers.concat([backgrounds, replace(cutouts, canvas=canvas[rows])])
        return layers[np.argsort(layers.canvas, kind="stable")], np.isin(np.arange(len(seed_objects)), rows)

    def _compute_background_costs(self) -> Array:
        """Return the (images,) cost of each image's objects as a background; 0 for an image without any.

        An object of a raised class costs `remaining canvases / deficit`, so that backgrounds don't fill the
        class long before the others. An object beyond its class's deficit or reuse limit is prohibitive.
        """
        objects, state = self._sources.objects, self._state
        deficits = state.deficit[objects.cls]
        is_raised = state.is_raised[objects.cls] & ~objects.crowd
        canvas_count = np.maximum(state.deficit, 0).sum() / _SEEDS_PER_CANVAS[0]
        costs = np.where(is_raised, canvas_count / np.maximum(deficits, 1), _COMMON_OBJECT_COST)
        ranks = count_previous_occurrences(objects.image * len(state.deficit) + objects.cls)
        costs += _PROHIBITIVE_COST * (is_raised & (ranks >= deficits))
        costs += _PROHIBITIVE_COST**2 * ~state.is_below_reuse_limit(np.arange(len(objects)))
        return np.bincount(objects.image, costs, len(self._sources.sizes))

    def _select_backgrounds(self, seed_objects: Array, image_costs: Array) -> Array:
        """Return a background for each seed object: the cheapest of a few labelled images from its shard."""
        objects, rng = self._sources.objects, self._rng
        shard_indices = self._object_shards[seed_objects]
        images = np.flatnonzero(image_costs)
        samples = self._shards.sample_nearby_images(images, shard_indices, _BACKGROUND_SAMPLES, rng)
        # Where most images would exceed a target, the samples above may miss the few that don't.
        images = images[image_costs[images] < _PROHIBITIVE_COST]
        affordable = sample_by_key(images, self._shards.shard_indices[images], shard_indices, rng)
        samples[:, 0] = np.where(affordable >= 0, affordable, samples[:, 0])
        keys = self._object_shards * len(self._state.deficit) + objects.cls
        peers = sample_by_key(self._source_objects, keys[self._source_objects], keys[seed_objects], rng)
        samples = np.column_stack([samples, objects.image[peers]])

        costs = image_costs[samples] + self._background_uses[samples] + rng.random(samples.shape)
        costs[:, -1] -= _CONTEXT_BONUS * (rng.random(len(samples)) < _CONTEXT_PROBABILITY)
        costs[samples == objects.image[seed_objects, None]] = np.inf
        backgrounds = samples[np.arange(len(samples)), costs.argmin(axis=1)]
        np.add.at(self._background_uses, backgrounds, 1)
        return backgrounds

    def _sample_common_objects(self, seed_objects: Array) -> tuple[Array, Array]:
        """Return `(canvas index, object)` of the common cutouts, given one seed object per canvas."""
        pool = self._common_objects[self._state.is_below_reuse_limit(self._common_objects)]
        objects = sample_by_key(pool, self._object_shards[pool], self._object_shards[seed_objects], self._rng)
        is_used = (objects >= 0) & (self._rng.random(len(objects)) < _COMMON_CUTOUT_PROBABILITY)
        return np.flatnonzero(is_used), objects[is_used]

    def _build_backgrounds(self, images: Array) -> Layers:
        """Return a layer that fills its canvas for each of `images`, flipped as the recipe allows.

        Any other transform would add padding or truncate objects.
        """
        sizes = self._sources.sizes[images]
        canvas_sizes = self._sources.limit_sizes(sizes)
        matrices = np.zeros((len(images), 2, 3))
        for axis, step in enumerate(("horizontal_flip", "vertical_flip")):
            is_flipped = self._parameters.sample_values(step, images)
            matrices[:, axis, axis] = (1 - 2 * is_flipped) * canvas_sizes[:, axis] / sizes[:, axis]
            matrices[:, axis, 2] = is_flipped * canvas_sizes[:, axis]
        return Layers.from_windows(images, matrices, get_image_boxes(canvas_sizes))

    def _build_cutouts(self, objects: Array, matrices: Array, canvas_sizes: Array) -> Layers:
        """Return one outlined layer per object, with a random edge softness and a window that holds it."""
        sources = self._sources
        boxes = sources.compute_exact_boxes(objects, matrices)
        min_sigma, max_sigma = _EDGE_SIGMA_RANGE
        max_sigmas = _MAX_RELATIVE_EDGE_SIGMA * compute_box_sizes(boxes).min(axis=1)
        sigmas = self._rng.uniform(min_sigma, np.clip(max_sigmas, min_sigma, max_sigma))
        margins = 3 * sigmas[:, None] + 1
        windows = np.hstack([np.floor(boxes[:, :2] - margins), np.ceil(boxes[:, 2:] + margins)])
        windows = clip_boxes(windows, get_image_boxes(canvas_sizes))
        return replace(
            Layers.from_windows(sources.objects.image[objects], matrices, windows),
            outline=transform_polygons(sources.objects.polygon[objects], matrices),
            edge_sigma=sigmas,
        )


def _find_repeated_objects(sources: SourceIndex, backgrounds: Array, canvas: Array, objects: Array) -> Array:
    """Return a mask of the cutout `objects` that may repeat an object that their canvas has already.

    `canvas` is sorted and indexes the image rows `backgrounds`.
    """
    images, boxes = sources.objects.image[objects], sources.objects.box[objects]
    rows, earlier_rows = expand_ranges(np.searchsorted(canvas, canvas), np.arange(len(canvas)))
    overlaps = compute_intersection_areas(boxes[rows], boxes[earlier_rows]) > 0
    is_repeated = images == backgrounds[canvas]
    is_repeated[rows[overlaps & (images[rows] == images[earlier_rows])]] = True
    return is_repeated
