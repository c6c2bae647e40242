"""Configures Ultralytics for a job: no network, the job's cores, and the device's best precision."""

import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import ultralytics
from ultralytics.cfg import get_cfg
from ultralytics.utils import SETTINGS, USER_CONFIG_DIR, torch_utils

from synth.core.errors import UsageError

_INTEGRATIONS = ("sync", "clearml", "comet", "dvc", "hub", "mlflow", "neptune", "raytune", "wandb")
_FIRST_BFLOAT16_CUDA_MAJOR = 8


def configure_ultralytics(core_count: int) -> None:
    """Turn off Ultralytics' integrations and downloads, and give it `core_count` threads."""
    SETTINGS.update({name: False for name in _INTEGRATIONS if name in SETTINGS})
    # Ultralytics downloads these two fonts unless they exist.
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        shutil.copy(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", USER_CONFIG_DIR / name)
    torch_utils.NUM_THREADS = core_count  # `select_device` resets torch to this


def resolve_device_name(name: str | None) -> str:
    """Return `name`, else "mps" if only that is available, else "" for Ultralytics' choice of CUDA or CPU."""
    if name:
        return name
    return "mps" if not torch.cuda.is_available() and torch.backends.mps.is_available() else ""


def select_device(name: str | None) -> Any:
    """Return the torch device called `name`, or the default one. Raise `UsageError` if it is unavailable."""
    try:
        return torch_utils.select_device(resolve_device_name(name), verbose=False)
    except ValueError as error:
        count = torch.cuda.device_count()
        raise UsageError(f"the device {name!r} can't be used; torch sees {count} GPUs") from error


def has_bfloat16(device: Any) -> bool:
    """Return whether `device` has bfloat16 instructions that are faster than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= _FIRST_BFLOAT16_CUDA_MAJOR
    if device.type != "cpu":
        return False
    capabilities = torch.cpu.get_capabilities()
    # Intel's AVX-512 bfloat16 instructions are slower than its float32 ones. Only AMD has SSE4a.
    return bool(
        capabilities.get("amx_bf16") or (capabilities.get("avx512_bf16") and capabilities.get("sse4a"))
    )


def validate_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments`, or raise UsageError if Ultralytics rejects one."""
    try:
        get_cfg(overrides=dict(arguments))
    except (SyntaxError, TypeError, ValueError) as error:
        reason = ultralytics.utils.remove_colorstr(str(error)).strip().splitlines()[0]
        raise UsageError(f"Ultralytics rejects a setting: {reason}") from error
    return arguments


def describe_environment(device: Any) -> dict[str, Any]:
    """Return the device's name and the library versions that a run records."""
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "versions": {"ultralytics": ultralytics.__version__, "torch": version("torch")},
    }
