"""Define the input and the result of the format readers, and the number parsing that they share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from synth.core import limits
from synth.core.dataset import Objects, Task
from synth.core.findings import Finding
from synth.core.parallel import map_over_files
from synth.core.table import Array
from synth.formats.discovery.matching import ImageMatcher, Pairing
from synth.formats.discovery.tree import FileReadError, FileTree, read_bytes, read_text
from synth.formats.yolo.config import YoloConfig

TRUE_VALUES = (1, "1", "true", "True")  # of a flag such as `iscrowd` or `difficult`
_MAX_MAGNITUDE = 1e12
_AMBIGUOUS_NUMBER = re.compile(r"\s*-?[1-9]\d?([.,])\d{3}\s*")  # a thousands or a decimal separator
_LOCALIZED_NUMBER = re.compile(
    r"\s*(?P<integer>-?\d+|-?[1-9]\d?(?P<thousands>[.,'\s])\d{3})"
    r"(?:(?!(?P=thousands))(?P<decimal>[.,])(?P<fraction>\d+))?\s*"
)


@dataclass
class Labels:
    """Holds what the reader of one format parsed. Images are indices into `FileTree.images`.

    Coordinates are in the frame of `declared_sizes`; assembly maps them onto the upright images. `task` is
    the richest geometry present; assembly falls back to detect if few objects have it.
    """

    names: Sequence[str]
    objects: Objects
    files: dict[int, str]  # the label file of each image that has one
    task: Task = "detect"
    splits: dict[int, int] = field(default_factory=dict)  # the split that the label file declares
    declared_sizes: dict[int, list[float]] = field(default_factory=dict)  # width and height in pixels
    excluded_images: Iterable[int] = ()  # labelled only in files that were not selected, so not backgrounds
    lists_backgrounds: bool = False  # if true, images without a label file are not part of the dataset
    category_ids: Sequence[int] = ()
    keypoint_names: Sequence[str] = ()
    keypoint_flip: Sequence[int] = ()
    image_metadata: dict[int, dict[str, Any]] = field(default_factory=dict)  # see `Images.metadata`
    metadata: dict[str, Any] = field(default_factory=dict)  # see `Dataset.metadata`


@dataclass
class ReadContext:
    """Holds the inputs of one attempt to read a file tree in one format, and collects its findings."""

    tree: FileTree
    matcher: ImageMatcher
    config: YoloConfig | None = None
    task: Task | None = None  # the task that the user requested, if any
    selected_file: str = ""  # the label file that the user passed as the dataset, if any
    is_partial: bool = False  # one of several datasets, so it may be all val or all test
    findings: list[Finding] = field(default_factory=list)
    encoding: str | None = None  # of text files without a byte order mark, if the user named one
    skipped_files: frozenset[str] = frozenset()  # those that a more specific format recognized

    def copy_without_findings(self) -> Self:
        """Return a context with the same inputs and an empty list of findings."""
        return replace(self, findings=[])

    def get_absolute_path(self, file: str) -> str:
        """Return the absolute path of `file`, which is relative to the dataset root."""
        return self.tree.prefix + file

    def list_candidate_files(self, *suffixes: str) -> list[str]:
        """Return the files with one of `suffixes` that no other format has recognized."""
        return [file for file in self.tree.list_files(*suffixes) if file not in self.skipped_files]

    def read_text(self, path: str, max_bytes: int = limits.MAX_SMALL_FILE_BYTES) -> str:
        """Return the text of the file at the absolute `path`, or raise `FileReadError`."""
        return read_text(path, max_bytes, self.encoding)

    def read_document(self, path: str, max_bytes: int = limits.MAX_SMALL_FILE_BYTES) -> str | bytes:
        """Return a file whose parser knows its encoding, such as XML: as bytes unless `encoding` is set."""
        return self.read_text(path, max_bytes) if self.encoding else read_bytes(path, max_bytes)

    def report_error(
        self, kind: str, message: str, file: str = "", line: int = 0, image: int | None = None
    ) -> None:
        """Record an error. If `image` is given, `--skip-invalid` can bypass it by dropping that image."""
        if image is None:
            path, action = "", "stops the run"
        else:
            path, action = self.tree.images[image], "stops the run; --skip-invalid leaves the image out"
        self.findings.append(Finding("error", kind, message, file, int(line), action, path))

    def report_repair(self, kind: str, message: str, action: str, file: str = "", line: int = 0) -> None:
        """Record a problem that synth corrected by `action`."""
        self.findings.append(Finding("repair", kind, message, file, int(line), action))

    def report_note(self, kind: str, message: str, action: str = "", file: str = "") -> None:
        """Record an inference about the dataset, unless it is a synth output, which needs no inference."""
        if not self.tree.is_synth_output:
            self.findings.append(Finding("note", kind, message, file, action=action))

    def report_unreadable_file(self, file: str, error: FileReadError, image: int | None = None) -> None:
        """Record an error for a file that could not be read or parsed."""
        self.report_error("file-unreadable", str(error), file, error.line, image)

    def report_orphan_label(
        self, file: str, message: str = "no image goes with this label file", line: int = 0
    ) -> None:
        """Record that a label was dropped because its image is missing."""
        self.report_repair("label-without-image", message, "left out", file, line)

    def report_ambiguous_image(self, subject: str, images: Sequence[int], file: str, line: int = 0) -> None:
        """Record an error for each of the `images` that `subject`, a file or a reference, could denote."""
        paths = [self.tree.images[image] for image in images]
        message = f"{subject} could mean {format_truncated_list(paths, ' or ')}"
        for image in images:
            self.report_error("ambiguous-image", message, file, line, image)

    def report_pairing_errors(self, pairing: Pairing) -> None:
        """Record errors for label files that match several images, and images that match several files."""
        for file, images in pairing.ambiguous_files.items():
            self.report_ambiguous_image("this label file", images, file)
        for image, files in pairing.conflicting_files.items():
            message = f"several files label this image: {format_truncated_list(files)}"
            self.report_error("ambiguous-labels", message, self.tree.images[image], image=image)

    def read_label_files[Content: str | bytes](
        self, files: dict[int, str], read_file: Callable[[str], Content]
    ) -> dict[int, Content]:
        """Return the content of each image's label file in image order; report and omit unreadable files."""

        def try_read_file(image: int) -> Content | FileReadError:
            """Return the content of the image's label file, or the error that reading it raised."""
            try:
                return read_file(self.get_absolute_path(files[image]))
            except FileReadError as error:
                return error

        images = sorted(files)
        contents = {}
        for image, content in zip(images, map_over_files(try_read_file, images), strict=True):
            if isinstance(content, FileReadError):
                self.report_unreadable_file(files[image], content, image)
            else:
                contents[image] = content
        return contents

    def locate_images(self, line_by_reference: dict[str, int], file: str) -> dict[str, int]:
        """Map each image reference in `file` to its index; report and omit ambiguous or missing ones."""
        image_by_reference = {}
        for reference, images in self.matcher.resolve_references(line_by_reference, file).items():
            if len(images) == 1:
                image_by_reference[reference] = images[0]
            elif images:
                self.report_ambiguous_image(repr(reference), images, file, line_by_reference[reference])
            else:
                message = f"the image {reference!r} is not in the dataset"
                self.report_orphan_label(file, message, line_by_reference[reference])
        return image_by_reference


