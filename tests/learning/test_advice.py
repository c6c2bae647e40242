from pathlib import Path

import numpy as np
import pytest

from synth.core.dataset import TRAIN, Dataset, Images, Objects
from synth.learning.evaluation.advice import build_advice


def get_actions(sources=200, size=80, scored=50, confused=0.0, missed=0.0, ap=(60, 45, 40), best_ap=70):
    """Return the actions for class "weak", beside a class "clean" with 200 sources and no errors."""
    count = 200 + sources
    images = Images.from_columns([f"{row}.jpg" for row in range(count)], np.full((count, 2), 640), TRAIN)
    objects = Objects.from_columns(range(count), np.arange(count) >= 200, [[0, 0, size, size]] * count)
    scores = np.array([[0, 0, 0, 95, 80, best_ap], [0, 0, 0, *ap]])
    confusion = np.array(
        [[50, 0, 0], scored * np.array([confused, 1 - confused - missed, missed]), [0, 0, 0]]
    )
    advice = build_advice(
        Dataset(Path(), ("clean", "weak"), images, objects), 640, scores, confusion, [50, scored]
    )
    assert all(row.name == "weak" for row in advice)
    return [row.action for row in advice]


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"confused": 0.3}, ["check its labels"]),
        ({"ap": (80, 10, 30)}, ["check its labels"]),
        ({"confused": 0.3, "sources": 12}, ["label more of it"]),
        ({"missed": 0.4, "sources": 12}, ["label more of it"]),
        ({"missed": 0.4, "size": 9}, ["raise the image size"]),
        ({"confused": 0.3, "size": 9}, ["raise the image size"]),
        ({"ap": (80, 10, 30), "size": 9}, ["raise the image size"]),
        ({"missed": 0.4, "size": 9, "sources": 12}, ["raise the image size", "label more of it"]),
    ],
)
def test_each_error_pattern_has_its_action(figures, expected):
    assert get_actions(**figures) == expected


@pytest.mark.parametrize(
    "figures",
    [
        {"sources": 12},
        {"missed": 0.4},
        {"confused": 0.25, "scored": 8},
        {"confused": 0.3, "ap": (90, 70, 65)},
        {"confused": 0.3, "ap": (5, 1, 2), "best_ap": 6},
    ],
    ids=["no-errors", "no-cause", "too-few-scored", "not-weak", "undertrained"],
)
def test_no_advice_without_support(figures):
    assert get_actions(**figures) == []
