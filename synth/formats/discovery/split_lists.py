"""Read the text files that list the images of a split, such as `train.txt` or VOC's `ImageSets`."""

import re
import shlex
from collections import defaultdict
from itertools import combinations

from synth.core.dataset import SPLITS, TRAIN, UNSPLIT
from synth.formats.discovery.split_names import match_split_name, search_split_name
from synth.formats.discovery.tree import FileReadError, get_directory, get_stem, read_head
from synth.formats.reading import ReadContext, format_truncated_list

ImagesBySplit = dict[int, set[int]]


def read_split_lists(
    context: ReadContext, label_files: set[str], configured_splits: ImagesBySplit
) -> ImagesBySplit:
    """Return the image indices of each split that has a list file and is not in `configured_splits`.

    Images that only a `trainval` list names go to train. Lists of one split that disagree are reported.
    """
    files = [
        file
        for file in context.tree.list_files("txt")
        if file not in label_files
        and search_split_name(get_stem(file)) not in configured_splits
        and _is_split_list(context, file)
    ]
    if main_lists := [file for file in files if get_directory(file).lower().endswith("imagesets/main")]:
        files = [file for file in files if file in main_lists or "imagesets/" not in file.lower()]
    lists_by_split: dict[int, dict[str, set[int]]] = defaultdict(dict)
    trainval_images: set[int] = set()
    for file in files:
        images = read_image_list(context, file)
        if "trainval" in get_stem(file).lower():
            trainval_images |= images
        elif images:
            lists_by_split[search_split_name(get_stem(file))][file] = images
    configured_images = set().union(*configured_splits.values())
    images_by_split = {}
    for split, lists in lists_by_split.items():
        if _find_competing_lists(context, lists):
            # A list that overlaps the splits of data.yaml belongs to another fold.
            for file in [file for file, images in lists.items() if images & configured_images]:
                message = "this list overlaps the splits that the YAML file names"
                context.report_note("competing-lists", message, "ignored", file)
                del lists[file]
        if competitors := _find_competing_lists(context, lists):
            first, *others = competitors
            flags = shlex.join(token for file in others for token in ("--exclude", f"./{file}"))
            message = (
                f"this and {format_truncated_list(others)} list different images for {SPLITS[split]}; "
                f"to use this list, pass {flags}"
            )
            context.report_error("competing-lists", message, first)
        if lists:
            images_by_split[split] = set().union(*lists.values())
    if unassigned := trainval_images.difference(*images_by_split.values(), *configured_splits.values()):
        images_by_split[TRAIN] = images_by_split.get(TRAIN, set()) | unassigned
    return images_by_split


def _find_competing_lists(context: ReadContext, lists: dict[str, set[int]]) -> list[str]:
    """Return the sorted files of one split's `lists` that differ from another in one directory tree."""
    pairs = [
        (first, second)
        for first, second in combinations(lists, 2)
        if lists[first] != lists[second]
        and not _has_separate_roots(context, {first: lists[first], second: lists[second]})
    ]
    return sorted(set().union(*pairs))


def _is_split_list(context: ReadContext, file: str) -> bool:
    """Return whether a text file lists the images of a split, judging by its name and its first lines."""
    stem = get_stem(file)
    if "imagesets/" in file.lower():  # a file such as `cat_train.txt` there is for classification
        return match_split_name(stem) != UNSPLIT
    if search_split_name(stem) == UNSPLIT:
        return False
    head = read_head(context.get_absolute_path(file))[:2048].decode(errors="replace")
    entries = [line.strip() for line in head.splitlines() if line.strip()]
    if entries and match_split_name(stem) != UNSPLIT and not re.match(r"[\d.]+[\s,]+[\d.]+[\s,]", entries[0]):
        return True
    return any(context.matcher.resolve_references(entries, file).values())


def _has_separate_roots(context: ReadContext, lists: dict[str, set[int]]) -> bool:
    """Return whether two list files cover disjoint directory trees, as those of VOC2007 and VOC2012 do."""
    roots = [re.split("(?i)imagesets/", get_directory(file) + "/")[0] for file in lists]
    is_nested = any(inner.startswith(outer) or outer == "/" for inner, outer in (roots, roots[::-1]))
    return not is_nested and all(
        context.tree.images[image].startswith(root)
        for root, images in zip(roots, lists.values(), strict=True)
        for image in images
    )


def read_image_list(context: ReadContext, file: str) -> set[int]:
    """Return the indices of the images that a text file lists, and report missing or ambiguous entries."""
    try:
        text = context.read_text(context.get_absolute_path(file))
    except FileReadError as error:
        context.report_unreadable_file(file, error)
        return set()
    line_by_entry = {
        entry: line for line, row in enumerate(text.splitlines(), 1) if (entry := row.strip().strip('"'))
    }
    matches = context.matcher.resolve_references(line_by_entry, file)
    # Some lists have a second column with a label file or a flag, so retry with the first word.
    first_words = {entry: (entry.split() or [entry])[0] for entry, images in matches.items() if not images}
    word_matches = context.matcher.resolve_references(
        [word for entry, word in first_words.items() if word != entry], file
    )
    listed_images: set[int] = set()
    missing = []
    for entry, images in matches.items():
        images = images or word_matches.get(first_words[entry], [])
        if len(images) == 1:
            listed_images.add(images[0])
        elif images:
            context.report_ambiguous_image(repr(entry), images, file, line_by_entry[entry])
        elif not entry.startswith("#"):
            missing.append(entry)
    if missing:
        message = f"{len(missing):,} listed images are not in the dataset: {format_truncated_list(missing)}"
        context.report_repair("listed-image-missing", message, "left out", file, line_by_entry[missing[0]])
    return listed_images
