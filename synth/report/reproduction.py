"""Builds the command that reproduces a balanced dataset from the settings in its summary."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from synth.augmentation.recipe import read_builtin_recipes
from synth.balancing.config import DEFAULT_FORMATS, BalanceConfig
from synth.core.options import format_command
from synth.report.pages import ReproductionCommand

RECIPE_FILE = "recipe.yaml"


def build_reproduction_command(
    settings: Mapping[str, Any], out: Path, staging_directory: Path, in_memory: bool
) -> ReproductionCommand:
    """Return the shell command, or the Python call if the dataset was `in_memory`, that rewrites `out`.

    A custom recipe is saved to `staging_directory`, which becomes `out`, because its file may change.
    The command overwrites `out` itself, because the splits may have come from an earlier output there.
    """
    out = out.expanduser().absolute()
    arguments = {name: value for name, value in settings.items() if name not in ("dataset", "recipe_content")}
    if not (isinstance(arguments["recipe"], str) and arguments["recipe"] in read_builtin_recipes()):
        text = yaml.safe_dump(settings["recipe_content"], allow_unicode=True, sort_keys=False)
        (staging_directory / RECIPE_FILE).write_text(text, "utf-8")
        arguments["recipe"] = str(out / RECIPE_FILE)
    arguments |= {"out": str(out), "overwrite": True}
    defaults = {**BalanceConfig.get_defaults(), "format": DEFAULT_FORMATS}
    arguments = {
        name: value
        for name, value in arguments.items()
        if name == "seed" or (value and value != defaults.get(name))
    }
    if in_memory:
        keywords = "".join(f"    {name}={value!r},\n" for name, value in arguments.items())
        return ReproductionCommand(f"synth.balance(\n    dataset,\n{keywords})", is_python=True)
    return ReproductionCommand(format_command("balance", settings["dataset"], arguments), is_python=False)
