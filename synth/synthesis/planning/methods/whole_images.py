"""Layers that show a whole source image, for the `image` and `duplicate` methods and paste backgrounds."""

import numpy as np

from synth.core.table import Array, count_previous_occurrences
from synth.geometry.boxes import get_image_boxes, transform_points
from synth.synthesis.plan import Layers
from synth.synthesis.planning.parameters import ParameterSampler
from synth.synthesis.planning.sources import SourceIndex


def deduplicate_by_image(sources: SourceIndex, seed_objects: Array) -> Array:
    """Keep one seed object per required copy of an image: as many as its most repeated seed object has."""
    keys = count_previous_occurrences(seed_objects) * len(sources.sizes) + sources.objects.image[seed_objects]
    return seed_objects[np.unique(keys, return_index=True)[1]]


def build_identity_layers(sources: SourceIndex, images: Array) -> Layers:
    """Return one untransformed, full-size layer per image index in `images`."""
    matrices = np.tile(np.eye(2, 3), (len(images), 1, 1))
    return Layers.from_windows(images, matrices, get_image_boxes(sources.sizes[images]))


def sample_transformed_layers(sources: SourceIndex, parameters: ParameterSampler, images: Array) -> Layers:
    """Return one layer per image index in `images`, randomly transformed about the image's centre."""
    sizes = sources.sizes[images]
    canvas_sizes = sources.limit_sizes(sizes)
    base_scales = canvas_sizes.max(axis=1) / sizes.max(axis=1)
    matrices, is_transposed = parameters.sample_affine_transforms(images, base_scales)
    canvas_sizes = np.where(is_transposed[:, None], canvas_sizes[:, ::-1], canvas_sizes)
    translations = np.stack([parameters.sample_values("translation", images) for _axis in "xy"], axis=1)
    matrices[:, :, 2] = canvas_sizes * (0.5 + translations) + transform_points(-sizes / 2, matrices)
    return Layers.from_windows(images, matrices, get_image_boxes(canvas_sizes))
