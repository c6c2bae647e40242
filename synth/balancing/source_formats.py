"""Records the pixel formats of a plan's sources, which decide the file type of each synthetic image."""

from dataclasses import replace

import numpy as np

from synth.core.errors import DataError, UsageError
from synth.core.parallel import map_over_files
from synth.core.table import sort_unique
from synth.imaging.pixel_formats import COLOR, read_pixel_format
from synth.synthesis.plan import DUPLICATE, Plan


def read_source_formats(plan: Plan, channels: int) -> Plan:
    """Return `plan` with `source_formats`, read from image headers. `channels` is that of data.yaml.

    Raise `DataError` or `UsageError` if a canvas can't keep bands or depth that it has to keep.
    """
    layers = plan.layers
    is_rendered = plan.canvases.kind[layers.canvas] != DUPLICATE
    sources = sort_unique(layers.source[is_rendered]).tolist()
    reads_all_bands = channels not in (1, 3)  # otherwise the trainer converts every image
    formats = map_over_files(
        lambda source: read_pixel_format(f"{plan.root}/{plan.source_paths[source]}", reads_all_bands), sources
    )
    path_by_format = dict(zip(formats, plan.source_paths[np.array(sources, int)], strict=True))
    examples = {pixel_format: f"{path} is {pixel_format}" for pixel_format, path in path_by_format.items()}
    if reads_all_bands and (len(examples) > 1 or any(key.band_count != channels for key in examples)):
        raise DataError(
            f"data.yaml has `channels: {channels}`, so all images need one format with {channels} bands, "
            f"but {' and '.join(examples.values())}"
        )
    lossless_examples = [example for key, example in examples.items() if key.suffix != ".jpg"]
    if lossless_examples and (pipelines := plan.recipe.build_pipelines()) and pipelines.has_pixel_steps:
        raise UsageError(
            "recipe: Albumentations and imgaug pixel steps need 8-bit grey or colour images, but "
            f"{lossless_examples[0]}. Use the built-in blur, noise, brightness and contrast."
        )
    source_formats = {source: key for source, key in zip(sources, formats, strict=True) if key != COLOR}
    return replace(plan, source_formats=source_formats)
