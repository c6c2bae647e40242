"""The in-memory model of a labelled dataset, independent of its file format.

Coordinates are continuous pixels after EXIF rotation: (0, 0) is the outer corner of the first pixel.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from synth.core.findings import Finding
from synth.core.table import Array, Columns, compute_offsets, sort_unique

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, UNSPLIT = 0, 1, 2, -1
DEFAULT_CHANNELS = 3
RARE_FRACTION = 0.25  # of the largest class's object count

Task = Literal["detect", "segment", "obb", "pose"]


def _build_column(values: Any, default: Any, count: int, dtype: Any) -> Array:
    """Return a (count,) array filled from `values`, or from `default` if `values` is None."""
    column = np.empty(count, dtype)
    column[:] = default if values is None else values
    return column


@dataclass(frozen=True, eq=False)
class Images(Columns):
    """A table with one row per image."""

    path: Array  # str, with forward slashes, relative to `Dataset.root`
    size: Array  # (n, 2) width and height in pixels, after EXIF rotation
    split: Array  # TRAIN, VAL, TEST or UNSPLIT
    label_file: Array  # str, relative to `Dataset.root`; empty when no file labels the image
    group_id: Array  # id shared by near-duplicates, augmented copies and adjacent video frames
    fingerprint: Array  # hash of the file's length and first block; 0 when unknown
    metadata: Array  # dict of further COCO image fields, such as `id` and `license`, or None

    @classmethod
    def from_columns(
        cls,
        path: Sequence[str] | Array,
        size: Any,
        split: Any = None,
        label_file: Any = None,
        fingerprint: Any = None,
        metadata: Any = None,
    ) -> Self:
        """Build the table from (n,) paths and (n, 2) sizes, with every image in a group of its own."""
        count = len(path)
        return cls(
            path=_build_column(path, "", count, object),
            size=np.asarray(size, np.int64).reshape(count, 2),
            split=_build_column(split, UNSPLIT, count, np.int8),
            label_file=_build_column(label_file, "", count, object),
            group_id=np.arange(count),
            fingerprint=_build_column(fingerprint, 0, count, np.int64),
            metadata=_build_column(metadata, None, count, object),
        )


@dataclass(frozen=True, eq=False)
class Objects(Columns):
    """A table with one row per labelled object, sorted by image."""

    image: Array  # row in `Images`; sorted
    cls: Array  # index into `Dataset.names`
    box: Array  # (n, 4) x1, y1, x2, y2 in pixels; the polygon's bounds where there is one
    polygon: Array  # Shapely Polygon or MultiPolygon, or None; in an "obb" dataset, the four corners
    keypoints: Array  # (n, k, 3) x, y, visibility (0 absent, 1 hidden, 2 visible); k is 0 outside "pose"
    crowd: Array  # True for a region of many objects, which is never counted or augmented
    ignore: Array  # True for an object flagged `difficult` or `ignore`, which counts but is never a source
    metadata: Array  # dict of further COCO annotation fields, such as `attributes` and `track_id`, or None
    index: Array  # position among its image's labels in the source, from 0, before any repair
    line: Array  # line in the label file, from 1; 0 when unknown
    visible: Array  # fraction of the object that slicing left in its window; 1 without slicing

    @classmethod
    def from_columns(
        cls,
        image: Any,
        classes: Any,
        box: Any,
        *,
        polygon: Any = None,
        keypoints: Any = None,
        crowd: Any = None,
        ignore: Any = None,
        metadata: Any = None,
        index: Any = None,
        line: Any = None,
    ) -> Self:
        """Build the table from columns sorted by image. Omitted columns get their defaults."""
        image = np.asarray(image, np.int64)
        count = len(image)
        return cls(
            image=image,
            cls=np.asarray(classes, np.int64),
            box=np.asarray(box, np.float64).reshape(count, 4),
            polygon=_build_column(polygon, None, count, object),
            keypoints=np.zeros((count, 0, 3)) if keypoints is None else np.asarray(keypoints, np.float64),
            crowd=_build_column(crowd, False, count, bool),
            ignore=_build_column(ignore, False, count, bool),
            metadata=_build_column(metadata, None, count, object),
            index=_build_column(index, np.arange(count) - np.searchsorted(image, image), count, np.int64),
            line=_build_column(line, 0, count, np.int64),
            visible=np.ones(count),
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """An immutable set of images, objects and class names, with the findings from loading them."""

    root: Path
    names: tuple[str, ...]
    images: Images
    objects: Objects
    task: Task = "detect"  # a "detect" dataset may have polygons, but only their boxes are written
    source_format: str = ""
    category_ids: tuple[int, ...] = ()  # the source's COCO id for each name; empty when it had none
    keypoint_names: tuple[str, ...] = ()
    keypoint_flip: tuple[int, ...] = ()  # each keypoint's index after a flip; empty when unknown
    findings: tuple[Finding, ...] = ()
    origins: tuple[Path, ...] = ()  # the archives or directories that were read, if `root` is in the cache
    channels: int = DEFAULT_CHANNELS  # the number of bands that the trainer reads, from data.yaml
    allows_mirroring: bool = True  # False for an output whose summary says that it must not be flipped
    metadata: dict[str, Any] = field(default_factory=dict)  # top-level COCO fields, such as `licenses`

    @cached_property
    def object_offsets(self) -> Array:
        """Return (images + 1,) offsets: image `i` has the object rows `offsets[i]:offsets[i + 1]`."""
        return compute_offsets(self.objects.image, len(self.images))

    @property
    def location(self) -> Path | list[Path]:
        """The path that results name, or a list of paths for merged datasets."""
        paths = list(self.origins or [self.root])
        return paths if len(paths) > 1 else paths[0]

    def get_counted_mask(self, split: int | None = None) -> Array:
        """Return an (objects,) mask of the non-crowd objects in `split`, or in all splits if None."""
        mask = ~self.objects.crowd
        return mask if split is None else mask & (self.images.split[self.objects.image] == split)

    def count_objects(self, split: int | None = None) -> Array:
        """Return the (classes,) number of non-crowd objects in `split`, or in all splits if None."""
        return np.bincount(self.objects.cls[self.get_counted_mask(split)], minlength=len(self.names))

    def get_image_class_pairs(self, split: int | None = None) -> tuple[Array, Array]:
        """Return the image rows and class ids of the unique (image, class) pairs, sorted by image."""
        mask, classes = self.get_counted_mask(split), max(len(self.names), 1)
        return np.divmod(sort_unique(self.objects.image[mask] * classes + self.objects.cls[mask]), classes)

    def count_images(self, split: int | None = None) -> Array:
        """Return the (classes,) number of images that contain each class, in `split` or in all splits."""
        return np.bincount(self.get_image_class_pairs(split)[1], minlength=len(self.names))

    def select_images(self, mask: Array) -> Self:
        """Return a dataset with only the images selected by the (images,) `mask`, and their objects."""
        objects = self.objects[mask[self.objects.image]]
        renumbered = replace(objects, image=(np.cumsum(mask) - 1)[objects.image])
        return replace(self, images=self.images[mask], objects=renumbered)

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        """Return a copy of the dataset with `findings` appended."""
        return replace(self, findings=(*self.findings, *findings))

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.root}: {len(self.images)} images, "
            f"{len(self.objects)} objects, {len(self.names)} classes>"
        )


def format_location(location: Path | list[Path]) -> str:
    """Return a `Dataset.location` as text for a message."""
    return " + ".join(map(str, location)) if isinstance(location, list) else str(location)


def compute_rare_mask(train_counts: Array) -> Array:
    """Return a (classes,) mask of the non-empty classes at most a quarter the size of the largest.

    >>> compute_rare_mask(np.array([100, 25, 26, 0])).tolist()
    [False, True, False, False]
    """
    return (train_counts > 0) & (train_counts <= RARE_FRACTION * train_counts.max(initial=0))
