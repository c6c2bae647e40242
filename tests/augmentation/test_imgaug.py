from importlib.util import find_spec

import numpy as np
import pytest
import yaml
from PIL import Image, ImageOps

import synth
from benchmarks.audit import audit_output
from synth.augmentation.adapters.imgaug_compat import import_imgaug
from synth.augmentation.adapters.imgaug_steps import ImgaugAdapter
from synth.augmentation.recipe import load_recipe
from tests.augmentation import checks
from tests.synthesis.shapes import assert_labels_match_pixels, read_synthetic_entries

# `importorskip` would import imgaug without the NumPy patches.
if find_spec("imgaug") is None:
    pytest.skip("requires the imgaug extra", allow_module_level=True)
ia = import_imgaug()
iaa = ia.augmenters

ADAPTER = ImgaugAdapter()
CHILD_STEP = {"Add": {"value": [-40, 40]}}
REQUIRED_ARGUMENTS = {
    "ChangeColorspace": {"to_colorspace": "HSV"},
    "WithColorspace": {"to_colorspace": "HSV", "children": CHILD_STEP},
    "ReplaceElementwise": {"mask": 0.1, "replacement": [0, 255]},
    "BlendAlphaRegularGrid": {"nb_rows": 2, "nb_cols": 2},
    "BlendAlphaCheckerboard": {"nb_rows": 2, "nb_cols": 2},
}
PIXEL_STEPS = [
    name
    for name, cls in ADAPTER.classes.items()
    if not ADAPTER.get_rejection_reason(name) and not name.endswith("Layer")  # components of weather steps
    if cls.__module__.rpartition(".")[2] not in ("meta", "flip", "geometric")
]


def make_recipe(text, **settings):
    return {"imgaug": yaml.safe_load(f"[{text}]"), **settings}


