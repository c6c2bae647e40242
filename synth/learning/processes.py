"""Ends the training subprocess and its workers. psutil comes with Ultralytics, so it is imported late."""

import time
from contextlib import suppress

_POLL_SECONDS = 0.2


def kill_process_tree(pid: int) -> None:
    """Kill the descendants of process `pid`, and then the process itself."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for_exit(pid: int) -> None:
    """Block until process `pid` has exited, whether or not its parent has collected the exit status."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
