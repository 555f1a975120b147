"""The deflation loop of kernel PLS: steps 2 to 7 of the first paper, with step 3 corrected to u = Y Y't.

Let S = X X', which is K K for direct PLS and K for the rkhs variant. Steps 2 to 4 converge to u = Y q, where
q is the top eigenvector of the small matrix M = Y' S Y, and t is S u orthogonalized against earlier scores.
So K is never deflated. Y't is parallel to q, so deflating Y, and step 6, only replace Y q by another vector, and
M has a rank-two update. A run starts with Y rotated so that M is diagonal, and only records its updates to Y
and M. The updates fit the cache, where M would not, and the Lanczos iteration computes q from them.
"""
import numpy as np

from cython.parallel cimport prange
from libc.math cimport fabs, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_lapack cimport dstevx

from blas cimport gemv, make_column_major, make_row_major
from loops cimport SimdDispatchTable, get_dispatch_table
from parallel cimport InterruptState, create_interrupt_state, poll_interrupt, raise_if_interrupted

cdef enum:
    MAX_LANCZOS_STEPS = 160  # before a restart from the top Ritz vector
    MAX_RESTARTS = 8  # sufficient unless eigenvalues are nearly equal, and then any vector in their span is valid
    MIN_PARALLEL_ELEMENTS = 100_000  # a smaller product costs less than waking a thread

cdef double RESIDUAL_TOLERANCE = 1e-12  # residual of q, relative to its eigenvalue
# Thresholds on the norm of a unit direction of Y after step 5.
cdef double ZERO_NORM_TOLERANCE = 1e-8
cdef double MIN_RESCALE_NORM = 0.1


cdef enum ProductType:
    GENERAL  # A v
    TRANSPOSED  # A' v
    SYMMETRIC  # A v from the lower triangle, in row partitions of equal area
    PROJECTION  # A' A v, which also stores A v in row PROJECTION_COEFFICIENTS_ROW of `scratch`


cdef enum:  # rows of `scratch`
    PRODUCT_ROW
    PROJECTION_COEFFICIENTS_ROW
    TOTAL_COEFFICIENTS_ROW
    U_ROW
    INTERMEDIATE_ROW
    PROJECTION_ROW
    SCRATCH_ROW_COUNT


cdef enum:  # rows of `tridiagonal`
    ALPHA_ROW
    BETA_ROW
    RITZ_VECTOR_ROW
    ALPHA_COPY_ROW
    BETA_COPY_ROW
    RITZ_VALUE_ROW
    LAPACK_WORK_ROW  # the first of five


