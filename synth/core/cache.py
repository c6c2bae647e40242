"""Keeps the directories that synth derives from a dataset, such as an extracted archive, in its cache."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from synth.core.errors import OutputError
from synth.core.files import get_cache_directory

_EXPIRY_SECONDS = 7 * 24 * 3600
_CACHE_HINT = "XDG_CACHE_HOME sets the cache directory."


def get_cached_directory(key: object, build: Callable[[Path], None], required_bytes: int = 0) -> Path:
    """Return the cache directory for `repr(key)`, which `build` fills atomically if it does not exist.

    Directories that were not requested for a week are removed. Raise `OutputError` if the directory can't
    be written, or if the disk has less than `required_bytes` free.
    """
    parent = get_cache_directory().resolve() / "datasets"
    directory = parent / xxhash.xxh3_64_hexdigest(ascii(key).encode())
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            os.utime(directory)
        _remove_expired_directories(parent)
        if directory.exists():
            return directory
        if required_bytes > (free_bytes := shutil.disk_usage(parent).free):
            raise OutputError(
                f"{parent} needs about {required_bytes / 1e9:,.2f} GB, and its disk has "
                f"{free_bytes / 1e9:,.2f} GB free. {_CACHE_HINT}"
            )
        with tempfile.TemporaryDirectory(dir=parent) as temporary_directory:
            staging_directory = Path(temporary_directory, "new")
            staging_directory.mkdir()
            build(staging_directory)
            staging_directory.rename(directory)
    except OSError as error:
        if not directory.exists():  # otherwise a concurrent run built it first
            raise OutputError(f"can't write to {parent}: {error.strerror}. {_CACHE_HINT}") from error
    return directory


def _remove_expired_directories(parent: Path) -> None:
    """Remove the subdirectories of `parent` whose modification time is older than the expiry period."""
    for directory in parent.iterdir():
        with suppress(OSError):
            if time.time() - directory.stat().st_mtime > _EXPIRY_SECONDS:
                # Renamed first, so that a partly removed directory is never a cache hit.
                shutil.rmtree(directory.rename(directory.with_suffix(".expired")))
