"""Loads and validates an experiment's settings from a YAML file and keyword arguments."""

from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from synth.core.errors import UsageError, format_unknown_name
from synth.core.options import PathLike
from synth.core.yaml_files import load_yaml

# Ultralytics arguments that would make the number of optimiser steps differ between arms.
_STEP_COUNT_KEYS = ("nbs", "patience")
_DEFAULT_SEED_COUNT = 3


class ExperimentConfig(BaseModel):
    """Holds the validated settings of an experiment. The field names or aliases are the file's keys."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    arms: str | list[str | dict[str, Any]] = "baseline,duplicate,synthetic"
    controls: list[str] | None = None  # by default baseline and duplicate, where they are arms
    headline: tuple[str, str] | None = None  # an arm and its control
    models: list[str] = []
    seeds: PositiveInt | list[NonNegativeInt] | None = None  # by default 3, or 1 with `folds`
    folds: PositiveInt | None = None
    target: Any = None
    rare: list[str] = []
    steps: PositiveInt | None = None
    epochs: PositiveInt = 50  # of the original train split; used when `steps` is not given
    checkpoints: PositiveInt = 5
    imgsz: PositiveInt = 640
    batch: PositiveInt = 16
    score_on: Literal["val", "test"] | None = None
    no_mirror: bool = False
    class_weight: dict[str, float] | list[str] = []
    overrides: dict[str, Any] = Field({}, alias="set")

    def get_seeds(self) -> list[int]:
        """Return the distinct run seeds. An integer `seeds` means 0 to `seeds` - 1.

        With K folds, each seed s becomes K runs with the seeds s * K + fold.
        """
        seeds = (1 if self.folds else _DEFAULT_SEED_COUNT) if self.seeds is None else self.seeds
        fold_count = self.folds or 1
        distinct_seeds = range(seeds) if isinstance(seeds, int) else dict.fromkeys(seeds)
        return [seed * fold_count + fold for seed in distinct_seeds for fold in range(fold_count)]


def load_experiment(experiment: PathLike | None, keyword_settings: dict[str, Any]) -> ExperimentConfig:
    """Return the settings of the file or preset `experiment`, overridden by `keyword_settings`.

    The two `set` mappings are merged. Raise UsageError for an unknown key or an invalid value.
    """
    file_settings = {} if experiment is None else _read_experiment_file(experiment)
    keys = [field.alias or name for name, field in ExperimentConfig.model_fields.items()]
    for key in file_settings.keys() - set(keys):
        raise UsageError(f"{experiment}: {format_unknown_name('setting', str(key), keys)}")
    if {"steps", "epochs"} <= keyword_settings.keys():
        raise UsageError(
            f"pass steps or epochs, not both; got steps={keyword_settings['steps']!r} "
            f"and epochs={keyword_settings['epochs']!r}"
        )
    if "epochs" in keyword_settings:
        file_settings.pop("steps", None)
    try:
        config = ExperimentConfig.model_validate({**file_settings, **keyword_settings})
        if "set" in file_settings and "set" in keyword_settings:
            config = config.model_copy(
                update={"overrides": {**dict(file_settings["set"]), **config.overrides}}
            )
    except ValidationError as error:
        first_error = error.errors()[0]
        raise UsageError(
            f"{first_error['loc'][0]}: {first_error['msg']}, not {first_error['input']!r}"
        ) from error
    if not config.get_seeds():
        raise UsageError(f"seeds must contain at least one seed, got {config.seeds!r}")
    return config


def validate_overrides(overrides: dict[str, Any]) -> None:
    """Raise UsageError for Ultralytics overrides that would give arms different steps or optimisers."""
    for key in overrides.keys() & set(_STEP_COUNT_KEYS):
        raise UsageError(f"--set can't change {key} in an experiment: every arm must take the same steps")
    if str(overrides.get("optimizer")).lower() == "auto":
        raise UsageError(
            "optimizer=auto depends on the dataset size, so arms would differ. Name one, such as AdamW."
        )


def _read_experiment_file(experiment: PathLike) -> dict[str, Any]:
    """Return the settings in a YAML file or, if no such file exists, in the preset of that name."""
    presets = {
        preset.name.removesuffix(".yaml"): preset for preset in (files(__package__) / "presets").iterdir()
    }
    path = Path(experiment).expanduser()
    if not path.is_file() and str(experiment) not in presets:
        raise UsageError(
            f"{format_unknown_name('experiment', str(experiment), presets)} No file has that path either."
        )
    try:
        file_settings = load_yaml((path if path.is_file() else presets[str(experiment)]).read_bytes())
    except yaml.YAMLError as error:
        raise UsageError(f"{experiment} is not valid YAML: {error}") from error
    if not isinstance(file_settings, dict):
        raise UsageError(
            f"{experiment} must contain a mapping with keys such as `arms` and `seeds`, "
            f"got {type(file_settings).__name__}"
        )
    return _resolve_relative_paths(file_settings, path.parent)


def _resolve_relative_paths(value: Any, directory: Path, key: str = "") -> Any:
    """Return `value` with its recipe, target and model paths resolved against `directory`, recursively.

    `key` is the setting that holds `value`. A string that names no file in `directory` is unchanged.
    """
    if isinstance(value, dict):
        return {name: _resolve_relative_paths(item, directory, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_relative_paths(item, directory, key) for item in value]
    is_file = (
        key in ("recipe", "target", "models") and isinstance(value, str) and (directory / value).is_file()
    )
    return str(directory / value) if is_file else value
