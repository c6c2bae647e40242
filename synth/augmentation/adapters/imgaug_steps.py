"""The adapter for imgaug 0.4.0."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from synth.augmentation import transforms
from synth.augmentation.adapters.base import (
    DROPOUT_REASON,
    EXTERNAL_INPUT_REASON,
    GEOMETRIC_CHILD_ERROR,
    NON_AFFINE_REASON,
    LibraryAdapter,
)
from synth.augmentation.adapters.imgaug_compat import apply_autocontrast, import_imgaug
from synth.augmentation.transforms import ALWAYS_ZERO, Compose, GeometricTransform, UniformMixture
from synth.core.table import Array

_AFFINE_STEPS = {"Affine", "Rotate", "ScaleX", "ScaleY", "ShearX", "ShearY", "TranslateX", "TranslateY"}
_FLIPS = {"Fliplr": transforms.HorizontalFlip(), "Flipud": transforms.VerticalFlip()}
_ALIASES = {"HorizontalFlip": "Fliplr", "VerticalFlip": "Flipud"}
_GEOMETRIC_STEPS = {*_AFFINE_STEPS, *_FLIPS, *_ALIASES, "Rot90"}
_IDENTITY_STEPS = {"Identity", "Noop"}
_CONTAINERS = {"Sequential", "SomeOf", "OneOf", "Sometimes"}
_PIXEL_MODULES = {
    "arithmetic", "artistic", "blend", "blur", "color", "contrast", "convolutional",
    "edges", "pillike", "pooling", "segmentation", "weather",
}  # fmt: skip
_EXTERNAL_INPUT_STEPS = {
    "Lambda", "AssertLambda", "AssertShape", "SaveDebugImageEveryNBatches", "BlendAlphaMask", "Voronoi",
    "BlendAlphaBoundingBoxes", "BlendAlphaSegMapClassIds", "ClipCBAsToImagePlanes",
    "RemoveCBAsByOutOfImageFraction",
}  # fmt: skip
_SEED_ARGUMENTS = ("seed", "random_state", "deterministic")  # Rejected, since synth seeds every step.


class ImgaugAdapter(LibraryAdapter):
    """Builds and runs a recipe's `imgaug` steps."""

    name = "imgaug"
    child_arguments = ("children", "then_list", "else_list", "foreground", "background")

    def __init__(self) -> None:
        """Import imgaug and collect its augmenter classes."""
        imgaug = import_imgaug()
        augmenters = imgaug.augmenters
        self._rng_class = imgaug.random.RNG
        attributes = {
            **vars(augmenters),
            **{f"pillike.{name}": value for name, value in vars(augmenters.pillike).items()},
            **{alias: getattr(augmenters, name) for alias, name in _ALIASES.items()},
        }
        self.classes = {
            name: value
            for name, value in attributes.items()
            if isinstance(value, type) and issubclass(value, augmenters.Augmenter)
            if name != "Augmenter" and "_" not in name
        }

    def get_rejection_reason(self, name: str) -> str | None:
        """Return why the augmenter `name` is unsupported as a step, or None if it is supported."""
        if name in _EXTERNAL_INPUT_STEPS:
            return EXTERNAL_INPUT_REASON
        if any(keyword in name for keyword in ("Dropout", "Cutout", "Coarse")):
            return DROPOUT_REASON
        if name in {*_GEOMETRIC_STEPS, *_IDENTITY_STEPS, *_CONTAINERS, "WithChannels", "ChannelShuffle"}:
            return None
        module_name = self.classes[name].__module__.rpartition(".")[2]
        return None if module_name in _PIXEL_MODULES and name != "pillike.Affine" else NON_AFFINE_REASON

    def get_argument_names(self, step_class: type) -> list[str]:
        """Return the constructor arguments of `step_class`, except those that set a seed."""
        return [name for name in super().get_argument_names(step_class) if name not in _SEED_ARGUMENTS]

    def create_step(self, step_class: type, arguments: dict[str, Any]) -> Any:
        """Instantiate `step_class`, passing two-element lists as ranges."""
        converted_arguments = {
            key: value if key in self.child_arguments else _convert_pairs_to_tuples(value)
            for key, value in arguments.items()
        }
        step = step_class(**converted_arguments)
        if step_class is self.classes["pillike.Autocontrast"]:
            step.func = apply_autocontrast
        return step

    def create_sequence(self, steps: list[Any]) -> Any:
        """Return a `Sequential` that runs `steps` in order."""
        return self.classes["Sequential"](steps)

    def extract_geometry(self, step: Any) -> tuple[Compose | None, bool]:
        """Remove and return the geometry of `step`, with whether it still changes pixel values."""
        name = type(step).__name__
        if name in _FLIPS:
            return Compose((_FLIPS[name],), p=_get_probability(step.p)), False
        if name == "Rot90":
            clockwise_multiples = UniformMixture.from_values(*_list_integer_values(step.k))
            rotation = transforms.Rotate90(clockwise_multiples.negate_values(), keep_size=step.keep_size)
            return Compose((rotation,), step_name=name), False
        if name in _AFFINE_STEPS:
            return Compose(_convert_affine_step(step), step_name=name), False
        if name in _CONTAINERS:
            return self._extract_container_geometry(step, name)
        for child_steps in step.get_children_lists():
            child_transforms, _ = self.extract_sequence_geometry(child_steps)
            if child_transforms:
                raise ValueError(GEOMETRIC_CHILD_ERROR)
        return None, name not in _IDENTITY_STEPS

    def run_step(self, step: Any, rgb: Array, seed: int) -> Array:
        """Seed `step` and its descendants, and run it on an (h, w, 3) uint8 image."""
        # imgaug's `seed_` skips the child lists themselves, some of which sample an order or a subset.
        rng = self._rng_class(seed)
        for augmenter in _walk_augmenters(step):
            augmenter.random_state = rng
        return step.augment_image(rgb)

    def _extract_container_geometry(self, step: Any, name: str) -> tuple[Compose | None, bool]:
        """Remove and return the geometry of a container such as `OneOf`, with whether pixel steps remain."""
        if name == "Sometimes":
            branches = [branch or self.create_sequence([]) for branch in (step.then_list, step.else_list)]
            extract = self.extract_choice_geometry if all(branches) else self.extract_sequence_geometry
            children, has_pixel_steps = extract(branches)
            probability = _get_probability(step.p)
            group = Compose(children, weights=(probability, 1 - probability))
        else:
            runs_all_children = name == "Sequential" or step.n is None
            counts = () if runs_all_children else _list_child_counts(step)
            extract = self.extract_sequence_geometry if runs_all_children else self.extract_choice_geometry
            children, has_pixel_steps = extract(step)
            group = Compose(children, counts=counts, random_order=step.random_order)
        return group if children else None, has_pixel_steps


