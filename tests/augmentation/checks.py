"""Assertions and helpers shared by the Albumentations and imgaug tests."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from scipy.stats import ks_2samp

import synth
from synth.augmentation.recipe import load_recipe
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.synthesis.planning.methods import whole_images
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.sources import SourceIndex

WIDTH, HEIGHT = 640, 400
POINTS = np.array([(100.0, 50), (500, 120), (250, 330)])
REFERENCE_SAMPLE_COUNT = 400

OFFLINE_IMPORT_SCRIPT = """
import os, sys
os.environ.pop("NO_ALBUMENTATIONS_UPDATE", None)
attempts = []
def block_network(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect", "urllib.Request"):
        attempts.append(event)
        raise OSError("no network in this test")
sys.addaudithook(block_network)
from synth.augmentation.recipe import load_recipe
load_recipe({sys.argv[1]: ["GaussianBlur"]})
assert sys.argv[1] in sys.modules and not attempts, attempts
"""


def plan_layers(recipe, image_classes=(("car",),), count=4000, mirror=True, task="detect"):
    """Plan `count` whole-image layers per image; `image_classes` lists the class names in each image."""
    class_names = tuple(sorted({name for names in image_classes for name in names}))
    image_indices, class_ids = np.array(
        [(index, class_names.index(name)) for index, names in enumerate(image_classes) for name in names]
    ).T
    paths = [f"{index}.png" for index in range(len(image_classes))]
    images = Images.from_columns(paths, [(WIDTH, HEIGHT)] * len(paths), [TRAIN] * len(paths), paths)
    objects = Objects.from_columns(image_indices, class_ids, np.tile([10.0, 10, 50, 50], (len(class_ids), 1)))
    dataset = Dataset(None, class_names, images, objects, task)
    recipe = load_recipe(recipe)
    sampler = ParameterSampler(dataset, recipe, mirror, np.random.default_rng(0))
    sources = SourceIndex(dataset, recipe)
    return [
        whole_images.sample_transformed_layers(sources, sampler, np.full(count, index))
        for index in range(len(paths))
    ]


def assert_geometry_matches_library(recipe, sample_reference, tolerance):
    """Assert that `recipe` distributes `POINTS` and the image size as the library does.

    `sample_reference()` returns one (points, size) sample from the library. `tolerance` is in pixels.
    """
    (layers,) = plan_layers(recipe)
    points = np.einsum("nij,pj->npi", layers.matrix, np.column_stack([POINTS, np.ones(3)])).reshape(-1, 6)
    actual = np.hstack([points, layers.window[:, 2:]])
    reference_samples = [sample_reference() for _ in range(REFERENCE_SAMPLE_COUNT)]
    expected = np.array([[*np.ravel(points), *size] for points, size in reference_samples])
    # Random projections test the joint distribution as well as the marginals.
    projections = np.vstack([np.eye(8), np.random.default_rng(0).normal(size=(24, 8))])
    projections /= np.abs(projections).sum(axis=1, keepdims=True)
    for actual_values, expected_values in zip(projections @ actual.T, projections @ expected.T, strict=True):
        for alternative, offset in (("less", tolerance), ("greater", -tolerance)):
            assert ks_2samp(actual_values - offset, expected_values, alternative, "asymp").statistic < 0.11


def assert_pixel_steps_deterministic(recipe):
    """Assert that the output for a seed is independent of call order, thread and pipeline instance."""
    image = cv2.resize(np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8), (64, 48))
    recipe = load_recipe(recipe)
    seeds = range(4)
    first, second = recipe.build_pipelines(), recipe.build_pipelines()
    serial_outputs = [first.apply_pixel_steps(image.copy(), seed) for seed in seeds]
    with ThreadPoolExecutor(2) as pool:
        reversed_outputs = list(
            pool.map(lambda seed: second.apply_pixel_steps(image.copy(), seed), seeds[::-1])
        )
    assert np.array_equal(serial_outputs, reversed_outputs[::-1])


def assert_independent_of_worker_count(dataset, recipe, output_directory):
    """Assert that one and four workers write the same images, and that `recipe` changes every image."""
    images = {}
    for name, overrides in {"serial": {}, "parallel": {"workers": 4}, "baseline": {"recipe": {}}}.items():
        settings = {"target": 60, "method": "image", "recipe": recipe, "workers": 1, **overrides}
        synth.balance(dataset, out=output_directory / name, **settings)
        paths = sorted((output_directory / name).glob("images/train/synth*"))
        images[name] = [path.read_bytes() for path in paths]
    assert images["serial"] == images["parallel"]
    # The ten sources repeat without geometric steps, so only the pixel steps make the images distinct.
    assert len(set(images["serial"])) == len(images["serial"]) > 30
    assert set(images["serial"]).isdisjoint(images["baseline"])


def assert_imports_offline(library):
    subprocess.run([sys.executable, "-c", OFFLINE_IMPORT_SCRIPT, library], check=True)


def transform_colour(recipe, bgr, seed=0):
    """Return the BGR value of a solid `bgr` image after the recipe's pixel steps."""
    image = np.full((16, 16, 3), bgr, np.uint8)
    return load_recipe(recipe).build_pipelines().apply_pixel_steps(image, seed)[0, 0].tolist()
