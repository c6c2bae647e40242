"""Declares the `synth` entry point. Command modules defer their slow imports until they run."""

from importlib import import_module

import click

import synth
from synth.cli.execution import escape_unencodable_output


class LazyCommandGroup(click.Group):
    """Imports a subcommand's module only when that subcommand is requested."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the subcommand names in the order that the help lists them."""
        return list(synth.COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        """Import and return the subcommand `name`, or return None if there is none."""
        return import_module(f"synth.cli.{name}").execute_command if name in synth.COMMANDS else None


@click.group(
    cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(synth.__version__, prog_name="synth")
def main() -> None:
    """Balance object-detection datasets offline."""
    escape_unencodable_output()
