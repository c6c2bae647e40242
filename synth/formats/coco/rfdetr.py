"""Write COCO labels in RF-DETR's layout: `_annotations.coco.json` in a directory per split."""

from dataclasses import replace
from pathlib import Path

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.formats.coco.writer import build_documents, write_document

_DIRECTORY_BY_SPLIT = {"val": "valid"}


def write_labels(dataset: Dataset, directory: Path) -> list[Finding]:
    """Write SPLIT/_annotations.coco.json, whose file names lead to images/SPLIT. Return no findings.

    The val directory is named `valid`, and category ids are renumbered from 0.
    """
    # RF-DETR sizes its head by the number of categories, and some releases use their ids as class indices.
    dataset = replace(dataset, category_ids=tuple(range(len(dataset.names))))
    for split, content in build_documents(dataset).items():
        for image in content["images"]:
            image["file_name"] = f"../images/{split}/{image['file_name']}"
        for category in content["categories"]:
            category["supercategory"] = ""  # RF-DETR takes a category with "none" for a placeholder
        write_document(content, directory / _DIRECTORY_BY_SPLIT.get(split, split) / "_annotations.coco.json")
    return []
