"""Tiled matrix products on OpenMP threads."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from gaborpls._native import gram as native_gram
from gaborpls._utils.arrays import Array, allocate_aligned
from gaborpls._utils.chunking import ceil_divide
from gaborpls._utils.memory import require_memory
from gaborpls._utils.threads import native_threads

MIN_TILED_OPERATIONS = 100_000
MIN_ALIGNED_COLUMNS = 64
TILE_ALIGNMENT = 16  # tiles start at multiples of this many rows and columns
KERNEL_OPERATIONS_PER_ELEMENT = 30  # approximate cost of applying the kernel function


def multiply_matrices(A: Array, B: Array, n_jobs: int | None = None) -> Array:
    """Compute A @ B on OpenMP threads, for float matrices of one dtype. A @ A.T takes half the time."""
    if A.size * B.shape[1] < MIN_TILED_OPERATIONS:
        return np.ascontiguousarray(A @ B)
    is_symmetric = A.__array_interface__ == B.T.__array_interface__
    X = A if A.flags.forc else np.ascontiguousarray(A)
    Z = B.T if B.flags.forc else np.ascontiguousarray(B.T)
    return compute_tiled_product(X, Z, is_symmetric, n_jobs)


def compute_tiled_product(
    X: Array,
    Z: Array,
    is_symmetric: bool,
    n_jobs: int | None,
    kernel_name: str = "linear",
    kernel_parameter: float = 1,
    scales: tuple[Array, Array] | None = None,
    squared_norms: tuple[Array, Array] | None = None,
) -> Array:
    """Compute the kernel function of X @ Z.T. `scales` and `squared_norms` are per row, for X and for Z."""
    dtype = np.promote_types(X.dtype, np.float32)
    require_memory(len(X) * len(Z) * dtype.itemsize, "This Gram matrix", "Pass fewer rows at a time.")
    allocate = allocate_aligned if len(Z) >= MIN_ALIGNED_COLUMNS else np.empty
    product = allocate((len(X), len(Z)), dtype)
    inner_dimension = X.shape[1]
    is_quantized = X.dtype == np.int8
    # Large tiles amortize the packing of operands in BLAS. With a small inner dimension they must fit the cache.
    tile_size = 512 if is_quantized else 1024
    if inner_dimension < 256:
        tile_size = 384
    multiply = native_gram.multiply_int8 if is_quantized else native_gram.multiply_floats
    operation_count = product.size * (inner_dimension + KERNEL_OPERATIONS_PER_ELEMENT)
    with native_threads(n_jobs, operation_count) as n_threads:
        tiles = _plan_tiles(len(X), len(Z), is_symmetric, tile_size, n_threads)
        task = native_gram.GramTask(
            tiles, is_symmetric, kernel_name, kernel_parameter, scales, squared_norms, n_threads
        )
        multiply(task, X, Z, product)
    return product


@lru_cache(maxsize=64)
def _plan_tiles(
    row_count: int, column_count: int, is_symmetric: bool, tile_size: int, n_threads: int
) -> Array:
    """Return tiles as (first row, row count, first column, column count), balanced across the threads."""
    row_tile_count = ceil_divide(row_count, tile_size)
    column_tile_count = ceil_divide(column_count, tile_size)
    if is_symmetric or row_count >= column_count:
        row_tile_count = ceil_divide(row_tile_count, n_threads) * n_threads
    if is_symmetric or row_count < column_count:
        column_tile_count = ceil_divide(column_tile_count, n_threads) * n_threads
    tiles = [
        row_span + column_span
        for row_span in _split_range(row_count, row_tile_count)
        for column_span in _split_range(column_count, column_tile_count)
        if not is_symmetric or column_span <= row_span
    ]
    tiles.sort(key=lambda tile: tile[0] == tile[2])  # diagonal tiles last: symmetry halves their cost
    return np.array(tiles, np.int64)


def _split_range(length: int, span_count: int) -> list[tuple[int, int]]:
    """Split range(length) into at most `span_count` aligned spans, as (start, length)."""
    starts = {length * index // span_count // TILE_ALIGNMENT * TILE_ALIGNMENT for index in range(span_count)}
    return [(start, stop - start) for start, stop in pairwise(sorted(starts | {length}))]
