"""Tests `synth inspect` end to end."""

import json

import numpy as np
import pytest

import synth
from tests.checks.builders import make_smooth_image, write_labelled_image
from tests.commands.helpers import run_cli


def test_inspect_reports_counts_sizes_and_pairs(dataset):
    write_labelled_image(dataset, "train", "bare.jpg", make_smooth_image(41), None)
    result = synth.inspect(dataset)
    assert [(split.name, split.images, split.objects, split.backgrounds) for split in result.splits] == [
        ("train", 9, 18, 1),
        ("val", 4, 9, 0),
    ]
    a, b = result.classes
    assert (a.objects, a.images, a.images_alone, a.rare) == (
        {"train": 16, "val": 8},
        {"train": 8, "val": 4},
        9,
        False,
    )
    assert (b.objects, b.images_alone, b.rare, result.imbalance) == ({"train": 2, "val": 1}, 0, True, 8)
    size = 640 * np.sqrt(0.2 * 96 * 0.2 * 64) / 96
    assert b.size_percentiles == pytest.approx([size] * 3, abs=0.1)
    assert b.size_histogram[np.searchsorted(result.size_edges, size) - 1] == sum(b.size_histogram) == 3
    assert [(pair.first, pair.second, pair.images, pair.share) for pair in result.pairs] == [("b", "a", 3, 1)]
    assert result.forecast is None


def test_inspect_forecast_equals_the_balance_result(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast = json.loads(run_cli("inspect", dataset, "--target", "b=20", "--json").stdout)["forecast"]
    assert list(tmp_path.iterdir()) == [dataset]
    result = synth.balance(dataset, target="b=20")
    assert forecast["synthetic_images"] == result.synthetic_images > 0
    assert [row["after"] for row in forecast["classes"]] == [row.after for row in result.classes]
    assert synth.inspect(result.out).splits[0].generated == result.synthetic_images
    assert (
        f"would add {result.synthetic_images} image" in run_cli("inspect", dataset, "--target", "b=20").stdout
    )
