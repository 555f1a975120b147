"""Tiled exact top-k search.

A tile of approximate dot products, from BLAS or from int8 codes, gives a lower bound on each distance. Only a
template whose bound does not exceed the current k-th smallest distance is scored exactly, in float64. So the
results do not depend on how the tile was computed. `gaborpls.matching.search` derives the bounds.
"""
import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from libc.string cimport memset

from blas cimport gemm, make_row_major
from loops cimport PANEL_SIZE, BoundTerms, SimdDispatchTable, compute_l1, compute_squared_l2, dot, get_dispatch_table
from parallel cimport (
    InterruptState, ceil_div, create_interrupt_state, get_thread_index, poll_interrupt, raise_if_interrupted
)

cdef enum:
    L1, L2, COSINE

METRIC_TYPES = {"l1": L1, "l2": L2, "cosine": COSINE}

cdef enum:
    TILE_COLUMNS = 512  # templates in a tile
    INT8_TILE_ROWS = 12  # queries whose int32 sums fit the L1 cache

cdef double BOUND_ROUNDING_ERROR = 2e-6  # relative error of evaluating the bound in float32


cdef BoundTerms get_bound_terms(const float[:, ::1] bounds) noexcept:
    return BoundTerms(&bounds[0, 0], &bounds[1, 0], &bounds[2, 0], &bounds[3, 0])


def compute_bounds(metric, const double[::1] squared_norms, const double[::1] steps,
                   const double[::1] quantization_errors, double rounding_error, double[::1] inverse_norms,
                   float[:, ::1] bounds):
    """Fill `inverse_norms` and `bounds`. `steps` and `quantization_errors` are None for unquantized rows."""
    cdef bint is_cosine = METRIC_TYPES[metric] == COSINE
    cdef double norm, factor
    cdef double step = 1
    cdef double quantization_error = 0
    cdef Py_ssize_t i
    for i in range(squared_norms.shape[0]):
        if steps is not None:
            step = steps[i]
            quantization_error = quantization_errors[i]
        norm = sqrt(squared_norms[i])
        inverse_norms[i] = 1 / norm if norm else 0
        if norm and not 1e-15 < norm < 1e15:  # float32 cannot bound this row, so it is always scored exactly
            bounds[0, i] = bounds[1, i] = bounds[2, i] = bounds[3, i] = NAN
            continue
        factor = inverse_norms[i] if is_cosine else sqrt(2)
        bounds[0, i] = factor * step
        bounds[1, i] = factor * (norm + quantization_error)
        bounds[2, i] = factor * (quantization_error + (rounding_error + BOUND_ROUNDING_ERROR) * norm)
        bounds[3, i] = (0.5 if is_cosine else squared_norms[i]) * (1 - BOUND_ROUNDING_ERROR)


