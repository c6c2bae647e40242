"""A balanced train split whose synthetic images are rendered on demand, without files."""

from typing import Any, Literal, get_type_hints

import cv2
import numpy as np

from synth.balancing.balancer import plan_balancing
from synth.balancing.config import BalanceConfig
from synth.balancing.summary import summarize_classes
from synth.balancing.targets import Target
from synth.core.arguments import validate_arguments, validate_types
from synth.core.dataset import SPLITS, Objects
from synth.core.errors import UsageError, format_unknown_name
from synth.core.options import DatasetLike, SplitOptions
from synth.core.table import Array, compute_offsets
from synth.datasets.loading import load_and_split
from synth.imaging.codec import read_image
from synth.pytorch.samples import OriginalDataset, Sample, build_sample, import_torch
from synth.synthesis.plan import DUPLICATE
from synth.synthesis.planning.labels import build_labels
from synth.synthesis.planning.planner import PlanningResult
from synth.synthesis.rendering.canvas import CanvasRenderer

_MAX_CACHED_PIXELS = 100_000_000  # per process; decoded sources take 3 bytes per pixel


class SyntheticDataset:
    """A map-style dataset of the original train images, followed by those that `balance` would add.

    A sample is `(image, target)`, as torchvision's detection models expect. Epoch 0 has the labels that
    `synth.balance` writes with the same arguments.

    Attributes:
        names: The class names. `names[i]` has the label `i + 1`, because 0 is the background.
        classes: Each class's counts and status in epoch 0, as in the result of `synth.balance`.
    """

    @validate_arguments
    def __init__(
        self,
        dataset: DatasetLike = ".",
        *,
        target: Target = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        """Read and split `dataset`, and plan epoch 0.

        Args:
            options: The reading, splitting and planning keywords of `synth.balance`, such as `method`.
        """
        planning_names = BalanceConfig.get_defaults().keys()
        known_names = [*planning_names, *SplitOptions.__annotations__]
        for name in options.keys() - known_names:
            raise UsageError(format_unknown_name("option", name, known_names))
        validate_types(
            "SyntheticDataset", options, get_type_hints(BalanceConfig) | get_type_hints(SplitOptions)
        )
        # In shared memory, so that `set_epoch` reaches persistent DataLoader workers.
        self._epoch = import_torch().tensor(0).share_memory_()
        planning_options = {name: options.pop(name) for name in planning_names if name in options}
        config = BalanceConfig(target=target, seed=seed, **planning_options)
        split_options: Any = options
        self._balance_plan = plan_balancing(load_and_split(dataset, split_options, seed=seed), config)
        self._originals = self.get_originals("train")
        self._planned_epoch = 0
        self._planning_result = self._balance_plan.planning_result
        self._renderer: _EpochRenderer | None = None
        self.names = self._balance_plan.dataset.names
        self.classes = summarize_classes(self._balance_plan)

    @validate_arguments
    def get_originals(self, split: Literal["train", "val", "test"]) -> OriginalDataset:
        """Return the unaugmented images of `split`, as a dataset with samples of the same form."""
        if split not in SPLITS:
            raise UsageError(format_unknown_name("split", split, SPLITS))
        dataset = self._balance_plan.kept_dataset
        return OriginalDataset(dataset.select_images(dataset.images.split == SPLITS.index(split)))

    @validate_arguments
    def set_epoch(self, epoch: int) -> None:
        """Draw the synthetic images of `epoch`. Call this before iterating over a DataLoader."""
        if epoch < 0:
            raise UsageError(f"epoch must be at least 0, not {epoch}")
        self._epoch.fill_(epoch)
        self._update_plan(workers=None)

    def __len__(self) -> int:
        """Return the number of samples. It is the same in every epoch, because samplers store it."""
        return len(self._originals) + len(self._balance_plan.planning_result.plan)

    def __getitem__(self, index: int) -> Sample:
        """Decode or render sample `index` of the current epoch."""
        index = range(len(self))[index]
        if import_torch().utils.data.get_worker_info():
            cv2.setNumThreads(0)  # OpenCV's threads would compete with the other workers.
        if index < len(self._originals):
            return self._originals[index]
        self._update_plan(workers=1)
        if self._renderer is None:
            self._renderer = _EpochRenderer(self._planning_result)
        # Epochs need slightly different canvas counts, so evenly spaced canvases are repeated or omitted.
        synthetic_count = len(self) - len(self._originals)
        canvas_index = (index - len(self._originals)) * len(self._planning_result.plan) // synthetic_count
        pixels, objects = self._renderer.render_canvas(canvas_index)
        return build_sample(pixels, objects, self._balance_plan.dataset.task, index)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the renderer's locks and decoded sources."""
        return {**self.__dict__, "_renderer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the state. A copy made outside multiprocessing needs shared memory of its own."""
        self.__dict__.update(state)
        if not self._epoch.is_shared():
            self._epoch.share_memory_()

    def _update_plan(self, workers: int | None) -> None:
        """Plan the current epoch on `workers` threads, unless this process has done so.

        Epoch 0, and an epoch whose draw is empty, use the initial plan.
        """
        epoch = int(self._epoch)
        if epoch == self._planned_epoch:
            return
        balance_plan = self._balance_plan
        planning_result = balance_plan.planning_result
        if epoch:
            seed = np.random.SeedSequence([balance_plan.config.seed, epoch]).generate_state(1).item()
            redrawn = balance_plan.plan_synthesis(balance_plan.config.with_seed(seed), workers=workers)
            # An unlucky draw for a small deficit can be empty, and the length must not change.
            planning_result = redrawn if len(redrawn.plan) else planning_result
        self._planning_result, self._planned_epoch, self._renderer = planning_result, epoch, None


class _EpochRenderer:
    """Renders the canvases of one plan in any order, with their labels."""

    def __init__(self, planning_result: PlanningResult) -> None:
        """Build the labels of all canvases."""
        plan = self._plan = planning_result.plan
        self._first_sources = plan.get_first_sources()
        self._labels = build_labels(planning_result.sources, plan.layers, planning_result.labelled)
        self._label_offsets = compute_offsets(self._labels.image, len(plan))
        self._renderer = CanvasRenderer(plan, _MAX_CACHED_PIXELS)

    def render_canvas(self, index: int) -> tuple[Array, Objects]:
        """Return the (height, width, 3) BGR pixels and the labels of canvas `index`."""
        plan = self._plan
        labels = self._labels[slice(*self._label_offsets[index : index + 2])]
        if plan.canvases.kind[index] == DUPLICATE:
            return read_image(plan.root / plan.source_paths[self._first_sources[index]]), labels
        return self._renderer.render_canvas(index), labels
