"""Random affine transforms that represent the geometric steps of Albumentations and imgaug.

The transforms sample matrices for a batch of images and never touch pixels. The origin is the image
centre, and y points down.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator

from synth.core.table import Array


@dataclass(frozen=True)
class UniformMixture:
    """An equally weighted mixture of uniform distributions, one per `(low, high)` in `ranges`."""

    ranges: tuple[tuple[float, float], ...]

    @classmethod
    def from_range(cls, low: float, high: float) -> Self:
        """Return the uniform distribution between `low` and `high`."""
        return cls(((low, high),))

    @classmethod
    def from_values(cls, *values: float) -> Self:
        """Return the discrete uniform distribution over `values`."""
        return cls(tuple((value, value) for value in values))

    @property
    def bounds(self) -> tuple[float, float]:
        """The minimum and maximum of the distribution."""
        return float(np.min(self.ranges)), float(np.max(self.ranges))

    def negate_values(self) -> "UniformMixture":
        """Return the distribution of the negated values."""
        return UniformMixture(tuple((-low, -high) for low, high in self.ranges))

    def sample_values(self, count: int, rng: Generator) -> Array:
        """Return `count` independent floats from the mixture, with shape (count,).

        Each picks one of `ranges` with equal probability, whatever its width, then a uniform value within it.
        """
        range_indices = rng.integers(len(self.ranges), size=count)
        low, high = np.array(self.ranges)[range_indices].T
        return low + rng.random(count) * (high - low)


ALWAYS_ZERO = UniformMixture.from_values(0)


@dataclass(frozen=True)
class AffineBatch:
    """The accumulated transform of each of n images. Transforms update the arrays in place."""

    matrices: Array  # (n, 2, 3), about the image centre
    sizes: Array  # (n, 2) output width and height in pixels; a 90-degree rotation swaps them
    excluded: Mapping[str, Array]  # by recipe key, an (n,) mask of the images that its transforms skip
    rng: Generator

    def apply_linear_map(self, rows: Array, *coefficients: Array | float) -> None:
        """Left-multiply the matrices at `rows` by 2×2 matrices of four row-major `coefficients`.

        Each coefficient is a scalar or has shape (len(rows),).
        """
        linear = np.stack(np.broadcast_arrays(*coefficients), axis=-1).reshape(-1, 2, 2)
        self.matrices[rows] = linear @ self.matrices[rows]


class GeometricTransform:
    """The base class of random affine transforms."""

    recipe_keys: ClassVar[tuple[str, ...]]  # the recipe keys whose per-class overrides disable this transform

    @property
    def preserves_right_angles(self) -> bool:
        """Whether every rectangle stays a rectangle, as oriented boxes require."""
        return True

    def get_parameter_bounds(self, recipe_key: str) -> tuple[float, float] | None:
        """Return the parameter bounds in the units of `recipe_key`, or None if they are not comparable."""
        return None

    def iterate_leaves(self, probability: float = 1.0) -> Iterator[tuple["GeometricTransform", float]]:
        """Yield each non-composite transform with its chance of being applied, times `probability`."""
        yield self, probability

    def apply_to_batch(self, batch: AffineBatch, rows: Array) -> None:
        """Apply the transform to the images at indices `rows`, skipping those that `batch` excludes."""
        for recipe_key in self.recipe_keys:
            rows = rows[~batch.excluded[recipe_key][rows]]
        self._update_rows(batch, rows)

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Sample parameters for the images at indices `rows`, and update their entries in `batch`."""
        raise NotImplementedError


class Flip(GeometricTransform):
    """The base class of reflections, which have a constant matrix."""

    coefficients: ClassVar[tuple[float, ...]]

    def get_parameter_bounds(self, recipe_key: str) -> tuple[float, float] | None:
        """Return (1, 1) if this is exactly the flip that `recipe_key` names, and otherwise None."""
        return (1, 1) if self.recipe_keys == (recipe_key,) else None

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Reflect the images at `rows`."""
        batch.apply_linear_map(rows, *self.coefficients)


class HorizontalFlip(Flip):
    """A reflection that swaps left and right."""

    recipe_keys = ("horizontal_flip",)
    coefficients = (-1, 0, 0, 1)


class VerticalFlip(Flip):
    """A reflection that swaps top and bottom."""

    recipe_keys = ("vertical_flip",)
    coefficients = (1, 0, 0, -1)


class Transpose(Flip):
    """A reflection that swaps the x and y axes."""

    recipe_keys = ("horizontal_flip", "vertical_flip", "rotation")
    coefficients = (0, 1, 1, 0)

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Transpose the images at `rows`, and swap their width and height."""
        super()._update_rows(batch, rows)
        batch.sizes[rows] = batch.sizes[rows, ::-1]


