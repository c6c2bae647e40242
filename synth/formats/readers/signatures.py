"""Find the files of a format by a pattern at the start of their content."""

import re
from collections import defaultdict
from functools import cache
from itertools import islice

from synth.formats.discovery.tree import get_directory, get_stem, read_head
from synth.formats.reading import (
    ReadContext,
)

_SAMPLES_PER_DIRECTORY = 5


def find_matching_files(context: ReadContext, pattern: re.Pattern[bytes], *suffixes: str) -> list[str]:
    """Return the unclaimed files with one of `suffixes` whose first 64 KiB match `pattern` from the start.

    Files that are named after an image are all skipped if none of a sample of at most five of them matches.
    """
    files = context.list_candidate_files(*suffixes)
    named_as_image = [file for file in files if get_stem(file).lower() in context.matcher.images_by_stem]
    # Many such files are usually another format, such as VOC, so a sample decides whether to open them all.
    sample = named_as_image[:: len(named_as_image) // _SAMPLES_PER_DIRECTORY + 1]
    is_match = cache(lambda file: pattern.match(read_head(context.get_absolute_path(file))) is not None)
    skipped_files = set() if any(map(is_match, sample)) else set(named_as_image)
    return [file for file in files if file not in skipped_files and is_match(file)]


def find_per_image_files(context: ReadContext, pattern: re.Pattern[bytes], suffix: str) -> list[str]:
    """Return the files named as an image or matching `pattern`, in the directories where a sample matches.

    Sampling keeps detection cheap, and an empty or damaged file is still read and reported.
    """
    files_by_directory = defaultdict(list)
    for file in context.list_candidate_files(suffix):
        files_by_directory[get_directory(file)].append(file)
    matches = []
    for files in files_by_directory.values():
        heads = filter(None, (read_head(context.get_absolute_path(file)) for file in files))
        if any(map(pattern.match, islice(heads, _SAMPLES_PER_DIRECTORY))):
            matches += [
                file
                for file in files
                if get_stem(file).lower() in context.matcher.images_by_stem
                or pattern.match(read_head(context.get_absolute_path(file)))
            ]
    return matches