cdef class Deflation:
    """K is a symmetric matrix, or one row that holds a diagonal. S is K to the power `kernel_power`.

    Each component fills a row of `scores` with t, and a row of `duals` with the r that satisfies t = K r.
    `tolerances` is (min_eigenvalue, eigenvalue_tolerance). The loop ends at a component that depends on eigenvalues
    of K below the first, or that an error in K as large as the second could explain.

    Component i of a run adds `y_updates[i]` q' to Y and g q' + q g' to M, where `m_updates[i]` holds g and q.
    `allocate(shape, dtype)` returns an uninitialized array that is aligned to a cache line.
    """

    cdef const SimdDispatchTable *simd
    cdef const double[:, ::1] K
    cdef const double[:, ::1] Y
    cdef const double[::1] m_diagonal
    cdef double[:, :, ::1] m_updates
    cdef double[:, ::1] scores, duals, y_updates, lanczos_basis, partial_products, scratch, tridiagonal
    cdef int[::1] integer_work
    cdef Py_ssize_t n_samples, n_responses, leading_dimension, previous_step_count, update_count
    cdef int kernel_power, n_threads
    cdef double min_eigenvalue, eigenvalue_tolerance
    cdef uint64_t random_state
    cdef readonly Py_ssize_t count
    cdef readonly bint needs_restart  # the run ended because Y and M must be recomputed

    def __init__(self, K, kernel_power, tolerances, scores, duals, y_updates, m_updates, n_threads, allocate):
        self.simd = get_dispatch_table()
        self.K = K
        self.kernel_power = kernel_power
        self.n_threads = n_threads
        self.min_eigenvalue, self.eigenvalue_tolerance = tolerances
        self.scores = scores
        self.duals = duals
        self.y_updates = y_updates
        self.m_updates = m_updates
        self.n_samples = K.shape[1]
        self.leading_dimension = m_updates.shape[2]
        lanczos_basis = allocate((MAX_LANCZOS_STEPS + 1, self.leading_dimension), np.float64)
        lanczos_basis.fill(0)  # products read the padding columns
        self.lanczos_basis = lanczos_basis
        max_dimension = max(self.n_samples, self.leading_dimension, len(scores))
        self.partial_products = np.empty((n_threads, max_dimension + 8))
        self.scratch = np.empty((SCRATCH_ROW_COUNT, max(max_dimension, MAX_LANCZOS_STEPS)))
        self.tridiagonal = np.empty((LAPACK_WORK_ROW + 5, MAX_LANCZOS_STEPS))
        self.integer_work = np.empty(6 * MAX_LANCZOS_STEPS, np.intc)
        self.random_state = 1

    def run(self, Y, m_diagonal, double restart_eigenvalue, Py_ssize_t max_count, bint rescale):
        """Add components until `count` is `max_count`, while M has an eigenvalue above `restart_eigenvalue`.

        Returns False if the rank of X is exhausted.
        """
        cdef InterruptState interrupt_state = create_interrupt_state()
        cdef bint can_continue = True
        cdef double *q
        self.Y = Y
        self.m_diagonal = m_diagonal
        self.n_responses = len(m_diagonal)
        self.update_count = 0
        self.needs_restart = False
        with nogil:
            while can_continue and self.count < max_count and not self.needs_restart:
                if poll_interrupt(&interrupt_state):
                    break
                q = &self.m_updates[self.update_count, 1, 0]
                self.needs_restart = not self.compute_top_eigenpair(q) > restart_eigenvalue
                if not self.needs_restart:
                    can_continue = self.add_component(q, rescale)
        raise_if_interrupted()
        return can_continue

    cdef bint add_component(self, const double *q, bint rescale) noexcept nogil:
        """Returns False, and adds nothing, if the component is numerically insignificant."""
        cdef Py_ssize_t i
        cdef Py_ssize_t n = self.n_samples
        cdef Py_ssize_t n_responses = self.n_responses
        cdef double *t = &self.scores[self.count, 0]
        cdef double *r = &self.duals[self.count, 0]
        cdef double *u = &self.scratch[U_ROW, 0]
        cdef double *g = &self.m_updates[self.update_count, 0, 0]
        cdef double *y_update = &self.y_updates[self.update_count, 0]
        cdef double *product = &self.scratch[PRODUCT_ROW, 0]
        cdef double *coefficients = &self.scratch[TOTAL_COEFFICIENTS_ROW, 0]
        cdef double initial_norm, score_norm, dual_norm, residual_norm, inverse_eigenvalue, t_dot_u
        cdef double rescale_factor = 1

        self.multiply_vector(GENERAL, &self.Y[0, 0], n, n_responses, q, u)
        for i in range(self.update_count):
            axpy(u, n, self.simd.dot_f64(&self.m_updates[i, 1, 0], q, n_responses), &self.y_updates[i, 0])
        self.apply_S(u, r, t)
        initial_norm = self.compute_norm(t, n)
        score_norm = self.orthogonalize_vector(&self.scores[0, 0], self.count, n, t, coefficients)
        if not score_norm > 1e-13 * initial_norm:
            return False
        if self.K.shape[0] == 1:
            for i in range(n):
                r[i] = t[i] / self.K[0, i] if self.K[0, i] else 0
        elif self.count:
            self.multiply_vector(TRANSPOSED, &self.duals[0, 0], self.count, n, coefficients, product)
            axpy(r, n, -1, product)
        scale_vector(t, n, 1 / score_norm)
        scale_vector(r, n, 1 / score_norm)
        # If t were an eigenvector of K, both of these would be the inverse of its eigenvalue.
        dual_norm = self.compute_norm(r, n)
        inverse_eigenvalue = dual_norm if self.kernel_power == 2 else self.simd.dot_f64(r, t, n)
        if not (self.min_eigenvalue * inverse_eigenvalue < 1 and self.eigenvalue_tolerance * dual_norm < 1):
            return False
        self.count += 1

        # Step 5 subtracts from u its projection on t. Step 6 normalizes the residual, or sets it to zero.
        t_dot_u = self.simd.dot_f64(t, u, n)
        for i in range(n):
            y_update[i] = u[i] - t_dot_u * t[i]
        if rescale:
            residual_norm = self.compute_norm(y_update, n)
            # Normalizing so small a residual would amplify the rounding errors in Y.
            self.needs_restart = ZERO_NORM_TOLERANCE < residual_norm < MIN_RESCALE_NORM
            if not self.needs_restart:
                rescale_factor = 1 / residual_norm if residual_norm > ZERO_NORM_TOLERANCE else 0
        for i in range(n):
            y_update[i] = rescale_factor * y_update[i] - u[i]

        self.apply_S(y_update, &self.scratch[INTERMEDIATE_ROW, 0], product)
        self.multiply_vector(TRANSPOSED, &self.Y[0, 0], n, n_responses, product, g)
        for i in range(self.update_count):
            axpy(g, n_responses, self.simd.dot_f64(&self.y_updates[i, 0], product, n), &self.m_updates[i, 1, 0])
        axpy(g, n_responses, self.simd.dot_f64(y_update, product, n) / 2, q)
        self.update_count += 1
        return True

    cdef double compute_top_eigenpair(self, double *q) noexcept nogil:
        """Store M's top eigenvector in q, and return its eigenvalue."""
        cdef Py_ssize_t i, _
        cdef double eigenvalue
        # A new random start vector: the previous one has no component left in a degenerate eigenspace.
        for i in range(self.n_responses):
            self.random_state = self.random_state * 6364136223846793005ULL + 1442695040888963407ULL
            q[i] = (self.random_state >> 11) / 2.0 ** 53 - 0.5
        for _ in range(MAX_RESTARTS):
            if self.run_lanczos(q, &eigenvalue):
                break
        return eigenvalue

    cdef bint run_lanczos(self, double *q, double *eigenvalue) noexcept nogil:
        """Refine q. Returns whether it has converged."""
        cdef Py_ssize_t i, basis_size
        cdef Py_ssize_t j = 0
        cdef Py_ssize_t n = self.n_responses
        cdef Py_ssize_t max_steps = min(<Py_ssize_t> MAX_LANCZOS_STEPS, n)
        # Consecutive components converge in a similar number of steps.
        cdef Py_ssize_t next_check_step = max(self.previous_step_count - 6, 1)
        cdef double *alpha = &self.tridiagonal[ALPHA_ROW, 0]
        cdef double *beta = &self.tridiagonal[BETA_ROW, 0]
        cdef double *ritz_vector = &self.tridiagonal[RITZ_VECTOR_ROW, 0]
        cdef double *basis = &self.lanczos_basis[0, 0]
        cdef double *v
        cdef double *w
        cdef double max_alpha = 0
        cdef bint converged = False
        memcpy(basis, q, n * sizeof(double))
        scale_vector(basis, n, 1 / self.compute_norm(q, n))
        for j in range(max_steps):
            v = &self.lanczos_basis[j, 0]
            w = &self.lanczos_basis[j + 1, 0]
            for i in range(n):
                w[i] = self.m_diagonal[i] * v[i]
            self.simd.add_rank_two_products(&self.m_updates[0, 0, 0], self.update_count, self.leading_dimension, v, w)
            alpha[j] = self.simd.dot_f64(w, v, n)
            axpy(w, n, -alpha[j], v)
            if j:
                axpy(w, n, -beta[j - 1], v - self.leading_dimension)
            # The basis stays orthogonal until q converges, so reorthogonalize only if it may span the full space.
            basis_size = j + 1 if n <= MAX_LANCZOS_STEPS else 0
            beta[j] = self.orthogonalize_vector(basis, basis_size, self.leading_dimension, w,
                                                &self.scratch[TOTAL_COEFFICIENTS_ROW, 0])
            max_alpha = max(max_alpha, fabs(alpha[j]))
            if j + 1 >= next_check_step or j + 1 == max_steps or beta[j] <= RESIDUAL_TOLERANCE * max_alpha:
                next_check_step += 4
                eigenvalue[0] = self.compute_top_ritz_pair(j + 1, ritz_vector)
                converged = j + 1 == n or beta[j] * fabs(ritz_vector[j]) <= RESIDUAL_TOLERANCE * max_alpha
                if converged:
                    break
            scale_vector(w, n, 1 / beta[j])
        self.previous_step_count = j + 1
        self.multiply_vector(TRANSPOSED, basis, j + 1, self.leading_dimension, ritz_vector, q)
        scale_vector(q, n, 1 / self.compute_norm(q, n))
        return converged

    cdef double compute_top_ritz_pair(self, int order, double *ritz_vector) noexcept nogil:
        cdef int eigenvalue_count, info
        cdef double unused = 0
        # dstevx may overwrite its input, so copy the adjacent rows alpha and beta.
        memcpy(&self.tridiagonal[ALPHA_COPY_ROW, 0], &self.tridiagonal[ALPHA_ROW, 0],
               2 * MAX_LANCZOS_STEPS * sizeof(double))
        dstevx("V", "I", &order, &self.tridiagonal[ALPHA_COPY_ROW, 0], &self.tridiagonal[BETA_COPY_ROW, 0],
               &unused, &unused, &order, &order, &unused, &eigenvalue_count, &self.tridiagonal[RITZ_VALUE_ROW, 0],
               ritz_vector, &order, &self.tridiagonal[LAPACK_WORK_ROW, 0], &self.integer_work[0],
               &self.integer_work[5 * MAX_LANCZOS_STEPS], &info)
        return self.tridiagonal[RITZ_VALUE_ROW, 0]

    cdef double orthogonalize_vector(self, const double *basis, Py_ssize_t basis_size, Py_ssize_t n, double *v,
                                     double *coefficients) noexcept nogil:
        """Gram-Schmidt of v against orthonormal rows, repeated after cancellation. Returns the residual's norm."""
        cdef double previous_norm
        cdef double norm = self.compute_norm(v, n)
        cdef double *projection = &self.scratch[PROJECTION_ROW, 0]
        cdef int _
        memset(coefficients, 0, basis_size * sizeof(double))
        for _ in range(2 if basis_size else 0):
            self.multiply_vector(PROJECTION, basis, basis_size, n, v, projection)
            axpy(coefficients, basis_size, 1, &self.scratch[PROJECTION_COEFFICIENTS_ROW, 0])
            axpy(v, n, -1, projection)
            previous_norm = norm
            norm = self.compute_norm(v, n)
            if norm > 0.1 * previous_norm:
                break
        return norm

    cdef void apply_S(self, const double *v, double *intermediate, double *out) noexcept nogil:
        """out = S v = K intermediate."""
        if self.kernel_power == 2:
            self.apply_K(v, intermediate)
        else:
            memcpy(intermediate, v, self.n_samples * sizeof(double))
        self.apply_K(intermediate, out)

    cdef void apply_K(self, const double *v, double *out) noexcept nogil:
        cdef Py_ssize_t i
        if self.K.shape[0] > 1:
            self.multiply_vector(SYMMETRIC, &self.K[0, 0], self.n_samples, self.n_samples, v, out)
        else:
            for i in range(self.n_samples):
                out[i] = v[i] * self.K[0, i]

    cdef void multiply_vector(self, ProductType product_type, const double *A, Py_ssize_t m, Py_ssize_t n,
                              const double *v, double *out) noexcept nogil:
        """A is m by n and row-major."""
        cdef Py_ssize_t element_count = m * n // (2 if product_type == SYMMETRIC else 1)
        cdef int partition
        cdef int partition_count = min(<Py_ssize_t> self.n_threads, 1 + element_count // MIN_PARALLEL_ELEMENTS, m)
        cdef bint needs_reduction = product_type != GENERAL
        cdef double *target
        if partition_count == 1:  # even a single-thread parallel region costs more than a small product
            self.multiply_partition(product_type, A, m, n, v, out, 0, 1)
            return
        for partition in prange(partition_count, schedule="static", num_threads=partition_count):
            target = &self.partial_products[partition, 0] if partition and needs_reduction else out
            self.multiply_partition(product_type, A, m, n, v, target, partition, partition_count)
        if needs_reduction:
            for partition in range(1, partition_count):
                axpy(out, n, 1, &self.partial_products[partition, 0])

    cdef void multiply_partition(self, ProductType product_type, const double *A, Py_ssize_t m, Py_ssize_t n,
                                 const double *v, double *out, int partition, int partition_count) noexcept nogil:
        """A thread always gets the same rows, which its cache may still hold."""
        cdef Py_ssize_t i
        cdef Py_ssize_t start = m * partition // partition_count
        cdef Py_ssize_t stop = m * (partition + 1) // partition_count
        if product_type == GENERAL:
            gemv[double](stop - start, n, 1, A + start * n, make_row_major(n), v, 0, out + start)
            return
        memset(out, 0, n * sizeof(double))
        if product_type == TRANSPOSED:
            gemv[double](n, stop - start, 1, A + start * n, make_column_major(n), v + start, 1, out)
        elif product_type == SYMMETRIC:
            start = get_triangle_partition_start(n, partition, partition_count)
            stop = get_triangle_partition_start(n, partition + 1, partition_count)
            self.simd.add_symmetric_product(A, n, start, stop, v, out)
        else:
            for i in range(start, stop):
                self.scratch[PROJECTION_COEFFICIENTS_ROW, i] = self.simd.add_projection(A + i * n, n, v, out)

    cdef double compute_norm(self, const double *v, Py_ssize_t n) noexcept nogil:
        return sqrt(self.simd.dot_f64(v, v, n))


cdef inline Py_ssize_t get_triangle_partition_start(Py_ssize_t n, int partition, int partition_count) noexcept nogil:
    """The first row, a multiple of 8, of one of the equal-area partitions of a lower triangle of order n."""
    if partition == partition_count:
        return n
    return <Py_ssize_t> (n * sqrt(<double> partition / partition_count)) // 8 * 8


cdef inline void axpy(double *y, Py_ssize_t n, double alpha, const double *x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        y[i] += alpha * x[i]


cdef inline void scale_vector(double *x, Py_ssize_t n, double factor) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] *= factor
