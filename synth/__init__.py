"""Balance object-detection datasets offline. Every command is a function of the same name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from synth.core.versions import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from synth.commands.balance import balance as balance
    from synth.commands.compare import compare as compare
    from synth.commands.convert import convert as convert
    from synth.commands.demo import demo as demo
    from synth.commands.eval import eval as eval
    from synth.commands.inspect import inspect as inspect
    from synth.commands.preview import preview as preview
    from synth.commands.recipes import recipes as recipes
    from synth.commands.reduce import reduce as reduce
    from synth.commands.train import train as train
    from synth.commands.validate import validate as validate
    from synth.core.dataset import Dataset as Dataset
    from synth.core.errors import DataError as DataError
    from synth.core.errors import MissingExtraError as MissingExtraError
    from synth.core.errors import OutputError as OutputError
    from synth.core.errors import SynthError as SynthError
    from synth.core.errors import UsageError as UsageError
    from synth.datasets.arrays import from_arrays as from_arrays
    from synth.pytorch.synthetic_dataset import SyntheticDataset as SyntheticDataset

COMMANDS = (
    "demo", "inspect", "validate", "balance", "preview", "convert",
    "recipes", "reduce", "train", "eval", "compare",
)  # fmt: skip
_ERRORS = ("SynthError", "DataError", "UsageError", "OutputError", "MissingExtraError")
_MODULE_BY_EXPORT = {
    **{name: f"synth.commands.{name}" for name in COMMANDS},
    **dict.fromkeys(_ERRORS, "synth.core.errors"),
    "Dataset": "synth.core.dataset",
    "from_arrays": "synth.datasets.arrays",
    "SyntheticDataset": "synth.pytorch.synthetic_dataset",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `synth --help` does not load NumPy or OpenCV."""
    if name == "reduction":
        return import_module("synth.reduction")
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'synth' has no attribute {name!r}")
    export = getattr(import_module(_MODULE_BY_EXPORT[name]), name)
    if not isinstance(export, type):
        from synth.core.arguments import validate_arguments

        export = validate_arguments(export)
        export.__module__ = __name__  # where pickle looks it up
    return globals().setdefault(name, export)


def __dir__() -> list[str]:
    """Return the public names, including those not imported yet."""
    return sorted([*_MODULE_BY_EXPORT, "reduction"])
