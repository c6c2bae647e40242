"""The renderer decodes each source once, and frees it as early as possible."""

import weakref
from collections import Counter

import numpy as np
import pytest

import synth
from synth.balancing.config import BalanceConfig
from synth.core.dataset import TRAIN
from synth.synthesis.planning.planner import make_plan
from synth.synthesis.rendering import source_cache
from synth.synthesis.rendering.source_cache import SourceCache
from tests.synthesis.shapes import read_synthetic_entries


@pytest.fixture
def decode_counts(monkeypatch):
    """The number of times that the renderer decodes each path, whichever decoder handles it."""
    counts = Counter()
    read_image = source_cache.read_image

    def count_and_read(path, *options):
        counts[path] += 1
        return read_image(path, *options)

    monkeypatch.setattr(source_cache, "read_image", count_and_read)
    return counts


def plan_target(dataset, target, method):
    deficit = target - dataset.count_objects(TRAIN)
    is_train = dataset.images.split == TRAIN
    source_objects = np.ones(len(dataset.objects), bool)
    return make_plan(dataset, deficit, is_train, source_objects, BalanceConfig(method=method)).plan


def assert_each_source_decoded_once(output_directory, decode_counts):
    layers = [layer for entry in read_synthetic_entries(output_directory) for layer in entry["layers"]]
    use_counts = Counter(layer["source"] for layer in layers)
    assert max(use_counts.values()) > 3
    assert len(decode_counts) == len(use_counts)
    assert set(decode_counts.values()) == {1}


@pytest.mark.parametrize("method", ["auto", "image", "paste"])
def test_balance_decodes_each_source_once(polygon_dataset, output_directory, decode_counts, method):
    synth.balance(polygon_dataset, target=100, method=method, out=output_directory, workers=1)
    assert_each_source_decoded_once(output_directory, decode_counts)


@pytest.mark.parametrize("name", ["bccd", "aquarium", "football"])
def test_balance_decodes_each_source_of_a_real_dataset_once(
    datasets_directory, output_directory, decode_counts, name
):
    synth.balance(datasets_directory / name, target=2500, recipe="aerial", out=output_directory, workers=1)
    assert_each_source_decoded_once(output_directory, decode_counts)


def test_source_is_freed_after_its_last_use_within_a_canvas(box_dataset):
    plan = plan_target(box_dataset, 60, "tiles").select_canvases(np.array([0]))
    cache = SourceCache(plan)
    assert len(set(plan.layers.source.tolist())) > 1
    references = [weakref.ref(cache.get_source(layer)[0]) for layer in range(len(plan.layers))]
    assert all(reference() is None for reference in references)


@pytest.mark.parametrize("step", [1, -1])
def test_sequential_access_decodes_once_and_a_jump_evicts(box_dataset, decode_counts, step):
    plan = plan_target(box_dataset, 200, "image")
    cache = SourceCache(plan)
    canvases = range(len(plan))[::step]
    for canvas in canvases[1 : len(plan) // 2]:
        last = weakref.ref(cache.get_source(canvas)[0])
    assert set(decode_counts.values()) == {1}
    first = weakref.ref(cache.get_source(canvases[1])[0])
    assert first() is not None
    cache.get_source(canvases[-1])
    assert first() is None and last() is None


@pytest.mark.parametrize("max_sources", [3, 6])
def test_random_access_keeps_sources_up_to_max_pixels(box_dataset, decode_counts, max_sources):
    plan = plan_target(box_dataset, 200, "image")
    cache = SourceCache(plan, max_pixels=max_sources * 240 * 180)
    live_planes = weakref.WeakValueDictionary()
    live_counts = []
    for layer in np.random.default_rng(0).permutation(len(plan.layers)).tolist():
        luma = cache.get_source(layer)[0]
        live_planes[id(luma)] = luma
        live_counts.append(len(live_planes))
    assert max_sources <= max(live_counts) <= max_sources + 1
    assert (max(decode_counts.values()) == 1) == (max_sources == 6)  # the plan has six sources
