import json
import random

import numpy as np
import pytest
import yaml

import synth
from benchmarks.audit import audit_output
from synth.augmentation.adapters.albumentations_steps import AlbumentationsAdapter
from synth.augmentation.recipe import load_recipe
from tests.augmentation import checks
from tests.synthesis.shapes import assert_labels_match_pixels

A = pytest.importorskip("albumentations")
pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate")

ADAPTER = AlbumentationsAdapter()
PIXEL_STEPS = [
    name
    for name, cls in ADAPTER.classes.items()
    if issubclass(cls, A.ImageOnlyTransform) and not ADAPTER.get_rejection_reason(name)
]


def make_recipe(*entries, **settings):
    return {"albumentations": list(entries), **settings}


def get_angles(layers):
    return np.degrees(np.arctan2(layers.matrix[:, 0, 1], layers.matrix[:, 1, 1]))


def is_mirrored(layers):
    return np.linalg.det(layers.matrix[:, :, :2]) < 0


@pytest.mark.parametrize(
    "transforms",
    [
        [A.HorizontalFlip(), A.VerticalFlip(p=0.2)],
        [A.Rotate(limit=(10, 40), p=1)],
        [A.Rotate()],
        [A.RandomRotate90(), A.Affine(translate_percent={"x": 0.2, "y": 0.1}, p=1)],
        [A.Transpose()],
        [A.D4()],
        [A.ShiftScaleRotate()],
        [A.Affine(scale={"x": 1.3, "y": 0.7}, rotate=25, shear={"x": 10, "y": -20}, translate_px=30, p=1)],
        [A.Affine(scale=(0.5, 2), p=1)],
        [A.Affine(scale=(0.5, 3), keep_ratio=True, balanced_scale=True, p=1)],
        [A.Affine(rotate=30, translate_percent=(0, 0.2), p=1), A.HorizontalFlip(p=1)],
        [A.OneOf([A.HorizontalFlip(p=0.1), A.Rotate((20, 30), p=0.3), A.NoOp(p=0.2)], p=0.8)],
        [A.SomeOf([A.HorizontalFlip(p=1), A.VerticalFlip(), A.Rotate((20, 30), p=1)], n=2)],
        [A.RandomOrder([A.HorizontalFlip(p=1), A.Rotate((20, 30), p=1)], n=2)],
        [A.SomeOf([A.Rotate((20, 30), p=1), A.HorizontalFlip(p=1)], n=3, replace=True)],
        [A.OneOrOther(A.HorizontalFlip(p=0.1), A.VerticalFlip(p=0.1), p=0.8)],
        [A.Sequential([A.HorizontalFlip(p=1), A.InvertImg(), A.Rotate((20, 30), p=1)])],
    ],
    ids=lambda transforms: "+".join(type(transform).__name__ for transform in transforms),
)
def test_geometric_steps_match_the_library_distribution(transforms):
    pipeline = A.Compose(transforms, keypoint_params=A.KeypointParams("xy", remove_invisible=False))
    pipeline.set_random_state(np.random.default_rng(1), random.Random(1))
    image = np.zeros((checks.HEIGHT, checks.WIDTH), np.uint8)

    def sample_reference():
        transformed = pipeline(image=image, keypoints=checks.POINTS - 0.5)
        return transformed["keypoints"] + 0.5, transformed["image"].shape[1::-1]

    checks.assert_geometry_matches_library(A.to_dict(pipeline), sample_reference, tolerance=0.01)


@pytest.mark.parametrize("method", ["image", "tiles", "paste"])
def test_polygon_labels_match_rendered_pixels(polygon_dataset, output_directory, method):
    affine = {"scale": [0.85, 1.2], "rotate": [-40, 40], "shear": [-8, 8], "translate_percent": [-0.2, 0.2]}
    recipe = make_recipe(
        "D4", {"Affine": affine}, {"RandomGamma": {"gamma_limit": [97, 103]}}, min_visibility=0.01
    )
    result = synth.balance(polygon_dataset, target=30, method=method, recipe=recipe, out=output_directory)
    assert_labels_match_pixels(output_directory, tolerance=1.5 if method == "paste" else 1)
    assert audit_output(polygon_dataset, output_directory, min_visibility=0.01).mislabeled_files == []
    assert all(row.after >= 30 for row in result.classes)
    assert result.versions["albumentations"] == "2.0.8"


@pytest.mark.parametrize("name", PIXEL_STEPS)
def test_every_serialized_pixel_step_is_deterministic(name):
    checks.assert_pixel_steps_deterministic(A.to_dict(getattr(A, name)(p=1)))


def test_output_is_independent_of_worker_count(box_dataset, tmp_path):
    recipe = make_recipe({"GaussNoise": {"p": 1}}, {"OneOf": {"transforms": ["ISONoise", "ColorJitter"]}})
    checks.assert_independent_of_worker_count(box_dataset, recipe, tmp_path)


def test_steps_receive_rgb_channel_order():
    red_shift = {"r_shift_limit": [50, 50], "g_shift_limit": [0, 0], "b_shift_limit": [0, 0], "p": 1}
    assert checks.transform_colour(make_recipe({"RGBShift": red_shift}), (10, 20, 30)) == [
        10,
        20,
        pytest.approx(80, abs=1),
    ]


