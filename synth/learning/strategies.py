"""Training strategies against class imbalance, and the weights that each computes from the labels."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from synth.core.errors import UsageError, format_unknown_name
from synth.core.table import Array

Strategies = Mapping[str, float | None]

STRATEGIES = ("weighted-sampler", "repeat-factor", "class-weights", "pos-weights", "focal", "mixup")
FOCAL_GAMMA, FOCAL_ALPHA = 1.5, 0.25
DEFAULT_MIXUP_PROBABILITY = 0.3
_MAX_VALUES = {"repeat-factor": 1.0, "focal": 10.0, "mixup": 1.0}


def parse_strategies(tokens: Iterable[str]) -> dict[str, float | None]:
    """Parse NAME or NAME:VALUE tokens into each strategy's value, or None for its default.

    Raise `UsageError` for an unknown name, an invalid value, or both sampling strategies.

    >>> parse_strategies(["focal:2", "mixup"])
    {'focal': 2.0, 'mixup': None}
    """
    strategies: dict[str, float | None] = {}
    for token in tokens:
        name, colon, text = token.partition(":")
        if name not in STRATEGIES:
            raise UsageError(format_unknown_name("strategy", name, STRATEGIES))
        if colon and name not in _MAX_VALUES:
            raise UsageError(f"the strategy {name} takes no value, but got {token!r}")
        strategies[name] = parse_positive_number(text, name, _MAX_VALUES[name]) if colon else None
    if {"weighted-sampler", "repeat-factor"} <= strategies.keys():
        raise UsageError("weighted-sampler and repeat-factor both choose the images; use one of them")
    return strategies


def parse_positive_number(text: str | float, parameter: str, maximum: float = math.inf) -> float:
    """Return `text` as a number in (0, `maximum`], or raise UsageError naming `parameter`."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (0 < value <= maximum and math.isfinite(value)):
        limit = f" and at most {maximum:g}" if math.isfinite(maximum) else ""
        raise UsageError(f"{parameter} needs a number above 0{limit}, not {text!r}")
    return value


def compute_image_weights(strategies: Strategies, counts: Array) -> Array:
    """Return each image's sampling weight, given the object `counts` as (images, classes).

    An image without objects is drawn like one of the commonest class.
    """
    present = counts > 0
    if "weighted-sampler" in strategies:
        object_counts = counts.sum(0)
        factors = object_counts.max() / np.maximum(object_counts, 1)
    elif "repeat-factor" in strategies:
        # Gupta et al., "LVIS" (2019). Their threshold of 0.001 repeats nothing under 1,000 images.
        frequencies = np.maximum(present.sum(0), 1) / len(counts)
        factors = np.sqrt((strategies["repeat-factor"] or frequencies.max()) / frequencies)
    else:
        return np.ones(len(counts))
    return np.where(present, factors, 1).max(1, initial=1)


def compute_inverse_frequencies(object_counts: Array) -> Array:
    """Return inverse-frequency class weights with a mean of one. A class without objects gets one."""
    weights = np.ones(len(object_counts))
    inverse = 1 / object_counts[object_counts > 0]
    weights[object_counts > 0] = inverse / inverse.mean()
    return weights


def compute_positive_weights(object_counts: Array) -> Array:
    """Return each class's negatives ÷ positives: the other classes' objects per object of its own."""
    negative_counts = object_counts.sum() - object_counts
    return np.where(
        (object_counts > 0) & (negative_counts > 0), negative_counts / np.maximum(object_counts, 1), 1.0
    )
