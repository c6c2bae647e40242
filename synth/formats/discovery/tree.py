"""List the files of a dataset in one directory walk, and read them within the size limits."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import webencodings

from synth.core import limits
from synth.core.errors import DataError
from synth.core.files import READ_FLAGS
from synth.core.findings import Finding
from synth.core.parallel import map_over_files
from synth.core.table import Array
from synth.formats.discovery.exclusion import Exclusion
from synth.formats.manifest import CHECKSUMS_FILE, MANIFEST_FILE
from synth.imaging.headers import ImageError, probe_image

IMAGE_SUFFIXES = frozenset("avif bmp dng heic heif jp2 jpeg jpg mpo png tif tiff webp".split())  # noqa: SIM905
VOC_IMAGE_LINKS = "voc/JPEGImages"  # in a synth output, links to the files in images/
_IGNORED_DIRECTORIES = frozenset(["__MACOSX", "__pycache__", "node_modules", "@eaDir", "$RECYCLE.BIN"])
_HEAD_BYTES = 1 << 16


class FileReadError(Exception):
    """Signals that a whole file cannot be read or parsed. Readers convert it to a finding."""

    def __init__(self, message: str, line: int = 0) -> None:
        """Store the message and the 1-based line number of the error, or 0 if that is unknown."""
        super().__init__(message)
        self.line = line


def get_directory(path: str) -> str:
    """Return the part of a POSIX path before its last slash, or an empty string."""
    return path.rpartition("/")[0]


def get_basename(path: str) -> str:
    """Return the last component of a POSIX path."""
    return path.rpartition("/")[2]


def get_stem(path: str) -> str:
    """Return the basename of a POSIX path without its suffix, or an empty string if it has no suffix."""
    return get_basename(path).rpartition(".")[0]


def read_bytes(path: str | Path, max_bytes: int = limits.MAX_SMALL_FILE_BYTES) -> bytes:
    """Return the content of a file. Raise `FileReadError` if it is unreadable or exceeds `max_bytes`."""
    try:
        descriptor = os.open(path, READ_FLAGS)
        try:
            content = os.read(descriptor, _HEAD_BYTES)
            if len(content) < _HEAD_BYTES:
                return content
            if os.fstat(descriptor).st_size > max_bytes:
                raise FileReadError(f"the file is over the limit of {max_bytes:,} bytes")
        finally:
            os.close(descriptor)
        return Path(path).read_bytes()
    except OSError as error:
        raise FileReadError(f"the file can't be read: {error.strerror}") from error


def read_text(
    path: str | Path, max_bytes: int = limits.MAX_SMALL_FILE_BYTES, encoding: str | None = None
) -> str:
    """Return the text of a file, or raise `FileReadError`. A byte order mark overrides `encoding`."""
    content = read_bytes(path, max_bytes)
    try:
        return str(webencodings.decode(content, encoding or webencodings.UTF8, errors="strict")[0])
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FileReadError(format_encoding_error(encoding), line) from error


def format_encoding_error(encoding: str | None = None) -> str:
    """Return the message for a file that is not valid in `encoding`, which is UTF-8 by default."""
    return f"the file is not {encoding or 'UTF-8'} text; name its code page with --encoding, such as cp1252"


def read_head(path: str | Path) -> bytes:
    """Return the first 64 KiB of a file for format detection, or no bytes if it cannot be read.

    NUL bytes, byte order marks and leading whitespace are removed, so ASCII patterns also match UTF-16.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except OSError:
        return b""


def has_synth_manifest(directory: str | Path) -> bool:
    """Return whether `directory` contains a manifest that synth wrote."""
    head = read_head(os.path.join(directory, MANIFEST_FILE))
    return all(key in head for key in (b'"file"', b'"split"', b'"kind"'))


