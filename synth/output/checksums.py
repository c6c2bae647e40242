"""Records the files that synth wrote in a directory, so that a user's later edits can be detected."""

import os
from collections.abc import Iterator
from pathlib import Path

import orjson

from synth.core.files import FileRecord, compute_checksum, read_file_record
from synth.core.parallel import map_parallel
from synth.formats.manifest import CHECKSUMS_FILE

_IGNORED_FILE_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def write_checksums(directory: Path) -> None:
    """Save the size, modification time and checksum of every file under `directory`."""
    names = [name for name, _ in _iter_files(directory)]
    records = map_parallel(lambda name: read_file_record(f"{directory}/{name}"), names)
    # orjson serialises plain tuples only.
    files = {name: tuple(record) for name, record in zip(names, records, strict=True)}
    (directory / CHECKSUMS_FILE).write_bytes(orjson.dumps({"files": files}))


def read_file_records(directory: Path) -> dict[str, FileRecord] | None:
    """Return what `write_checksums` saved, by relative path, or None if there is no valid record."""
    try:
        recorded = dict(orjson.loads((directory / CHECKSUMS_FILE).read_bytes())["files"])
        return {name: FileRecord(*values) for name, values in recorded.items()}
    except (OSError, ValueError, KeyError, TypeError):
        return None


def find_changed_files(directory: Path) -> list[str] | None:
    """Return the files edited or added since `write_checksums`, or None if there is no valid record."""
    recorded = read_file_records(directory)
    if recorded is None:
        return None
    stems = {os.path.splitext(name)[0] for name in recorded}

    def is_changed(name: str, entry: os.DirEntry[str]) -> bool:
        """Return whether a file differs from its record, or is new and not a cache or system file."""
        if name not in recorded:
            stem, suffix = os.path.splitext(name)
            is_cache = suffix == ".cache" or (suffix == ".npy" and stem in stems)
            return not (is_cache or entry.name in _IGNORED_FILE_NAMES)
        record = recorded[name]
        status = entry.stat(follow_symlinks=False)
        if record.checksum is None or (status.st_size, status.st_mtime_ns) == (record.size, record.mtime_ns):
            return False
        # Copying a directory changes modification times but not content, so compare the content.
        return status.st_size != record.size or compute_checksum(entry.path) != record.checksum

    return sorted(name for name, entry in _iter_files(directory) if is_changed(name, entry))


def _iter_files(directory: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield the relative path and entry of every file under `directory`, except the checksums file."""
    prefixes = [""]
    for prefix in prefixes:
        with os.scandir(directory / prefix) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    prefixes.append(f"{name}/")
                elif name != CHECKSUMS_FILE:
                    yield name, entry
