"""Row-wise array operations and aligned allocation."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gaborpls._native import rows as native_rows
from gaborpls._utils.threads import native_threads
from gaborpls.errors import InputError

type Array = NDArray[Any]

CACHE_LINE_BYTES = 64


def compute_squared_norms(
    matrix: Array, name: str, n_jobs: int | None = None, max_squared_norm: float = 1e300
) -> Array:
    """Return each row's squared norm. Reject NaN, infinity and norms that would overflow later sums."""
    squared_norms = np.empty(len(matrix))
    with native_threads(n_jobs, matrix.size) as n_threads:
        native_rows.compute_squared_norms(matrix, squared_norms, n_threads)
    if not find_maximum(squared_norms) <= max_squared_norm:
        row_index = int(np.argmin(squared_norms <= max_squared_norm))
        if not np.isfinite(matrix[row_index]).all():
            raise InputError(f"Row {row_index} of {name} contains NaN or infinity; correct or remove the row")
        raise InputError(
            f"Row {row_index} of {name} contains values that are too large: "
            f"its squared norm exceeds {max_squared_norm:g}; rescale or remove the row"
        )
    return squared_norms


def find_maximum(vector: Array) -> float:
    """Return the maximum, or NaN if any element is NaN. Several times faster than `max` on short vectors."""
    return float(vector[vector.argmax()])


def compute_inverse_norms(squared_norms: Array) -> Array:
    """Return the reciprocal of each norm, or zero where the norm is zero."""
    inverse_norms = np.zeros_like(squared_norms)
    np.divide(1, np.sqrt(squared_norms), out=inverse_norms, where=squared_norms > 0)
    return inverse_norms


def quantize_rows(
    matrix: Array, n_jobs: int | None = None, max_code: int = 127
) -> tuple[Array, Array, Array]:
    """Quantize finite rows to int8 codes of magnitude at most `max_code`.

    Returns the codes, each row's step size, and the norm of each row's quantization error.
    """
    codes = np.empty(matrix.shape, np.int8)
    step_sizes = np.empty(len(matrix))
    quantization_errors = np.empty(len(matrix))
    with native_threads(n_jobs, matrix.size) as n_threads:
        native_rows.quantize(matrix, max_code, codes, step_sizes, quantization_errors, n_threads)
    return codes, step_sizes, quantization_errors


def allocate_aligned(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Allocate an uninitialized matrix on a cache line boundary, so that SIMD loads do not span two lines."""
    byte_count = shape[0] * shape[1] * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % CACHE_LINE_BYTES)