class FileTree:
    """Lists the files under a dataset root, and caches the headers of its images.

    Paths are relative to `root`, with forward slashes. Readers identify an image by its index in `images`.
    """

    def __init__(self, root: Path, exclusion: Exclusion, directories: Iterable[str] = ("",)) -> None:
        """Walk `directories`, which are relative to `root`. The default is all of `root`.

        Files that `exclusion` matches are not listed, except images: these stay in `images`, so that their
        labels are not matched to another image of the same name.
        """
        self._is_excluded = exclusion.build_predicate(root)
        self.excluded_paths: set[str] = set()  # an unreadable directory is listed with a final slash
        self.root = root
        self.prefix = os.path.join(root, "")
        self.is_synth_output = has_synth_manifest(root)
        self.findings: list[Finding] = []
        self.image_errors: dict[int, ImageError] = {}
        self._files_by_suffix: dict[str, list[str]] = defaultdict(list)
        self._entry_count = 0
        for directory in directories:
            self._walk_directory(directory, ())
        self.images = self.list_files(*IMAGE_SUFFIXES)
        self.excluded_images = {
            image for image, path in enumerate(self.images) if path in self.excluded_paths
        }
        self._headers = np.full((len(self.images), 3), -1)

    def list_files(self, *suffixes: str) -> list[str]:
        """Return the sorted paths that have one of `suffixes`, given in lower case without the dot."""
        files = chain.from_iterable(self._files_by_suffix.get(suffix, ()) for suffix in suffixes)
        return sorted(set(files))

    def list_suffixes(self) -> list[str]:
        """Return the sorted suffixes of all files, in lower case without the dot."""
        return sorted(self._files_by_suffix)

    def add_files(self, files: Iterable[str]) -> None:
        """List label `files` that the walk did not reach. They are relative to `root`, and may leave it."""
        for file in files:
            self._files_by_suffix[file.rpartition(".")[2].lower()].append(file)

    def read_image_sizes(self, images: Sequence[int] | Array) -> Array:
        """Return the (n, 2) width and height in pixels after EXIF rotation; zeros for an unreadable image."""
        return self.read_image_headers(images)[:, :2]

    def read_image_headers(self, images: Sequence[int] | Array) -> Array:
        """Return the (n, 3) width, height and file fingerprint of the images with these indices.

        Each file is read at most once. An unreadable image gets zeros and an entry in `image_errors`.
        """
        images = np.asarray(images, np.int64)
        is_requested = np.zeros(len(self.images), bool)
        is_requested[images] = True
        uncached = np.flatnonzero(is_requested & (self._headers[:, 0] < 0))
        headers = map_over_files(self._read_image_header, uncached.tolist())
        for row, header in enumerate(headers):
            if isinstance(header, ImageError):
                self.image_errors[uncached.item(row)] = header
                headers[row] = (0, 0, 0)
        self._headers[uncached] = np.reshape(np.array(headers), (-1, 3))
        return self._headers[images]

    def _read_image_header(self, image: int) -> tuple[int, int, int] | ImageError:
        """Return the width, height and fingerprint of one image, or the error that reading it raised."""
        try:
            return probe_image(self.prefix + self.images[image])
        except ImageError as error:
            return error

    def _walk_directory(self, directory: str, ancestors: tuple[str, ...]) -> None:
        """Record the files under `directory` recursively. `ancestors` are the real paths of its parents.

        Hidden files, symlink cycles and tool directories are skipped, and an unreadable subdirectory becomes
        a finding. Raise `DataError` for an unreadable root, or over the depth or file limit.
        """
        real_path = os.path.realpath(self.prefix + directory)
        if any(os.path.join(ancestor, "").startswith(os.path.join(real_path, "")) for ancestor in ancestors):
            return  # a symlink cycle
        if len(ancestors) > limits.MAX_DIRECTORY_DEPTH:
            raise DataError(
                f"{self.root}: directories nest deeper than the limit of {limits.MAX_DIRECTORY_DEPTH}"
            )
        try:
            with os.scandir(real_path) as scan:
                entries = {entry.name: entry for entry in scan}
        except OSError as error:
            if not ancestors:
                raise DataError(f"{real_path}: {error.strerror}") from error
            if self._is_excluded and self._is_excluded(f"{directory}/"):
                self.excluded_paths.add(f"{directory}/")
                return
            message = f"the directory can't be read: {error.strerror}"
            self.findings.append(Finding("error", "folder-unreadable", message, directory, image=directory))
            return
        self._entry_count += len(entries)
        if self._entry_count > limits.MAX_DATASET_FILES:
            raise DataError(f"{self.root}: holds more than the limit of {limits.MAX_DATASET_FILES:,} files")
        if ancestors and _is_tool_directory(real_path, entries):
            return
        if self.is_synth_output and directory == VOC_IMAGE_LINKS:
            return
        prefix = directory + "/" if directory else ""
        for name, entry in entries.items():
            is_excluded = self._is_excluded and self._is_excluded(prefix + name + "/" * os.path.isdir(entry))
            if name.startswith("."):
                continue
            if not (name.isascii() or self._check_path_encoding(prefix + name, report=not is_excluded)):
                continue
            # A broken symlink is kept so that it is reported. A pipe or a device would block its reader.
            if entry.is_file(follow_symlinks=False) or os.path.isfile(entry) or not os.path.exists(entry):
                suffix = name.rpartition(".")[2].lower()
                if is_excluded:
                    self.excluded_paths.add(prefix + name)
                if "." in name and (not is_excluded or suffix in IMAGE_SUFFIXES):
                    self._files_by_suffix[suffix].append(prefix + name)
            elif entry.is_dir() and name not in _IGNORED_DIRECTORIES:
                self._walk_directory(prefix + name, (*ancestors, real_path))

    def _check_path_encoding(self, path: str, report: bool) -> bool:
        """Return whether `path` is valid Unicode. With `report`, a bad image or directory is an error."""
        escaped = path.encode(errors="backslashreplace").decode()
        if escaped == path:
            return True
        if report and (
            path.rpartition(".")[2].lower() in IMAGE_SUFFIXES or os.path.isdir(self.prefix + path)
        ):
            if sys.getfilesystemencoding() == "utf-8":
                message = "the name is not UTF-8; rename it"
            else:
                message = "the locale can't encode this name; set PYTHONUTF8=1"
            self.findings.append(Finding("error", "file-name-unreadable", message, escaped, image=escaped))
        return False


def _is_tool_directory(directory: str, entries: dict[str, os.DirEntry[str]]) -> bool:
    """Return whether a directory is a synth output, an Ultralytics run or a Python virtual environment."""
    return (
        CHECKSUMS_FILE in entries
        or (MANIFEST_FILE in entries and has_synth_manifest(directory))
        or ("args.yaml" in entries and "weights" in entries)
        or "pyvenv.cfg" in entries
    )
