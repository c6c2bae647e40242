"""Tests the parsing and resolution of targets."""

import numpy as np
import pytest

import synth
from synth.balancing.targets import build_default_rules, parse_target, resolve_targets, validate_amounts
from synth.core.dataset import compute_rare_mask

NAMES = ("fish", "shark", "no", "tiny", "empty")
TRAIN_COUNTS = np.array([1000, 400, 20, 2, 0])


def resolve_counts(target):
    validate_amounts(parse_target(target))
    return resolve_targets(
        parse_target(target), NAMES, TRAIN_COUNTS, compute_rare_mask(TRAIN_COUNTS)
    ).counts.tolist()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (2500, [2500, 2500, 2500, 2, 0]),
        ("2,500", [2500, 2500, 2500, 2, 0]),
        ("max", [1000, 1000, 1000, 2, 0]),
        ("min", [20, 20, 20, 2, 0]),
        ("5x", [5000, 2000, 100, 2, 0]),
        ("1.1X", [1100, 440, 22, 2, 0]),
        ("shark=800", [1000, 800, 20, 2, 0]),
        (["shark=keep", "900"], [900, 400, 900, 2, 0]),
        ("rare=5x", [1000, 400, 100, 2, 0]),
        (["rare=5x", "no=30", 500], [500, 500, 30, 2, 0]),
        ({"tiny": 50, "no": "max"}, [1000, 400, 1000, 50, 0]),
    ],
)
def test_target_value_resolves_to_counts(target, expected):
    assert resolve_counts(target) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.yaml", "shark: 1200\nno: 3x\n"),
        ("t.YML", "\ufeffshark: '1,200'\r\nno: 60\r\n"),
        ("t.csv", "shark,1200\nno,60\n"),
        ("t.csv", "class,target\nshark,1200\n\nno, 60"),
        ("t.csv", "\ufeffMy targets;\r\nClass;Count\r\nshark;1200,0\r\nno;3x\r\n;\r\n"),
        ("t.csv", 'count,class\n"1,200",shark\n60,no\n'),
    ],
)
def test_target_file_resolves_to_counts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert resolve_counts(str(tmp_path / name)) == [1000, 1200, 60, 2, 0]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sharc=5", "Did you mean 'shark'"),
        ("2.500", "whole number"),
        (0, "above 0"),
        (-5, "above 0"),
        ("shark=", "whole number"),
        ("absent.yaml", "file that exists"),
        ([5, 6], "two targets"),
        (10**25, "limit"),
    ],
)
def test_invalid_target_raises_usage_error(target, message):
    with pytest.raises(synth.UsageError, match=message):
        resolve_counts(target)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"shark,lots\nno,60\n", "'lots' is none of"),
        (b"shark,1,200\nno,60\n", "expected a class and its target"),
        ("shark,1200".encode("utf-16"), "UTF-8"),
        (b"class,target\nshark,\nno,60\n", "expected a class and its target, not 'shark'"),
        (b"class,target\n", "names no class"),
    ],
)
def test_malformed_csv_raises_usage_error(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(synth.UsageError, match=message):
        resolve_counts(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("train_counts", "rare_names", "expected"),
    [
        ([1000, 101, 20, 2, 0], (), [1000, 101, 100, 2, 0]),
        ([9000, 400, 100, 5, 0], (), [9000, 400, 150, 25, 0]),
        ([90, 40, 9, 2, 0], ["shark"], [90, 90, 9, 2, 0]),
    ],
)
def test_default_target_raises_only_scarce_classes(train_counts, rare_names, expected):
    train_counts = np.array(train_counts)
    rules = build_default_rules(NAMES, train_counts, rare_names)
    assert (
        resolve_targets(rules, NAMES, train_counts, compute_rare_mask(train_counts)).counts.tolist()
        == expected
    )
