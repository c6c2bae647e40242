"""The adapter for Albumentations 2.0.8."""

import os
import random
from dataclasses import replace
from importlib import import_module, metadata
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
from synth.augmentation.transforms import Compose, GeometricTransform, UniformMixture
from synth.core.errors import MissingExtraError
from synth.core.table import Array

_SUPPORTED_VERSION = "2.0.8"
_RANDOM_ROTATE_90 = transforms.Rotate90(UniformMixture.from_values(0, 1, 2, 3))
_SQUARE_SYMMETRY = (Compose((transforms.HorizontalFlip(),), p=0.5), _RANDOM_ROTATE_90)
_PARAMETERLESS_TRANSFORMS: dict[str, tuple[GeometricTransform, ...]] = {
    "HorizontalFlip": (transforms.HorizontalFlip(),),
    "VerticalFlip": (transforms.VerticalFlip(),),
    "Transpose": (transforms.Transpose(),),
    "RandomRotate90": (_RANDOM_ROTATE_90,),
    "D4": _SQUARE_SYMMETRY,
    "SquareSymmetry": _SQUARE_SYMMETRY,
}
_GEOMETRIC_STEPS = {*_PARAMETERLESS_TRANSFORMS, "Rotate", "Affine", "ShiftScaleRotate", "NoOp"}
_BASE_CLASSES = {"BasicTransform", "DualTransform", "ImageOnlyTransform", "Transform3D", "BaseCompose"}
_REJECTION_REASONS = {
    **dict.fromkeys(
        ["Lambda", "FDA", "HistogramMatching", "PixelDistributionAdaptation", "TextImage", "OverlayElements"],
        EXTERNAL_INPUT_REASON,
    ),
    **dict.fromkeys(
        ["Normalize", "ToFloat", "FromFloat", "ToTensorV2", "ToTensor3D"],
        "synth writes 8-bit image files, and the trainer converts them itself",
    ),
    "Morphological": "it dilates or erodes objects without changing their labels",
}


class AlbumentationsAdapter(LibraryAdapter):
    """Builds and runs a recipe's `albumentations` steps."""

    name = "albumentations"
    child_arguments = ("transforms", "first", "second")

    def __init__(self) -> None:
        """Import Albumentations and collect its transform classes."""
        self._module = _import_albumentations()
        base_classes = (self._module.BasicTransform, self._module.BaseCompose)
        step_classes = {
            name: value
            for name, value in vars(self._module).items()
            if isinstance(value, type) and issubclass(value, base_classes) and name not in _BASE_CLASSES
        }
        # The tensor transforms exist only with torch. Placeholders give them their rejection reason anyway.
        self.classes = {**dict.fromkeys(_REJECTION_REASONS, object), **step_classes}

    def get_rejection_reason(self, name: str) -> str | None:
        """Return why the transform `name` is unsupported as a step, or None if it is supported."""
        if name in _REJECTION_REASONS:
            return _REJECTION_REASONS[name]
        if any(keyword in name for keyword in ("Dropout", "Masking", "Erasing")):
            return DROPOUT_REASON
        supported_bases = (self._module.ImageOnlyTransform, self._module.BaseCompose)
        if name in _GEOMETRIC_STEPS or issubclass(self.classes[name], supported_bases):
            return None
        return NON_AFFINE_REASON

    def create_step(self, step_class: type, arguments: dict[str, Any]) -> Any:
        """Instantiate `step_class` with strict argument validation; `Compose` becomes `Sequential`.

        Raise `ValueError` if `p` is not a probability.
        """
        p = arguments.get("p", 1)
        if not isinstance(p, int | float) or not 0 <= p <= 1:
            raise ValueError(f"p must be a number from 0 to 1, not {p!r}")
        if issubclass(step_class, self._module.Compose):  # Its other arguments configure labels and seeds.
            return self._module.Sequential(arguments.get("transforms", []), p=p)
        for key in ("first", "second"):  # OneOrOther takes one transform per branch.
            if children := arguments.get(key):
                arguments[key] = self.create_sequence(children) if len(children) > 1 else children[0]
        # Only validating constructors accept `strict`. Without it, some errors silently reset all arguments.
        if hasattr(step_class.__init__, "__signature__"):  # type: ignore[misc]
            return step_class(**arguments, strict=True)
        return step_class(**arguments)

    def create_sequence(self, steps: list[Any]) -> Any:
        """Return a `Sequential` that always runs `steps` in order."""
        return self._module.Sequential(steps, p=1)

    def extract_geometry(self, step: Any) -> tuple[Compose | None, bool]:
        """Remove and return the geometry of `step`, with whether it still changes pixel values."""
        name = type(step).__name__
        if isinstance(step, self._module.BaseCompose):
            return self._extract_container_geometry(step, name)
        if name == "NoOp":
            return None, False
        if name not in _GEOMETRIC_STEPS:
            return None, True
        children = _PARAMETERLESS_TRANSFORMS.get(name) or _convert_affine_step(step, name)
        return Compose(children, p=step.p, step_name=name), False

    def run_step(self, step: Any, rgb: Array, seed: int) -> Array:
        """Seed `step` and run it on an (h, w, 3) uint8 image, ignoring its top-level probability."""
        # `set_random_seed` would give every child the same random stream, which correlates the children.
        step.set_random_state(np.random.default_rng(seed), random.Random(seed))
        return step(image=rgb, force_apply=True)["image"]

    def _extract_container_geometry(self, step: Any, name: str) -> tuple[Compose | None, bool]:
        """Remove and return the geometry of a container such as `OneOf`, with whether pixel steps remain."""
        child_steps = list(step.transforms)
        runs_all_children = name == "Sequential" or (
            isinstance(step, self._module.SomeOf) and step.n == len(child_steps) and not step.replace
        )
        extract = self.extract_sequence_geometry if runs_all_children else self.extract_choice_geometry
        children, has_pixel_steps = extract(step.transforms)
        if not children:
            return None, has_pixel_steps
        if name == "Sequential":
            return Compose(children, p=step.p), has_pixel_steps
        if name in ("SomeOf", "RandomOrder"):
            group = Compose(
                children,
                p=step.p,
                counts=(step.n,),
                with_replacement=step.replace,
                random_order=name == "RandomOrder",
            )
            step.n = len(step.transforms)
            return group, has_pixel_steps
        # The selected child runs with `force_apply`, which overrides its `p`, except in these containers.
        unforced_classes = (self._module.SomeOf, self._module.OneOrOther)
        forced_children = tuple(
            child if isinstance(child_step, unforced_classes) or child_step.p == 0 else replace(child, p=1)
            for child_step, child in zip(child_steps, children, strict=True)
        )
        if name == "OneOf":
            return Compose(forced_children, p=step.p, weights=tuple(step.transforms_ps)), False
        if name == "OneOrOther":
            return Compose((forced_children[0], forced_children[-1]), weights=(step.p, 1 - step.p)), False
        raise ValueError(GEOMETRIC_CHILD_ERROR)


