"""Writes a standalone output file, such as a contact sheet or a report, without replacing a user's file."""

import os
from collections.abc import Sequence
from pathlib import Path

from synth.core.errors import OutputError, UsageError
from synth.core.options import PathLike

# Near the start of every page and sheet, so that synth can tell its own files from the user's.
SIGNATURE = "Made by synth"

_SIGNATURE_SEARCH_BYTES = 512


def validate_output_path(file: PathLike, flag: str, suffixes: Sequence[str]) -> Path:
    """Return `file` as a path, or raise if its suffix is wrong or it exists without synth's signature.

    `flag` is the option that error messages name.
    """
    path = Path(file).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"{flag} names a file that ends in {' or '.join(suffixes)}, not {str(file)!r}")
    if path.exists() and not _has_signature(path):
        raise OutputError(f"{path} exists and synth did not make it. Choose another {flag}.")
    return path


def write_file_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, so that a viewer never reads a partial file."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.synth-new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"can't write {path}: {error.strerror}") from error


def _has_signature(path: Path) -> bool:
    """Return whether `path` is a readable file with `SIGNATURE` near its start."""
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return SIGNATURE.encode() in file.read(_SIGNATURE_SEARCH_BYTES)
