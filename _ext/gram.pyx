"""Tiled Gram matrices: OpenMP distributes the tiles, and serial BLAS or the int8 kernel computes each.

The kernel function is applied to a tile while it is in cache. For a symmetric matrix, the lower triangle is
computed and copied to the upper one. `ldout` is the leading dimension of `out`.
"""
import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memset

from blas cimport Layout, gemm, get_column_offset, get_row_offset, make_column_major, make_row_major, syrk
from loops cimport PANEL_SIZE, SimdDispatchTable, compute_squared_l2, get_dispatch_table
from parallel cimport (
    InterruptState, ceil_div, create_interrupt_state, get_thread_index, poll_interrupt, raise_if_interrupted
)

cdef enum:
    LINEAR, POLY, RBF, FPPM

KERNEL_TYPES = {"linear": LINEAR, "poly": POLY, "rbf": RBF, "fppm": FPPM}

cdef enum:
    FLOAT_CHUNK_SIZE = 8192  # features between polls for Ctrl-C
    # OpenBLAS has a fast path for products within these limits, though not for symmetric ones.
    MAX_SMALL_TILE_ELEMENTS = 1024
    MAX_SMALL_OPERATIONS = 1_000_000
    INT8_CHUNK_SIZE = 512  # features of a panel that fits the L1 cache
    MAX_INT32_TERMS = 65536  # products that an int32 can sum without overflow
    TRANSPOSE_BLOCK_SIZE = 16


cdef struct Tile:
    Py_ssize_t row_start, row_count, column_start, column_count
    bint is_diagonal


cdef class GramTask:
    """The state common to float and int8 products. Each row of `tiles` holds the first four fields of a `Tile`."""

    cdef const SimdDispatchTable *simd
    cdef const int64_t[:, ::1] tiles
    cdef const double[::1] x_scales, z_scales, x_squared_norms, z_squared_norms
    cdef int kernel_type, n_threads
    cdef double kernel_parameter
    cdef bint is_symmetric, has_scales
    cdef InterruptState interrupt_state

    def __init__(self, tiles, is_symmetric, kernel_name, kernel_parameter, scales, squared_norms, n_threads):
        self.simd = get_dispatch_table()
        self.tiles = tiles
        self.is_symmetric = is_symmetric
        self.n_threads = n_threads
        self.kernel_type = KERNEL_TYPES[kernel_name]
        self.kernel_parameter = kernel_parameter
        self.has_scales = scales is not None
        if self.has_scales:
            self.x_scales, self.z_scales = scales
        if self.kernel_type == RBF:
            self.x_squared_norms, self.z_squared_norms = squared_norms
        self.interrupt_state = create_interrupt_state()

    cdef Tile get_tile(self, Py_ssize_t index) noexcept nogil:
        cdef bint is_diagonal = self.is_symmetric and self.tiles[index, 0] == self.tiles[index, 2]
        return Tile(self.tiles[index, 0], self.tiles[index, 1], self.tiles[index, 2], self.tiles[index, 3], is_diagonal)


def multiply_floats(GramTask task, const floating[:, :] X, const floating[:, :] Z, floating[:, ::1] out):
    """X and Z are row-major or column-major. The rbf kernel requires row-major."""
    cdef Layout x_layout = get_layout(X)
    cdef Layout z_layout = get_layout(Z)
    cdef Py_ssize_t i
    for i in prange(task.tiles.shape[0], nogil=True, schedule="dynamic", num_threads=task.n_threads):
        compute_float_tile(task, task.get_tile(i), &X[0, 0], x_layout, &Z[0, 0], z_layout, X.shape[1], &out[0, 0],
                           out.shape[1])
    raise_if_interrupted()


def multiply_int8(GramTask task, const int8_t[:, ::1] X, const int8_t[:, ::1] Z, float[:, ::1] out):
    cdef Py_ssize_t i, thread, max_rows, max_columns
    max_rows, max_columns = np.max(task.tiles, axis=0)[1::2]
    cdef Py_ssize_t element_count = max_rows * ceil_div(max_columns, PANEL_SIZE) * PANEL_SIZE
    cdef Py_ssize_t scratch_bytes = (max_rows + PANEL_SIZE) * INT8_CHUNK_SIZE + 64
    cdef int32_t[:, ::1] partial_sums = np.empty((task.n_threads, element_count), np.int32)
    cdef int64_t[:, ::1] totals = np.empty((task.n_threads, element_count), np.int64)
    cdef uint8_t[:, ::1] scratch = np.empty((task.n_threads, scratch_bytes), np.uint8)
    for i in prange(task.tiles.shape[0], nogil=True, schedule="dynamic", num_threads=task.n_threads):
        thread = get_thread_index()
        compute_int8_tile(task, task.get_tile(i), &X[0, 0], &Z[0, 0], X.shape[1], &out[0, 0], out.shape[1],
                          &partial_sums[thread, 0], &totals[thread, 0], &scratch[thread, 0])
    raise_if_interrupted()


