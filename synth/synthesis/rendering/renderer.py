"""Writes a plan's images. Rendering is deterministic, so any subset can be rendered anywhere, repeatedly."""

import os
from collections.abc import Sequence

import cv2

from synth.core.files import copy_file, write_file
from synth.core.parallel import map_parallel
from synth.core.progress import Progress, ignore_progress
from synth.synthesis.plan import DUPLICATE, Plan
from synth.synthesis.rendering.canvas import CanvasRenderer

RENDERING_STAGE = "Rendering"
# Consecutive canvases share sources, so with batches a thread seldom waits for another thread's decode.
_MAX_BATCH_SIZE = 8


def render_plan(
    plan: Plan, paths: Sequence[str], workers: int = 1, progress: Progress = ignore_progress
) -> None:
    """Render canvas `i` of `plan` to the file `paths[i]`, on `workers` threads."""
    renderer = CanvasRenderer(plan)
    first_sources = plan.get_first_sources()

    def write_canvas(index: int) -> None:
        """Write one canvas. A duplicate is a byte-for-byte copy of its source file."""
        if plan.canvases.kind[index] == DUPLICATE:
            copy_file(os.path.join(plan.root, plan.source_paths[first_sources[index]]), paths[index])
        else:
            write_file(paths[index], renderer.render_file(index))

    # OpenCV's internal threads would compete with the workers.
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        map_parallel(write_canvas, range(len(plan)), workers, progress, RENDERING_STAGE, _MAX_BATCH_SIZE)
    finally:
        cv2.setNumThreads(opencv_thread_count)