def _walk_augmenters(step: Any) -> Iterator[Any]:
    """Yield `step` and all of its descendants, including child lists, which are augmenters too."""
    yield step
    for child_list in step.get_children_lists():
        for child in child_list if child_list is step else [child_list]:
            yield from _walk_augmenters(child)


def _convert_pairs_to_tuples(value: Any) -> Any:
    """Recursively convert two-element lists without strings to tuples.

    imgaug interprets a tuple as a range and a list as choices, but YAML has only lists.
    """
    if isinstance(value, dict):
        return {key: _convert_pairs_to_tuples(item) for key, item in value.items()}
    is_pair = isinstance(value, list) and len(value) == 2 and not any(isinstance(item, str) for item in value)
    return tuple(map(_convert_pairs_to_tuples, value)) if is_pair else value


def _convert_parameter(parameter: Any) -> UniformMixture:
    """Return the distribution of an imgaug `Deterministic`, `Uniform` or `Choice` parameter."""
    if hasattr(parameter, "value"):
        return UniformMixture.from_values(parameter.value)
    if hasattr(parameter, "b"):
        return UniformMixture.from_range(parameter.a.value, parameter.b.value)
    return UniformMixture.from_values(*parameter.a)


def _list_integer_values(parameter: Any) -> list[int]:
    """Return every integer that a discrete imgaug parameter can sample."""
    ranges = _convert_parameter(parameter).ranges
    return [value for bounds in ranges for value in range(int(min(bounds)), int(max(bounds)) + 1)]


def _get_probability(parameter: Any) -> float:
    """Return the mean of an imgaug probability parameter."""
    distribution = _convert_parameter(getattr(parameter, "p", parameter))
    return float(np.mean(distribution.ranges))


def _list_child_counts(step: Any) -> tuple[int, ...]:
    """Return the possible numbers of children that a `SomeOf` step selects."""
    if isinstance(step.n, int):
        return (step.n,)
    if isinstance(step.n, tuple):  # (minimum, None) has no upper bound.
        return tuple(range(step.n[0], len(step) + 1))
    return tuple(_list_integer_values(step.n))


def _convert_affine_step(step: Any) -> tuple[GeometricTransform, ...]:
    """Return the transforms equivalent to an `Affine` augmenter or one of its subclasses, in order.

    Raise `ValueError` for `fit_output`, which changes the image size.
    """
    if step.fit_output:
        raise ValueError("fit_output must be false, because it changes the image size")
    scale_parameters = step.scale if isinstance(step.scale, tuple) else [step.scale]
    scale = transforms.Scale(*map(_convert_parameter, scale_parameters))
    scale_and_shear: tuple[GeometricTransform, ...]
    if isinstance(step.shear, tuple):
        shear_x, shear_y = map(_convert_parameter, step.shear)
        scale_and_shear = (
            transforms.Shear(ALWAYS_ZERO, shear_y, simultaneous=False),
            scale,
            transforms.Shear(shear_x, ALWAYS_ZERO, simultaneous=False),
        )
    else:
        # A constant shears only x; a range shears both axes by the same sampled angle.
        y_angle = ALWAYS_ZERO if hasattr(step.shear, "value") else None
        shear = transforms.Shear(_convert_parameter(step.shear), y_angle, simultaneous=False)
        scale_and_shear = (scale, shear)
    offset_x, offset_y, unit = step.translate
    translation = transforms.Translate(
        _convert_parameter(offset_x),
        None if offset_y is None else _convert_parameter(offset_y),
        in_pixels=unit == "px",
    )
    rotation = transforms.Rotate(_convert_parameter(step.rotate).negate_values())  # imgaug rotates clockwise.
    return *scale_and_shear, rotation, translation
