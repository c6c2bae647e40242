"""Checks the arguments of public functions against their annotations, and raises `UsageError`.

The check is structural: a NumPy integer is an int, and a tuple, set, array or tensor is a sequence.
"""

import functools
import inspect
import numbers
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from types import NoneType, UnionType
from typing import Any, Literal, Union, Unpack, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike

from synth.core.errors import UsageError
from synth.core.table import Array

_ACCEPTED_TYPES: dict[Any, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    bool: (numbers.Integral, np.bool_),
}
_TYPE_NAMES: dict[Any, str] = {NoneType: "None", os.PathLike: "Path"}
_ARRAY_HINTS: tuple[Any, ...] = (ArrayLike, Array)


def validate_arguments[**Parameters, Value](
    function: Callable[Parameters, Value],
) -> Callable[Parameters, Value]:
    """Return `function`, raising `UsageError` for a missing or unknown argument, or one of a wrong type."""

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        """Validate the arguments, then call `function`."""
        signature, hints = _resolve_annotations(function)
        function_name = getattr(function, "__qualname__", "").removesuffix(".__init__")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise UsageError(f"{function_name}: {error}") from None
        validate_types(function_name, {**arguments, **kwargs}, hints)
        return function(*args, **kwargs)

    return call_function


def validate_types(function_name: str, arguments: Mapping[str, Any], hints: Mapping[str, Any]) -> None:
    """Raise `UsageError` for the first of `arguments` that does not have the type that `hints` gives it."""
    for name, value in arguments.items():
        if name in hints and not _matches_hint(value, hints[name]):
            expected = _describe_hint(hints[name])
            raise UsageError(f"{function_name}: {name} must be {expected}, not {reprlib.repr(value)}")


@functools.cache
def _resolve_annotations(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    """Return the signature and each argument's type, including the keys of `**options: Unpack[...]`."""
    hints: dict[str, Any] = {}
    for name, hint in get_type_hints(function).items():
        hints |= get_type_hints(get_args(hint)[0]) if get_origin(hint) is Unpack else {name: hint}
    return inspect.signature(function), hints


def _is_collection(value: object) -> bool:
    """Return whether `value` holds items and has a length, and is neither text nor a mapping."""
    has_items = isinstance(value, Sized) and isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return has_items and not isinstance(value, str | bytes | Mapping)


def _matches_hint(value: Any, hint: Any) -> bool:
    """Return whether `value` has the type `hint`. The values of a `Literal` are left to the function."""
    origin, parameters = get_origin(hint) or hint, get_args(hint)
    if hint in _ARRAY_HINTS:
        return _is_collection(value) or hasattr(value, "__array__")
    if origin in (Union, UnionType):
        return any(_matches_hint(value, member) for member in parameters)
    if origin is Literal:
        return isinstance(value, type(parameters[0]))
    if origin in (Sequence, Collection):
        if isinstance(value, str):  # one name stands for a list of it
            return parameters == (str,)
        return _is_collection(value) and _matches_items(value, parameters[0])
    if origin is Mapping:
        return isinstance(value, Mapping) and _matches_items(value.values(), parameters[1])
    return (
        hint is Any or not isinstance(origin, type) or isinstance(value, _ACCEPTED_TYPES.get(origin, origin))
    )


def _matches_items(items: Iterable[Any], hint: Any) -> bool:
    """Return whether one item of each type matches `hint`, which is fast for a long list."""
    return hint is Any or all(
        _matches_hint(item, hint) for item in {type(item): item for item in items}.values()
    )


def _describe_hint(hint: Any) -> str:
    """Return a short name for the type `hint`.

    >>> _describe_hint(Sequence[str] | int | None)
    'list[str] | int | None'
    """
    origin, parameters = get_origin(hint) or hint, get_args(hint)
    if hint in _ARRAY_HINTS:
        return "array"
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(map(_describe_hint, parameters)))
    if origin is Literal:
        return " | ".join(map(repr, parameters))
    if origin in (Sequence, Collection, Mapping):
        return f"{'dict' if origin is Mapping else 'list'}[{', '.join(map(_describe_hint, parameters))}]"
    return _TYPE_NAMES.get(origin) or str(getattr(origin, "__name__", origin))
