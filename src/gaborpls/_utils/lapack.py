"""LAPACK decompositions that respect `n_jobs` and do not block KeyboardInterrupt.

A LAPACK call cannot be interrupted, so a long one runs on a daemon thread, which continues after Ctrl-C.
OpenBLAS shuts down its thread pool at a fork and at exit, and hangs or crashes if a call is still running.
The hooks below prevent that.
"""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from gaborpls._native import openmp
from gaborpls._utils.arrays import Array
from gaborpls._utils.threads import blas_threads, get_thread_count

MIN_BACKGROUND_OPERATIONS = 500**3  # below this, the threading overhead exceeds the gain
MAX_THREADED_ORDER = 12_000  # threaded OpenBLAS has crashed on larger matrices
THREAD_NAME = "gaborpls-lapack"


def run_decomposition[T](decompose: Callable[[Array], T], matrix: Array, n_jobs: int | None) -> T:
    """Return `decompose(matrix)`, where `decompose` is a decomposition from `numpy.linalg`."""
    order = min(matrix.shape)
    if matrix.size * order < MIN_BACKGROUND_OPERATIONS:
        return decompose(matrix)
    n_threads = get_thread_count(n_jobs) if order < MAX_THREADED_ORDER else 1
    future: Future[T] = Future()

    def run_in_background() -> None:
        try:
            with blas_threads(n_threads):  # set on this thread, so that the limit outlasts an interrupt
                factors = decompose(matrix)
            future.set_result(factors)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_in_background, name=THREAD_NAME, daemon=True).start()
    return future.result()


def compute_eigenpairs(matrix: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """Return a symmetric matrix's eigenvalues in descending order, and its eigenvectors as columns."""
    eigenvalues, eigenvectors = run_decomposition(np.linalg.eigh, matrix, n_jobs)
    return eigenvalues[::-1], eigenvectors[:, ::-1]


def _list_decomposition_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == THREAD_NAME and thread.is_alive()]


def _join_decomposition_threads() -> None:
    for thread in _list_decomposition_threads():
        thread.join()


@atexit.register
def _prepare_exit() -> None:
    if _list_decomposition_threads() and not openmp.skip_destructors():
        _join_decomposition_threads()


# Hooks run in reverse order, so this one runs before `serial_blas` acquires a lock that the decomposition needs.
os.register_at_fork(before=_join_decomposition_threads)
