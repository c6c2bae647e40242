"""Read class names from data.yaml or a names file, or derive them from the labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from synth.core import limits
from synth.core.table import Array
from synth.formats.discovery.tree import FileReadError, get_basename, read_head
from synth.formats.reading import ReadContext, format_truncated_list
from synth.formats.yolo.config import YoloConfig

CLASS_NAME_FILES = frozenset(["classes.txt", "_classes.txt", "class_names.txt", "predefined_classes.txt"])
_LABEL_LIST_FILES = ("labels.txt", "label_list.txt")  # read only if there is no other names file
_TABLE_ROW = re.compile(rb"\.(jpe?g|png|bmp|tiff?|webp)\b|([ \t,;]+-?[\d.]+){4}", re.IGNORECASE)
PLACEHOLDER_NAME = re.compile(r"_*(background|ignore)_*|n/a", re.IGNORECASE)
_NUMBERED_NAMES_ERROR = (
    "names are written like `1:bear`; put one name a line, as `- bear` or `1: bear` with a space"
)


def read_declared_names(context: ReadContext) -> dict[int, str] | None:
    """Return the class names by id from data.yaml or else a names file, or None if neither declares them.

    Of several names files the longest is used. Invalid or conflicting declarations are reported as errors.
    """
    tree, config = context.tree, context.config
    if config:
        try:
            if names := _parse_config_names(config):
                return names
        except FileReadError as error:
            context.report_error("class-names", str(error), config.get_relative_path(tree.root), error.line)
            return None
    files = [file for file in tree.list_files("txt") if get_basename(file).lower() in CLASS_NAME_FILES]
    files += tree.list_files("names", "labels", "pbtxt")
    names_by_file = {}
    for file in files or [file for file in tree.list_files("txt") if _is_label_list(context, file)]:
        try:
            if names := _parse_names_file(context.read_text(context.get_absolute_path(file)), file):
                names_by_file[file] = names
        except FileReadError as error:
            context.report_error("class-names", str(error), file, error.line)
    longest = max(names_by_file.values(), key=len, default=None)
    if longest and any(names.items() - longest.items() for names in names_by_file.values()):
        examples = format_truncated_list(list(names_by_file))
        context.report_error("class-names", f"these lists of class names disagree: {examples}; keep one")
    return longest


def _is_label_list(context: ReadContext, file: str) -> bool:
    """Return whether `file` is a `labels.txt` of class names. That name is also given to tables of labels."""
    if get_basename(file).lower() not in _LABEL_LIST_FILES:
        return False
    return not _TABLE_ROW.search(read_head(context.get_absolute_path(file)))


def _parse_config_names(config: YoloConfig) -> dict[int, str]:
    """Return the class names by id from data.yaml. Raise `FileReadError` if `names` or `nc` is invalid."""
    names = config.get_value("names")
    if not names:
        return {}
    line = config.line_by_key.get("names", 0)
    if isinstance(names, str):
        is_numbered = re.match(r"\d+\s*:", names)
        raise FileReadError(_NUMBERED_NAMES_ERROR if is_numbered else "`names` must be a list", line)
    if isinstance(names, list):
        _reject_numbered_names(names, line)
        names = {str(cls): name for cls, name in enumerate(names)}
    for key, name in names.items():
        if re.match(r"\d+:", key):
            raise FileReadError(_NUMBERED_NAMES_ERROR, line)
        if not re.fullmatch(r"\d{1,9}", key) or int(key) >= limits.MAX_CLASSES:
            raise FileReadError(f"{key!r} is not a class id from 0 to {limits.MAX_CLASSES - 1:,}", line)
        if not isinstance(name, str) or not name:
            raise FileReadError(f"the name of class {key} is empty or not plain text; put it in quotes", line)
    class_count = config.get_value("nc")
    if isinstance(class_count, str) and class_count.removesuffix(".0") != str(len(names)):
        message = f"`nc` is {class_count}, but there are {len(names)} names"
        raise FileReadError(message, config.line_by_key["nc"])
    return {int(key): name for key, name in names.items()}


def _reject_numbered_names(names: Sequence[Any], line: int) -> None:
    """Raise `FileReadError` if every name starts with an id and a colon, as in `1:bear`."""
    if names and all(isinstance(name, str) and re.match(r"\d{1,9}\s*:\s*\D", name) for name in names):
        raise FileReadError(_NUMBERED_NAMES_ERROR, line)


def _parse_names_file(text: str, file: str) -> dict[int, str]:
    """Return the class names by id from a TensorFlow label map (.pbtxt) or a file with one name per line."""
    if file.lower().endswith(".pbtxt"):
        items = [
            (re.search(r"\bid\s*:\s*(\d{1,5})\b", item), re.findall(r"""name\s*:\s*(["'])(.+)\1""", item))
            for item in text.split("}")
        ]
        return {int(id_match[1]): names[-1][1] for id_match, names in items if id_match and names}
    lines = [line.strip() for line in re.split(r"\r\n?|\n", text.strip())]
    if "" in lines[1:]:
        if not any(lines[1::2]):  # double-spaced, as when Windows writes `\r\r\n`
            return dict(enumerate(lines[::2]))
        raise FileReadError("a blank line among the names leaves their ids in doubt", lines.index("") + 1)
    _reject_numbered_names(lines, 1)
    if lines[0] == "__ignore__":  # LabelMe gives it the id -1
        del lines[0]
    return {cls: name for cls, name in enumerate(lines) if name}


