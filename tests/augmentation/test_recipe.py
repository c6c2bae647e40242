import json
from dataclasses import replace

import numpy as np
import pytest

import synth
from synth.augmentation.recipe import load_recipe
from tests.synthesis.shapes import read_synthetic_entries


def read_linear_maps(out):
    layers = [layer for entry in read_synthetic_entries(out) for layer in entry["layers"]]
    return [(layer["source"], np.reshape(layer["matrix"], (2, 3))[:, :2]) for layer in layers]


@pytest.mark.parametrize("name", synth.recipes().descriptions)
def test_printed_recipe_equals_builtin_recipe(box_dataset, tmp_path, name):
    (tmp_path / "copy.yaml").write_text(str(synth.recipes(name)), "utf-16")
    assert load_recipe(tmp_path / "copy.yaml") == load_recipe(name)
    result = synth.balance(box_dataset, target=40, recipe=name, out=tmp_path / "out")
    assert [row.after for row in result.classes] == [40, 40, 40]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rotaton: {range: [0, 1]}", "Did you mean 'rotation'"),
        ("blur: {rnage: [0, 1]}", "blur: unknown key 'rnage'. Did you mean 'range'"),
        ("classes: {scarce: {horizontal_flop: {p: 0}}}", "Did you mean 'horizontal_flip'"),
        ("classes: {scarse: {}}", "Did you mean 'scarce'"),
        ("scale: {range: [1.2, 0.8]}", r"scale.range must be \[low, high\]"),
        ("scale: {range: [0, 1]}", "within 0.1 and 10"),
        ("horizontal_flip: {p: 50}", "horizontal_flip.p"),
        ("rotation: 30", "expected keys and values"),
        ("rotation: {range: [0, .nan]}", "finite"),
        ("rotation: [", "not valid YAML"),
        ("", "expected keys and values"),
    ],
)
def test_invalid_recipes_raise_usage_error(box_dataset, tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(synth.UsageError, match=message):
        synth.balance(box_dataset, recipe=tmp_path / "r.yaml", dry_run=True)


def test_content_has_only_explicit_keys_in_field_order():
    recipe = load_recipe({"classes": {1: {"blur": None}}, "noise": {"range": (1, 2), "p": 1}})
    expected = '{"noise": {"p": 1.0, "range": [1.0, 2.0]}, "classes": {"1": {"blur": null}}}'
    assert json.dumps(recipe.content) == expected
    assert load_recipe(recipe.content) == recipe


def test_aerial_recipe_samples_within_its_ranges(box_dataset, output_directory):
    synth.balance(box_dataset, target=200, method="image", recipe="aerial", out=output_directory)
    matrices = np.array([matrix for _, matrix in read_linear_maps(output_directory)])
    scales = np.sqrt(np.abs(np.linalg.det(matrices)))
    angles = np.degrees(np.arctan(matrices[:, 1, 0] / matrices[:, 0, 0]))
    assert 0.8 <= scales.min() < 0.85 and 1.15 < scales.max() <= 1.2
    assert -30 <= angles.min() < -25 and 25 < angles.max() <= 30
    for axis in (0, 1):
        assert 0.35 < (matrices[:, axis, axis] < 0).mean() < 0.65


@pytest.mark.parametrize("method", ["image", "tiles"])
def test_class_override_restricts_the_whole_image(box_dataset, output_directory, method):
    upright = {"rotation": None, "horizontal_flip": {"p": 0}, "scale": {"range": [1, 1.5]}}
    recipe = {**load_recipe("default").content, "classes": {"rarest": upright}}
    synth.balance(box_dataset, target={"scarce": 80}, method=method, recipe=recipe, out=output_directory)
    restricted_sources = set(box_dataset.images.path[box_dataset.objects.image[box_dataset.objects.cls == 2]])
    restricted = np.array(
        [matrix for source, matrix in read_linear_maps(output_directory) if source in restricted_sources]
    )
    unrestricted = np.array(
        [matrix for source, matrix in read_linear_maps(output_directory) if source not in restricted_sources]
    )
    assert (
        (restricted[:, 0, 1] == 0).all()
        and (restricted[:, 0, 0] >= 1).all()
        and (restricted[:, 0, 0] <= 1.2).all()
    )
    assert (unrestricted[:, 0, 1] != 0).all() and (unrestricted[:, 0, 0] < 0).any()


@pytest.mark.parametrize("method", ["image", "tiles", "paste"])
@pytest.mark.parametrize(
    ("name", "no_mirror", "expected_mirror"),
    [("turn_left", False, False), ("upright", False, True), ("x", True, False)],
)
def test_lateral_classes_are_never_mirrored(
    polygon_dataset, output_directory, method, name, no_mirror, expected_mirror
):
    dataset = replace(polygon_dataset, names=("common", name, "rarest"))  # the second class is in every image
    result = synth.balance(
        dataset, target=30, method=method, recipe="aerial", no_mirror=no_mirror, out=output_directory
    )
    assert (
        any((np.diag(matrix) < 0).any() for _, matrix in read_linear_maps(output_directory))
        == expected_mirror
        == result.mirror
    )
