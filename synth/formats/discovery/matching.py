"""Match label files, and the image references inside them, to the images of a dataset."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any
from urllib.parse import unquote

from synth.core.dataset import UNSPLIT
from synth.formats.discovery.split_names import infer_directory_split, infer_file_split
from synth.formats.discovery.tree import IMAGE_SUFFIXES, get_basename, get_directory, get_stem

IMAGE_DIRECTORY_NAMES = frozenset(["images", "image", "imgs", "img", "jpegimages", "image_2"])
LABEL_DIRECTORY_NAMES = frozenset(
    ["labels", "label", "labeltxt", "annotations", "annotation", "anns", "xmls", "xml", "label_2"]
)


@dataclass
class Pairing:
    """Holds the result of pairing per-image label files with image indices."""

    label_files: dict[int, str] = field(default_factory=dict)  # by image
    ambiguous_files: dict[str, list[int]] = field(default_factory=dict)  # a file that matches several images
    conflicting_files: dict[int, list[str]] = field(default_factory=dict)  # an image with several files
    unpaired_files: list[str] = field(default_factory=list)

    def pair_by_reference(self, file: str, images: Sequence[int]) -> bool:
        """Pair a leftover `file` with the image that its content names, and return whether that succeeded.

        `images` must be one image without a label file and, for an ambiguous `file`, one of its candidates.
        """
        candidates = self.ambiguous_files.get(file, images)
        if len(images) != 1 or images[0] in self.label_files or images[0] not in candidates:
            return False
        self.label_files[images[0]] = file
        self.ambiguous_files.pop(file, None)
        return True


def _normalize_name(name: str) -> str:
    """Normalize case and Unicode form, because Windows ignores case and macOS decomposes characters."""
    return (name if name.isascii() else unicodedata.normalize("NFKC", name)).lower().strip()


def _remove_image_suffix(path: str) -> str:
    """Return `path` without its suffix if that is an image suffix, and otherwise unchanged."""
    base, _, suffix = path.rpartition(".")
    return base if base and suffix.lower() in IMAGE_SUFFIXES else path


@lru_cache(maxsize=4096)
def _get_directory_key(directory: str) -> str:
    """Return a key that is equal for an image directory and its label directory.

    >>> _get_directory_key("Train/images"), _get_directory_key("labels/train")
    ('train', 'train')
    """
    ignored = IMAGE_DIRECTORY_NAMES | LABEL_DIRECTORY_NAMES
    return "/".join(part for part in _normalize_name(directory).split("/") if part not in ignored)


def _get_pairing_key(path: str) -> str:
    """Return a key that is equal for an image and for its label file in the conventional directory."""
    return f"{_get_directory_key(get_directory(path))}/{get_stem(path)}"


def _count_common_prefix(first: Iterable[str], second: Iterable[str]) -> int:
    """Return the number of leading items that two sequences have in common."""
    return len(posixpath.commonprefix([list(first), list(second)]))


def _count_common_suffix(first: str, second: str) -> int:
    """Return the number of trailing components that two paths share, ignoring case and image suffixes."""
    components = (_normalize_name(_remove_image_suffix(path)).split("/") for path in (first, second))
    return _count_common_prefix(*map(reversed, components))


def _select_best[Item](items: Sequence[Item], score: Callable[[Item], Any]) -> list[Item]:
    """Return all the items that tie for the highest score."""
    if len(items) < 2:
        return list(items)
    scores = [score(item) for item in items]
    max_score = max(scores)
    return [item for item, value in zip(items, scores, strict=True) if value == max_score]


def _group_indices(keys: Iterable[str]) -> dict[str, list[int]]:
    """Map each distinct key to the indices at which it occurs."""
    indices: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        indices.setdefault(key, []).append(index)
    return indices


def _score_label_file(image_path: str, file: str) -> tuple[bool, ...]:
    """Rank a label file for an image: by exact stem, then Ultralytics' directory, then directory key."""
    image_directory = get_directory(image_path)
    ultralytics_directory = "/labels/".join(f"/{image_directory}/".rsplit("/images/", 1)).strip("/")
    return (
        get_stem(file) == get_stem(image_path),
        get_directory(file) == ultralytics_directory,
        _get_directory_key(get_directory(file)) == _get_directory_key(image_directory),
    )


