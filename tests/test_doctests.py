import doctest
from importlib import import_module
from pathlib import Path

import pytest

import synth

PACKAGE_ROOT = Path(synth.__file__).parent
# The training package imports Ultralytics, which only ever runs in a subprocess.
DOCTEST_MODULES = [
    ".".join(path.relative_to(PACKAGE_ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE_ROOT.rglob("*.py"))
    if ">>> " in path.read_text("utf-8") and not path.is_relative_to(PACKAGE_ROOT / "learning/training")
]


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_doctests_pass(module_name):
    failed, attempted = doctest.testmod(import_module(module_name))
    assert attempted and not failed