def assign_class_ids(context: ReadContext, labels: Sequence[str], file: str = "") -> tuple[list[str], Array]:
    """Return the class names and the (n,) class id of each label, for formats that store classes as text.

    Declared names fix the class order, and translate labels that are numeric ids. An empty label gets -1.
    """
    used_labels = sorted(
        set(labels) - {""}, key=lambda label: (len(label) if label.isdecimal() else 1 << 30, label)
    )
    # Errors in a names file matter only if the labels are ids, so they are collected separately.
    names_context = context.copy_without_findings()
    declared_names = read_declared_names(names_context) or {}
    names = list(dict.fromkeys(declared_names[cls] for cls in sorted(declared_names)))
    name_by_label = {label: label for label in used_labels}
    is_numeric = all(re.fullmatch(r"\d{1,9}(\.0)?", label) for label in used_labels)
    if is_numeric and not set(used_labels) <= set(names):
        context.findings += names_context.findings
        if declared_names:
            id_by_label = {label: int(float(label)) for label in used_labels}
            name_by_label = _map_ids_to_names(context, id_by_label, declared_names, file) or name_by_label
    if used_labels and set(name_by_label.values()).isdisjoint(names):
        names = []
    if not context.tree.is_synth_output:
        used_names = set(name_by_label.values())
        names = [name for name in names if name in used_names or not PLACEHOLDER_NAME.fullmatch(name)]
    names = list(dict.fromkeys([*names, *name_by_label.values()]))
    class_by_name = {name: cls for cls, name in enumerate(names)}
    class_by_label = {label: class_by_name[name] for label, name in name_by_label.items()} | {"": -1}
    return names, np.fromiter(map(class_by_label.__getitem__, labels), np.int64, len(labels))


def _map_ids_to_names(
    context: ReadContext, id_by_label: dict[str, int], declared_names: dict[int, str], file: str
) -> dict[str, str]:
    """Map 0-based or 1-based numeric labels to declared names, or report an error and return no mapping."""
    ids = id_by_label.values()
    bases = (0, 1) if 0 in declared_names else (0,)
    valid_bases = [base for base in bases if all(cls - base in declared_names for cls in ids)]
    if len(valid_bases) == 1:
        if base := valid_bases[0]:
            context.report_note("class-ids-from-one", "class ids count from 1", "1 is the first name", file)
        return {label: declared_names[cls - base] for label, cls in id_by_label.items()}
    cause = "could count from 0 or from 1" if valid_bases else "do not all have a name"
    message = f"with {len(declared_names)} names, class ids {min(ids)} to {max(ids)} {cause}"
    context.report_error("class-names", f"{message}; write the names instead", file)
    return {}


def write_class_names(names: Sequence[str], directory: Path) -> None:
    """Write classes.txt, unless a name would not survive as one line of text.

    The file preserves the class order and the unused classes for formats that have no class list.
    """
    if all(name == name.strip() and name.isprintable() for name in names):
        (directory / "classes.txt").write_bytes("".join(f"{name}\n" for name in names).encode())
