import subprocess
import sys
from importlib import metadata

import pytest

import synth
from synth.augmentation.recipe import load_recipe


@pytest.mark.parametrize("library", ["albumentations", "imgaug"])
def test_missing_library_error_names_its_extra(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr(metadata, "distributions", lambda **_: [])
    with pytest.raises(synth.MissingExtraError, match=rf"\.\[{library}\]"):
        load_recipe({library: ["GaussianBlur"]})


def test_builtin_steps_import_neither_library(tmp_path):
    script = "import sys, synth; synth.demo(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "demo"], text=True).split()
    assert "synth.synthesis.rendering.canvas" in modules
    assert not {"albumentations", "imgaug", "synth.augmentation.adapters.pipelines"} & set(modules)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("albumentations: missing.json", "missing.json is not a file"),
        ("albumentations: r.yaml", "not written by albumentations.save"),
        ("imgaug: {Fliplr: {p: 1}}", "imgaug: Input should be a valid list"),
        ("imgaug: &steps [*steps]", "nests too deeply"),
        ("imgaug: [Add: {value: .nan}]", "only names, finite numbers and lists"),
        ("imgaug: [Add: {value: !!python/name:builtins.len ''}]", "not valid YAML"),
        ("classes: {a: {imgaug: [Fliplr]}}", "unknown key 'imgaug'"),
    ],
)
def test_invalid_library_sections_raise_usage_error(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(synth.UsageError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_function_arguments_are_rejected():
    with pytest.raises(synth.UsageError, match="only names, finite numbers and lists"):
        load_recipe({"albumentations": [{"Equalize": {"mask": len}}]})