@pytest.mark.parametrize(
    ("text", "augmenter"),
    [
        ("Fliplr, Flipud: {p: 0.2}", iaa.Sequential([iaa.Fliplr(), iaa.Flipud(0.2)])),
        ("Rotate: {rotate: [10, 40]}", iaa.Rotate((10, 40))),
        ("Rotate: {rotate: [10, 40, 90]}", iaa.Rotate([10, 40, 90])),
        ("Rot90", iaa.Rot90()),
        ("Rot90: {k: [0, 2], keep_size: false}", iaa.Rot90((0, 2), keep_size=False)),
        ("Affine", iaa.Affine()),
        ("Affine: {shear: 20}", iaa.Affine(shear=20)),
        ("Affine: {shear: [5, 30], scale: [0.5, 1.5]}", iaa.Affine(shear=(5, 30), scale=(0.5, 1.5))),
        ("Affine: {translate_percent: [-0.2, 0.2]}", iaa.Affine(translate_percent=(-0.2, 0.2))),
        (
            "Affine: {scale: {x: 1.3, y: 0.7}, rotate: 25, shear: {x: 10, y: -20}, translate_px: {x: 30}}",
            iaa.Affine({"x": 1.3, "y": 0.7}, None, {"x": 30}, 25, {"x": 10, "y": -20}),
        ),
        ("ScaleX, TranslateY, ShearY", iaa.Sequential([iaa.ScaleX(), iaa.TranslateY(), iaa.ShearY()])),
        (
            "Sometimes: {p: 0.3, then_list: Fliplr, else_list: [Flipud]}",
            iaa.Sometimes(0.3, iaa.Fliplr(), iaa.Flipud()),
        ),
        ("Sometimes: {then_list: [Fliplr, Add]}", iaa.Sometimes(0.5, [iaa.Fliplr(), iaa.Add()])),
        ("OneOf: {children: [Fliplr: {p: 0.5}, Rotate]}", iaa.OneOf([iaa.Fliplr(0.5), iaa.Rotate()])),
        (
            "SomeOf: {n: [0, null], children: [Fliplr, Flipud, Identity]}",
            iaa.SomeOf((0, None), [iaa.Fliplr(), iaa.Flipud(), iaa.Identity()]),
        ),
        (
            "Sequential: {random_order: true, children: [Fliplr, Add, Rotate: {rotate: 30}]}",
            iaa.Sequential([iaa.Fliplr(), iaa.Add(), iaa.Rotate(30)], random_order=True),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_geometric_steps_match_the_library_distribution(text, augmenter):
    augmenter.seed_(1)
    points = ia.KeypointsOnImage.from_xy_array(checks.POINTS, (checks.HEIGHT, checks.WIDTH, 3))

    def sample_reference():
        transformed = augmenter.augment_keypoints(points)
        return transformed.to_xy_array(), transformed.shape[1::-1]

    checks.assert_geometry_matches_library(make_recipe(text), sample_reference, tolerance=0.01)


@pytest.mark.parametrize("method", ["image", "tiles", "paste"])
def test_polygon_labels_match_rendered_pixels(polygon_dataset, output_directory, method):
    text = "Fliplr: {p: 0.5}, Rot90: {k: [0, 3], keep_size: false}, Affine, Add: {value: [-3, 3]}"
    result = synth.balance(
        polygon_dataset,
        target=30,
        method=method,
        recipe=make_recipe(text, min_visibility=0.01),
        out=output_directory,
    )
    assert_labels_match_pixels(output_directory, tolerance=1.5 if method == "paste" else 1)
    assert audit_output(polygon_dataset, output_directory, min_visibility=0.01).mislabeled_files == []
    assert all(row.after >= 30 for row in result.classes)
    assert result.versions["imgaug"] == "0.4.0"


@pytest.mark.parametrize("name", PIXEL_STEPS)
def test_every_pixel_step_is_deterministic(name):
    children = {
        key: CHILD_STEP
        for key in ("foreground", "children")
        if key in ADAPTER.get_argument_names(ADAPTER.classes[name])
    }
    checks.assert_pixel_steps_deterministic(
        {"imgaug": [{name: {**children, **REQUIRED_ARGUMENTS.get(name, {})}}]}
    )


def test_output_is_independent_of_worker_count(box_dataset, tmp_path):
    recipe = make_recipe("AdditiveGaussianNoise: {scale: 9}, OneOf: {children: [Multiply, MotionBlur]}")
    checks.assert_independent_of_worker_count(box_dataset, recipe, tmp_path)


def test_steps_receive_rgb_channel_order():
    recipe = make_recipe("WithChannels: {channels: 0, children: {Add: {value: 50}}}")
    assert checks.transform_colour(recipe, (10, 20, 30)) == [10, 20, 80]


def test_geometry_is_not_applied_again_to_the_pixels():
    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    recipe = load_recipe(make_recipe("Sometimes: {p: 1, then_list: [Fliplr, Add: {value: 7}]}, Rot90"))
    assert np.array_equal(recipe.build_pipelines().apply_pixel_steps(image.copy(), 0), image + 7)


def test_two_element_list_is_a_range_and_longer_list_is_choices():
    def sample_offsets(values):
        pipelines = load_recipe(make_recipe(f"Add: {{value: {values}}}")).build_pipelines()
        return {pipelines.apply_pixel_steps(np.zeros((1, 1, 3), np.uint8), seed).max() for seed in range(60)}

    assert (sample_offsets([1, 4]), sample_offsets([1, 4, 9])) == ({1, 2, 3, 4}, {1, 4, 9})


def test_lateral_classes_are_never_mirrored():
    unrestricted, lateral = checks.plan_layers(make_recipe("HorizontalFlip"), [["car"], ["car", "turn_left"]])
    assert (unrestricted.matrix[:, 0, 0] == -1).all() and (lateral.matrix[:, 0, 0] == 1).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Flipl", "Did you mean 'Fliplr'"),
        ("GaussianBlur: {sigm: 1}", "GaussianBlur: unknown argument 'sigm'. Did you mean 'sigma'"),
        ("Add: {seed: 1}", "unknown argument 'seed'"),
        ("GaussianBlur: {sigma: wide}", "imgaug GaussianBlur: "),
        ("Crop", "Crop can't be a step: it crops"),
        ("Sometimes: {then_list: ElasticTransformation}", "ElasticTransformation can't be a step"),
        ("pillike.Affine", "can't be a step"),
        ("RandAugment", "can't be a step"),
        ("Cutout", "Cutout can't be a step: a dropout"),
        ("Lambda", "needs code, files"),
        ("SaveDebugImageEveryNBatches: {destination: here, interval: 1}", "needs code, files"),
        ("AveragePooling: {kernel_size: 2, keep_size: false}", "of the same size"),
        ("Affine: {rotate: 9, fit_output: true}", "Affine: fit_output"),
        ("OneOf: {children: [Add, Fliplr]}", "OneOf: it chooses between"),
        ("Sometimes: {then_list: Add, else_list: Fliplr}", "Sometimes: it chooses between"),
        ("BlendAlpha: {foreground: Rotate}", "BlendAlpha: it cannot contain geometric steps"),
        ("WithChannels: {channels: 0, children: Fliplr}", "cannot contain geometric steps"),
    ],
)
def test_invalid_steps_raise_usage_error(text, message):
    with pytest.raises(synth.UsageError, match=message):
        load_recipe(make_recipe(text))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("cutoff", [0, 10])
def test_autocontrast_matches_pillow(cutoff, per_channel):
    image = np.random.default_rng(0).integers(60, 180, size=(24, 32, 3), dtype=np.uint8)
    arguments = {"cutoff": cutoff, "per_channel": per_channel}
    pipelines = load_recipe({"imgaug": [{"pillike.Autocontrast": arguments}]}).build_pipelines()
    expected = np.asarray(ImageOps.autocontrast(Image.fromarray(image), cutoff=cutoff))
    assert not np.array_equal(image, expected)
    np.testing.assert_array_equal(pipelines.apply_pixel_steps(image.copy(), 0), expected)


def test_import_leaves_numpy_unpatched():
    import_imgaug()
    assert not {"sctypes", "complex"} & set(vars(np))


def test_albumentations_and_imgaug_steps_run_in_one_recipe(box_dataset, output_directory):
    pytest.importorskip("albumentations")
    recipe = {
        "albumentations": [{"VerticalFlip": {"p": 1}}, {"InvertImg": {"p": 1}}],
        "imgaug": ["Fliplr", {"Add": {"value": 7}}],
    }
    assert checks.transform_colour(recipe, (10, 20, 30)) == [252, 242, 232]

    result = synth.balance(box_dataset, target=20, method="image", recipe=recipe, out=output_directory)
    matrices = np.array(
        [layer["matrix"] for entry in read_synthetic_entries(output_directory) for layer in entry["layers"]]
    )
    assert len(matrices) > 0
    assert (matrices.reshape(-1, 2, 3)[:, :, :2] == -np.eye(2)).all()
    assert (result.versions["albumentations"], result.versions["imgaug"]) == ("2.0.8", "0.4.0")


def test_import_makes_no_network_request():
    checks.assert_imports_offline("imgaug")
