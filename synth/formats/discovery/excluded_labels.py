"""Leave out the images that `--exclude` names, and those whose labels it may have removed."""

import numpy as np

from synth.core.dataset import UNSPLIT
from synth.core.table import Array
from synth.formats.discovery.matching import LABEL_DIRECTORY_NAMES, ImageMatcher
from synth.formats.discovery.split_names import infer_file_split
from synth.formats.discovery.tree import get_basename, get_directory
from synth.formats.reading import Labels, ReadContext, format_truncated_list

# Endings of files that can label images of any name. A slash ends an unreadable directory.
_MULTI_IMAGE_ENDINGS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml", "annotations.txt", "/")


def apply_exclusion(context: ReadContext, labels: Labels, is_member: Array, split: Array) -> Array:
    """Return a mask of the excluded images, and of the unlabelled ones that an excluded file may label.

    The mask, `is_member` and `split` have shape (image_count,). The findings of those images are replaced
    with a note.
    """
    tree = context.tree
    is_excluded = np.zeros(len(tree.images), bool)
    if not tree.excluded_paths:
        return is_excluded
    is_excluded[list(tree.excluded_images)] = True
    files = sorted(tree.excluded_paths.difference(tree.images))
    is_affected = _select_possibly_labelled(tree.images, files, split) & is_member & ~is_excluded
    is_affected[list(labels.files)] = False
    is_excluded |= is_affected
    paths = {tree.images[image] for image in np.flatnonzero(is_excluded).tolist()}
    context.findings[:] = [finding for finding in context.findings if finding.image not in paths]
    message = f"--exclude matches {len(tree.excluded_images):,} images and {len(files):,} other files"
    context.report_note("files-excluded", message, "left out")
    if examples := [tree.images[image] for image in np.flatnonzero(is_affected).tolist()]:
        message = f"an excluded file may label {len(examples):,} images: {format_truncated_list(examples)}"
        context.report_note("labels-excluded", message, "left out, since they may not be backgrounds")
    return is_excluded


def _select_possibly_labelled(image_paths: list[str], files: list[str], split: Array) -> Array:
    """Return an (image_count,) mask of the images that any of the excluded `files` may label.

    The files are not parsed, since they are often excluded for being unreadable. One that is named after
    an image covers that image. A multi-image file covers its split in the nearest directory with images.
    """
    label_files = [file for file in files if file.lower().endswith((".txt", *_MULTI_IMAGE_ENDINGS))]
    pairing = ImageMatcher(image_paths).pair_label_files(label_files)
    mask = np.zeros(len(image_paths), bool)
    mask[list(set(pairing.label_files).union(*pairing.ambiguous_files.values()))] = True
    scopes = {
        (get_directory(file), infer_file_split(file))
        for file in pairing.unpaired_files
        if file.lower().endswith(_MULTI_IMAGE_ENDINGS)
    }
    for directory, file_split in scopes:
        while True:
            is_inside = np.array([not directory or path.startswith(f"{directory}/") for path in image_paths])
            if is_inside.any() and get_basename(directory).lower() not in LABEL_DIRECTORY_NAMES:
                break
            directory = get_directory(directory)
        mask |= is_inside & ((file_split == UNSPLIT) | np.isin(split, [file_split, UNSPLIT]))
    return mask
