"""Convert pipelines written by `albumentations.save` to recipe syntax."""

from typing import Any

_CLASS_KEY = "__class_fullname__"
# RGBShift also saves these arguments of its base class, which its own constructor rejects.
_RGB_SHIFT_BASE_ARGUMENTS = ("approximation", "noise_params", "noise_type", "spatial_mode")


def is_saved_pipeline(content: Any) -> bool:
    """Return whether parsed YAML or JSON `content` is in Albumentations' serialisation format."""
    return isinstance(content, dict) and isinstance(content.get("transform"), dict)


def convert_saved_pipeline(content: Any) -> list[Any]:
    """Return a serialised Albumentations pipeline as a list of recipe entries.

    >>> convert_saved_pipeline({"transform": {"__class_fullname__": "Blur", "p": 0.2}})
    [{'Blur': {'p': 0.2}}]
    """
    return [_convert_saved_step(content["transform"])]


def _convert_saved_step(saved_step: Any) -> Any:
    """Return a serialised transform and its children as a `{name: arguments}` recipe entry."""
    if not isinstance(saved_step, dict) or _CLASS_KEY not in saved_step:
        return saved_step
    arguments = dict(saved_step)
    name = str(arguments.pop(_CLASS_KEY))
    if name.endswith("RGBShift"):
        arguments = {key: value for key, value in arguments.items() if key not in _RGB_SHIFT_BASE_ARGUMENTS}
    if isinstance(arguments.get("transforms"), list):
        arguments["transforms"] = [_convert_saved_step(child) for child in arguments["transforms"]]
    if name.startswith("albumentations."):
        name = name.rpartition(".")[2]
    return {name: arguments}