@dataclass(frozen=True)
class Rotate(GeometricTransform):
    """An anticlockwise rotation by a random angle."""

    degrees: UniformMixture
    recipe_keys = ("rotation",)

    def get_parameter_bounds(self, recipe_key: str) -> tuple[float, float]:
        """Return the minimum and maximum angle in degrees, for any `recipe_key`."""
        return self.degrees.bounds

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Rotate each image at `rows` by a sampled angle."""
        angle = np.radians(self.degrees.sample_values(len(rows), batch.rng))
        batch.apply_linear_map(rows, np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle))


@dataclass(frozen=True)
class Rotate90(GeometricTransform):
    """An anticlockwise rotation by a random multiple of 90 degrees.

    An odd multiple swaps the output width and height or, with `keep_size`, stretches the image to fit them.
    """

    multiples: UniformMixture
    keep_size: bool = False
    recipe_keys = ("rotation",)

    @property
    def preserves_right_angles(self) -> bool:
        """Whether the rotated image is left unstretched."""
        return not self.keep_size

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Rotate each image at `rows` by a sampled multiple of 90 degrees."""
        multiples = self.multiples.sample_values(len(rows), batch.rng).astype(np.int64) % 4
        cos, sin = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, multiples]
        batch.apply_linear_map(rows, cos, sin, -sin, cos)
        odd_rows = rows[multiples % 2 == 1]
        if self.keep_size:
            aspect_ratio = batch.sizes[odd_rows, 0] / batch.sizes[odd_rows, 1]
            batch.apply_linear_map(odd_rows, aspect_ratio, 0, 0, 1 / aspect_ratio)
        else:
            batch.sizes[odd_rows] = batch.sizes[odd_rows, ::-1]


@dataclass(frozen=True)
class _PerAxisTransform(GeometricTransform):
    """The base class of transforms with one random parameter per axis."""

    x: UniformMixture
    y: UniformMixture | None = None  # None reuses the value sampled for x.

    @property
    def bounds(self) -> tuple[float, float]:
        """The minimum and maximum parameter over both axes."""
        return UniformMixture(self.x.ranges + (self.y or self.x).ranges).bounds

    def _sample_parameters(self, count: int, rng: Generator) -> tuple[Array, Array]:
        """Return samples of the x and y parameters, each of shape (count,)."""
        x = self.x.sample_values(count, rng)
        y = self.y.sample_values(count, rng) if self.y else x
        return x, y


@dataclass(frozen=True)
class Scale(_PerAxisTransform):
    """A scaling by a random factor per axis."""

    recipe_keys = ("scale",)

    def __post_init__(self) -> None:
        """Raise `ValueError` for a factor outside [0.1, 10]. A negative one would bypass the flip rules."""
        if not 0.1 <= self.bounds[0] <= self.bounds[1] <= 10:
            raise ValueError(f"the scale must be within 0.1 and 10, not {self.bounds}")

    @property
    def preserves_right_angles(self) -> bool:
        """Whether both axes always have the same factor."""
        return self.y is None or self.bounds[0] == self.bounds[1]

    def get_parameter_bounds(self, recipe_key: str) -> tuple[float, float]:
        """Return the minimum and maximum scale factor over both axes, for any `recipe_key`."""
        return self.bounds

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Scale each image at `rows` by sampled factors."""
        scale_x, scale_y = self._sample_parameters(len(rows), batch.rng)
        batch.apply_linear_map(rows, scale_x, 0, 0, scale_y)


@dataclass(frozen=True)
class Shear(_PerAxisTransform):
    """A shear by a random angle per axis, in degrees.

    Albumentations shears both axes in one matrix (`simultaneous`). imgaug shears y, with the opposite
    sign, and then x.
    """

    simultaneous: bool = True
    recipe_keys = ("rotation",)

    def __post_init__(self) -> None:
        """Raise `ValueError` for an angle of 45 degrees or more, at which the matrix can be singular."""
        if not -45 < self.bounds[0] <= self.bounds[1] < 45:
            raise ValueError(f"the shear must be under 45 degrees in magnitude, not {self.bounds}")

    @property
    def preserves_right_angles(self) -> bool:
        """Whether both angles are always zero."""
        return self.bounds == (0, 0)

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Shear each image at `rows` by sampled angles."""
        shear_x, shear_y = np.tan(np.radians(self._sample_parameters(len(rows), batch.rng)))
        if self.simultaneous:
            batch.apply_linear_map(rows, 1, -shear_x, -shear_y, 1)
        else:
            batch.apply_linear_map(rows, 1 - shear_x * shear_y, -shear_x, shear_y, 1)


