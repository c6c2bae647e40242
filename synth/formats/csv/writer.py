"""Write CSV labels: one file per split, with one row per box."""

import re
from pathlib import Path

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.formats.csv.labels import FORMULA_PREFIX
from synth.formats.writing import (
    clip_to_images,
    compute_split_masks,
    format_boxes,
    list_box_format_losses,
    list_flag_losses,
)

_NEEDS_QUOTES = re.compile(r'^ |[",;\t\r\n]')


def escape_cell(text: str) -> str:
    """Quote `text` as a CSV cell, with a leading apostrophe if a spreadsheet would evaluate it as a formula.

    >>> [escape_cell(text) for text in ("cat", "=1+1", "a,b")]
    ['cat', "'=1+1", '"a,b"']
    """
    text = "'" + text if FORMULA_PREFIX.match(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def write_labels(dataset: Dataset, directory: Path) -> list[Finding]:
    """Write SPLIT.csv with pixel xyxy boxes, and return notes on data that CSV cannot store."""
    images, objects = dataset.images, dataset.objects
    prefixes = [
        f"{escape_cell(path)},{width},{height},"
        for path, (width, height) in zip(images.path, images.size.tolist(), strict=True)
    ]
    names = [escape_cell(name) for name in dataset.names]
    box = clip_to_images(objects.box, images.size[objects.image])
    for split, image_mask in compute_split_masks(dataset).items():
        mask = image_mask[objects.image] & ~objects.crowd
        columns = objects.image[mask].tolist(), objects.cls[mask].tolist(), format_boxes(box[mask])
        lines = [f"{prefixes[image]}{names[cls]},{text}\n" for image, cls, text in zip(*columns, strict=True)]
        text = "".join(["filename,width,height,class,xmin,ymin,xmax,ymax\n", *lines])
        (directory / f"{split}.csv").write_bytes(text.encode())
    return list_box_format_losses(dataset, "CSV") + list_flag_losses(dataset, "CSV")
