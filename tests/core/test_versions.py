import importlib
import importlib.metadata
import platform
import sys

import pytest

import synth
from synth.core.versions import get_versions
from tests.checks.builders import write_yolo_dataset


@pytest.mark.parametrize(
    ("import_name", "package"),
    [
        ("numpy", "numpy"),
        ("simplejpeg", "simplejpeg"),
        ("PIL", "pillow"),
        ("shapely", "shapely"),
        ("highspy", "highspy"),
        ("orjson", "orjson"),
    ],
)
def test_imported_library_is_recorded_with_its_installed_version(import_name, package):
    importlib.import_module(import_name)
    assert get_versions()[package] == importlib.metadata.version(package)


def test_library_that_is_not_imported_is_omitted(monkeypatch):
    monkeypatch.delitem(sys.modules, "scipy", raising=False)
    assert "scipy" not in get_versions()


def test_balance_records_the_libraries_that_determine_its_output(tmp_path):
    result = synth.balance(
        write_yolo_dataset(tmp_path / "data", train=8, val=2), target=20, out=tmp_path / "out"
    )
    assert {"numpy", "opencv", "simplejpeg", "shapely", "highspy", "orjson"} <= result.versions.keys()
    assert result.versions["synth"] == synth.__version__
    assert result.versions["python"] == platform.python_version()
