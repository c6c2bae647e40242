"""Renders a plan on Ray, one chunk of canvases per task.

Each attempt at a chunk writes to a separate directory, and the driver moves the finished attempt's files to
their output paths. A task that is killed, retried or late therefore never modifies the output.
"""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from synth.core.errors import SynthError
from synth.core.parallel import map_parallel
from synth.core.progress import Progress, ignore_progress
from synth.core.versions import get_versions
from synth.distributed.cluster import connect_ray, get_task_result, require_shared_paths
from synth.synthesis.plan import Plan
from synth.synthesis.rendering.renderer import RENDERING_STAGE, render_plan

# One or two seconds of rendering, which amortizes Ray's overhead and decoding a shard's sources again.
_PIXELS_PER_CHUNK = 200_000_000
_MAX_IMAGES_PER_CHUNK = 1000
_QUEUED_TASKS_PER_CORE = 4
_RENDERING_LIBRARIES = ("synth", "numpy", "opencv", "simplejpeg", "albumentations", "imgaug")


def render_on_ray(
    plan: Plan,
    paths: Sequence[str],
    workers: int = 1,
    progress: Progress = ignore_progress,
    *,
    address: str | None,
) -> None:
    """Render the plan's canvases to `paths` on the Ray cluster at `address`.

    If `address` is None, start a local cluster with `workers` cores.
    """
    if not len(plan):
        return
    plan = replace(plan, root=plan.root.absolute())
    attempts_directory = Path(paths[0]).absolute().with_name(".attempts")
    attempts_directory.mkdir()
    with connect_ray(address, workers) as ray:
        rendered_count = 0
        for chunk, directory in _render_chunks(ray, plan, attempts_directory):
            moves = [(f"{directory}/{index}", paths[canvas]) for index, canvas in enumerate(chunk)]
            map_parallel(lambda move: os.replace(*move), moves, workers)
            rendered_count += len(chunk)
            progress(RENDERING_STAGE, rendered_count, len(plan))
    # Renamed first, so that a late task can't add a file while the directory is deleted.
    shutil.rmtree(attempts_directory.rename(attempts_directory.with_name(".spent")))


def split_into_chunks(plan: Plan) -> list[range]:
    """Split the canvas indices into consecutive ranges, each within one shard and of bounded pixel count.

    The ranges depend only on the plan, not on the cluster.
    """
    shard = plan.canvases.shard
    # The lower bound on a canvas's cost limits a chunk to _MAX_IMAGES_PER_CHUNK images.
    pixel_counts = np.maximum(plan.canvases.size.prod(axis=1), _PIXELS_PER_CHUNK // _MAX_IMAGES_PER_CHUNK)
    pixel_offsets = np.cumsum(pixel_counts) - pixel_counts
    chunk_index = (pixel_offsets - pixel_offsets[np.searchsorted(shard, shard)]) // _PIXELS_PER_CHUNK
    starts = np.flatnonzero(np.diff(shard, prepend=-2) | np.diff(chunk_index, prepend=0))
    return [range(*bounds) for bounds in itertools.pairwise([*starts.tolist(), len(plan)])]


def _render_chunks(ray: Any, plan: Plan, attempts_directory: Path) -> Iterator[tuple[range, str]]:
    """Submit one Ray task per chunk, and yield each chunk with its image directory as it finishes."""
    task = ray.remote(num_cpus=1)(_render_chunk)
    pending = iter(split_into_chunks(plan))
    expected_versions = get_versions()
    running: dict[Any, range] = {}
    try:
        while True:
            core_count = max(int(ray.cluster_resources().get("CPU", 0)), 1)
            free_slots = _QUEUED_TASKS_PER_CORE * core_count - len(running)
            for chunk in itertools.islice(pending, max(free_slots, 0)):
                chunk_plan = _extract_chunk_plan(plan, chunk)
                running[task.remote(chunk_plan, str(attempts_directory), expected_versions)] = chunk
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            yield running.pop(finished), get_task_result(ray, finished)
    finally:
        for unfinished_task in running:
            ray.cancel(unfinished_task)


def _extract_chunk_plan(plan: Plan, chunk: range) -> Plan:
    """Return a plan with only the chunk's canvases and their sources, to minimize network transfer."""
    chunk_plan = plan.select_canvases(np.array(chunk))
    used_sources, source = np.unique(chunk_plan.layers.source, return_inverse=True)
    return replace(
        chunk_plan,
        source_paths=plan.source_paths[used_sources],
        source_sizes=plan.source_sizes[used_sources],
        source_max_scales=plan.source_max_scales[used_sources],
        layers=replace(chunk_plan.layers, source=source),
        source_formats=dict(enumerate(map(plan.get_source_format, used_sources.tolist()))),
    )


def _render_chunk(plan: Plan, attempts_directory: str, expected_versions: dict[str, str]) -> str:
    """Render `plan` into a new subdirectory of `attempts_directory`, and return that subdirectory.

    This runs on a Ray node. Raise SynthError if its library versions differ from `expected_versions`.
    """
    require_shared_paths(attempts_directory, str(plan.root))
    plan.recipe.build_pipelines()  # imports the recipe's libraries, so that their versions are known
    for name, version in get_versions().items():
        if name in _RENDERING_LIBRARIES and expected_versions.get(name, version) != version:
            raise SynthError(
                f"a Ray node has {name} {version} and this machine has {expected_versions[name]}. "
                "They must match, or the images would depend on where each was rendered."
            )
    directory = tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=attempts_directory)
    render_plan(plan, [f"{directory}/{index}" for index in range(len(plan))])
    return directory
