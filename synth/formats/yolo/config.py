"""Read and write data.yaml, which declares class names and split paths. Scripts in it are never executed."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from synth.core import limits
from synth.core.dataset import DEFAULT_CHANNELS, SPLITS, UNSPLIT, Dataset
from synth.core.errors import DataError
from synth.core.findings import Finding
from synth.core.yaml_files import compose_document
from synth.formats.discovery.split_names import match_split_name, search_split_name
from synth.formats.discovery.tree import (
    FileReadError,
    FileTree,
    get_basename,
    get_directory,
    read_head,
    read_text,
)

_STANDARD_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")  # in order of preference
_NULL_VALUES = ("", "null", "~", "None")
_NAMES_KEY = re.compile(rb"""(?m)^\W{0,4}names["']?\s*:""")


@dataclass(frozen=True)
class SplitEntry:
    """Holds one image directory or image list file that data.yaml declares for a split."""

    split: int
    raw_path: str  # as written in the file
    resolved_path: Path | None  # None if it does not exist


@dataclass(frozen=True)
class YoloConfig:
    """Holds a parsed data.yaml."""

    path: Path
    content: dict[str, Any]  # every scalar is a string, so that a class named `no` or `010` is preserved
    line_by_key: dict[str, int]

    @classmethod
    def from_file(cls, path: Path, encoding: str | None = None) -> Self:
        """Parse the YAML file at `path`. Raise `DataError` if it is unreadable or invalid."""
        try:
            return cls(path, *_parse_yaml(read_text(path, limits.MAX_CONFIG_BYTES, encoding)))
        except FileReadError as error:
            finding = Finding("error", "file-unreadable", str(error), path.name, error.line, "stops the run")
            raise DataError(f"{path} can't be read", [finding]) from error

    def get_value(self, key: str) -> Any:
        """Return the value of a top-level key, or None if it is missing or null."""
        value = self.content.get(key)
        return None if value in _NULL_VALUES else value

    def get_relative_path(self, root: Path) -> str:
        """Return the POSIX path of this file relative to `root`."""
        return Path(os.path.relpath(self.path, root)).as_posix()

    def list_split_entries(self) -> list[SplitEntry]:
        """Return an entry for each path under the train, val and test keys."""
        entries = []
        for key in self.content:
            value = self.get_value(key)
            if (split := match_split_name(key)) != UNSPLIT and value:
                for raw_path in value if isinstance(value, list) else [value]:
                    if isinstance(raw_path, str):
                        entries.append(SplitEntry(split, raw_path, self._resolve_path(raw_path)))
        return entries

    def _resolve_path(self, raw_path: str) -> Path | None:
        """Return the existing path that a split entry denotes, or None.

        Trailing parts of the path are also tried in the directory of this file. They take precedence over a
        path outside that directory, which is usually stale because the dataset was copied.
        """
        directory = self.path.parent
        base = self.get_value("path")
        base = base.replace("\\", "/") if isinstance(base, str) else ""
        full_path = os.path.join(base, raw_path.replace("\\", "/"))
        literal = Path(os.path.normpath(directory / os.path.expanduser(full_path.replace("\0", ""))))
        parts = [part for part in full_path.split("/") if part not in ("", ".", "..")]
        # A trailing part must keep the component that names the split: `valid/images` is not `images`.
        split_indices = [
            index
            for index, part in enumerate(parts)
            if index >= len(parts) - 3 and search_split_name(part.removesuffix(".txt")) != UNSPLIT
        ]
        last_start = split_indices[-1] if split_indices else len(parts) - 1
        local_paths = [directory.joinpath(*parts[start:]) for start in range(last_start + 1)]
        candidates = [literal, *local_paths] if literal.is_relative_to(directory) else [*local_paths, literal]
        return next((path for path in candidates if os.path.exists(path)), None)


class _StringLoader(yaml.BaseLoader):
    """Loads every YAML scalar as a string."""

    def construct_scalar(self, node: Any) -> Any:
        """Return the text of a scalar. Raise `ValueError` if it contains a lone surrogate."""
        node.value.encode()  # an escape sequence can produce one, and it could never be written again
        return node.value


def _parse_yaml(content: str) -> tuple[dict[str, Any], dict[str, int]]:
    """Return the top-level mapping of a YAML document and the line of each key, or raise `FileReadError`."""
    try:
        loader = _StringLoader(content)
        node = compose_document(loader)
        if not isinstance(node, yaml.MappingNode):
            raise FileReadError("expected keys such as `train:`, `val:` and `names:`")
        for mapping in (node, *(value for _, value in node.value if isinstance(value, yaml.MappingNode))):
            _reject_duplicate_keys(mapping)
        return loader.construct_document(node), {key.value: key.start_mark.line + 1 for key, _ in node.value}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 0
        raise FileReadError(f"not valid YAML: {error.problem}", line) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise FileReadError("the file is not UTF-8 text; save it as UTF-8") from error


def _reject_duplicate_keys(mapping: yaml.MappingNode) -> None:
    """Raise `FileReadError` if a YAML mapping has the same key twice."""
    keys = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in keys:
                raise FileReadError(f"the key {key.value!r} is given twice", key.start_mark.line + 1)
            keys.add(key.value)


def find_config(tree: FileTree, encoding: str | None = None) -> YoloConfig | None:
    """Load the outermost YAML file that describes a dataset, if any. Raise `DataError` if several tie.

    In one directory, a standard name such as data.yaml takes precedence.
    """
    files = [
        file
        for file in tree.list_files("yaml", "yml")
        if get_basename(file).lower() in _STANDARD_NAMES or _NAMES_KEY.search(read_head(tree.prefix + file))
    ]
    if not files:
        return None
    min_depth = min(file.count("/") for file in files)
    files = [file for file in files if file.count("/") == min_depth]
    if len(set(map(get_directory, files))) == 1:
        standard = [file for name in _STANDARD_NAMES for file in files if get_basename(file).lower() == name]
        files = standard[:1] or files
    if len(files) > 1:
        raise DataError(f"{tree.root} holds several datasets: {', '.join(files[:5])}. Name one as DATASET.")
    return YoloConfig.from_file(tree.root / files[0], encoding)


def write_config(dataset: Dataset, directory: Path, splits: Sequence[str]) -> None:
    """Write data.yaml, without a `path` key so that the directory can be moved."""
    content: dict[str, Any] = {"train": None, "val": None}  # Ultralytics requires both keys, even if empty
    content |= {split if split in SPLITS else "train": f"images/{split}" for split in splits}
    content |= {"nc": len(dataset.names), "names": dict(enumerate(dataset.names))}
    if dataset.channels != DEFAULT_CHANNELS:
        content["channels"] = dataset.channels
    if dataset.task in ("segment", "obb"):
        content["task"] = dataset.task
    if dataset.task == "pose":
        content["kpt_shape"] = [dataset.objects.keypoints.shape[1], 3]
        if dataset.keypoint_flip:
            content["flip_idx"] = [int(index) for index in dataset.keypoint_flip]
        if dataset.keypoint_names:
            content["kpt_names"] = {cls: list(dataset.keypoint_names) for cls in range(len(dataset.names))}
    is_printable = "".join((*dataset.names, *dataset.keypoint_names)).isprintable()
    text = yaml.safe_dump(content, sort_keys=False, allow_unicode=is_printable, width=1 << 20)
    (directory / "data.yaml").write_bytes(text.encode())
