"""Import imgaug 0.4.0, which was written for NumPy 1.18, on current NumPy."""

from functools import partial
from importlib import import_module
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np

from synth.core.errors import MissingExtraError
from synth.core.table import Array

# The entries of `np.sctypes`, removed in NumPy 2, that imgaug reads on import.
_SCALAR_TYPES = {
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
}
_IMPORT_LOCK = Lock()


def import_imgaug() -> Any:
    """Import, patch and return `imgaug`, or raise `MissingExtraError`. NumPy is left unchanged."""
    with _IMPORT_LOCK:
        is_patched = vars(np).setdefault("sctypes", _SCALAR_TYPES) is _SCALAR_TYPES
        try:
            imgaug = import_module("imgaug")
        except ImportError as error:
            raise MissingExtraError.from_feature("A recipe with steps from imgaug", "imgaug") from error
        finally:
            if is_patched:
                del vars(np)["sctypes"]
    # Clouds, Fog and frequency noise use the removed alias `np.complex`. Only imgaug sees this proxy.
    numpy_proxy = ModuleType("numpy")
    vars(numpy_proxy).update(complex=complex, __getattr__=partial(getattr, np))
    vars(import_module("imgaug.parameters"))["np"] = numpy_proxy
    return imgaug


def apply_autocontrast(image: Array, cutoff: Array) -> Array:
    """Run imgaug's autocontrast on an (h, w) or (h, w, 3) uint8 image, with `cutoff` as a Python int.

    `pillike.Autocontrast` passes its percentage as a one-element array, which NumPy no longer
    converts to a scalar implicitly.
    """
    return import_module("imgaug.augmenters.pillike").autocontrast(image, cutoff.item())
