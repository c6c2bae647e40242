"""Feature vectors of train images: extracted and cached outside the dataset, or supplied by the user."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike

from synth import reduction
from synth.core.dataset import TRAIN, Dataset, Images, compute_rare_mask
from synth.core.errors import UsageError
from synth.core.files import get_cache_directory
from synth.core.options import PathLike
from synth.core.parallel import map_parallel
from synth.core.progress import Progress, ignore_progress
from synth.core.table import Array
from synth.core.versions import VERSION
from synth.imaging.codec import read_image, select_decoder_reduction
from synth.reduction.images import THUMBNAIL_SIZE, assign_categories, compute_quick_features
from synth.reduction.methods import get_reduction_method
from synth.reduction.problem import to_feature_matrix

# A `type` statement would hide the members from `validate_arguments`.
Features: TypeAlias = PathLike | Mapping[str, ArrayLike] | ArrayLike  # noqa: UP040
"""`"quick"`, `"yolo"`, a model, a `.npy` or `.npz` file, an array, or a vector for each image path."""

DEFAULT_MODEL = "yolov8n.pt"
_PROGRESS_STAGE = "Describing images"
_READ_ERRORS = (OSError, ValueError, KeyError, EOFError, BadZipFile)


def compute_keep_priority(dataset: Dataset, method: str, seed: int, features: Features = "quick") -> Array:
    """Return the (images,) priorities in [0, 1] with which `method` keeps each image, highest first.

    Val and test images get 1. Priorities are evenly spaced among train images with the same rarest class.
    """
    get_reduction_method(method)
    is_train = dataset.images.split == TRAIN
    priorities = np.ones(len(is_train))
    if is_train.any():
        train = dataset.select_images(is_train)
        matrix = (
            np.zeros((len(train.images), 1)) if method == "srs" else load_train_features(dataset, features)
        )
        labels = assign_categories(train, compute_rare_mask(train.count_objects()))
        priorities[is_train] = reduction.priority(matrix, labels, method=method, seed=seed)
    return priorities


def get_features_name(features: Features) -> str:
    """Return `features` as a string if it is a name or a path, and "array" for in-memory values."""
    return os.fspath(features) if isinstance(features, str | os.PathLike) else "array"


def load_train_features(
    dataset: Dataset,
    features: Features = "quick",
    workers: int | None = None,
    progress: Progress = ignore_progress,
) -> Array:
    """Return the (train images, d) matrix that `features` specifies, in the dataset's image order."""
    if isinstance(features, Mapping):
        return _align_by_path(dataset, features)
    if not isinstance(features, str | os.PathLike):
        return _align_by_index(dataset, to_feature_matrix(features))
    name = get_features_name(features)
    if name == "quick":
        return _load_or_extract_features(
            dataset, name, lambda images: _extract_quick_features(dataset.root, images, workers, progress)
        )
    if name == "yolo" or name.lower().endswith((".pt", ".yaml")) or name.startswith("timm/"):
        model = DEFAULT_MODEL if name == "yolo" else os.path.expanduser(name)
        model_id = _fingerprint_file(Path(model).resolve()) if Path(model).is_file() else model
        return _load_or_extract_features(
            dataset, model_id, lambda images: _extract_embeddings(dataset.root, images, model, progress)
        )
    if name.lower().endswith((".npy", ".npz")):
        return load_train_features(dataset, _read_feature_file(os.path.expanduser(name)))
    raise UsageError(
        f"features must be quick, yolo, a model such as best.pt, or a .npy or .npz file, not {name!r}"
    )


def _extract_quick_features(root: Path, images: Images, workers: int | None, progress: Progress) -> Array:
    """Decode `images` in parallel and return their (images, 248) color and edge features."""

    def extract_vector(index: int) -> Array:
        """Decode image `index` at a reduced size and return its feature vector."""
        reduction_factor = select_decoder_reduction(THUMBNAIL_SIZE / images.size[index].min())
        return compute_quick_features(read_image(root / images.path[index], reduction_factor))

    return np.array(map_parallel(extract_vector, range(len(images)), workers, progress, _PROGRESS_STAGE))


