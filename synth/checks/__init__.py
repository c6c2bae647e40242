"""Label repairs, leak detection and grouping of related images."""

from synth.checks.repairs import assert_valid

__all__ = ["assert_valid"]
