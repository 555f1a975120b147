"""Reuse of the FFT plans and buffers that each native thread needs."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gaborpls._utils.threads import native_threads

_planner_lock = threading.Lock()  # FFTW's planner is not thread-safe
os.register_at_fork(
    before=_planner_lock.acquire, after_in_parent=_planner_lock.release, after_in_child=_planner_lock.release
)


class WorkspacePool[Workspace]:
    """Creates workspaces on demand, and lends each to one call at a time."""

    def __init__(self, create_workspace: Callable[[], Workspace]) -> None:
        self._create_workspace = create_workspace
        self._idle: list[Workspace] = []

    @contextmanager
    def acquire(self, image_count: int, n_jobs: int | None) -> Iterator[list[Workspace]]:
        """Yield one workspace per thread of a native call on `image_count` images."""
        with native_threads(n_jobs) as n_threads:
            count = max(min(n_threads, image_count), 1)
            with _planner_lock:
                workspaces = [
                    self._idle.pop() if self._idle else self._create_workspace() for _ in range(count)
                ]
            try:
                yield workspaces
            finally:
                self._idle.extend(workspaces)
