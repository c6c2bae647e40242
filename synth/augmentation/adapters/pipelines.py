"""Split a recipe's third-party steps into geometry for the planner and pixel steps for the renderer."""

from collections.abc import Mapping
from copy import deepcopy
from threading import local
from typing import Any

import cv2

from synth.augmentation.adapters.albumentations_steps import AlbumentationsAdapter
from synth.augmentation.adapters.base import LibraryAdapter
from synth.augmentation.adapters.imgaug_steps import ImgaugAdapter
from synth.augmentation.transforms import Compose
from synth.core.table import Array

_ADAPTERS: dict[str, type[LibraryAdapter]] = {
    "albumentations": AlbumentationsAdapter,
    "imgaug": ImgaugAdapter,
}


class Pipelines:
    """The built third-party steps of one recipe. `geometry` composes all of their geometric steps."""

    def __init__(self, steps_by_library: Mapping[str, list[Any]], *, validate: bool = False) -> None:
        """Build each library's steps. With `validate`, run each pixel step once on a test image."""
        transforms = []
        self._pixel_steps = []
        for library_name, entries in steps_by_library.items():
            adapter = _ADAPTERS[library_name]()
            transform, pixel_step = adapter.build_pipeline(entries, validate=validate)
            if transform:
                transforms.append(transform)
            if pixel_step is not None:
                self._pixel_steps.append((adapter, pixel_step))
        self.geometry = Compose(tuple(transforms))
        self.has_pixel_steps = bool(self._pixel_steps)
        self._thread_local = local()

    def apply_pixel_steps(self, bgr: Array, seed: int) -> Array:
        """Apply the pixel steps to an (h, w, 3) uint8 BGR image in place, and return it.

        The result depends only on `bgr` and `seed`, in any thread or process.
        """
        if not self._pixel_steps:
            return bgr
        if not hasattr(self._thread_local, "steps"):  # Steps store their random state, so copy per thread.
            self._thread_local.steps = [(adapter, deepcopy(step)) for adapter, step in self._pixel_steps]
        rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        for adapter, step in self._thread_local.steps:
            with adapter.wrap_step_errors(f"steps, on an image of {bgr.shape[1]}×{bgr.shape[0]}"):
                rgb = adapter.apply_step(step, rgb, seed)
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, dst=bgr)