cdef class Search:
    """`distances` and `neighbor_indices` are [gallery partition, query, k]. A row is a max-heap until `run` ends."""

    cdef const SimdDispatchTable *simd
    cdef const double[::1] query_inverse_norms, template_inverse_norms
    cdef const int8_t[:, ::1] query_codes
    cdef const uint8_t[:, ::1] template_panels
    cdef const int32_t[::1] query_code_sums
    cdef double[:, :, ::1] distances
    cdef int64_t[:, :, ::1] neighbor_indices
    cdef object bound_arrays  # owns the memory that the bound terms point to
    cdef BoundTerms query_bounds, template_bounds
    cdef int metric_type
    cdef bint is_quantized
    cdef InterruptState interrupt_state

    def __init__(self, metric, queries, templates, distances, neighbor_indices):
        self.simd = get_dispatch_table()
        self.metric_type = METRIC_TYPES[metric]
        self.query_inverse_norms = queries.gains
        self.template_inverse_norms = templates.gains
        self.bound_arrays = (queries.bounds, templates.bounds)
        self.query_bounds = get_bound_terms(queries.bounds)
        self.template_bounds = get_bound_terms(templates.bounds)
        self.distances = distances
        self.neighbor_indices = neighbor_indices
        self.is_quantized = templates.codes is not None
        if self.is_quantized:
            self.query_codes = queries.codes
            self.template_panels = templates.codes.view(np.uint8)
            self.query_code_sums = queries.codes.sum(axis=1, dtype=np.int32)
        self.interrupt_state = create_interrupt_state()

    def run(self, const floating[:, ::1] queries, const floating[:, ::1] templates, Py_ssize_t block_size,
            int n_threads):
        """Run one task for each block of `block_size` queries and each gallery partition."""
        cdef Py_ssize_t task, partition, query_index, query_start, query_stop, template_start, template_stop
        cdef Py_ssize_t partition_count = self.neighbor_indices.shape[0]
        cdef Py_ssize_t k = self.neighbor_indices.shape[2]
        cdef Py_ssize_t tile_count = ceil_div(templates.shape[0], TILE_COLUMNS)
        cdef Py_ssize_t task_count = ceil_div(queries.shape[0], block_size) * partition_count
        cdef double[:, ::1] scratch = np.empty((n_threads, (max(block_size, INT8_TILE_ROWS) + 2) * TILE_COLUMNS))
        for task in prange(task_count, nogil=True, schedule="dynamic", num_threads=n_threads):
            partition = task % partition_count
            query_start = task // partition_count * block_size
            query_stop = min(query_start + block_size, queries.shape[0])
            template_start = tile_count * partition // partition_count * TILE_COLUMNS
            template_stop = min(tile_count * (partition + 1) // partition_count * TILE_COLUMNS, templates.shape[0])
            scan_partition(self, &queries[0, 0], query_start, query_stop - query_start, &templates[0, 0],
                           template_start, template_stop, queries.shape[1], partition, &scratch[get_thread_index(), 0])
            for query_index in range(query_start, query_stop):
                sort_heap(&self.distances[partition, query_index, 0],
                          &self.neighbor_indices[partition, query_index, 0], k)
        raise_if_interrupted()


cdef void scan_partition(Search search, const floating *queries, Py_ssize_t query_start, Py_ssize_t query_count,
                         const floating *templates, Py_ssize_t template_start, Py_ssize_t template_stop,
                         Py_ssize_t feature_count, Py_ssize_t partition, double *scratch) noexcept nogil:
    # One query's approximate dot products, which its lower bounds then overwrite.
    cdef float *row = <float *> (<char *> scratch + (-<size_t> scratch) % 64)
    cdef floating *float_dots = <floating *> (row + TILE_COLUMNS)
    cdef int32_t *int8_dots = <int32_t *> (row + TILE_COLUMNS)
    cdef Py_ssize_t tile, tile_start, column_count, row_count, query_index, panel, i, j
    for tile in range(ceil_div(template_stop - template_start, TILE_COLUMNS)):
        if (tile * query_count) % 64 < query_count and poll_interrupt(&search.interrupt_state):
            return
        tile_start = template_start + tile * TILE_COLUMNS
        column_count = min(<Py_ssize_t> TILE_COLUMNS, template_stop - tile_start)
        if search.metric_type != L1 and not search.is_quantized:
            gemm(query_count, column_count, feature_count, <floating> 1,
                 queries + query_start * feature_count, make_row_major(feature_count),
                 templates + tile_start * feature_count, make_row_major(feature_count),
                 <floating> 0, float_dots, TILE_COLUMNS)
        for i in range(query_count):
            query_index = query_start + i
            if search.metric_type == L1:
                memset(row, 0, column_count * sizeof(float))
            else:
                if not search.is_quantized:
                    for j in range(column_count):
                        row[j] = <float> float_dots[i * TILE_COLUMNS + j]
                else:
                    if i % INT8_TILE_ROWS == 0:
                        row_count = min(<Py_ssize_t> INT8_TILE_ROWS, query_count - i)
                        memset(int8_dots, 0, row_count * TILE_COLUMNS * sizeof(int32_t))
                        for panel in range(ceil_div(column_count, PANEL_SIZE)):
                            search.simd.multiply_panel(&search.query_codes[query_index, 0], feature_count, row_count,
                                                       &search.template_panels[tile_start // PANEL_SIZE + panel, 0],
                                                       feature_count, int8_dots + panel * PANEL_SIZE, TILE_COLUMNS)
                    search.simd.subtract_bias(int8_dots + i % INT8_TILE_ROWS * TILE_COLUMNS, column_count,
                                              search.query_code_sums[query_index], row)
                if not search.simd.compute_lower_bounds(row, column_count, &search.query_bounds, query_index,
                                                        &search.template_bounds, tile_start,
                                                        search.distances[partition, query_index, 0], row):
                    continue
            score_candidates(search, row, queries + query_index * feature_count, query_index, templates, tile_start,
                             column_count, feature_count, partition)


cdef void score_candidates(Search search, const float *lower_bounds, const floating *query, Py_ssize_t query_index,
                           const floating *templates, Py_ssize_t tile_start, Py_ssize_t column_count,
                           Py_ssize_t feature_count, Py_ssize_t partition) noexcept nogil:
    cdef double *distances = &search.distances[partition, query_index, 0]
    cdef double distance, inverse_norm_product
    cdef Py_ssize_t j
    for j in range(tile_start, tile_start + column_count):
        if distances[0] < lower_bounds[j - tile_start] < INFINITY:
            continue
        inverse_norm_product = search.query_inverse_norms[query_index] * search.template_inverse_norms[j]
        distance = compute_distance(search.simd, search.metric_type, query, templates + j * feature_count,
                                    feature_count, inverse_norm_product)
        if distance < distances[0]:
            replace_heap_root(distances, &search.neighbor_indices[partition, query_index, 0],
                              search.neighbor_indices.shape[2], distance, j)


cdef inline double compute_distance(const SimdDispatchTable *simd, int metric_type, const floating *x,
                                    const floating *z, Py_ssize_t feature_count,
                                    double inverse_norm_product) noexcept nogil:
    """Equations 17, 18 and 19. Only the cosine uses `inverse_norm_product`, which is 1 / (|x| |z|)."""
    if metric_type == L1:
        return compute_l1(simd, x, z, feature_count)
    if metric_type == L2:
        return compute_squared_l2(simd, x, z, feature_count)
    return max(1 - inverse_norm_product * dot(simd, x, z, feature_count), 0.0)


def compute_paired_distances(metric, const floating[:, ::1] X, const floating[:, ::1] Z,
                             const double[::1] inverse_norm_products, double[::1] out):
    """The distance from each row of X to the same row of Z."""
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef int metric_type = METRIC_TYPES[metric]
    cdef Py_ssize_t i
    for i in range(X.shape[0]):
        out[i] = compute_distance(simd, metric_type, &X[i, 0], &Z[i, 0], X.shape[1], inverse_norm_products[i])


cdef inline bint is_greater(double distance, int64_t index, double other_distance, int64_t other_index) noexcept nogil:
    """Compare by distance, then by index."""
    return distance > other_distance or (distance == other_distance and index > other_index)


cdef void replace_heap_root(double *distances, int64_t *indices, Py_ssize_t heap_size, double distance,
                            int64_t index) noexcept nogil:
    cdef Py_ssize_t parent = 0
    cdef Py_ssize_t child = 1
    while child < heap_size:
        if child + 1 < heap_size and is_greater(distances[child + 1], indices[child + 1], distances[child],
                                                indices[child]):
            child += 1
        if not is_greater(distances[child], indices[child], distance, index):
            break
        distances[parent] = distances[child]
        indices[parent] = indices[child]
        parent = child
        child = 2 * child + 1
    distances[parent] = distance
    indices[parent] = index


cdef void sort_heap(double *distances, int64_t *indices, Py_ssize_t heap_size) noexcept nogil:
    cdef double root_distance
    cdef int64_t root_index
    cdef Py_ssize_t last
    for last in range(heap_size - 1, 0, -1):
        root_distance = distances[0]
        root_index = indices[0]
        replace_heap_root(distances, indices, last, distances[last], indices[last])
        distances[last] = root_distance
        indices[last] = root_index
