"""The `synth recipes` command."""

from synth.augmentation.recipe import load_recipe, read_builtin_recipes
from synth.core.errors import UsageError, format_unknown_name
from synth.results.recipes import RecipesResult


def recipes(name: str | None = None) -> RecipesResult:
    """List the built-in recipes, or return the YAML of the named one."""
    yaml_by_name = read_builtin_recipes()
    if name is None:
        return RecipesResult({recipe: load_recipe(recipe).description for recipe in yaml_by_name})
    if name not in yaml_by_name:
        raise UsageError(format_unknown_name("recipe", name, yaml_by_name))
    return RecipesResult({name: load_recipe(name).description}, yaml_by_name[name])
