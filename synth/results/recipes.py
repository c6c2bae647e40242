"""Defines the result of `recipes`."""

from dataclasses import dataclass, field

from synth.results.base import MULTILINE, Result, Table


@dataclass(frozen=True)
class RecipesResult(Result):
    """Holds the descriptions of the built-in recipes, and the YAML of one if it was requested."""

    descriptions: dict[str, str]
    text: str | None = field(default=None, metadata=MULTILINE)  # the YAML of the requested recipe

    def build_sections(self) -> list[Table | str]:
        """Return the requested recipe's YAML, or else a table of all built-in recipes."""
        if self.text is not None:
            return [self.text.rstrip()]
        return [
            Table("Built-in recipes", ["name", "for"], list(self.descriptions.items())),
            "To edit one: synth recipes NAME > my-recipe.yaml",
        ]
