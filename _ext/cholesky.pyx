"""A tiled Cholesky solver, which uses the OpenMP thread pool and stops on Ctrl-C."""
from cython.parallel cimport prange
from scipy.linalg.cython_blas cimport dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

from blas cimport gemm, make_column_major, make_row_major
from parallel cimport InterruptState, ceil_div, create_interrupt_state, poll_interrupt, raise_if_interrupted

cdef enum:
    BLOCK_SIZE = 192
    MAX_CHUNK_ROWS = 512  # right-hand sides in one task


cdef void solve_triangular(double *L, int order, int leading_dimension, bint transposed, double *B,
                           int row_count) noexcept nogil:
    """B = B inverse(L'), or if `transposed` B inverse(L), for a lower triangular L."""
    cdef double alpha = 1
    dtrsm("L", "U", "N" if transposed else "T", "N", &order, &row_count, &alpha, L, &leading_dimension, B,
          &leading_dimension)


def factorize(double[:, ::1] A, int n_threads):
    """Overwrite A's lower triangle with L, where A = L L'. Returns whether A was positive definite."""
    cdef int n = A.shape[0]
    cdef int size, info = 0
    cdef Py_ssize_t k, i, start, stop, row_start, row_count
    cdef Py_ssize_t block_count = ceil_div(n, BLOCK_SIZE)
    cdef InterruptState interrupt_state = create_interrupt_state()
    for k in range(block_count):
        start = k * BLOCK_SIZE
        size = min(<Py_ssize_t> BLOCK_SIZE, n - start)
        stop = start + size
        dpotrf("U", &size, &A[start, start], &n, &info)
        if info:
            return False
        for i in prange(k + 1, block_count, nogil=True, schedule="dynamic", num_threads=n_threads):
            row_start = i * BLOCK_SIZE
            row_count = min(<Py_ssize_t> BLOCK_SIZE, n - row_start)
            solve_triangular(&A[start, start], size, n, False, &A[row_start, start], row_count)
        for i in prange(block_count - 1, k, -1, nogil=True, schedule="dynamic", num_threads=n_threads):
            row_start = i * BLOCK_SIZE
            row_count = min(<Py_ssize_t> BLOCK_SIZE, n - row_start)
            if not poll_interrupt(&interrupt_state):
                gemm[double](row_count, row_start + row_count - stop, size, -1, &A[row_start, start],
                             make_row_major(n), &A[stop, start], make_row_major(n), 1, &A[row_start, stop], n)
        raise_if_interrupted()
    return True


def solve(double[:, ::1] L, double[:, ::1] B, int n_threads):
    """Overwrite each row b of B with the solution x of L L' x = b."""
    cdef Py_ssize_t chunk, start
    cdef Py_ssize_t row_count = B.shape[0]
    cdef Py_ssize_t chunks_per_thread = ceil_div(row_count, MAX_CHUNK_ROWS * n_threads)
    cdef Py_ssize_t chunk_size = ceil_div(row_count, n_threads * chunks_per_thread)
    cdef InterruptState interrupt_state = create_interrupt_state()
    for chunk in prange(ceil_div(row_count, chunk_size), nogil=True, schedule="dynamic", num_threads=n_threads):
        start = chunk * chunk_size
        solve_chunk(&L[0, 0], L.shape[0], &B[start, 0], min(chunk_size, row_count - start), &interrupt_state)
    raise_if_interrupted()


cdef void solve_chunk(double *L, Py_ssize_t n, double *B, Py_ssize_t row_count,
                      InterruptState *interrupt_state) noexcept nogil:
    """Forward substitution, then back substitution."""
    cdef Py_ssize_t k, start, size
    for k in range(ceil_div(n, BLOCK_SIZE)):
        if poll_interrupt(interrupt_state):
            return
        start = k * BLOCK_SIZE
        size = min(<Py_ssize_t> BLOCK_SIZE, n - start)
        if start:
            gemm[double](row_count, size, start, -1, B, make_row_major(n), L + start * n, make_row_major(n),
                         1, B + start, n)
        solve_triangular(L + start * n + start, size, n, False, B + start, row_count)
    for k in range(ceil_div(n, BLOCK_SIZE) - 1, -1, -1):
        if poll_interrupt(interrupt_state):
            return
        start = k * BLOCK_SIZE
        size = min(<Py_ssize_t> BLOCK_SIZE, n - start)
        solve_triangular(L + start * n + start, size, n, True, B + start, row_count)
        if start:
            gemm[double](row_count, start, size, -1, B + start, make_row_major(n), L + start * n,
                         make_column_major(n), 1, B, n)
