"""Single-pass operations on a matrix's rows: squared norms, standardization, group sums, counts and quantization."""
from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int8_t, int64_t, uint8_t

from loops cimport PANEL_SIZE, SimdDispatchTable, dot, get_dispatch_table

ctypedef fused element:
    int8_t
    float
    double

PANEL_ROWS = PANEL_SIZE


def compute_squared_norms(const element[:, ::1] X, double[::1] out, int n_threads):
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Py_ssize_t i
    for i in prange(X.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        if element is int8_t:
            out[i] = simd.sum_squares_int8(&X[i, 0], X.shape[1])
        else:
            out[i] = dot(simd, &X[i, 0], &X[i, 0], X.shape[1])


def standardize(float[:, ::1] X):
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Py_ssize_t i
    with nogil:
        for i in range(X.shape[0]):
            simd.standardize_vector(&X[i, 0], X.shape[1], &X[i, 0])


def quantize(const floating[:, ::1] X, int max_code, int8_t[:, ::1] codes, double[::1] steps,
             double[::1] quantization_errors, int n_threads):
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Py_ssize_t i
    for i in prange(X.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        if floating is float:
            steps[i] = simd.quantize_row_f32(&X[i, 0], X.shape[1], max_code, &codes[i, 0], &quantization_errors[i])
        else:
            steps[i] = simd.quantize_row_f64(&X[i, 0], X.shape[1], max_code, &codes[i, 0], &quantization_errors[i])


def accumulate_group_sums(const floating[:, ::1] X, const int64_t[::1] group_indices, const double[::1] weights,
                          floating[:, ::1] sums):
    cdef Py_ssize_t i, j
    cdef floating weight
    cdef floating *group_sum
    with nogil:
        for i in range(X.shape[0]):
            weight = weights[i]
            group_sum = &sums[group_indices[i], 0]
            for j in range(X.shape[1]):
                group_sum[j] += weight * X[i, j]


def count_at_least(const floating[::1] x, double sign, double threshold, int n_threads):
    """The number of values with sign * x[i] >= threshold. NaN if any value is not finite."""
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Py_ssize_t chunk, start, stop
    cdef double count = 0
    for chunk in prange(n_threads, nogil=True, schedule="static", num_threads=n_threads):
        start = x.shape[0] * chunk // n_threads
        stop = x.shape[0] * (chunk + 1) // n_threads
        if floating is float:
            count += simd.count_at_least_f32(&x[start], stop - start, sign, threshold)
        else:
            count += simd.count_at_least_f64(&x[start], stop - start, sign, threshold)
    return count


def pack_panels(const int8_t[:, ::1] codes, uint8_t[:, ::1] panels, int n_threads):
    """Interleave the rows for the int8 kernel, PANEL_ROWS per panel."""
    cdef const SimdDispatchTable *simd = get_dispatch_table()
    cdef Py_ssize_t i, row_count
    cdef Py_ssize_t column_count = codes.shape[1]
    for i in prange(panels.shape[0], nogil=True, schedule="static", num_threads=n_threads):
        row_count = min(<Py_ssize_t> PANEL_SIZE, codes.shape[0] - i * PANEL_SIZE)
        simd.pack_panel(&codes[i * PANEL_SIZE, 0], column_count, row_count, column_count, &panels[i, 0])
