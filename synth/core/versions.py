"""The library versions that a summary records, since output is only reproducible with the same ones."""

import platform
import sys
from types import ModuleType

VERSION = "0.8.0"

# Import name to recorded name, for every library that can change the output bytes.
_LIBRARY_NAMES = {
    "synth": "synth",
    "numpy": "numpy",
    "cv2": "opencv",
    "simplejpeg": "simplejpeg",  # decodes and encodes JPEG images
    "PIL": "pillow",  # reads rare image headers, and implements some third-party transforms
    "shapely": "shapely",
    "highspy": "highspy",  # selects among equally good plans
    "orjson": "orjson",  # formats the numbers in labels and the manifest
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "ripser": "ripser",
    "albumentations": "albumentations",
    "imgaug": "imgaug",
}


def get_versions() -> dict[str, str]:
    """Return the versions of synth, Python and each already imported library that can change the output."""
    library_versions = {
        name: _get_module_version(module)
        for import_name, name in _LIBRARY_NAMES.items()
        if (module := sys.modules.get(import_name))
    }
    return {**library_versions, "python": platform.python_version()}


def _get_module_version(module: ModuleType) -> str:
    """Return a library's version from its module, which is faster than reading its package metadata."""
    if module.__name__ == "highspy":  # has no `__version__`
        return f"{module.HIGHS_VERSION_MAJOR}.{module.HIGHS_VERSION_MINOR}.{module.HIGHS_VERSION_PATCH}"
    return module.__version__
