"""Load and validate recipes, which configure the augmentation of synthetic images."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from synth.augmentation.adapters.serialized import convert_saved_pipeline, is_saved_pipeline
from synth.core.errors import UsageError, format_unknown_name
from synth.core.options import PathLike
from synth.core.yaml_files import load_yaml

if TYPE_CHECKING:
    from synth.augmentation.adapters.pipelines import Pipelines

Fraction = Annotated[float, Field(ge=0, le=1)]

_RANGE_BOUNDS = {
    "rotation": (-180, 180),
    "scale": (0.1, 10),
    "translation": (-1, 1),
    "blur": (0, 50),
    "noise": (0, 128),
    "brightness": (-1, 1),
    "contrast": (0.05, 10),
}
_ROUNDNESS_BY_BOX_SHAPE = {"corners": 1.0, "rounded": 1.5, "ellipse": 2.0}
_LIBRARY_KEYS = ("albumentations", "imgaug")


@dataclass(frozen=True)
class Step:
    """The parameters of any built-in step: with probability `p`, sample uniformly from `range`."""

    p: float = 1.0
    range: tuple[float, float] = (1, 1)  # Flips have no range and sample the constant 1.
    per_channel: bool = True  # Only noise uses this.


class _RecipeModel(BaseModel):
    """A frozen model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, raw_config: Any) -> Any:
        """Raise `ValueError`, suggesting the closest field name, for an unknown key."""
        if isinstance(raw_config, dict):
            for key in raw_config:
                if key not in cls.model_fields:
                    raise ValueError(format_unknown_name("key", str(key), cls.model_fields))
        return raw_config


class ProbabilityConfig(_RecipeModel):
    """A step that is applied with probability `p`."""

    p: Fraction = 1.0


class RangeConfig(ProbabilityConfig):
    """A step whose parameter is sampled uniformly from `range`."""

    range: tuple[float, float]


class NoiseConfig(RangeConfig):
    """Gaussian noise, sampled per colour channel or once per pixel."""

    per_channel: bool = True


class StepConfigs(_RecipeModel):
    """The built-in steps, for all classes or for one class. A step that is None is disabled."""

    rotation: RangeConfig | None = None  # degrees, anticlockwise
    scale: RangeConfig | None = None
    translation: RangeConfig | None = None  # fraction of the image size, sampled per axis
    horizontal_flip: ProbabilityConfig | None = None
    vertical_flip: ProbabilityConfig | None = None
    blur: RangeConfig | None = None  # Gaussian sigma in pixels
    noise: NoiseConfig | None = None  # standard deviation in 8-bit levels
    brightness: RangeConfig | None = None  # offset as a fraction of the 8-bit range
    contrast: RangeConfig | None = None  # factor about mid-grey

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        """Raise `ValueError` if a step's range is reversed or outside its bounds."""
        for name, (minimum, maximum) in _RANGE_BOUNDS.items():
            config = getattr(self, name)
            if config and not minimum <= config.range[0] <= config.range[1] <= maximum:
                raise ValueError(
                    f"{name}.range must be [low, high] within {minimum} and {maximum}, not {config.range}"
                )
        return self


STEP_NAMES = tuple(StepConfigs.model_fields)