cdef Layout get_layout(const floating[:, :] X) noexcept:
    if X.shape[0] == 1 or X.shape[1] == 1 or X.strides[1] == sizeof(floating):
        return make_row_major(X.shape[1])
    return make_column_major(X.shape[0])


cdef void compute_float_tile(GramTask task, Tile tile, const floating *X, Layout x_layout, const floating *Z,
                             Layout z_layout, Py_ssize_t feature_count, floating *out, Py_ssize_t ldout) noexcept nogil:
    cdef Py_ssize_t chunk, start, inner_dimension
    cdef Py_ssize_t element_count = tile.row_count * tile.column_count
    cdef Py_ssize_t chunk_size = FLOAT_CHUNK_SIZE
    cdef floating *out_tile = out + tile.row_start * ldout + tile.column_start
    cdef const floating *x_chunk
    cdef const floating *z_chunk
    cdef floating beta
    if element_count <= MAX_SMALL_TILE_ELEMENTS:
        chunk_size = min(chunk_size, MAX_SMALL_OPERATIONS // element_count // 16 * 16)
    for chunk in range(ceil_div(feature_count, chunk_size)):
        if poll_interrupt(&task.interrupt_state):
            return
        start = chunk * chunk_size
        inner_dimension = min(chunk_size, feature_count - start)
        x_chunk = X + get_row_offset(x_layout, tile.row_start) + get_column_offset(x_layout, start)
        z_chunk = Z + get_row_offset(z_layout, tile.column_start) + get_column_offset(z_layout, start)
        beta = 1 if chunk else 0
        if tile.is_diagonal and element_count > MAX_SMALL_TILE_ELEMENTS:
            syrk(tile.row_count, inner_dimension, <floating> 1, x_chunk, x_layout, beta, out_tile, ldout)
        else:
            gemm(tile.row_count, tile.column_count, inner_dimension, <floating> 1, x_chunk, x_layout, z_chunk,
                 z_layout, beta, out_tile, ldout)
    apply_kernel(task, tile, X, Z, feature_count, out, ldout)


cdef void compute_int8_tile(GramTask task, Tile tile, const int8_t *X, const int8_t *Z, Py_ssize_t feature_count,
                            float *out, Py_ssize_t ldout, int32_t *partial_sums, int64_t *totals,
                            uint8_t *scratch) noexcept nogil:
    """`partial_sums` and `totals` are indexed by [panel, row, column within the panel]."""
    cdef Py_ssize_t panel_count = ceil_div(tile.column_count, PANEL_SIZE)
    cdef Py_ssize_t element_count = tile.row_count * panel_count * PANEL_SIZE
    cdef Py_ssize_t chunk, start, stop, inner_dimension, panel_index, panel_start, panel_rows, first_row, i, j
    cdef int64_t bias, total
    cdef uint8_t *panel = scratch + (-<size_t> scratch) % 64
    cdef int8_t *x_chunk = <int8_t *> panel + PANEL_SIZE * INT8_CHUNK_SIZE
    memset(partial_sums, 0, element_count * sizeof(int32_t))
    memset(totals, 0, element_count * sizeof(int64_t))
    for chunk in range(ceil_div(feature_count, INT8_CHUNK_SIZE)):
        if chunk % 16 == 0 and poll_interrupt(&task.interrupt_state):
            return
        start = chunk * INT8_CHUNK_SIZE
        inner_dimension = min(<Py_ssize_t> INT8_CHUNK_SIZE, feature_count - start)
        stop = start + inner_dimension
        # Copy the chunk, because rows with a power-of-two stride would evict each other from the cache.
        for i in range(tile.row_count):
            for j in range(inner_dimension):
                x_chunk[i * inner_dimension + j] = X[(tile.row_start + i) * feature_count + start + j]
        for panel_index in range(panel_count):
            panel_start = panel_index * PANEL_SIZE
            panel_rows = min(<Py_ssize_t> PANEL_SIZE, tile.column_count - panel_start)
            task.simd.pack_panel(Z + (tile.column_start + panel_start) * feature_count + start, feature_count,
                                 panel_rows, inner_dimension, panel)
            first_row = panel_start if tile.is_diagonal else 0
            task.simd.multiply_panel(
                x_chunk + first_row * inner_dimension, inner_dimension, tile.row_count - first_row, panel,
                inner_dimension, partial_sums + (panel_index * tile.row_count + first_row) * PANEL_SIZE, PANEL_SIZE
            )
        if stop % MAX_INT32_TERMS == 0 or stop == feature_count:
            for i in range(element_count):
                totals[i] += partial_sums[i]
                partial_sums[i] = 0
    for i in range(tile.row_count):
        bias = 128 * task.simd.sum_int8(X + (tile.row_start + i) * feature_count, feature_count)
        for j in range(tile.column_count):
            total = totals[(j // PANEL_SIZE * tile.row_count + i) * PANEL_SIZE + j % PANEL_SIZE]
            out[(tile.row_start + i) * ldout + tile.column_start + j] = total - bias
    apply_kernel[float](task, tile, NULL, NULL, feature_count, out, ldout)


cdef void apply_kernel(GramTask task, Tile tile, const floating *X, const floating *Z, Py_ssize_t feature_count,
                       floating *out, Py_ssize_t ldout) noexcept nogil:
    """Convert a tile of dot products to kernel values: equations 12 to 14. X and Z are NULL for int8 input."""
    cdef Py_ssize_t i, j, column_count
    cdef floating *row
    for i in range(tile.row_start, tile.row_start + tile.row_count):
        row = out + i * ldout + tile.column_start
        column_count = i - tile.row_start + 1 if tile.is_diagonal else tile.column_count
        if task.has_scales:
            for j in range(column_count):
                row[j] = row[j] * task.x_scales[i] * task.z_scales[tile.column_start + j]
        if task.kernel_type == RBF:
            compute_squared_distances(task, row, column_count, i, tile.column_start, X, Z, feature_count)
        if floating is float:
            if task.kernel_type == POLY:
                task.simd.apply_integer_power_f32(row, column_count, <int> task.kernel_parameter)
            elif task.kernel_type == RBF:
                task.simd.apply_rbf_f32(row, column_count, task.kernel_parameter)
            elif task.kernel_type == FPPM:
                task.simd.apply_signed_power_f32(row, column_count, task.kernel_parameter)
        elif task.kernel_type == POLY:
            task.simd.apply_integer_power_f64(row, column_count, <int> task.kernel_parameter)
        elif task.kernel_type == RBF:
            task.simd.apply_rbf_f64(row, column_count, task.kernel_parameter)
        elif task.kernel_type == FPPM:
            task.simd.apply_signed_power_f64(row, column_count, task.kernel_parameter)
    if task.is_symmetric:
        copy_to_upper_triangle(tile, out, ldout)


cdef void compute_squared_distances(GramTask task, floating *row, Py_ssize_t column_count, Py_ssize_t row_index,
                                    Py_ssize_t column_start, const floating *X, const floating *Z,
                                    Py_ssize_t feature_count) noexcept nogil:
    """|x|^2 + |z|^2 - 2 x'z. Where that loses precision to cancellation, |x - z|^2 is computed directly."""
    cdef Py_ssize_t j
    cdef bint has_cancellation
    cdef double x_squared_norm = task.x_squared_norms[row_index]
    cdef const double *z_squared_norms = &task.z_squared_norms[column_start]
    if floating is float:
        has_cancellation = task.simd.convert_dots_to_distances_f32(row, column_count, x_squared_norm, z_squared_norms,
                                                                   1e-2 if X else 0)
    else:
        has_cancellation = task.simd.convert_dots_to_distances_f64(row, column_count, x_squared_norm, z_squared_norms,
                                                                   1e-4)
    if has_cancellation:
        for j in range(column_count):
            if row[j] < 0:
                row[j] = compute_squared_l2(task.simd, X + row_index * feature_count,
                                            Z + (column_start + j) * feature_count, feature_count) if X else 0


cdef void copy_to_upper_triangle(Tile tile, floating *out, Py_ssize_t ldout) noexcept nogil:
    cdef Py_ssize_t block, block_start, block_stop, i, j
    for block in range(ceil_div(tile.row_count, TRANSPOSE_BLOCK_SIZE)):
        block_start = tile.row_start + TRANSPOSE_BLOCK_SIZE * block
        block_stop = block_start + TRANSPOSE_BLOCK_SIZE
        for j in range(tile.column_start, min(tile.column_start + tile.column_count, block_stop)):
            for i in range(max(block_start, j + 1), min(block_stop, tile.row_start + tile.row_count)):
                out[j * ldout + i] = out[i * ldout + j]