def _extract_embeddings(root: Path, images: Images, model: str, progress: Progress) -> Array:
    """Return the (images, d) pooled backbone outputs of `model` for `images`."""
    from synth.learning import embed_images

    progress(_PROGRESS_STAGE, 0, len(images))
    embeddings = embed_images([root / path for path in images.path], model, None)
    progress(_PROGRESS_STAGE, len(images), len(images))
    return embeddings


def _read_feature_file(path: str) -> Array | dict[str, Array]:
    """Return the matrix in a `.npy` file, or the vectors by image path in a `.npz` file."""
    try:
        with open(path, "rb") as file:
            content = np.load(file)
            if isinstance(content, np.ndarray):
                return content
            return dict(zip(content["paths"].tolist(), content["features"], strict=True))
    except _READ_ERRORS as error:
        raise UsageError(
            f"can't read features from {path}: {error}. "
            "Expected a numeric .npy, or a .npz with the arrays `paths` and `features` of equal length."
        ) from error


def _align_by_path(dataset: Dataset, vectors: Mapping[str, ArrayLike]) -> Array:
    """Stack `vectors`, keyed by image path, into a matrix in the order of the train images.

    Raise `UsageError` if a train image has no vector.
    """
    by_real_path = {os.path.realpath(dataset.root / path): vector for path, vector in vectors.items()}
    real_paths = {path: os.path.realpath(dataset.root / path) for path in _get_train_images(dataset).path}
    if missing := [path for path, real_path in real_paths.items() if real_path not in by_real_path]:
        raise UsageError(
            f"the features lack {len(missing)} of the {len(real_paths)} train images, "
            f"such as {missing[0]!r}. Paths must be absolute, or relative to {dataset.root}."
        )
    return to_feature_matrix([by_real_path[path] for path in real_paths.values()])  # type: ignore[arg-type]


def _align_by_index(dataset: Dataset, matrix: Array) -> Array:
    """Return the train images' rows of `matrix`, whose rows are sorted by image path.

    Raise `UsageError` unless it has one row per train image, or one per image.
    """
    train_paths = _get_train_images(dataset).path
    for paths in (train_paths, dataset.images.path):
        if len(matrix) == len(paths):
            return matrix[np.searchsorted(np.sort(paths), train_paths)]
    raise UsageError(
        f"the features have {len(matrix)} rows, but there are {len(train_paths)} train images and "
        f"{len(dataset.images)} in all. Expected one row per image, sorted by path, or vectors keyed by path."
    )


def _get_train_images(dataset: Dataset) -> Images:
    """Return the rows of the table `dataset.images` whose split is `TRAIN`, in order. No file is read."""
    return dataset.images[dataset.images.split == TRAIN]


def _fingerprint_file(path: Path) -> str:
    """Return a hash of a file's path, size and timestamps, without reading its content."""
    status = path.stat()
    return _hash_values(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _hash_values(*values: object) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of the `ascii` representation of `values`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def _load_or_extract_features(
    dataset: Dataset, extractor_id: str, extract_features: Callable[[Images], Array]
) -> Array:
    """Return the train images' features from the cache, extracting only those of new or changed files."""
    root = dataset.root.resolve()
    images = _get_train_images(dataset)
    cache_directory = get_cache_directory() / "features"
    cache_path = cache_directory / f"{_hash_values(root, extractor_id, VERSION)}.npz"
    vectors: dict[str, Array] = {}
    with suppress(*_READ_ERRORS), cache_path.open("rb") as stream, np.load(stream) as archive:
        vectors = dict(zip(archive["keys"].tolist(), archive["rows"], strict=True))
    keys = [_fingerprint_file(root / path) for path in images.path]
    missing = np.array([index for index, key in enumerate(keys) if key not in vectors], np.int64)
    if len(missing):
        vectors.update(
            zip((keys[index] for index in missing), extract_features(images[missing]), strict=True)
        )
    matrix = np.array([vectors[key] for key in keys])
    if len(missing) and not cache_directory.resolve().is_relative_to(root):
        _write_cache(cache_path, keys, matrix)
    return matrix


def _write_cache(path: Path, keys: Sequence[str], matrix: Array) -> None:
    """Write the feature cache atomically, ignoring I/O errors because a missing cache only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, path.name)
            np.savez(temporary_path, keys=keys, rows=matrix)
            temporary_path.replace(path)
