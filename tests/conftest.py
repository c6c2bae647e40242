"""Fixtures shared by all test packages."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

import synth
from synth import reduction
from tests.report.builders import SPECIAL_CHARACTER_NAMES
from tests.synthesis.shapes import make_shape_dataset

os.environ.update(YOLO_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def datasets_directory():
    """Return the directory of the real datasets, or skip the test."""
    directory = os.environ.get("SYNTH_DATASETS")
    if not directory:
        pytest.skip("SYNTH_DATASETS is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def polygon_dataset(tmp_path_factory):
    """Return a generated dataset with polygon labels."""
    return make_shape_dataset(tmp_path_factory.mktemp("polygons") / "dataset")


@pytest.fixture(scope="session")
def box_dataset(tmp_path_factory):
    """Return a generated dataset with box labels."""
    return make_shape_dataset(tmp_path_factory.mktemp("boxes") / "dataset", "detect")


@pytest.fixture
def output_directory(tmp_path):
    """Return an output path that does not exist yet."""
    return tmp_path / "out"


@pytest.fixture
def in_temporary_directory(tmp_path, monkeypatch):
    """Run the test in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def special_character_dataset(tmp_path_factory):
    """Return a polygon dataset with special characters in its path and class names."""
    directory = tmp_path_factory.mktemp("shapes")
    synth.convert(
        make_shape_dataset(directory / "source", names=SPECIAL_CHARACTER_NAMES),
        format="yolo",
        out=directory / "my 'data' $x",
    )
    return directory / "my 'data' $x"


@pytest.fixture(scope="session")
def balance_result(special_character_dataset, tmp_path_factory):
    """Return the result of balancing the special-character dataset to its largest class."""
    return synth.balance(
        special_character_dataset, target="max", out=tmp_path_factory.mktemp("balanced") / "out"
    )


@pytest.fixture(params=reduction.METHODS)
def reduction_method(request):
    """Return the name of each reduction method whose dependency is installed."""
    if required_module := reduction.METHODS[request.param].required_module:
        pytest.importorskip(required_module)
    return request.param


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Redirect the user's cache to a temporary directory, and return that."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
