"""The settings that determine a balance plan, shared by `balance`, `preview`, `inspect` and `compare`."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, Self

from synth.augmentation.recipe import Recipe, load_recipe
from synth.balancing.skipped_sources import SkipSource, parse_source_references
from synth.balancing.targets import Target, TargetRule, format_rules, parse_target, validate_amounts
from synth.core.errors import UsageError, format_unknown_name
from synth.core.options import PathLike
from synth.synthesis.planning.selection import METHODS

DEFAULT_FORMATS = "yolo,csv"
DEFAULT_OUTPUT_DIRECTORY = "balanced"
_MINIMUM_VALUES = {"max_reuse": 1, "max_size": 32, "seed": 0}


@dataclass(frozen=True, kw_only=True)
class BalanceConfig:
    """The planning keywords of `synth.balance`, which documents them, validated on construction.

    Files are read once, into `rules`, `loaded_recipe` and `source_references`.

    >>> BalanceConfig(target={"cat": 800}).rules
    [('cat', '800')]
    """

    target: Target = None
    method: str = "auto"
    undersample: bool = False
    undersample_by: str | None = None
    recipe: PathLike | dict[str, Any] = "default"
    rare: Sequence[str] = ()
    max_reuse: int | None = None
    max_size: int | None = None
    seed: int = 0
    no_mirror: bool = False
    skip_source: SkipSource = ()

    rules: list[TargetRule] = field(init=False, repr=False, compare=False)
    loaded_recipe: Recipe = field(init=False, repr=False, compare=False)
    source_references: list[str] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """Parse `target`, load `recipe`, and raise `UsageError` for an invalid value."""
        object.__setattr__(self, "rules", parse_target(self.target))
        object.__setattr__(self, "loaded_recipe", load_recipe(self.recipe))
        object.__setattr__(self, "source_references", parse_source_references(self.skip_source))
        validate_amounts(self.rules)
        if self.method not in METHODS:
            raise UsageError(format_unknown_name("method", self.method, METHODS))
        for name, minimum in _MINIMUM_VALUES.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise UsageError(f"{name} must be at least {minimum}, not {value}")
        if self.max_size and self.method == "duplicate":
            raise UsageError(
                f"max_size={self.max_size} can't apply to method='duplicate', which copies source files "
                "unchanged. Omit max_size or choose another method."
            )

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build the config from a command's arguments by name, ignoring those that are not fields."""
        return cls(**{name: arguments[name] for name in cls.get_defaults()})

    @classmethod
    def get_defaults(cls) -> dict[str, Any]:
        """Return the default value of each constructor keyword."""
        return {setting.name: setting.default for setting in fields(cls) if setting.init}

    def with_seed(self, seed: int) -> Self:
        """Return a copy with another `seed`. Unlike `dataclasses.replace`, this reads no file again."""
        config = copy(self)
        object.__setattr__(config, "seed", seed)
        return config

    @property
    def is_default(self) -> bool:
        """Whether every keyword has its default value. An empty value equals an empty default."""
        pairs = ((getattr(self, name), default) for name, default in self.get_defaults().items())
        return all(value == default if default else not value for value, default in pairs)

    @property
    def undersampling_method(self) -> str | None:
        """The reduction method that ranks images for undersampling, or None if undersampling is off."""
        if self.undersample_by:
            return self.undersample_by
        if isinstance(self.undersample, str):  # An experiment file may name the method here.
            return self.undersample or None
        return "srs" if self.undersample else None

    def to_summary_settings(self, dataset: str | list[str], label_formats: Sequence[str]) -> dict[str, Any]:
        """Return the `settings` entry of summary.json, whose keys and key order are a stored format."""
        return {
            "dataset": dataset,
            "target": format_rules(self.rules),
            "method": self.method,
            "undersample": self.undersample,
            "undersample_by": self.undersample_by,
            "recipe": self.recipe if isinstance(self.recipe, dict) else str(self.recipe),
            "recipe_content": self.loaded_recipe.content,
            "rare": self.rare,
            "max_reuse": self.max_reuse,
            "max_size": self.max_size,
            "format": ",".join(label_formats),
            "seed": self.seed,
            "no_mirror": self.no_mirror,
            **({"skip_source": self.source_references} if self.source_references else {}),
        }
