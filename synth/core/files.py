"""Low-overhead reading, writing, copying and checksumming of files."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

BLOCK_SIZE = 1 << 18  # bytes
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)


class FileRecord(NamedTuple):
    """The state of a file that is saved to detect later edits. It is stored as a JSON array."""

    size: int  # bytes
    mtime_ns: int
    checksum: str | None  # None if a trainer may rewrite the file


def get_cache_directory() -> Path:
    """Return the directory in which synth caches data that it can recompute."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "synth")


def read_blocks(path: str) -> Iterator[bytes]:
    """Yield a file's bytes in blocks of `BLOCK_SIZE`, without the overhead of a file object."""
    descriptor = os.open(path, READ_FLAGS)
    try:
        while block := os.read(descriptor, BLOCK_SIZE):
            yield block
    finally:
        os.close(descriptor)


def write_file(path: str, content: bytes | memoryview) -> None:
    """Create or replace the file at `path`, without the overhead of a file object."""
    remaining = memoryview(content)
    descriptor = os.open(path, _WRITE_FLAGS, 0o666)
    try:
        while remaining:
            remaining = remaining[os.write(descriptor, remaining) :]
    finally:
        os.close(descriptor)


def copy_file(source: str, destination: str) -> None:
    """Copy a file's bytes from `source` to `destination`."""
    blocks = read_blocks(source)
    # `shutil.copyfile` is faster for a large file, but takes 1.5 times as long for a small one.
    if len(first_block := next(blocks, b"")) == BLOCK_SIZE:
        shutil.copyfile(source, destination)
    else:
        write_file(destination, b"".join([first_block, *blocks]))


def read_file_record(path: str) -> FileRecord:
    """Return the size, modification time and checksum of the file at `path`."""
    status = os.lstat(path)
    digest, head, tail = _hash_file(path)
    # Ultralytics re-encodes a JPEG that has bytes after its end marker, which is not a user's edit.
    is_jpeg = head == b"\xff\xd8" and path.lower().endswith((".jpg", ".jpeg"))
    may_be_rewritten = is_jpeg and tail != b"\xff\xd9"
    return FileRecord(status.st_size, status.st_mtime_ns, None if may_be_rewritten else digest)


def compute_checksum(path: str) -> str:
    """Return the 128-bit XXH3 digest of a file's bytes, in hexadecimal."""
    return _hash_file(path)[0]


def _hash_file(path: str) -> tuple[str, bytes, bytes]:
    """Return a file's hexadecimal digest, its first two bytes and its last two bytes."""
    digest = xxhash.xxh3_128()
    head = tail = b""
    for block in read_blocks(path):
        digest.update(block)
        head = head or block[:2]
        tail = (tail + block[-2:])[-2:]
    return digest.hexdigest(), head, tail
