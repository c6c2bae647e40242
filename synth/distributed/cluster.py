"""Connects to a Ray cluster, or starts a local one that makes no external network request."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from synth.core.errors import MissingExtraError, SynthError, UsageError, format_unknown_name

EXECUTORS = ("local", "ray")
# Ray's TPU detection sends a request to Google's metadata server. An explicit count skips the detection.
NO_TPU_RESOURCES = {"TPU": 0}
_OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this makes Ray listen on loopback alone,
    # where it would otherwise find its own address by connecting to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_CONNECT_TIMEOUT_SECONDS = 10


def is_ray_selected(executor: str | None, address: str | None) -> bool:
    """Validate `executor` and `address`, and return whether they select Ray. An address alone selects it."""
    if executor not in (None, *EXECUTORS):
        raise UsageError(format_unknown_name("executor", str(executor), EXECUTORS))
    if executor == "local" and address:
        raise UsageError(f"ray_address is {address!r}, but the executor is local; expected executor='ray'")
    if executor != "ray" and not address:
        return False
    if not find_spec("ray"):
        raise MissingExtraError.from_feature("The Ray executor", "ray")
    if address and address != "auto":
        _check_address_reachable(address)
    return True


def _check_address_reachable(address: str) -> None:
    """Raise unless `address` is a HOST:PORT that accepts connections. Ray would retry for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT_SECONDS).close()
    except ValueError:
        raise UsageError(
            f"ray_address must be the head node's HOST:PORT or 'auto', got {address!r}"
        ) from None
    except OSError as error:
        raise SynthError(f"no Ray cluster answers at {address}: {error}") from error


@contextmanager
def import_offline_ray() -> Iterator[Any]:
    """Yield the `ray` module, patched so that new nodes listen on loopback and make no external request."""
    from unittest.mock import patch  # slow to import, and most runs never get here

    with patch.dict(os.environ, _OFFLINE_ENVIRONMENT):
        import ray

        with (
            # Read from the environment on import, which may have come earlier.
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            # Under `uv run`, Ray would upload the working directory, including any datasets.
            patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Even with the dashboard and usage reporting off, this server queries three cloud
            # metadata endpoints. No option disables it, and tasks don't need it.
            patch("ray._private.node.Node.start_api_server", lambda *_, **__: None),
        ):
            yield ray


@contextmanager
def connect_ray(address: str | None, cores: int) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address` or, if it is None, to a new local cluster of `cores`.

    An existing connection is reused and left open. A new one is closed on exit.
    """
    from unittest.mock import patch

    with import_offline_ray() as ray, ExitStack() as cleanup:
        if not ray.is_initialized():
            # Ray reports a lost worker on stdout, which is reserved for the command's result.
            cleanup.enter_context(patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None))
            cleanup.callback(ray.shutdown)
            _initialize_ray(ray, address, cores)
        elif address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"ray_address is {address!r}, but this process is already connected to another Ray cluster"
            )
        yield ray


def _initialize_ray(ray: Any, address: str | None, cores: int) -> None:
    """Call `ray.init` for `address` or a new local cluster, and restore the SIGTERM handler it replaces."""
    local_options = {"num_cpus": cores, "resources": NO_TPU_RESOURCES, "include_dashboard": False}
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            address or "local",
            logging_level=logging.ERROR,
            log_to_driver=False,
            **({} if address else local_options),
        )
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SynthError(f"Ray could not {f'join {address}' if address else 'start'}: {error}") from error
    finally:
        if sigterm_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)


def get_task_result(ray: Any, task: Any, error_type: type[SynthError] = SynthError) -> Any:
    """Wait for a Ray task and return its value. Re-raise a SynthError, and wrap others in `error_type`."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, SynthError):
            raise cause from None
        raise error_type(f"a Ray task failed: {cause or error}") from error


def require_shared_paths(*paths: str) -> None:
    """Raise SynthError unless all `paths` exist on the node that runs the calling task."""
    for path in paths:
        if not os.path.exists(path):
            raise SynthError(
                f"Ray node {socket.gethostname()} cannot access {path}. "
                "The dataset and the output must be on storage that all nodes mount at the same path."
            )
