"""Thread counts, and coordination of the OpenMP and BLAS thread pools.

Native loops are parallelized with OpenMP and call single-threaded BLAS. On small problems, alternating between
the two thread pools would cost several times as much as the computation.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any

import scipy.linalg.cython_blas  # noqa: F401  threadpoolctl detects only loaded libraries.
from threadpoolctl import ThreadpoolController

from gaborpls._native import openmp
from gaborpls.errors import InputError

MAX_THREADS = 64  # OpenBLAS's wheels allocate buffers for at most this many calling threads
MIN_PARALLEL_OPERATIONS = 1_000_000  # below this, waking threads and setting the BLAS limit exceed the gain


@cache
def _get_cpu_count() -> int:
    import joblib

    return int(joblib.cpu_count())


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None and -1 mean OMP_NUM_THREADS, or else all available CPUs; -2 means one fewer."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}")
    if n_jobs is None or n_jobs < 0:
        environment_value = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        available_count = int(environment_value) if environment_value.isdecimal() else _get_cpu_count()
        n_jobs = available_count if n_jobs is None else available_count + 1 + n_jobs
    return min(max(int(n_jobs), 1), MAX_THREADS)


@cache
def get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _set_thread_limit(blas: Any, limit: int) -> None:
    """For OpenBLAS, threadpoolctl accepts limits only from its controlling thread, so clear that thread."""
    clear_controlling_thread = getattr(blas, "clear_controlling_thread", lambda force: None)
    clear_controlling_thread(force=True)
    blas.set_num_threads(limit)
    clear_controlling_thread(force=True)


class _SerialBlas:
    """Limits BLAS to one thread. The limit is process-wide, so entries are reference-counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._original_limits: list[tuple[Any, int]] = []
        # A forked child must not inherit this lock, or threadpoolctl's, while another thread holds it.
        os.register_at_fork(
            before=self._lock.acquire, after_in_parent=self._lock.release, after_in_child=self._lock.release
        )

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:  # the controller's own `limit` takes ten times as long
                self._original_limits = [
                    (blas, blas.get_num_threads()) for blas in get_blas_controller().lib_controllers
                ]
                for blas, _ in self._original_limits:
                    _set_thread_limit(blas, 1)
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                for blas, limit in self._original_limits:
                    _set_thread_limit(blas, limit)


serial_blas = _SerialBlas()

# libgomp hangs in a forked child unless its threads were stopped first.
os.register_at_fork(before=openmp.release_threads)


class native_threads:
    """Context manager that gives a native call its thread count, and limits BLAS to one thread."""

    def __init__(self, n_jobs: int | None, operation_count: float = float("inf")) -> None:
        self._is_small_call = operation_count < MIN_PARALLEL_OPERATIONS
        requested_count = 1 if self._is_small_call and n_jobs is None else get_thread_count(n_jobs)
        self._thread_count = requested_count if openmp.OPENMP and not self._is_small_call else 1

    def __enter__(self) -> int:
        if not self._is_small_call:
            serial_blas.__enter__()
        return self._thread_count

    def __exit__(self, *_: object) -> None:
        if not self._is_small_call:
            serial_blas.__exit__()


@contextmanager
def blas_threads(thread_count: int) -> Iterator[None]:
    """Let BLAS use `thread_count` threads during a long LAPACK call."""
    with serial_blas:  # restores the original limits, even if calls overlap
        try:
            for blas in get_blas_controller().lib_controllers:
                _set_thread_limit(blas, thread_count)
            yield
        finally:
            for blas in get_blas_controller().lib_controllers:
                _set_thread_limit(blas, 1)
