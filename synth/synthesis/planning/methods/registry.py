"""The proposal function of each synthesis method. `selection.METHODS` maps method names to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from synth.core.parallel import map_parallel
from synth.core.table import Array, split_batches
from synth.geometry.boxes import compute_box_sizes
from synth.synthesis.plan import DUPLICATE, IMAGE, PASTE, TILES
from synth.synthesis.planning.candidates import Candidates
from synth.synthesis.planning.methods import whole_images
from synth.synthesis.planning.methods.paste import PasteSampler
from synth.synthesis.planning.methods.sampling import CandidateSampler
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.shards import Shards
from synth.synthesis.planning.sources import SourceIndex
from synth.synthesis.planning.state import MIN_DEFICIT_RATIO, SelectionState

# Every added image takes training steps from the other classes, and tiles need far fewer images. So `auto`
# proposes a whole image only where the window would cover more than this fraction of it.
_LARGE_WINDOW_THRESHOLD = 0.5
_OVERLAY_BATCH_SIZE = 800  # projections per parallel task


@dataclass(frozen=True)
class Proposer:
    """Proposes candidates for seed objects, which are passed as (n,) rows of the dataset's objects."""

    sources: SourceIndex
    parameters: ParameterSampler
    state: SelectionState
    shards: Shards  # used only by `paste`, whose canvases are composed before selection
    sampler: CandidateSampler
    workers: int

    def propose_duplicates(self, seed_objects: Array) -> Candidates:
        """Propose unchanged copies of the images that contain `seed_objects`."""
        seed_objects = whole_images.deduplicate_by_image(self.sources, seed_objects)
        layers = whole_images.build_identity_layers(self.sources, self.sources.objects.image[seed_objects])
        return Candidates.from_layers(self.sources, seed_objects, DUPLICATE, layers)

    def propose_images(self, seed_objects: Array) -> Candidates:
        """Propose randomly transformed copies of the images that contain `seed_objects`."""
        seed_objects = whole_images.deduplicate_by_image(self.sources, seed_objects)
        return self.sampler.sample_candidates(IMAGE, seed_objects)

    def propose_tiles(self, seed_objects: Array) -> Candidates:
        """Propose one window around each seed object."""
        return self.sampler.sample_candidates(TILES, seed_objects)

    @cached_property
    def _paste_sampler(self) -> PasteSampler:
        """The sampler of paste canvases, which only the first round of `paste` creates."""
        return PasteSampler(self.sources, self.parameters, self.state, self.shards)

    def propose_pastes(self, seed_objects: Array) -> Candidates:
        """Propose backgrounds with `seed_objects` pasted on them. Visibilities are approximate."""
        first_seeds, layers = self._paste_sampler.sample_layers(seed_objects)
        return Candidates.from_layers(self.sources, first_seeds, PASTE, layers, approximate=True)

    def compute_exact_occlusion(self, candidates: Candidates) -> Candidates:
        """Return the paste `candidates` with exact visibilities, computed by polygon overlays."""

        def project_batch(batch: slice) -> Candidates:
            """Project one slice of the candidates exactly."""
            rows = np.arange(len(candidates))[batch]
            layers = candidates.layers.select_canvases(rows)
            return Candidates.from_layers(self.sources, candidates.seed_object[rows], PASTE, layers)

        projection_counts = np.bincount(candidates.candidate_indices, minlength=len(candidates))
        slices = split_batches(projection_counts, _OVERLAY_BATCH_SIZE)
        return Candidates.from_batches(map_parallel(project_batch, slices, self.workers))

    def propose_auto(self, seed_objects: Array) -> Candidates:
        """Propose tiles, plus whole images for large objects whose images contain only scarce classes."""
        objects = self.sources.objects
        sizes = self.sources.sizes[objects.image[seed_objects]]
        margins = sum(self.sources.recipe.context) * sizes.max(axis=1, keepdims=True)
        window_sizes = np.minimum(compute_box_sizes(objects.box[seed_objects]) + margins, sizes)
        large_seeds = seed_objects[(window_sizes / sizes).prod(axis=1) > _LARGE_WINDOW_THRESHOLD]
        rows, cooccurring_objects = self.sources.list_objects(objects.image[large_seeds])
        relative_deficits = self.state.compute_relative_deficits(cooccurring_objects, large_seeds[rows])
        is_suitable = np.bincount(rows, relative_deficits < MIN_DEFICIT_RATIO, len(large_seeds)) == 0
        is_suitable &= ~self.sources.has_excluded_object[objects.image[large_seeds]]
        images = self.propose_images(large_seeds[is_suitable])
        return Candidates.from_batches([images, self.propose_tiles(seed_objects)])
