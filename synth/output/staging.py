"""Writes an output directory atomically: it is built in a hidden sibling directory, then swapped in."""

import ctypes
import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from synth.core.dataset import Dataset
from synth.core.errors import OutputError
from synth.core.limits import MAX_OUTPUT_BYTES
from synth.core.options import PathLike
from synth.output.checksums import find_changed_files, write_checksums

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # RENAME_SWAP on macOS has the same value

Source = Dataset | Path | None
"""The input of a command: a dataset, or its path if it is not loaded yet."""


def check_destination(out: PathLike, source: Source, overwrite: bool) -> None:
    """Raise `OutputError` if `out` must not be written. An interrupted swap is rolled back first."""
    directory = _resolve_output_directory(out)
    if _get_sibling_path(directory, "old").exists():
        with _lock_directory(directory):
            _clean_up(directory)
    _check_replaceable(directory, source, overwrite)


@contextmanager
def stage_output(out: PathLike, source: Source, overwrite: bool, required_bytes: int = 0) -> Iterator[Path]:
    """Yield an empty staging directory that replaces `out` if the block exits without an exception.

    Raise `OutputError` if `out` must not be replaced, is locked, lacks `required_bytes` of space, or can't be
    written.
    """
    directory = _resolve_output_directory(out)
    check_destination(directory, source, overwrite)
    staging_directory = _get_sibling_path(directory, "new")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _lock_directory(directory):
            try:
                _clean_up(directory)
                _check_free_space(directory, required_bytes)
                staging_directory.mkdir()
                yield staging_directory
                write_checksums(staging_directory)
                # The user, or a run that held the lock before this one, may have written there since.
                _check_replaceable(directory, None, overwrite)
                _replace_directory(staging_directory, directory)
            finally:
                _clean_up(directory)
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise OutputError(
            f"can't write {directory}: {'the disk is full' if is_disk_full else error}. Nothing was replaced."
        ) from error


def find_previous_output(out: PathLike) -> Path:
    """Return the real path of `out` if it exists, else that of the backup that a killed run may have left."""
    directory = Path(os.path.realpath(Path(out).expanduser()))
    return directory if directory.exists() else _get_sibling_path(directory, "old")


def _resolve_output_directory(out: PathLike) -> Path:
    """Return the real path of `out`, or raise `OutputError` if it is a mount point."""
    directory = Path(os.path.realpath(Path(out).expanduser()))
    if os.path.ismount(directory):
        raise OutputError(
            f"{directory} is a mount point, which can't be replaced. Name a directory inside it."
        )
    return directory


def _get_sibling_path(directory: Path, role: str) -> Path:
    """Return the hidden path next to `directory` for a `role`: "new", "old" or "lock"."""
    return directory.with_name(f".{directory.name}.synth-{role}")


def _check_replaceable(directory: Path, source: Source, overwrite: bool) -> None:
    """Raise `OutputError` unless `directory` is absent, empty, or an unmodified output to overwrite."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise OutputError(f"{directory} is a file. Choose another --out.")
    if any(_is_inside(path, directory) for path in _iter_source_directories(source)):
        raise OutputError(f"{directory} holds the dataset being read. Choose another --out.")
    if _is_inside(Path.cwd(), directory):
        raise OutputError(
            f"{directory} holds the current directory, so it can't be replaced. Run from outside it."
        )
    if not any(directory.iterdir()):
        return
    changed = find_changed_files(directory)
    if changed is None:
        raise OutputError(f"{directory} exists and synth did not make it. Choose another --out.")
    if changed:
        listing = ", ".join(changed[:5]) + (f" and {len(changed) - 5:,} more" if len(changed) > 5 else "")
        raise OutputError(
            f"{directory} has files that were edited or added after synth made it: {listing}. "
            "Choose another --out, or remove the directory yourself."
        )
    if not overwrite:
        raise OutputError(f"{directory} exists. Pass --overwrite to replace it, or choose another --out.")


def _iter_source_directories(source: Source) -> Iterator[Path]:
    """Yield every directory that `source` is read from, including those that symlinks point into."""
    if isinstance(source, Dataset):
        yield source.root
        yield from source.origins
        # A data.yaml, a split list or a symlink can point into an earlier output.
        for name in {path.rpartition("/")[0] for path in source.images.path}:
            with suppress(OSError), os.scandir(source.root / name) as entries:
                yield source.root / name
                yield from {Path(entry).resolve().parent for entry in entries if entry.is_symlink()}
    elif source is not None:
        yield source


def _is_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is `directory` or one of its descendants."""
    # Compare inodes, not names, because some file systems ignore letter case.
    path = Path(os.path.realpath(path))
    return any(ancestor.exists() and ancestor.samefile(directory) for ancestor in (path, *path.parents))


def _check_free_space(directory: Path, required_bytes: int) -> None:
    """Raise `OutputError` if `required_bytes` exceeds the output size limit or the free disk space."""
    size_message = f"the output would take about {required_bytes / 1e9:,.2f} GB"
    if required_bytes > MAX_OUTPUT_BYTES:
        raise OutputError(f"{size_message}, above the limit of {MAX_OUTPUT_BYTES / 1e9:,.0f} GB")
    if required_bytes > (free_bytes := shutil.disk_usage(directory.parent).free):
        raise OutputError(
            f"{size_message}, and the disk of {directory.parent} has {free_bytes / 1e9:,.2f} GB free"
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock file of `directory`, or raise `OutputError` if another run holds it."""
    path = _get_sibling_path(directory, "lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise OutputError(
            f"another run is writing {directory}. Wait for it, or choose another --out."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def _clean_up(directory: Path) -> None:
    """Roll back an interrupted swap, and remove the staging and backup directories."""
    backup_directory = _get_sibling_path(directory, "old")
    staging_directory = _get_sibling_path(directory, "new")
    if backup_directory.exists() and not directory.exists():
        backup_directory.rename(directory)
    shutil.rmtree(staging_directory, ignore_errors=True)
    if backup_directory.exists():
        # Renamed first, so that a partly removed directory is never restored.
        shutil.rmtree(backup_directory.rename(staging_directory), ignore_errors=True)


def _replace_directory(staging_directory: Path, directory: Path) -> None:
    """Move `staging_directory` to `directory`, leaving any previous content for `_clean_up`."""
    if directory.exists():
        if _exchange_directories(staging_directory, directory):
            return
        directory.rename(_get_sibling_path(directory, "old"))
    staging_directory.rename(directory)


def _exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories in one system call where supported, and return whether that succeeded."""
    if os.name != "posix":
        return False
    libc = ctypes.CDLL(None)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(bytes(first), bytes(second), _RENAME_EXCHANGE) == 0
