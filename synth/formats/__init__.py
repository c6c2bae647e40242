"""Discover dataset layouts, and read and write label formats."""

from synth.formats.discovery.detection import read_dataset
from synth.formats.registry import FORMATS, parse_formats, write_labels

__all__ = ["FORMATS", "parse_formats", "read_dataset", "write_labels"]
