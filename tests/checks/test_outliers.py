"""Tests the detection of objects whose size or shape is far outside their class's."""

from dataclasses import replace

import numpy as np
import pytest

import synth
from synth.checks.outliers import find_outliers
from synth.core.dataset import TRAIN, Dataset, Images, Objects
from tests.synthesis.shapes import make_shape_dataset, read_synthetic_entries

TYPICAL_SIZES = [(side, side + 2) for side in range(30, 40)] * 2


@pytest.mark.parametrize(
    ("sizes", "expected_rows"),
    [
        ([(400, 300), *TYPICAL_SIZES], [0]),
        ([(3, 3), *TYPICAL_SIZES], [0]),
        ([(150, 8), *TYPICAL_SIZES], [0]),
        ([(400, 300), *TYPICAL_SIZES[:7]], [0]),
        ([(400, 300), *TYPICAL_SIZES[:6]], []),  # too few objects
        ([(80, 80), *[(32, 32)] * 20], []),  # no spread, but a small ratio
        ([(400, 300)] * 5 + TYPICAL_SIZES, []),  # a second mode
        ([(20, 200), (90, 90), *[(200, 20)] * 20], []),  # a thin object at other angles
    ],
)
def test_only_isolated_extreme_boxes_are_outliers(tmp_path, sizes, expected_rows):
    zeros = np.zeros(len(sizes), int)
    objects = Objects.from_columns(zeros, zeros, [(0, 0, *size) for size in sizes])
    dataset = Dataset(tmp_path, ("a",), Images.from_columns(["a.jpg"], [(640, 480)], TRAIN), objects)
    assert np.flatnonzero(find_outliers(dataset)).tolist() == expected_rows


def test_oversized_box_is_reported_and_is_not_a_source(tmp_path):
    dataset = make_shape_dataset(tmp_path / "dataset", "detect")
    boxes = dataset.objects.box.copy()
    boxes[0] = (5, 5, 235, 175)
    dataset = replace(dataset, objects=replace(dataset.objects, box=boxes))

    (note,) = (note for note in synth.validate(dataset).notes if note.kind == "outlier-object")
    assert "0.png" in note.message and "size of class 'scarce'" in note.message
    result = synth.balance(dataset, target={"scarce": 50}, out=tmp_path / "out")
    layers = [layer for entry in read_synthetic_entries(tmp_path / "out") for layer in entry["layers"]]
    assert result.classes[1].after == 50
    assert "0.png" not in {layer["source"] for layer in layers}
    section = (
        (tmp_path / "out/report.html").read_text("utf-8").split('id="outliers"')[1].split("</section>")[0]
    )
    assert section.count("<img") == section.count('alt="0.png"') == 1
