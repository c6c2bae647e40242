"""Extract a zip archive to the cache, within the size limits, so that it is read like a directory."""

import lzma
import shutil
import zlib
from functools import partial
from pathlib import Path, PureWindowsPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from synth.core import limits
from synth.core.cache import get_cached_directory
from synth.core.errors import DataError
from synth.formats.discovery.tree import IMAGE_SUFFIXES

# zipfile raises `RuntimeError` for encryption and for an unsupported compression method.
_READ_ERRORS = (BadZipFile, EOFError, RuntimeError, UnicodeDecodeError, zlib.error, lzma.LZMAError)
_METADATA_NAMES = frozenset(["__MACOSX", ".DS_Store"])


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file that is named as a zip archive."""
    return path.suffix.lower() == ".zip" and path.is_file()


def resolve_directory(path: Path) -> Path:
    """Return the extracted directory of a zip, the parent of any other file, or else `path` itself."""
    return extract_archive(path) if is_archive(path) else path.parent if path.is_file() else path


def extract_archive(path: Path) -> Path:
    """Extract the zip at `path` to the cache, and return that directory or its only top-level directory.

    Raise `DataError` if the archive is damaged, exceeds a limit, or has a path outside its directory.
    """
    try:
        with _open_archive(path) as archive:
            members = _list_members(archive, path)
            total_bytes = sum(member.file_size for member in members.values())
            if total_bytes > max(limits.MAX_IMAGE_BYTES, limits.MAX_ARCHIVE_RATIO * path.stat().st_size):
                raise DataError(
                    f"{path}: expands to {total_bytes:,} bytes, over the limit of "
                    f"{limits.MAX_ARCHIVE_RATIO} times its size"
                )
            key = [(parts, member.file_size, member.CRC) for parts, member in members.items()]
            directory = get_cached_directory(key, partial(_extract_members, archive, members), total_bytes)
    except _READ_ERRORS as error:
        raise DataError(f"{path} can't be read as a zip archive: {error}") from error
    entries = list(directory.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else directory


def _open_archive(path: Path) -> ZipFile:
    """Open a zip, with file names as UTF-8 where they are valid: macOS omits the flag that declares it."""
    try:
        return ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return ZipFile(path)


def _list_members(archive: ZipFile, path: Path) -> dict[tuple[str, ...], ZipInfo]:
    """Return the archive's files by path components, without directories and macOS metadata.

    Raise `DataError` for a file that is outside the archive's directory, over a limit, encrypted, or listed
    twice with different content.
    """
    if len(archive.filelist) > limits.MAX_DATASET_FILES:
        raise DataError(f"{path}: holds more than the limit of {limits.MAX_DATASET_FILES:,} files")
    members: dict[tuple[str, ...], ZipInfo] = {}
    for member in archive.filelist:
        # Windows path rules accept both separators, and recognise drive letters.
        name = PureWindowsPath(member.filename)
        if member.filename.endswith(("/", "\\")) or not _METADATA_NAMES.isdisjoint(name.parts):
            continue
        max_bytes = (
            limits.MAX_IMAGE_BYTES if name.suffix[1:].lower() in IMAGE_SUFFIXES else limits.MAX_LABEL_BYTES
        )
        violations = {
            "is outside the archive's directory": not name.parts
            or any(part == ".." or PureWindowsPath(part).anchor for part in name.parts),
            f"nests deeper than the limit of {limits.MAX_DIRECTORY_DEPTH}": len(name.parts) - 1
            > limits.MAX_DIRECTORY_DEPTH,
            f"is over the limit of {max_bytes:,} bytes": member.file_size > max_bytes,
            "is encrypted; extract the archive first": member.flag_bits & 1,
        }
        for description, is_violated in violations.items():
            if is_violated:
                raise DataError(f"{path}: {member.filename!r} {description}")
        if members.setdefault(name.parts, member).CRC != member.CRC:
            raise DataError(f"{path}: {member.filename!r} occurs twice, with different content")
    return members


def _extract_members(archive: ZipFile, members: dict[tuple[str, ...], ZipInfo], directory: Path) -> None:
    """Write each member under `directory` as a regular file, so that no symbolic link is created.

    Raise `DataError` if two paths collide.
    """
    try:
        for parent in {parts[:-1] for parts in members}:
            directory.joinpath(*parent).mkdir(parents=True, exist_ok=True)
        for parts, member in members.items():
            with archive.open(member) as source, open(directory.joinpath(*parts), "xb") as destination:
                shutil.copyfileobj(source, destination)
    except FileExistsError as error:
        name = Path(error.filename).relative_to(directory).as_posix()
        raise DataError(f"{archive.filename}: {name!r} collides with another path in the archive") from error
