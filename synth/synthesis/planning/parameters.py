"""Samples a recipe's parameters, within the strictest limits of the classes in each source image.

Limits are stored as rows of (-low, high, probability), so that the element-wise minimum is the strictest.
"""

from copy import copy
from typing import TYPE_CHECKING, Self

import numpy as np

from synth.augmentation.recipe import STEP_NAMES, Recipe
from synth.augmentation.transforms import Compose
from synth.core.dataset import Dataset
from synth.core.errors import UsageError, format_unknown_name
from synth.core.mirroring import get_flippable_classes
from synth.core.table import Array

if TYPE_CHECKING:
    pass

_FLIP_STEPS = ("horizontal_flip", "vertical_flip")
_IDENTITY_VALUES = {"scale": 1.0, "contrast": 1.0}  # 0 for every other step


class ParameterSampler:
    """Samples geometric and photometric parameters for source images."""

    def __init__(self, dataset: Dataset, recipe: Recipe, mirror: bool, rng: np.random.Generator) -> None:
        for name in recipe.classes:
            if name not in dataset.names:
                raise UsageError(f"recipe: {format_unknown_name('class', name, dataset.names)}")
        self.rng = rng
        is_flippable = get_flippable_classes(dataset) & mirror
        self._image_sizes = dataset.images.size
        self._third_party_geometry = _get_third_party_geometry(dataset, recipe)
        self._limits: dict[str, Array] = {}  # per step, (images, 3)
        self._disabled: dict[str, Array] = {}  # per step, the images on which third-party transforms skip it
        for step in STEP_NAMES:
            class_limits = np.array([_get_limits(recipe, step, name) for name in dataset.names])
            class_limits = class_limits.reshape(-1, 3)
            is_allowed = is_flippable | (step not in _FLIP_STEPS)
            class_limits[:, 2] *= is_allowed
            self._limits[step] = _compute_image_limits(dataset, class_limits)
            if geometry := self._third_party_geometry:
                self._apply_class_overrides(dataset, recipe, geometry, step, class_limits.copy(), is_allowed)

    def copy_with_rng(self, rng: np.random.Generator) -> Self:
        """Return a shallow copy that samples from `rng`."""
        sampler = copy(self)
        sampler.rng = rng
        return sampler

    def _apply_class_overrides(
        self,
        dataset: Dataset,
        recipe: Recipe,
        geometry: "Compose",
        step: str,
        class_limits: Array,
        is_allowed: Array,
    ) -> None:
        """Replace third-party transforms of kind `step` by the built-in step where a class overrides it."""
        has_override = np.array([recipe.has_class_override(step, name) for name in dataset.names], bool)
        objects = dataset.objects
        disables_step = (has_override | ~is_allowed)[objects.cls]
        is_disabled = np.bincount(objects.image, disables_step, len(dataset.images)) > 0
        # The other classes in such an image still impose limits, which come from the third-party transforms.
        inherits = ~has_override & is_allowed
        for transform, probability in geometry.iterate_leaves():
            if step in transform.recipe_keys and (value_range := transform.get_parameter_bounds(step)):
                limits = (-value_range[0], value_range[1], probability)
                class_limits[inherits] = np.where(
                    class_limits[inherits, 2:] > 0, np.maximum(class_limits[inherits], limits), limits
                )
        self._disabled[step] = is_disabled
        image_limits = _compute_image_limits(dataset, class_limits)
        self._limits[step] = np.where(is_disabled[:, None], image_limits, self._limits[step])

    def sample_values(self, step: str, images: Array, group_starts: Array | None = None) -> Array:
        """Sample one value of `step` per image, or per run of `images` that begins at `group_starts`."""
        limits = self._limits[step][images]
        if group_starts is not None:
            limits = np.minimum.reduceat(limits, group_starts)
        low, high, probability = -limits[:, 0], limits[:, 1], limits[:, 2]
        is_applied = (self.rng.random(len(low)) < probability) & (low <= high)
        values = low + self.rng.random(len(low)) * (high - low)
        return np.where(is_applied, values, _IDENTITY_VALUES.get(step, 0.0))

    def sample_linear_transforms(self, images: Array, base_scales: Array) -> Array:
        """Sample (n, 2, 3) matrices with zero translation, each scaled by its entry in `base_scales`."""
        matrices, _ = self.sample_affine_transforms(images, base_scales)
        matrices[:, :, 2] = 0
        return matrices

    def sample_affine_transforms(self, images: Array, base_scales: Array) -> tuple[Array, Array]:
        """Sample (n, 2, 3) matrices about the origin, including the translations of third-party transforms.

        Also return a mask of the images whose width and height those transforms swap.
        """
        matrices = self._sample_builtin_transforms(images, base_scales)
        if not self._third_party_geometry:
            return matrices, np.zeros(len(images), bool)
        sizes = self._image_sizes[images]
        disabled = {step: mask[images] for step, mask in self._disabled.items()}
        affine_batch = self._third_party_geometry.sample_batch(sizes, disabled, self.rng)
        return matrices[:, :, :2] @ affine_batch.matrices, affine_batch.sizes[:, 0] != sizes[:, 0]

    def _sample_builtin_transforms(self, images: Array, base_scales: Array) -> Array:
        """Sample the recipe's rotation, scale and flips as (n, 2, 3) matrices."""
        angle = np.radians(self.sample_values("rotation", images))
        scale = self.sample_values("scale", images) * base_scales
        scale_x, scale_y = (scale * (1 - 2 * self.sample_values(flip, images)) for flip in _FLIP_STEPS)
        cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(len(images))
        entries = [cos * scale_x, sin * scale_y, zero, -sin * scale_x, cos * scale_y, zero]
        return np.stack(entries, 1).reshape(-1, 2, 3)


def _get_third_party_geometry(dataset: Dataset, recipe: Recipe) -> "Compose | None":
    """Return the recipe's Albumentations and imgaug geometric transforms, or None if it has none."""
    pipelines = recipe.build_pipelines()
    if not pipelines or not pipelines.geometry.children:
        return None
    if dataset.task == "obb" and (names := sorted(set(pipelines.geometry.find_distorting_steps()))):
        raise UsageError(
            f"recipe: {', '.join(names)} would shear or stretch oriented boxes, which must stay rectangles. "
            "Use no shear, and one scale for both axes: "
            "keep_ratio: true in Affine, keep_size: false in Rot90."
        )
    return pipelines.geometry


def _get_limits(recipe: Recipe, step: str, class_name: str) -> tuple[float, float, float]:
    """Return (-low, high, probability) of `step` for one class."""
    setting = recipe.get_step(step, class_name)
    return (-setting.range[0], setting.range[1], setting.p) if setting else (-1, 1, 0)


def _compute_image_limits(dataset: Dataset, class_limits: Array) -> Array:
    """Reduce (classes, 3) limits to (images, 3), taking the strictest over the classes in each image."""
    if len(class_limits) and (class_limits == class_limits[0]).all():
        return np.broadcast_to(class_limits[0], (len(dataset.images), 3))
    limits = np.full((len(dataset.images), 3), np.inf)
    np.minimum.at(limits, dataset.objects.image, class_limits[dataset.objects.cls])
    return np.where(np.isinf(limits), 0, limits)
