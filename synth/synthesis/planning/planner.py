"""The planner's entry point: selects candidates, packs tiles and samples photometric parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from synth.augmentation.recipe import Recipe
from synth.core.dataset import Dataset
from synth.core.errors import UsageError
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.core.workers import resolve_worker_count
from synth.geometry.boxes import compute_box_sizes
from synth.synthesis.plan import DUPLICATE, TILES, Canvases, Layers, Plan
from synth.synthesis.planning.candidates import Candidates
from synth.synthesis.planning.methods.paste_cutouts import CutoutIndex
from synth.synthesis.planning.methods.registry import Proposer
from synth.synthesis.planning.methods.sampling import CandidateSampler
from synth.synthesis.planning.packing import pack_tiles
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.projection import ProjectedObjects
from synth.synthesis.planning.selection import METHODS, select_candidates
from synth.synthesis.planning.shards import Shards
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import SelectionState


class PlanningConfig(Protocol):
    """The settings that the planner reads. `BalanceConfig` satisfies this protocol."""

    @property
    def method(self) -> str:
        """The synthesis method, which is a key of `METHODS`."""

    @property
    def loaded_recipe(self) -> Recipe:
        """The validated augmentation recipe."""

    @property
    def seed(self) -> int:
        """The seed of every random value in the plan."""

    @property
    def max_reuse(self) -> int | None:
        """The maximum number of copies of one source object, or None for no limit."""

    @property
    def max_size(self) -> int | None:
        """The maximum long side of a synthetic image in pixels, or None for no limit."""


@dataclass(frozen=True, eq=False)
class PlanningResult:
    """A plan, together with the labels and provenance of its images."""

    plan: Plan
    sources: SourceIndex
    selected: Candidates  # the selected candidates before packing, which still have their seed objects
    labelled: ProjectedObjects  # in the order of the plan's canvases and of their label rows
    eligible_counts: Array  # (classes,) source objects that were eligible as seed objects

    @cached_property
    def counted_labels(self) -> ProjectedObjects:
        """The labelled projections that count towards a class target: all but crowd annotations."""
        return self.labelled[~self.sources.objects.crowd[self.labelled.object]]


def make_plan(
    dataset: Dataset,
    deficit: Array,
    source_images: Array,
    source_objects: Array,
    config: PlanningConfig,
    *,
    mirror: bool = True,
    workers: int | None = None,
    progress: Progress = ignore_progress,
) -> PlanningResult:
    """Plan synthetic images that add `deficit[c]` objects to each class `c`.

    `source_images` and `source_objects` are (images,) and (objects,) masks of what may be used. No part of an
    object outside `source_objects` appears in a synthetic image, labelled or not.
    """
    method, recipe = config.method, config.loaded_recipe
    rng = np.random.default_rng(config.seed)
    # A window that shows part of a crowd region would show its objects without labels.
    is_excluded = ~source_objects | (dataset.objects.crowd & METHODS[method].can_isolate_objects)
    sources = SourceIndex(dataset, recipe, config.max_size, is_excluded)
    parameters = ParameterSampler(dataset, recipe, mirror, rng)
    is_eligible = _find_eligible_objects(sources, source_images, method)
    state = SelectionState(sources, is_eligible, deficit, config.max_reuse)
    source_order = rng.permutation(len(source_images))
    shards = Shards.from_images(sources.sizes, np.flatnonzero(source_images), source_order)
    workers = resolve_worker_count(workers)
    sampler = CandidateSampler(sources, parameters, state, workers)
    proposer = Proposer(sources, parameters, state, shards, sampler, workers)
    selected = select_candidates(proposer, METHODS[method], progress)

    is_tile = selected.kind == TILES
    composed = selected.take_rows(np.flatnonzero(~is_tile))
    if is_tile.any():
        tiles = selected.take_rows(np.flatnonzero(is_tile))
        # Sharding only the tiled sources puts more windows in each shard, which pack better.
        shards = Shards.from_images(sources.sizes, np.unique(tiles.layers.source), source_order)
        packed = pack_tiles(sources, tiles, shards.build_queues(tiles.layers.source, rng), rng)
        no_seed_objects = np.full(packed.canvas[-1] + 1, -1)
        tiled = Candidates.from_layers(sources, no_seed_objects, TILES, packed)
        composed = Candidates.from_batches([composed, tiled])

    composed, shard_indices = _sort_for_rendering(composed, shards)
    layers, projections = composed.layers, composed.projections
    plan = Plan(
        root=dataset.root,
        source_paths=dataset.images.path,
        source_sizes=dataset.images.size,
        source_max_scales=_compute_max_scales(layers, len(dataset.images)),
        recipe=recipe,
        canvases=_build_canvases(sources, parameters, composed, shard_indices),
        layers=layers,
    )
    return PlanningResult(plan, sources, selected, projections[projections.labelled], state.eligible_counts)


def _find_eligible_objects(sources: SourceIndex, source_images: Array, method: str) -> Array:
    """Return a mask of the objects that `method` may use as seed objects."""
    is_eligible = source_images[sources.objects.image] & ~sources.objects.crowd & ~sources.objects.ignore
    if method == "paste":
        is_eligible = CutoutIndex.from_sources(sources, is_eligible).is_eligible
        if sources.dataset.task == "obb" or not is_eligible.any():
            raise UsageError(
                "method `paste` cuts objects out along their polygons, and this dataset has none: "
                "a pasted box would include its background. Use --method tiles."
            )
    if method in ("image", "duplicate"):
        return is_eligible & ~sources.has_excluded_object[sources.objects.image]
    return is_eligible & ~sources.is_excluded


def _sort_for_rendering(composed: Candidates, shards: Shards) -> tuple[Candidates, Array]:
    """Sort canvases by shard, then by the mean order of their sources. Also return their shard indices."""
    layers = composed.layers
    first_layers = np.searchsorted(layers.canvas, np.arange(len(composed)))
    shard_indices = shards.shard_indices[layers.source[first_layers]]
    mean_order = np.bincount(layers.canvas, shards.source_order[layers.source]) / np.bincount(layers.canvas)
    order = np.lexsort((mean_order, shard_indices))
    return composed.take_rows(order), shard_indices[order]


def _compute_max_scales(layers: Layers, image_count: int) -> Array:
    """Return the largest scale at which any layer shows each source image, or 0 for an unused image."""
    layer_scales = np.hypot(layers.matrix[:, 0, :2], layers.matrix[:, 1, :2]).max(axis=1)
    max_scales = np.zeros(image_count)
    np.maximum.at(max_scales, layers.source, layer_scales)
    return max_scales


def _build_canvases(
    sources: SourceIndex, parameters: ParameterSampler, composed: Candidates, shard_indices: Array
) -> Canvases:
    """Build the canvas table, sampling each canvas's photometric parameters."""
    layers, kind = composed.layers, composed.kind
    first_layers = np.searchsorted(layers.canvas, np.arange(len(kind)))

    def sample_step(step: str, identity: float = 0) -> Array:
        """Sample one value of `step` per canvas. Duplicates get `identity`."""
        values = parameters.sample_values(step, layers.source, first_layers)
        return np.where(kind != DUPLICATE, values, identity)

    window_sizes = compute_box_sizes(layers.window[first_layers])
    return Canvases(
        kind=kind,
        size=np.where(kind[:, None] == TILES, sources.tile_canvas_size, window_sizes),
        shard=shard_indices,
        blur=sample_step("blur"),
        noise=sample_step("noise"),
        brightness=sample_step("brightness"),
        contrast=sample_step("contrast", identity=1),
        seed=parameters.rng.integers(1 << 31, size=len(kind)),
    )