def test_steps_are_sampled_independently():
    pipelines = load_recipe(make_recipe("InvertImg", "ToGray")).build_pipelines()
    outcomes = [
        pipelines.apply_pixel_steps(np.full((4, 4, 3), (0, 9, 200), np.uint8), seed).tobytes()
        for seed in range(400)
    ]
    assert np.unique(outcomes, return_counts=True)[1] == pytest.approx([100] * 4, abs=30)


@pytest.mark.parametrize(("name", "data_format"), [("p.json", "json"), ("p.yaml", "yaml"), ("p.yml", "json")])
def test_saved_pipeline_loads_directly_or_by_reference(
    box_dataset, tmp_path, output_directory, name, data_format
):
    transforms = [A.VerticalFlip(p=1), A.OneOf([A.InvertImg(), A.Blur(p=1e-05)], p=1)]
    A.save(A.Compose(transforms, A.BboxParams("yolo")), tmp_path / name, data_format)
    (tmp_path / "recipe.yaml").write_text(f"albumentations: {name}")
    assert load_recipe(tmp_path / "recipe.yaml") == load_recipe(tmp_path / name)
    assert checks.transform_colour(tmp_path / name, (10, 20, 30)) == [245, 235, 225]
    assert is_mirrored(*checks.plan_layers(tmp_path / name)).all()

    synth.balance(box_dataset, target=20, recipe=tmp_path / "recipe.yaml", out=output_directory)
    recorded = json.loads((output_directory / "summary.json").read_text())["settings"]["recipe_content"]
    assert load_recipe(recorded) == load_recipe(tmp_path / name)


@pytest.mark.parametrize("step", ["HorizontalFlip", "VerticalFlip", "Transpose", "D4"])
def test_flips_respect_lateral_classes_and_no_mirror(step):
    unrestricted, lateral = checks.plan_layers(make_recipe(step), [["car"], ["car", "turn_left"]])
    assert is_mirrored(unrestricted).mean() == pytest.approx(0.5, abs=0.03)
    assert not is_mirrored(lateral).any()
    assert not is_mirrored(*checks.plan_layers(make_recipe(step), mirror=False)).any()


def test_class_overrides_limit_geometric_steps():
    classes = {"person": {"rotation": None}, "sign": {"rotation": {"range": [-5, 60]}}}
    recipe = make_recipe({"Affine": {"rotate": [-30, 30], "translate_px": 9, "p": 1}}, classes=classes)
    car, person, sign, both = checks.plan_layers(
        recipe, [["car"], ["car", "person"], ["sign"], ["car", "sign"]]
    )
    for layers, expected_bounds in ((car, (-30, 30)), (person, (0, 0)), (sign, (-5, 60)), (both, (-5, 30))):
        assert (get_angles(layers).min(), get_angles(layers).max()) == pytest.approx(expected_bounds, abs=0.2)
    assert (person.matrix[:, :, 2] == 9).all()


def test_oriented_boxes_are_never_stretched():
    with pytest.raises(synth.UsageError, match="ShiftScaleRotate would shear or stretch"):
        checks.plan_layers(make_recipe("ShiftScaleRotate"), task="obb")
    (layers,) = checks.plan_layers(
        make_recipe("D4", {"Affine": {"scale": [1, 2], "keep_ratio": True}}), task="obb"
    )
    assert np.allclose(*np.linalg.svd(layers.matrix[:, :, :2], compute_uv=False).T)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("GausianBlur", "Did you mean 'GaussianBlur'"),
        ("Blur: {blur_limt: 3}", "Blur: unknown argument 'blur_limt'. Did you mean 'blur_limit'"),
        ("OneOf: {transforms: [Blur: {q: 1}]}", "Blur: unknown argument 'q'"),
        ("Affine: {scale: {x: 1, yy: 2}}", "takes the keys x and y"),
        ("Blur: {blur_limit: wide}", "Blur: blur_limit"),
        ("RandomRotate90: {p: 50}", "from 0 to 1"),
        ("Blur: 3", "a name with its arguments"),
        ("Blur: {p: .nan}", "finite"),
        ("RandomCrop: {height: 9, width: 9}", "RandomCrop can't be a step: it crops"),
        ("OneOf: {transforms: [Perspective]}", "Perspective can't be a step"),
        ("CoarseDropout", "CoarseDropout can't be a step: a dropout"),
        ("Normalize", "8-bit"),
        ("ToTensorV2", "8-bit"),
        ("ToGray: {num_output_channels: 1}", "ToGray: it must return an 8-bit colour image"),
        ("Lambda", "needs code, files"),
        ("TextImage: {font_path: font.ttf}", "needs code, files"),
        ("HistogramMatching: {reference_images: [a.png]}", "needs code, files"),
        ("load: {filepath_or_buffer: a.json}", "unknown albumentations step 'load'"),
        ("Rotate: {crop_border: true}", "Rotate: crop_border"),
        ("Affine: {scale: -1}", "Affine: the scale must be within"),
        ("Affine: {shear: 45}", "under 45 degrees"),
        ("OneOf: {transforms: [Blur, HorizontalFlip]}", "OneOf: it chooses between"),
        ("SelectiveChannelTransform: {transforms: [HorizontalFlip]}", "cannot contain geometric steps"),
    ],
)
def test_invalid_steps_raise_usage_error(step, message):
    with pytest.raises(synth.UsageError, match=message):
        load_recipe(make_recipe(yaml.safe_load(step)))


def test_import_makes_no_network_request():
    checks.assert_imports_offline("albumentations")
