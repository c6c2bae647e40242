"""Class names that a flip falsifies are never mirrored, and ordinary names are."""

from dataclasses import replace

import numpy as np
import pytest

import synth
from synth.core.mirroring import get_flippable_classes, has_laterality
from synth.datasets.loading import load_dataset
from tests.synthesis.shapes import read_synthetic_entries

LATERAL_NAMES = (
    "b,D,7,42,10C,(,я,あ,seven,leftturn,TURNRIGHT,keepright,curbright,no_left_turn,RightHand,LEFT2,hand_R,"
    "L-eye,letter_a,Digit3,Speed Limit 30,speedlimit,u-turn,anticlockwise,northwest,arrow east,starboard,"
    "rechtsabbiegen,giro_izquierda,поворот налево,左转,좌회전"
)
ORDINARY_NAMES = (
    "cat,RBC,WBC,Platelets,black-rook,stingray,goalkeeper,traffic light,upright piano,copyright,bright spot,"
    "cleft,leftovers,freight car,yeast,wildebeest,chair,charger,t-shirt,class_0,type2,destroyer,猫,개,소"
)


def test_lateral_names_are_detected():
    assert [name for name in LATERAL_NAMES.split(",") if not has_laterality(name)] == []


def test_ordinary_names_are_flippable():
    names = ORDINARY_NAMES.split(",")
    assert [name for name in names if has_laterality(name, names)] == []


@pytest.mark.parametrize(("names", "expected"), [("bdpq", False), (("ant", "bee", "cat", "dog"), True)])
def test_layers_are_mirrored_only_for_ordinary_names(box_dataset, output_directory, names, expected):
    dataset = replace(box_dataset, names=tuple(names[: len(box_dataset.names)]))
    result = synth.balance(dataset, target=30, out=output_directory)
    entries = read_synthetic_entries(output_directory)
    matrices = np.reshape([layer["matrix"] for entry in entries for layer in entry["layers"]], (-1, 2, 3))
    assert (np.linalg.det(matrices[:, :, :2]) < 0).any() == result.mirror == expected


def test_no_mirror_is_stored_on_the_loaded_dataset(box_dataset, output_directory):
    synth.balance(box_dataset, no_mirror=True, out=output_directory)
    dataset = load_dataset(output_directory, {})
    (output_directory / "summary.json").unlink()
    assert not get_flippable_classes(dataset).any()
    assert not synth.balance(dataset, dry_run=True).mirror
