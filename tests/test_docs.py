"""Run the manual's examples, and check its coverage and links."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click
import pytest
import yaml

import synth
from docs.generate_options import REFERENCE_PATH, generate_reference
from synth.augmentation.recipe import load_recipe
from synth.cli.main import main
from synth.datasets.sample import write_sample_dataset

ROOT = Path(__file__).parent.parent
MANUAL_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALL_PAGES = [*MANUAL_PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
# The generated reference names every command and option, so it does not count as an explanation.
GUIDE_TEXT = "\n".join(page.read_text("utf-8") for page in MANUAL_PAGES if page.name != REFERENCE_PATH.name)


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def extract_anchors(page):
    """Return the GitHub-style anchor of each heading."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_option_flags(command_name):
    parameters = main.get_command(None, command_name).params
    options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
    return {flag for option in options for flag in option.opts}


def get_page_name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in MANUAL_PAGES if extract_code_blocks(page, "(?:sh|python)")], ids=get_page_name
)
def test_examples_run(page, tmp_path):
    write_sample_dataset(tmp_path / "dataset")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": search_path, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    shell_code = "".join(extract_code_blocks(page, "sh"))
    python_code = "".join(extract_code_blocks(page, "python"))
    if "import torch" in python_code and not find_spec("torchvision"):
        pytest.skip("the train extra is not installed")
    for command in (["bash", "-ec", shell_code], [sys.executable, "-c", python_code]):
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    "code", extract_code_blocks(ROOT / "docs" / "recipes.md", "yaml"), ids=lambda code: code.split(":")[0]
)
def test_example_recipes_load(code):
    recipe = yaml.safe_load(code)
    try:
        load_recipe(recipe)
    except synth.MissingExtraError as error:
        pytest.skip(str(error))


def test_option_reference_is_current():
    assert REFERENCE_PATH.read_text("utf-8") == generate_reference(), "run `python -m docs.generate_options`"


@pytest.mark.parametrize("name", synth.COMMANDS)
def test_command_and_its_options_are_documented(name):
    assert f"synth {name}" in GUIDE_TEXT
    section = generate_reference().split(f"\n## synth {name}\n")[1].split("\n## ")[0]
    assert get_option_flags(name) <= set(re.findall(r"--?[\w-]+", section))


def test_documented_commands_use_existing_options():
    invocations = re.findall(rf"\bsynth ({'|'.join(synth.COMMANDS)})\b([^\n`&]*)", GUIDE_TEXT)
    assert invocations
    for name, arguments in invocations:
        assert set(re.findall(r"--[\w-]+", arguments)) <= get_option_flags(name), f"synth {name}{arguments}"


def test_every_recipe_is_documented():
    assert [name for name in synth.recipes().descriptions if f"`{name}`" not in GUIDE_TEXT] == []


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL_PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"
