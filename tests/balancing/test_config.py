"""Tests `BalanceConfig`, and that the public functions agree with it."""

import inspect

import pytest

import synth
from synth.balancing.config import BalanceConfig


@pytest.mark.parametrize("command", ["balance", "preview", "inspect"])
def test_command_has_every_config_keyword_with_the_same_default(command):
    parameters = inspect.signature(getattr(synth, command)).parameters
    defaults = BalanceConfig.get_defaults()
    assert {name: parameters[name].default for name in defaults} == defaults


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, True),
        ({"target": (), "rare": []}, True),
        ({"target": 50}, False),
        ({"method": "tiles"}, False),
        ({"recipe": {}}, False),
        ({"seed": 1}, False),
    ],
)
def test_is_default_treats_empty_collections_as_unset(keywords, expected):
    assert BalanceConfig(**keywords).is_default is expected


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "tile"}, "Did you mean 'tiles'"),
        ({"max_reuse": 0}, "max_reuse must be at least 1, not 0"),
        ({"max_size": 31}, "max_size must be at least 32, not 31"),
        ({"seed": -1}, "seed must be at least 0, not -1"),
        ({"method": "duplicate", "max_size": 64}, "max_size=64 can't apply"),
    ],
)
def test_invalid_value_raises_usage_error(keywords, message):
    with pytest.raises(synth.UsageError, match=message):
        BalanceConfig(**keywords)


def test_summary_settings_have_the_stored_key_order():
    settings = BalanceConfig().to_summary_settings("dataset", ["yolo"])
    assert list(settings) == [
        "dataset", "target", "method", "undersample", "undersample_by", "recipe", "recipe_content",
        "rare", "max_reuse", "max_size", "format", "seed", "no_mirror",
    ]  # fmt: skip
