"""Tests executor validation and chunking, without starting Ray."""

import socket
from dataclasses import replace

import numpy as np
import pytest

import synth
from synth.balancing.balancer import plan_balancing
from synth.balancing.config import BalanceConfig
from synth.datasets.loading import load_and_split
from synth.distributed import cluster
from synth.distributed import rendering as ray_rendering
from tests.synthesis.shapes import make_shape_dataset


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    dataset = load_and_split(make_shape_dataset(tmp_path_factory.mktemp("data") / "shapes"), {}, seed=0)
    return plan_balancing(
        dataset, BalanceConfig(target=60, recipe="default", method="image")
    ).planning_result.plan


@pytest.mark.parametrize("command", ["balance", "compare"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"executor": "rey"}, "Did you mean 'ray'"),
        ({"executor": "local", "ray_address": "auto"}, "the executor is local"),
        ({"ray_address": "head"}, "HOST:PORT"),
        ({"ray_address": "head:port"}, "HOST:PORT"),
        ({"ray_address": "ray://head:10001"}, "HOST:PORT"),
    ],
)
def test_invalid_executor_settings_are_rejected_before_loading(monkeypatch, command, settings, message):
    monkeypatch.setattr(cluster, "find_spec", lambda name: True)
    with pytest.raises(synth.UsageError, match=message):
        getattr(synth, command)("no such dataset", **settings)


def test_missing_ray_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: None)
    with pytest.raises(synth.MissingExtraError, match=r"\.\[ray\]"):
        synth.balance("no such dataset", executor="ray")


def test_unreachable_address_fails_without_retrying(monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda name: True)
    with (
        socket.socket() as unlistening_socket,
        pytest.raises(synth.SynthError, match="no Ray cluster answers"),
    ):
        unlistening_socket.bind(("127.0.0.1", 0))
        synth.balance("no such dataset", ray_address=f"127.0.0.1:{unlistening_socket.getsockname()[1]}")


def test_chunks_are_split_by_shard_and_pixel_count(plan):
    size, shard = np.array([(5000, 10_000)] * 9 + [(9, 9)] * 1500), np.array([0] * 3 + [4] * 6 + [5] * 1500)
    canvases = replace(plan.canvases[np.zeros(len(size), int)], size=size, shard=shard)
    chunks = ray_rendering.split_into_chunks(replace(plan, canvases=canvases))
    assert [len(chunk) for chunk in chunks] == [3, 4, 2, 1000, 500]
    assert [canvas for chunk in chunks for canvas in chunk] == list(range(len(size)))


def test_node_rejects_version_mismatch_and_unshared_storage(plan, tmp_path):
    with pytest.raises(synth.SynthError, match=r"has opencv \S+ and this machine has 1.0"):
        ray_rendering._render_chunk(plan, str(tmp_path), {"opencv": "1.0"})
    with pytest.raises(synth.SynthError, match="storage that all nodes mount"):
        ray_rendering._render_chunk(plan, str(tmp_path / "elsewhere"), {})
