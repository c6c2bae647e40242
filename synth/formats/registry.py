"""List the label formats, and write labels in any set of them.

The reader module of each format in `INPUT_FORMATS` defines the first two functions, and the `writer` module
of each format in `FORMATS` the third:

- `find_label_files(context)` returns the files that may be labels of that format.
- `read_labels(context, files)` returns `Labels`.
- `write_labels(dataset, directory)` returns findings about data that the format cannot store.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from synth.core.dataset import DEFAULT_CHANNELS, Dataset
from synth.core.errors import UsageError, format_unknown_name
from synth.core.findings import Finding
from synth.core.input_formats import INPUT_FORMATS
from synth.formats.names import write_class_names
from synth.formats.writing import create_loss_finding

FORMATS = ("yolo", "coco", "voc", "csv")  # those that synth writes too
OUTPUT_FORMATS = (*FORMATS, "rfdetr")  # COCO in RF-DETR's layout, which is read as COCO


def load_format_module(name: str) -> ModuleType:
    """Import and return the reader module of the format `name`."""
    return import_module(f"synth.formats.{INPUT_FORMATS[name].module}")


def parse_formats(formats: str | Sequence[str]) -> tuple[str, ...]:
    """Return the distinct format names in `formats`, in lower case. Raise `UsageError` for an unknown one.

    >>> parse_formats("YOLO, csv,yolo")
    ('yolo', 'csv')
    """
    text = formats if isinstance(formats, str) else ",".join(formats)
    names = tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
    for name in names or [""]:
        if name not in OUTPUT_FORMATS:
            raise UsageError(format_unknown_name("format", name, OUTPUT_FORMATS))
    return names


def write_labels(dataset: Dataset, directory: Path, formats: Sequence[str]) -> list[Finding]:
    """Write label files, but no images, and return findings about data that a format cannot store.

    Image paths must be `images/SPLIT/NAME`, relative to `directory`, with stems unique within a split.
    """
    formats = parse_formats(formats)
    directory.mkdir(parents=True, exist_ok=True)
    if "yolo" not in formats and "coco" not in formats:
        write_class_names(dataset.names, directory)
    findings = []
    if "yolo" not in formats and dataset.channels != DEFAULT_CHANNELS:
        message = f"only YOLO's data.yaml stores `channels: {dataset.channels}`"
        findings.append(
            create_loss_finding(message, "images keep their bands; add yolo to --format to train")
        )
    for name in formats:
        module = "coco.rfdetr" if name == "rfdetr" else f"{name}.writer"
        findings += import_module(f"synth.formats.{module}").write_labels(dataset, directory)
    return findings
