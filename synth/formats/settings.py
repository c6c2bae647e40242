"""Read the settings that apply to a whole dataset, whatever its label format."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import orjson

from synth.core.dataset import Dataset
from synth.core.findings import Finding
from synth.formats.yolo.config import YoloConfig

SUMMARY_FILE = "summary.json"


def read_settings(dataset: Dataset, config: YoloConfig | None) -> Dataset:
    """Return `dataset` with `channels` from its data.yaml and `allows_mirroring` from its summary.json.

    An invalid `channels` adds an error finding.
    """
    dataset = replace(dataset, allows_mirroring=not _is_flip_disabled(dataset.root))
    if not config or (channels := config.get_value("channels")) is None:
        return dataset
    if isinstance(channels, str) and re.fullmatch(r"[1-9][0-9]{0,3}", channels):
        return replace(dataset, channels=int(channels))
    message = f"`channels` must be an integer from 1 to 9999, not {channels!r}"
    file, line = config.get_relative_path(dataset.root), config.line_by_key["channels"]
    return dataset.with_findings([Finding("error", "channels-invalid", message, file, line)])


def _is_flip_disabled(directory: Path) -> bool:
    """Return whether `directory` is an output whose summary says that images must not be flipped."""
    with suppress(OSError, ValueError, AttributeError):
        return orjson.loads((directory / SUMMARY_FILE).read_bytes()).get("mirror") is False
    return False
