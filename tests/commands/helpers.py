"""Runs the command line in the test process."""

from click.testing import CliRunner

from synth.cli.main import main


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
