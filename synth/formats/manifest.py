"""Read and write manifest.jsonl, which records the kind and the sources of each output image."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from synth.core.dataset import SPLITS, TRAIN, Dataset, Images
from synth.core.errors import DataError
from synth.core.table import Array, Columns

MANIFEST_FILE = "manifest.jsonl"
CHECKSUMS_FILE = ".synth-files.json"  # the checksum file, whose presence marks a complete output directory
_REQUIRED_KEYS = {"file", "split", "kind", "sources"}


@dataclass(frozen=True, eq=False)
class Lineage(Columns):
    """Records how each image of a dataset was produced, in columns of shape (image_count,)."""

    kind: Array  # "original", "synthetic" or "duplicate"
    sources: Array  # a list of source image indices for a generated image; None for an original

    @property
    def is_generated(self) -> Array:
        """Return a boolean mask of the images that synth generated."""
        return self.kind != "original"


def write_manifest(directory: Path, entries: Iterable[dict[str, Any]]) -> None:
    """Write `entries` to the manifest in `directory`, one JSON object per line."""
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    with open(directory / MANIFEST_FILE, "wb") as file:
        file.writelines(orjson.dumps(entry, option=options) for entry in entries)


def build_lineage_entries(images: Images, lineage: Lineage) -> list[dict[str, Any]]:
    """Return the entries from which `read_lineage` restores `lineage`; none if every image is an original."""
    if not lineage.is_generated.any():
        return []
    return [
        {
            "file": path,
            "split": SPLITS[max(split, TRAIN)],
            "kind": kind,
            "sources": [path] if rows is None else images.path[rows].tolist(),
        }
        for path, split, kind, rows in zip(
            images.path, images.split, lineage.kind, lineage.sources, strict=True
        )
    ]


def read_manifest(directory: Path) -> list[dict[str, Any]]:
    """Return the entries of the manifest in `directory`; none if it is missing or belongs to another tool."""
    return list(iter_manifest_entries(directory))


def iter_manifest_entries(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the entries of the manifest in `directory`; none if it is missing or belongs to another tool.

    Raise `DataError` at the first line that is not a valid entry.
    """
    path = directory / MANIFEST_FILE
    if not path.is_file():
        return
    with open(path, "rb") as file:
        for line_number, line in enumerate(file, 1):
            try:
                entry = orjson.loads(line)
            except orjson.JSONDecodeError:
                entry = None
            if isinstance(entry, dict) and entry.keys() >= _REQUIRED_KEYS:
                yield entry
            elif line_number == 1 and not (directory / CHECKSUMS_FILE).exists():
                return
            elif line.strip():
                raise DataError(
                    f"{path}:{line_number}: damaged, so synthetic images can't be told from originals; "
                    f"expected a JSON object with the keys {', '.join(sorted(_REQUIRED_KEYS))}"
                )


def read_lineage(dataset: Dataset) -> Lineage:
    """Read the kind and the sources of each image from the manifest. Unlisted images count as originals."""
    image_count = len(dataset.images)
    lineage = Lineage(np.full(image_count, "original", object), np.full(image_count, None))
    # The dataset root may be a subdirectory of an output, such as its voc directory.
    root = Path(os.path.realpath(dataset.root))
    directory = next((path for path in (root, *root.parents[:2]) if (path / MANIFEST_FILE).is_file()), None)
    if directory is None:
        return lineage
    origin_by_file = {
        entry["file"]: (entry["kind"], entry["sources"]) for entry in iter_manifest_entries(directory)
    }
    prefix = root.relative_to(directory).as_posix()
    files = [os.path.normpath(f"{prefix}/{path}").replace(os.sep, "/") for path in dataset.images.path]
    # An image that was moved to another split is matched by its basename.
    moved_files = sorted(origin_by_file.keys() - set(files))
    origin_by_basename = {file.rpartition("/")[2]: origin_by_file[file] for file in moved_files}
    origins = [origin_by_file.get(file) or origin_by_basename.get(file.rpartition("/")[2]) for file in files]
    row_by_source = {
        origin[1][0]: row for row, origin in enumerate(origins) if origin and origin[0] == "original"
    }
    for row, origin in enumerate(origins):
        if origin and origin[0] != "original":
            kind, sources = origin
            lineage.kind[row] = kind
            lineage.sources[row] = [row_by_source[source] for source in sources if source in row_by_source]
    return lineage