class ImageMatcher:
    """Looks up images by label file or by reference. Results are indices into `images`."""

    def __init__(self, images: Sequence[str], excluded_images: Collection[int] = ()) -> None:
        """Store the image paths, relative to the dataset root, and the indices that lose every tie."""
        self.images = images
        self._excluded_images = excluded_images

    def _prefer_included(self, images: list[int]) -> list[int]:
        """Return those of the tied `images` that are not excluded, or all of them if every one is."""
        return _select_best(images, lambda image: image not in self._excluded_images)

    @cached_property
    def image_by_path(self) -> dict[str, int]:
        """Map each image path to its index."""
        return {path: image for image, path in enumerate(self.images)}

    @cached_property
    def images_by_stem(self) -> dict[str, list[int]]:
        """Map each normalized stem to the indices of the images that have it."""
        return _group_indices(_normalize_name(get_stem(path)) for path in self.images)

    @cached_property
    def _images_by_pairing_key(self) -> dict[str, list[int]]:
        """Map each pairing key to the indices of the images that have it."""
        return _group_indices(map(_get_pairing_key, self.images))

    @cached_property
    def _splits_with_images(self) -> set[int]:
        """Return the splits that the image directories denote."""
        directories = set(map(get_directory, self.images))
        return {infer_directory_split(directory) for directory in directories} - {UNSPLIT}

    def pair_label_files(self, files: Sequence[str]) -> Pairing:
        """Pair each file with the image of the same stem, preferring the corresponding image directory."""
        matches = {file: self._images_by_pairing_key.get(_get_pairing_key(file)) for file in files}
        paired_directories = {get_directory(file) for file, images in matches.items() if images}
        pairing = Pairing()
        files_by_image = defaultdict(list)
        for file, images in matches.items():
            images = images or self._find_fallback_images(file, get_directory(file) in paired_directories)
            images = self._prefer_included(images)
            if len(images) == 1:
                files_by_image[images[0]].append(file)
            elif images:
                pairing.ambiguous_files[file] = images
            else:
                pairing.unpaired_files.append(file)
        for image, candidates in files_by_image.items():
            best = candidates
            if len(candidates) > 1:
                best = _select_best(candidates, partial(_score_label_file, self.images[image]))
                pairing.unpaired_files += [file for file in candidates if file not in best]
            pairing.label_files[image] = best[0]
            if len(best) > 1:
                pairing.conflicting_files[image] = best
        return pairing

    def _infer_image_split(self, image: int) -> int:
        """Return the split that the directory of an image denotes."""
        return infer_directory_split(get_directory(self.images[image]))

    def _find_fallback_images(self, file: str, has_image_directory: bool) -> list[int]:
        """Return the candidate images for a label file that has no exact match.

        They may differ in case or directory, or be named in full by the file, as in `a.jpg.txt`. With
        `has_image_directory`, only the image directory that corresponds to the file's is searched.
        """
        directory = get_directory(file)
        images = self._find_images_by_name(get_stem(file), is_stem=True)
        if has_image_directory:
            key = _get_directory_key(directory)
            return [image for image in images if _get_directory_key(get_directory(self.images[image])) == key]
        if (split := infer_directory_split(directory)) != UNSPLIT:
            images = [image for image in images if self._infer_image_split(image) in (split, UNSPLIT)]
        return self._select_nearest_images(images, file.rpartition(".")[0], file)

    def _find_images_by_name(self, name: str, is_stem: bool = False) -> list[int]:
        """Return the images whose basename or stem matches `name`. With `is_stem`, stems take precedence.

        Case and Unicode form only break ties. Failing a match, `name` is URL-decoded, and any image suffix
        matches.
        """
        normalized = _normalize_name(name)
        if "%" in name and _remove_image_suffix(normalized) not in self.images_by_stem:
            normalized = _normalize_name(unquote(name))  # tools that serve images by URL encode their names
        any_suffix_matches = self.images_by_stem.get(_remove_image_suffix(normalized), [])
        stem_matches = self.images_by_stem.get(normalized)
        if len(any_suffix_matches) == 1 and not stem_matches:  # the usual case
            return any_suffix_matches
        basename_matches = [
            image
            for image in any_suffix_matches
            if _normalize_name(get_basename(self.images[image])) == normalized
        ]
        preferred = stem_matches if is_stem else basename_matches
        images = preferred or basename_matches or stem_matches or any_suffix_matches
        return _select_best(
            images, lambda image: name in (get_basename(self.images[image]), get_stem(self.images[image]))
        )

    def _select_nearest_images(self, images: list[int], reference: str, source_file: str) -> list[int]:
        """Return those of `images` whose paths best match `reference` and the location of `source_file`."""
        split = infer_file_split(source_file) if len(images) > 1 else UNSPLIT

        def score_image(image: int) -> tuple[int, ...]:
            """Rank an image by path suffix, then split, then directory prefix, then directory name."""
            path = self.images[image]
            directories = get_directory(path).split("/")
            return (
                _count_common_suffix(path, reference),
                split != UNSPLIT and self._infer_image_split(image) == split,
                _count_common_prefix(directories, source_file.split("/")[:-1]),
                not IMAGE_DIRECTORY_NAMES.isdisjoint(map(str.lower, directories)),  # an image, not its mask
            )

        return _select_best(images, score_image)

    def resolve_references(self, references: Iterable[str], source_file: str) -> dict[str, list[int]]:
        """Map each image name or path in `source_file` to the images that it may denote, possibly none."""
        directory = get_directory(source_file)
        # A file inside `train/` must not match an image of the same name in `valid/`.
        split = infer_directory_split(directory)
        if split not in self._splits_with_images:
            split = UNSPLIT
        matches = {}
        references_by_image: dict[int, dict[str, str]] = defaultdict(dict)
        for reference in dict.fromkeys(references):
            path = posixpath.normpath(reference.replace("\\", "/"))
            exact = self.image_by_path.get(f"{directory}/{reference}", self.image_by_path.get(reference))
            if exact is not None:
                images = [exact]
                path = self.images[exact]
            else:
                images = self._find_images_by_name(get_basename(path))
                if split != UNSPLIT:
                    allowed_splits = (split, UNSPLIT, infer_directory_split(get_directory(path)))
                    images = [image for image in images if self._infer_image_split(image) in allowed_splits]
                images = self._prefer_included(self._select_nearest_images(images, path, source_file))
            matches[reference] = images
            if len(images) == 1:
                references_by_image[images[0]][reference] = path
        for image, paths in references_by_image.items():
            if len(paths) > 1:
                matches.update({reference: [] for reference in self._find_false_matches(image, paths)})
        return matches

    def _find_false_matches(self, image: int, path_by_reference: dict[str, str]) -> list[str]:
        """Return the references that resolved to `image` but denote another, missing image.

        If a file lists `cam1/a.jpg` and `cam2/a.jpg` and only the second exists, the first is a false match.
        """
        image_path = self.images[image]
        basename = _normalize_name(get_basename(image_path))
        best = _select_best(
            list(path_by_reference.values()),
            lambda path: (
                _count_common_suffix(image_path, path),
                _normalize_name(get_basename(path)) == basename,
            ),
        )
        if len(set(map(_normalize_name, best))) > 1:
            return list(path_by_reference)
        best_path = "/" + _normalize_name(best[0])
        return [
            reference
            for reference, path in path_by_reference.items()
            if not best_path.endswith("/" + _normalize_name(path))
        ]