def _convert_affine_step(step: Any, name: str) -> tuple[GeometricTransform, ...]:
    """Return the transforms equivalent to a `Rotate`, `Affine` or `ShiftScaleRotate` step, in order.

    Raise `ValueError` for `crop_border` or `fit_output`, which change the image size.
    """
    for argument in ("crop_border", "fit_output"):
        if getattr(step, argument, False):
            raise ValueError(f"{argument} must be false, because it changes the image size")
    from_range = UniformMixture.from_range
    if name == "Rotate":
        return (transforms.Rotate(from_range(*step.limit)),)
    scale_x, scale_y = (_convert_scale_range(step.scale[axis], step.balanced_scale) for axis in "xy")
    offset = step.translate_px or step.translate_percent
    return (
        transforms.Scale(scale_x, None if step.keep_ratio else scale_y),
        transforms.Rotate(from_range(*step.rotate)),
        transforms.Shear(from_range(*step.shear["x"]), from_range(*step.shear["y"])),
        transforms.Translate(
            from_range(*offset["x"]), from_range(*offset["y"]), in_pixels=bool(step.translate_px)
        ),
    )


def _convert_scale_range(bounds: tuple[float, float], balanced: bool) -> UniformMixture:
    """Return the scale distribution; `balanced` makes factors below and above 1 equally likely."""
    low, high = bounds
    if not balanced:
        return UniformMixture.from_range(low, high)
    ranges = tuple((start, stop) for start, stop in ((low, 1), (1, high)) if start < stop)
    return UniformMixture(ranges or ((1, 1),))


def _import_albumentations() -> Any:
    """Import the supported Albumentations version offline, or raise `MissingExtraError`."""
    # Check before importing: other versions interpret the same arguments differently, and
    # AlbumentationsX has the same import name.
    installed_versions = [package.version for package in metadata.distributions(name="albumentations")]
    if installed_versions[:1] != [_SUPPORTED_VERSION]:
        raise MissingExtraError.from_feature(
            f"A recipe with steps from Albumentations {_SUPPORTED_VERSION}", "albumentations"
        )
    os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1")
    return import_module("albumentations")
