"""Every public function raises `UsageError` for an argument of the wrong type."""

import inspect
import pickle

import numpy as np
import pytest

import synth
from synth.core.options import ReadOptions

FUNCTIONS = [
    *filter(inspect.isfunction, (getattr(synth, name) for name in dir(synth))),
    *filter(inspect.isfunction, (getattr(synth.reduction, name) for name in synth.reduction.__all__)),
]
REQUIRED_VALUES = {"model": "a.pt"}


@pytest.mark.usefixtures("in_temporary_directory")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_parameter_rejects_an_unrelated_type(function):
    parameters = inspect.signature(function).parameters
    required = {
        name: REQUIRED_VALUES.get(name, [])
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty and name != "options"
    }
    names = [name for name in parameters if name != "options"]
    for name in [*names, *(ReadOptions.__annotations__ if "options" in parameters else ())]:
        with pytest.raises(synth.UsageError, match=f"{function.__name__}: {name} must be .*, not <object"):
            function(**{**required, name: object()})


@pytest.mark.parametrize(
    "arguments",
    [
        {"dataset": 42},
        {"dataset": b"data"},
        {"dataset": ["data", None]},
        {"out": None},
        {"seed": "1"},
        {"max_size": 64.5},
        {"overwrite": "no"},
        {"rare": ["cat", 3]},
        {"rename": {"cat": None}},
        {"target": [{"cat": [1]}]},
    ],
    ids=str,
)
def test_common_mistakes_name_the_parameter(arguments):
    with pytest.raises(synth.UsageError, match=f"balance: {next(iter(arguments))} must be"):
        synth.balance(**arguments)


@pytest.mark.parametrize("name", ["dataset", "max_size", "split"])
def test_synthetic_dataset_validates_its_options(name):
    with pytest.raises(synth.UsageError, match=f"SyntheticDataset: {name} must be"):
        synth.SyntheticDataset(**{name: 0.5})


def test_missing_and_surplus_arguments_are_usage_errors():
    with pytest.raises(synth.UsageError, match="'model'"):
        synth.eval("data")
    with pytest.raises(synth.UsageError, match="positional"):
        synth.balance("data", 2500)


def test_numpy_scalars_and_tuples_are_accepted(box_dataset):
    target = {"rarest": np.float64(12)}
    result = synth.balance(box_dataset, target=target, seed=np.int64(1), rare=("rarest",), dry_run=np.True_)
    assert result.classes[2].after == 12


def test_public_functions_can_be_pickled():
    assert pickle.loads(pickle.dumps(synth.balance)) is synth.balance
