"""Training and scoring detectors. Ultralytics and torch only ever run in a subprocess."""

from synth.learning.launch import embed_images

__all__ = ["embed_images"]
