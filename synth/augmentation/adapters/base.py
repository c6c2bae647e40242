"""The base class of the adapters, which build and validate a recipe's third-party steps."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, ClassVar

import cv2
import numpy as np
from pydantic import ValidationError

from synth.augmentation.transforms import Compose
from synth.core.errors import UsageError, format_unknown_name
from synth.core.table import Array

NON_AFFINE_REASON = (
    "it crops, resizes or warps the image; only flips, rotations and affine steps are supported"
)
DROPOUT_REASON = "a dropout can hide an object that keeps its label"
EXTERNAL_INPUT_REASON = "it needs code, files or data from outside the recipe"
GEOMETRIC_CHILD_ERROR = "it cannot contain geometric steps"
_TEST_IMAGE_SHAPE = (96, 128, 3)


class LibraryAdapter(ABC):
    """Builds one library's step objects from recipe entries, instantiating only those in `classes`.

    Geometric steps are converted to synth's transforms, so that the planner can project the labels.
    Pixel steps run in the library.
    """

    name: ClassVar[str]
    child_arguments: ClassVar[Collection[str]]  # the argument names whose values are nested steps
    classes: Mapping[str, type]

    @abstractmethod
    def get_rejection_reason(self, name: str) -> str | None:
        """Return why the class `name` is unsupported as a step, or None if it is supported."""

    @abstractmethod
    def create_step(self, step_class: type, arguments: dict[str, Any]) -> Any:
        """Instantiate `step_class` with recipe `arguments`, whose nested steps are already built."""

    @abstractmethod
    def create_sequence(self, steps: list[Any]) -> Any:
        """Return one library step that runs all of `steps` in order."""

    @abstractmethod
    def extract_geometry(self, step: Any) -> tuple[Compose | None, bool]:
        """Remove the geometric steps nested in `step`, in place.

        Return their equivalent transform, or None, and whether `step` still changes pixel values.
        """

    @abstractmethod
    def run_step(self, step: Any, rgb: Array, seed: int) -> Array:
        """Seed `step` and run it on an (h, w, 3) uint8 image. `step` must not be shared between threads."""

    def get_argument_names(self, step_class: type) -> list[str]:
        """Return the constructor arguments of `step_class` that a recipe may set."""
        return list(inspect.signature(step_class).parameters)

    def build_pipeline(self, entries: list[Any], *, validate: bool = False) -> tuple[Compose | None, Any]:
        """Build recipe `entries` into a geometric transform and one library step for the pixel changes.

        Either may be None. With `validate`, each pixel step is run once on a test image.
        """
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pipeline = self.create_sequence([self._build_step(entry, validate) for entry in entries])
        geometry, has_pixel_steps = self.extract_geometry(pipeline)
        return geometry, pipeline if has_pixel_steps else None

    def extract_sequence_geometry(self, steps: list[Any]) -> tuple[tuple[Compose, ...], bool]:
        """Remove the geometric steps from the list `steps`, in place.

        Return one transform per original step (or none, if no step is geometric), and whether any pixel
        steps remain.
        """
        transforms = []
        pixel_steps = []
        for step in steps:
            with self.wrap_step_errors(type(step).__name__):
                transform, has_pixel_steps = self.extract_geometry(step)
            transforms.append(transform)
            if has_pixel_steps:
                pixel_steps.append(step)
        if not any(transforms):
            return (), bool(pixel_steps)
        steps[:] = pixel_steps
        return tuple(transform or Compose() for transform in transforms), bool(pixel_steps)

    def extract_choice_geometry(self, steps: list[Any]) -> tuple[tuple[Compose, ...], bool]:
        """Run `extract_sequence_geometry` on alternative `steps`.

        Raise `ValueError` if they mix geometric and pixel steps.
        """
        transforms, has_pixel_steps = self.extract_sequence_geometry(steps)
        if transforms and has_pixel_steps:
            raise ValueError(
                "it chooses between geometric steps and pixel steps, which synth samples separately. "
                "Use one container for each type"
            )
        return transforms, has_pixel_steps

    def apply_step(self, step: Any, rgb: Array, seed: int) -> Array:
        """Return the result of `step` on an (h, w, 3) uint8 image, seeded with `seed`.

        Raise `ValueError` if the shape or dtype changes.
        """
        cv2.setRNGSeed(seed)  # OpenCV's generator is thread-local.
        output = self.run_step(step, rgb, seed)
        if (output.shape, output.dtype) != (rgb.shape, rgb.dtype):
            raise ValueError(
                f"it must return an 8-bit colour image of the same size, {rgb.shape}, "
                f"not {output.dtype} of shape {output.shape}"
            )
        return output

    @contextmanager
    def wrap_step_errors(self, step_name: str) -> Iterator[None]:
        """Re-raise any exception in the block as a `UsageError` that names the library and the step."""
        try:
            yield
        except UsageError:
            raise
        except Exception as error:  # Both libraries also raise bare Exception and AssertionError.
            raise UsageError(f"{self.name} {step_name}: {_format_library_error(error)}") from error

    def _build_step(self, entry: Any, validate: bool) -> Any:
        """Build the library step for one recipe entry, including its nested steps.

        Raise `UsageError` for an unknown or unsupported step, or an invalid argument.
        """
        name, raw_arguments = self._parse_entry(entry)
        if name not in self.classes:
            supported_names = [key for key in self.classes if not self.get_rejection_reason(key)]
            raise UsageError(format_unknown_name(f"{self.name} step", name, supported_names))
        if reason := self.get_rejection_reason(name):
            raise UsageError(f"{self.name} {name} can't be a step: {reason}")
        with self.wrap_step_errors(name):
            arguments = dict(raw_arguments)
            argument_names = self.get_argument_names(self.classes[name])
            for key, value in raw_arguments.items():
                if key not in argument_names:
                    raise ValueError(format_unknown_name("argument", key, argument_names))
                if key in self.child_arguments and value is not None:
                    children = value if isinstance(value, list) else [value]
                    arguments[key] = [self._build_step(child, validate) for child in children]
                elif isinstance(value, dict) and {"x", "y"} & set(value) and set(value) - {"x", "y"}:
                    raise ValueError(f"{key} takes the keys x and y, not {', '.join(value)}")
            step = self.create_step(self.classes[name], arguments)
            if validate:
                self._validate_step(step)
            return step

    def _parse_entry(self, entry: Any) -> tuple[str, dict[str, Any]]:
        """Return the class name and arguments of a recipe entry, `Name` or `{Name: arguments}`."""
        if isinstance(entry, str):
            return entry, {}
        if isinstance(entry, dict) and len(entry) == 1:
            ((name, arguments),) = entry.items()
            if isinstance(arguments, dict | None):
                return name, arguments or {}
        raise UsageError(
            f"{self.name}: a step is a name, or a name with its arguments such as "
            f"`GaussianBlur: {{...}}`, not {entry!r}"
        )

    def _validate_step(self, step: Any) -> None:
        """Run a copy of `step` on a test image, since many invalid arguments only raise at run time."""
        step = deepcopy(step)
        _, has_pixel_steps = self.extract_geometry(step)
        if has_pixel_steps:
            image = np.random.default_rng(0).integers(256, size=_TEST_IMAGE_SHAPE, dtype=np.uint8)
            self.apply_step(step, image, seed=0)


def _format_library_error(error: BaseException) -> str:
    """Return the message of `error`, shortening a pydantic cause to `argument: message` entries."""
    if not isinstance(error.__cause__, ValidationError):
        return str(error) or type(error).__name__
    messages = {
        str(details["loc"][0]) if details["loc"] else "": details["msg"]
        for details in error.__cause__.errors()
    }
    return "; ".join(f"{argument}: {message}".removeprefix(": ") for argument, message in messages.items())