@dataclass(frozen=True)
class Translate(_PerAxisTransform):
    """A translation by a random offset per axis, in source pixels or as a fraction of the image size."""

    in_pixels: bool = False
    recipe_keys = ("translation",)

    def __post_init__(self) -> None:
        """Raise `ValueError` for a fractional offset outside [-1, 1]. Pixel offsets have no limit."""
        if not self.in_pixels and not -1 <= self.bounds[0] <= self.bounds[1] <= 1:
            raise ValueError(
                f"the translation must be a fraction of the image size within -1 and 1, not {self.bounds}"
            )

    def get_parameter_bounds(self, recipe_key: str) -> tuple[float, float] | None:
        """Return the minimum and maximum fractional offset, or None for an offset in pixels."""
        return None if self.in_pixels else self.bounds

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """Translate each image at `rows` by a sampled offset."""
        offsets = np.column_stack(self._sample_parameters(len(rows), batch.rng))
        batch.matrices[rows, :, 2] += offsets * (1 if self.in_pixels else batch.sizes[rows])


@dataclass(frozen=True)
class Compose(GeometricTransform):
    """A composition of child transforms, applied with probability `p`.

    By default it applies every child in order. With `weights` it selects one child. With `counts` it
    samples one count and selects that many children.
    """

    children: tuple[GeometricTransform, ...] = ()
    p: float = 1.0
    weights: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    with_replacement: bool = False
    random_order: bool = False
    step_name: str = ""  # the library's class name, for error messages
    recipe_keys = ()

    def iterate_leaves(self, probability: float = 1.0) -> Iterator[tuple[GeometricTransform, float]]:
        """Yield each non-composite descendant with its chance of being applied, times `probability`."""
        for index, child in enumerate(self.children):
            if self.weights:
                selection_probability = self.weights[index]
            elif self.counts:
                selection_probability = min(float(np.mean(self.counts)) / len(self.children), 1)
            else:
                selection_probability = 1
            yield from child.iterate_leaves(probability * self.p * selection_probability)

    def sample_batch(self, sizes: Array, excluded: Mapping[str, Array], rng: Generator) -> AffineBatch:
        """Sample an affine transform for each of n images.

        `sizes` is (n, 2) width and height in pixels. `excluded` maps each recipe key to an (n,) mask of
        the images that transforms of that key must skip.
        """
        identity_matrices = np.tile(np.eye(2, 3), (len(sizes), 1, 1))
        batch = AffineBatch(identity_matrices, sizes.copy(), excluded, rng)
        self.apply_to_batch(batch, np.arange(len(sizes)))
        return batch

    def find_distorting_steps(self) -> Iterator[str]:
        """Yield the name of each step that shears or scales the axes unequally."""
        for child in self.children:
            if isinstance(child, Compose):
                yield from child.find_distorting_steps()
            elif not child.preserves_right_angles:
                yield self.step_name

    def _update_rows(self, batch: AffineBatch, rows: Array) -> None:
        """With probability `p` for each image at `rows`, select children and apply them in order."""
        rows = rows[batch.rng.random(len(rows)) < self.p]
        for child_indices in self._sample_child_indices(len(rows), batch.rng).T:
            for index in np.unique(child_indices[child_indices >= 0]):
                self.children[index].apply_to_batch(batch, rows[child_indices == index])

    def _sample_child_indices(self, image_count: int, rng: Generator) -> Array:
        """Return each image's child indices in application order, shape (image_count, k), padded with -1."""
        child_count = len(self.children)
        if self.weights:
            return rng.choice(child_count, (image_count, 1), p=self.weights)
        indices = np.tile(np.arange(child_count), (image_count, 1))
        if not child_count or not (self.counts or self.random_order):
            return indices
        counts = self.counts or (child_count,)
        if self.with_replacement:
            indices = rng.integers(child_count, size=(image_count, max(counts)))
        else:
            indices = rng.permuted(indices, axis=1)
        indices[np.arange(indices.shape[1]) >= rng.choice(counts, (image_count, 1))] = -1
        return indices if self.random_order else np.sort(indices, axis=1)
