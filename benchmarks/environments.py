"""Create one virtual environment per peer library with uv, so that their requirements cannot conflict."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

# `opencv-python` needs a display library, so it is replaced by the headless build of the same module.
_OVERRIDES = "opencv-python; sys_platform == 'never'\n"
REQUIREMENTS = {
    "albumentations": ["albumentations==2.0.8"],
    "imgaug": ["imgaug==0.4.0", "opencv-python-headless"],
    "supervision": ["supervision", "opencv-python-headless"],
    "datumaro": ["datumaro", "opencv-python-headless"],
    "globox": ["globox"],
    "ultralytics": ["ultralytics-opencv-headless>=8.4.190,<8.5"],
}


def ensure_peer_environment(peer_name: str, environments_directory: Path) -> str:
    """Return the Python executable of a peer's environment, which is created on first use."""
    if peer_name == "ultralytics" and find_spec(peer_name):
        return sys.executable  # Avoids a second copy of torch.
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    directory = environments_directory.resolve() / f"{peer_name}-{python_version}"
    python = str(directory / "bin/python")
    completion_marker = directory / "finished"
    if not completion_marker.exists():
        print(f"Building an environment for {peer_name} in {directory}", file=sys.stderr)
        directory.parent.mkdir(parents=True, exist_ok=True)
        _run_uv(directory.parent, "venv", "--clear", "--python", sys.executable, str(directory))
        (directory / "overrides.txt").write_text(_OVERRIDES)
        options = ["--python", python, "--compile-bytecode", "--overrides", "overrides.txt"]
        _run_uv(directory, "pip", "install", *options, *REQUIREMENTS[peer_name])
        completion_marker.touch()
    return python


def _run_uv(working_directory: Path, *arguments: str) -> None:
    """Run uv in `working_directory`, where the project's own settings do not apply."""
    subprocess.run(["uv", "--quiet", *arguments], cwd=working_directory, check=True)
