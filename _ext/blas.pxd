# SciPy's BLAS routines, wrapped for strided matrices. Callers limit BLAS to one thread.
# As in BLAS, m, n and k are the row count, the column count and the inner dimension, and ldc is C's leading dimension.
from cython cimport floating
from scipy.linalg.cython_blas cimport dgemm, dgemv, dsyrk, sgemm, sgemv, ssyrk


cdef struct Layout:
    int leading_dimension
    bint is_column_major


cdef inline Layout make_row_major(Py_ssize_t leading_dimension) noexcept nogil:
    return Layout(<int> leading_dimension, False)


cdef inline Layout make_column_major(Py_ssize_t leading_dimension) noexcept nogil:
    return Layout(<int> leading_dimension, True)


cdef inline Py_ssize_t get_row_offset(Layout layout, Py_ssize_t row) noexcept nogil:
    return row if layout.is_column_major else row * layout.leading_dimension


cdef inline Py_ssize_t get_column_offset(Layout layout, Py_ssize_t column) noexcept nogil:
    return column * layout.leading_dimension if layout.is_column_major else column


cdef inline void gemv(int m, int k, floating alpha, const floating *A, Layout a_layout, const floating *x,
                      floating beta, floating *y) noexcept nogil:
    """y = alpha A x + beta y, where A is m by k."""
    cdef int increment = 1
    cdef int lda = a_layout.leading_dimension
    cdef char *trans = "N" if a_layout.is_column_major else "T"
    cdef int *fortran_rows = &m if a_layout.is_column_major else &k
    cdef int *fortran_columns = &k if a_layout.is_column_major else &m
    if floating is float:
        sgemv(trans, fortran_rows, fortran_columns, &alpha, <float *> A, &lda, <float *> x, &increment, &beta, y,
              &increment)
    else:
        dgemv(trans, fortran_rows, fortran_columns, &alpha, <double *> A, &lda, <double *> x, &increment, &beta, y,
              &increment)


cdef inline void gemm(int m, int n, int k, floating alpha, const floating *A, Layout a_layout,
                      const floating *B, Layout b_layout, floating beta, floating *C, int ldc) noexcept nogil:
    """C = alpha A B' + beta C, where A is m by k and B is n by k."""
    cdef int lda = a_layout.leading_dimension
    cdef int ldb = b_layout.leading_dimension
    cdef char *transa = "T" if a_layout.is_column_major else "N"
    cdef char *transb = "N" if b_layout.is_column_major else "T"
    if m == 1 and not a_layout.is_column_major:
        gemv(n, k, alpha, B, b_layout, A, beta, C)
    elif floating is float:
        sgemm(transb, transa, &n, &m, &k, &alpha, <float *> B, &ldb, <float *> A, &lda, &beta, C, &ldc)
    else:
        dgemm(transb, transa, &n, &m, &k, &alpha, <double *> B, &ldb, <double *> A, &lda, &beta, C, &ldc)


cdef inline void syrk(int m, int k, floating alpha, const floating *A, Layout a_layout, floating beta,
                      floating *C, int ldc) noexcept nogil:
    """The lower triangle of C = alpha A A' + beta C, where A is m by k."""
    cdef int lda = a_layout.leading_dimension
    cdef char *trans = "N" if a_layout.is_column_major else "T"
    if floating is float:
        ssyrk("U", trans, &m, &k, &alpha, <float *> A, &lda, &beta, C, &ldc)
    else:
        dsyrk("U", trans, &m, &k, &alpha, <double *> A, &lda, &beta, C, &ldc)
