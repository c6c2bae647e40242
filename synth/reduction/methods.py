"""The registry of the nine selection methods."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from synth.core.errors import MissingExtraError, UsageError, format_unknown_name
from synth.core.table import Array
from synth.reduction.clustering import select_clc, select_rkm
from synth.reduction.farthest import select_mms
from synth.reduction.landmarks import select_phl
from synth.reduction.problem import SelectionProblem
from synth.reduction.protodash import select_prd
from synth.reduction.scores import select_des, select_fes, select_nrmd, select_srs


@dataclass(frozen=True)
class Method:
    """A selection algorithm and its properties."""

    title: str
    select_rows: Callable[[SelectionProblem], Array]
    required_module: str = ""  # From the `reduce` extra.
    is_nested: bool = True  # Whether the selection for a smaller quota is a prefix of that for a larger one.


METHODS = {
    "srs": Method("stratified random sampling", select_srs),
    "prd": Method("ProtoDash", select_prd),
    "clc": Method("clustering centroids", select_clc, required_module="sklearn.cluster", is_nested=False),
    "rkm": Method("representative k-means", select_rkm, required_module="sklearn.cluster"),
    "mms": Method("max-min selection", select_mms),
    "des": Method("distance-entropy selection", select_des, is_nested=False),
    "phl": Method("persistent-homology landmarks", select_phl, required_module="ripser"),
    "nrmd": Method("numerosity reduction by matrix decomposition", select_nrmd),
    "fes": Method("forgetting-events selection", select_fes),
}


def get_reduction_method(name: str) -> Method:
    """Return the selection method `name`, raising if it is unknown or its dependency is not installed."""
    if name not in METHODS:
        raise UsageError(format_unknown_name("reduction method", name, METHODS))
    method = METHODS[name]
    if method.required_module:
        try:
            import_module(method.required_module)
        except ImportError as error:
            raise MissingExtraError.from_feature(f"The method {name}", "reduce") from error
    return method
