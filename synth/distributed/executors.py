"""Maps the `executor` and `ray_address` settings to a rendering function."""

from functools import partial

from synth.balancing.writer import Renderer
from synth.distributed.cluster import is_ray_selected
from synth.synthesis.rendering.renderer import render_plan


def select_renderer(executor: str | None, ray_address: str | None) -> Renderer:
    """Validate both settings, and return the local renderer or the one that runs on Ray."""
    if not is_ray_selected(executor, ray_address):
        return render_plan
    # Imported here, because Ray is an optional dependency.
    from synth.distributed.rendering import render_on_ray

    return partial(render_on_ray, address=ray_address)