class Recipe(StepConfigs):
    """A validated recipe: built-in steps, per-class overrides, label settings and third-party steps."""

    description: str = ""
    min_visibility: Annotated[float, Field(ge=0.01, le=0.95)] = 0.25
    box_shape: Literal["rounded", "corners", "ellipse"] = "rounded"
    context: tuple[Fraction, Fraction] = (0.04, 0.22)  # window margin range / long side of the canvas
    classes: dict[str, StepConfigs] = {}
    albumentations: list[Any] = []
    imgaug: list[Any] = []

    @field_validator(*_LIBRARY_KEYS, mode="before")
    @classmethod
    def _convert_to_json_values(cls, steps: Any) -> Any:
        """Return a copy of third-party `steps` made of JSON values, or raise `ValueError`."""
        try:
            return json.loads(json.dumps(steps or [], allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(f"steps may contain only names, finite numbers and lists: {error}") from error

    @property
    def content(self) -> dict[str, Any]:
        """The explicitly set keys as JSON values, as stored in summary.json."""
        return self.model_dump(mode="json", exclude_unset=True)

    @property
    def roundness(self) -> float:
        """The norm order that bounds a rotated box: 1 encloses its corners, 2 its inscribed ellipse."""
        return _ROUNDNESS_BY_BOX_SHAPE[self.box_shape]

    def get_step(self, name: str, class_name: str | None = None) -> Step | None:
        """Return the parameters of step `name`, with any override for `class_name`; None if disabled."""
        configs: StepConfigs = self
        if class_name is not None and self.has_class_override(name, class_name):
            configs = self.classes[class_name]
        config = getattr(configs, name)
        return None if config is None else Step(**dict(config))

    def has_class_override(self, name: str, class_name: str) -> bool:
        """Return whether class `class_name` overrides step `name`."""
        return class_name in self.classes and name in self.classes[class_name].model_fields_set

    def build_pipelines(self, *, validate: bool = False) -> "Pipelines | None":
        """Build the recipe's Albumentations and imgaug steps, or return None if it has none.

        With `validate`, also run each pixel step on a test image to detect invalid arguments.
        """
        steps_by_library = {key: getattr(self, key) for key in _LIBRARY_KEYS if getattr(self, key)}
        if not steps_by_library:
            return None
        from synth.augmentation.adapters.pipelines import Pipelines

        return Pipelines(steps_by_library, validate=validate)


class _RecipeLoader(yaml.SafeLoader):
    """A safe YAML loader that also parses `1e-3` as a float, as JSON does."""


_RecipeLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^-?\d+(\.\d*)?[eE][-+]?\d+$"), None
)


def read_builtin_recipes() -> dict[str, str]:
    """Return the YAML text of each built-in recipe, by name."""
    resources = sorted(files("synth_recipes").iterdir(), key=lambda resource: resource.name)
    return {
        resource.name.removesuffix(".yaml"): resource.read_text("utf-8")
        for resource in resources
        if resource.name.endswith(".yaml")
    }


def load_recipe(recipe: PathLike | dict[str, Any]) -> Recipe:
    """Load and validate a recipe, raising `UsageError` if it is invalid.

    `recipe` is a built-in name, a YAML or JSON file, or a dictionary. A file or dictionary may also be
    a pipeline serialised by Albumentations.
    """
    if isinstance(recipe, dict):
        error_prefix = "recipe"
        raw_config = recipe
        base_directory = Path()
    else:
        error_prefix = f"recipe {recipe}"
        raw_config = _read_recipe(recipe)
        base_directory = Path(recipe).parent
    try:
        validated_recipe = Recipe.model_validate(_inline_saved_pipeline(raw_config, base_directory))
        validated_recipe.build_pipelines(validate=True)
    except ValidationError as error:
        raise UsageError(f"{error_prefix}: {_format_validation_error(error)}") from error
    except UsageError as error:
        raise UsageError(f"{error_prefix}: {error}") from error
    except RecursionError:
        raise UsageError(f"{error_prefix}: the steps nest too deeply") from None
    return validated_recipe


def _read_recipe(name_or_path: PathLike) -> Any:
    """Return the unvalidated content of a built-in recipe or else a recipe file, or raise `UsageError`."""
    builtin_texts = read_builtin_recipes()
    if name_or_path in builtin_texts:
        return yaml.safe_load(builtin_texts[str(name_or_path)])
    if not Path(name_or_path).is_file():
        message = format_unknown_name("recipe", str(name_or_path), builtin_texts)
        raise UsageError(f"{message} There is no such file either.")
    return _parse_file(Path(name_or_path))


def _parse_file(path: Path) -> Any:
    """Parse `path` as JSON if its suffix is `.json`, and otherwise as YAML, or raise `UsageError`."""
    is_json = path.suffix.lower() == ".json"
    try:
        return json.loads(path.read_bytes()) if is_json else load_yaml(path.read_bytes(), _RecipeLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid {'JSON' if is_json else 'YAML'}: {error}") from error


def _inline_saved_pipeline(raw_config: Any, base_directory: Path) -> Any:
    """Replace a saved Albumentations pipeline, or a path to one, with its steps in recipe syntax.

    This makes the recipe self-contained. A relative path is resolved against `base_directory`.
    """
    if is_saved_pipeline(raw_config):
        raw_config = {"albumentations": raw_config}
    pipeline = raw_config.get("albumentations") if isinstance(raw_config, dict) else None
    if isinstance(pipeline, str | Path):
        path = base_directory / pipeline
        if not path.is_file():
            raise UsageError(
                f"albumentations must be a list of steps or a saved pipeline; {path} is not a file"
            )
        pipeline = _parse_file(path)
        if not is_saved_pipeline(pipeline):
            raise UsageError(f"{path} was not written by albumentations.save")
    if not is_saved_pipeline(pipeline):
        return raw_config
    return {**raw_config, "albumentations": convert_saved_pipeline(pipeline)}


def _format_validation_error(error: ValidationError) -> str:
    """Format a pydantic error as `key.path: message` entries joined by semicolons."""
    messages = []
    for details in error.errors():
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] == "model_type":
            message = "expected keys and values, such as `rotation: {range: [-10, 10], p: 0.5}`"
        key_path = ".".join(map(str, details["loc"]))
        messages.append(f"{key_path}: {message}" if key_path else message)
    return "; ".join(messages)