def format_truncated_list(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first three items, and append the number of remaining ones.

    >>> format_truncated_list("abcde")
    'a, b, c and 2 more'
    """
    return separator.join(items[:3]) + (f" and {len(items) - 3:,} more" if len(items) > 3 else "")


def build_objects(image: Any, classes: Any, box: Any, is_valid: Array, **columns: Any) -> Objects:
    """Return the valid rows as `Objects`, sorted by image.

    `image`, `classes` and `is_valid` have shape (n,), and `box` is (n, 4) pixel xyxy. The `index` column
    numbers the rows of each image before the invalid ones are dropped, so that it matches the label file.
    """
    objects = Objects.from_columns(image, classes, box, index=0, **columns)
    if (np.diff(objects.image) < 0).any():
        order = np.argsort(objects.image, kind="stable")
        objects, is_valid = objects[order], is_valid[order]
    counts = np.bincount(objects.image)
    first_rows = np.cumsum(counts) - counts
    objects = replace(objects, index=np.arange(len(objects)) - first_rows[objects.image])
    return objects if is_valid.all() else objects[is_valid]


def parse_floats(values: Sequence[Any]) -> Array:
    """Convert numbers or numeric strings to (n,) floats, with NaN for other values and those beyond ±1e12."""
    try:
        parsed = np.fromiter(map(float, values), np.float64, len(values))
    except (ValueError, TypeError, OverflowError):
        parsed = np.fromiter(map(_parse_float, values), np.float64, len(values))
    parsed[np.abs(parsed) > _MAX_MAGNITUDE] = np.nan
    return parsed


def _parse_float(value: Any) -> float:
    """Convert `value` to a float, or to NaN if that is impossible."""
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return np.nan


def parse_localized_floats(values: Sequence[str], is_period_ambiguous: bool = False) -> Array:
    """Convert strings that may have decimal commas or thousands separators to (n,) floats, or NaN.

    `1,250` is NaN unless other values show which character is the decimal separator. With
    `is_period_ambiguous`, for locales that group thousands with periods, so is `1.250`.

    >>> parse_localized_floats(["1,5", "1,250", "1.250", "1 250,5"], is_period_ambiguous=True).tolist()
    [1.5, 1.25, 1250.0, 1250.5]
    >>> parse_localized_floats(["1,250", "1.250"]).tolist()
    [nan, 1.25]
    """
    parsed = parse_floats(values)
    if not is_period_ambiguous and not np.isnan(parsed).any():
        return parsed
    normalized: dict[str, str] = {}
    ambiguous_separators: dict[str, str] = {}
    decimal_separators = set()
    for text in set(values):
        if match := _AMBIGUOUS_NUMBER.fullmatch(text):
            ambiguous_separators[text] = match[1]
        elif (match := _LOCALIZED_NUMBER.fullmatch(text)) and (match["decimal"] or match["thousands"]):
            decimal_separators.add(match["decimal"])
            normalized[text] = re.sub(r"[^-\d]", "", match["integer"]) + "." + (match["fraction"] or "")
    for text, separator in ambiguous_separators.items():
        if separator in decimal_separators or (separator == "." and not is_period_ambiguous):
            normalized[text] = text.replace(",", ".")
        else:
            normalized[text] = text.replace(separator, "") if decimal_separators - {None} else ""
    return parse_floats([normalized.get(text, text) for text in values])


def format_number_error(field_name: str, text: str) -> str:
    """Return a message that explains why `text`, the value of `field_name`, is not a valid number."""
    if match := _AMBIGUOUS_NUMBER.fullmatch(text):
        return (
            f"{field_name} is {text!r}, where {match[1]!r} could mark thousands or decimals; write it plainly"
        )
    if not text.strip():
        return f"{field_name} is missing"
    return f"{field_name} is {text[:40]!r}, which is not a number"
