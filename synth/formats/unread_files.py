"""Report the files that look like labels and that the reader of the selected format did not read."""

import re
from collections import defaultdict
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from synth.core.table import Array
from synth.formats.discovery.tree import IMAGE_SUFFIXES, get_directory, get_stem, read_head
from synth.formats.reading import Labels, ReadContext, format_truncated_list

_LABEL_SUFFIXES = (
    "txt xml json jsonl ndjson geojson csv tsv odgt pts ann label labels lbl dat gt yaml yml bak"
)
_SAMPLES_PER_DIRECTORY = 20  # bounds the reads where a second copy of the labels lies beside the first
_GEOMETRY_KEY = re.compile(
    rb"""[<"'\s,](?:\w*box(?:es|2d)?|points|polygons?|vertices|segmentation|coordinates|x_?min|x1|cx)"""
    rb"""["']?\s*[>:=,]""",
    re.IGNORECASE,
)
_CORNER_KEY = re.compile(rb"""["'](?:x|left)["']\s*:\s*-?\d""")
_NUMBER_ROW = re.compile(rb"(?<![\w.])(?:-?[\d.]{1,24}[ \t,;]{1,8}){3}-?[\d.]")
_WORD = re.compile(r"[^\s\"',;<>=/\\]+")


def report_unread_files(context: ReadContext, labels: Labels, is_member: Array) -> None:
    """Report unread label files: as an error if their image would become a background, else as a note.

    `is_member` is an (image_count,) mask of the images of the dataset.
    """
    tree = context.tree
    if tree.is_synth_output:
        return
    known_files = {*labels.files.values(), *(finding.file for finding in context.findings)}
    files = [file for file in tree.list_files(*_LABEL_SUFFIXES.split()) if file not in known_files]
    unlabelled_images = set(np.flatnonzero(is_member).tolist()) - labels.files.keys()
    files_by_image = defaultdict(list)
    files_by_kind = defaultdict(list)
    for file in files:
        files_by_kind[get_directory(file), file.rpartition(".")[2]].append(file)
        images = _find_images(context, file) if unlabelled_images else []
        if images and unlabelled_images.issuperset(images) and _read_label_head(context, file):
            for image in images:
                files_by_image[image].append(file)

    label_files = []
    for similar_files in files_by_kind.values():
        for file in similar_files[:_SAMPLES_PER_DIRECTORY]:
            if not (head := _read_label_head(context, file)):
                continue
            label_files.append(file)
            # A file for many images names them.
            for word in set(_WORD.findall(head.decode(errors="replace")) if unlabelled_images else []):
                is_image_name = word.rpartition(".")[2].lower() in IMAGE_SUFFIXES
                if is_image_name and unlabelled_images.issuperset(images := _find_images(context, word)):
                    for image in images:
                        files_by_image[image].append(file)

    for image, (file, *_) in sorted(files_by_image.items()):
        message = (
            f"this file looks like labels for {tree.images[image]}, but is not in the format that was read; "
            "convert it, or remove it if the image is a background"
        )
        context.report_error("labels-not-read", message, file, image=image)
    is_reported = any(finding.kind in ("several-formats", "labels-not-read") for finding in context.findings)
    if label_files and not is_reported:
        message = f"these files look like labels too: {format_truncated_list(label_files)}"
        context.report_note("labels-not-read", message, "not read")


def _find_images(context: ReadContext, file: str) -> list[int]:
    """Return the images that `file` is named after: `a.json`, `a.jpg.json` and `a.txt.txt` after `a.jpg`."""
    stem, images_by_stem = get_stem(file), context.matcher.images_by_stem
    names = (stem, unquote(stem), get_stem(stem))
    images = next(filter(None, (images_by_stem.get(normalize("NFKC", name).lower()) for name in names)), [])
    # Where several directories have an image of that name, the location of the file decides.
    return (len(images) > 1 and list(context.matcher.pair_label_files([file]).label_files)) or images


def _read_label_head(context: ReadContext, file: str) -> bytes:
    """Return the start of `file` if it has geometry keys or rows of coordinates, and otherwise no bytes."""
    head = read_head(context.get_absolute_path(file))
    is_yaml = file.lower().endswith((".yaml", ".yml"))
    if is_yaml and not _find_images(context, file):
        return b""  # training settings have a `box` key too
    if is_yaml or head.startswith((b"{", b"[", b"<")) or file.lower().endswith((".csv", ".tsv")):
        has_geometry = bool(_GEOMETRY_KEY.search(head) or _CORNER_KEY.search(head))
    else:
        # One row of numbers may be a note, unless the file is named after an image.
        min_row_count = 1 if _find_images(context, file) else 3
        has_geometry = (
            sum(bool(_NUMBER_ROW.search(line)) for line in head[:4096].splitlines()) >= min_row_count
        )
    return head if has_geometry and re.search(rb"\d", head) else b""
