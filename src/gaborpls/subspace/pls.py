"""Kernel partial least squares: section 3 of the first paper. The deflation loop is in `_ext/pls.pyx`."""

import math
from dataclasses import dataclass

import numpy as np

from gaborpls._native import cholesky
from gaborpls._native import pls as native
from gaborpls._utils.arrays import Array, allocate_aligned
from gaborpls._utils.lapack import compute_eigenpairs, run_decomposition
from gaborpls._utils.linalg import multiply_matrices
from gaborpls._utils.threads import native_threads
from gaborpls.subspace.spectrum import Spectrum

VARIANTS = ("direct", "rkhs")
MAX_CACHED_ORDER = 1000  # of a kernel matrix that fits the CPU cache
# M = Y'SY is diagonalized once per batch of components. Extracting one component per response takes this
# many batches.
BATCH_COUNT = 6
MIN_BATCH_SIZE = 16
ROW_ALIGNMENT = 16  # the native loop needs rows that are zero-padded to a multiple of this many elements
# M is recomputed once its top eigenvalue has decreased by this ratio, because its updates' rounding errors
# become significant.
RESTART_EIGENVALUE_RATIO = 1e-5


@dataclass(frozen=True)
class Components:
    """A centered input times `weights` gives the scores T, and T @ `y_loadings` the centered responses."""

    weights: Array
    y_loadings: Array


def fit_pls(
    spectrum: Spectrum, Y: Array, n_components: int | None, variant: str, orthonormalize: bool, ridge: float
) -> Components:
    """Extract up to `n_components` for centered responses Y. None selects the count from the spectrum."""
    min_eigenvalue = spectrum.eigenvalue_tolerance
    if n_components is None and not ridge:
        min_eigenvalue = max(min_eigenvalue, spectrum.eigenvalue_cutoff)
    # The rkhs variant has no feature space for negative eigenvalues, and a ridge can shift them to zero.
    positive_only = bool(ridge) or (variant == "rkhs" and not spectrum.is_semidefinite)
    # Each component reads the kernel four times. If it exceeds the cache, many components cost more than
    # its eigendecomposition.
    estimated_count = n_components or 2 * Y.shape[1]
    is_eigenbasis_faster = (
        spectrum.sample_count > MAX_CACHED_ORDER and estimated_count > spectrum.sample_count / 5
    )
    dense_kernel = None if positive_only or is_eigenbasis_faster else spectrum.centered_kernel
    if dense_kernel is not None:
        rank = spectrum.sample_count - 1
        K = dense_kernel
        responses = Y
    else:
        rank = len(spectrum.positive_eigenvalues if positive_only else spectrum.eigenvalues)
        K = spectrum.eigenvalues[None, :rank] + ridge * spectrum.mean_eigenvalue
        responses = spectrum.rotate_to_eigenbasis(Y)[:rank]
        if orthonormalize:  # step 6 also depends on the part of Y outside the kernel's range
            responses = np.vstack([responses, _compute_residual_factor(Y, responses, spectrum.n_jobs)])
            K = np.pad(K, [(0, 0), (0, Y.shape[1])])

    max_count = min(n_components or rank, rank)
    scores, duals = _deflate(K, responses, max_count, variant, orthonormalize, min_eigenvalue, spectrum)
    y_loadings = multiply_matrices(scores, responses, spectrum.n_jobs)
    # For reproducible signs, each component's loading of largest magnitude is made positive.
    pivot_indices = np.abs(y_loadings).argmax(axis=1)
    signs = np.copysign(1, y_loadings[np.arange(len(scores)), pivot_indices])[:, None]
    duals *= signs
    weights = spectrum.compute_weights(duals.T[:rank]) if dense_kernel is None else duals.T
    return Components(weights, y_loadings * signs)


def _compute_residual_factor(Y: Array, rotated_Y: Array, n_jobs: int | None) -> Array:
    """Return a square R with R'R = Y'Y - rotated_Y' rotated_Y."""
    residual_scatter = multiply_matrices(Y.T, Y, n_jobs) - multiply_matrices(rotated_Y.T, rotated_Y, n_jobs)
    eigenvalues, eigenvectors = compute_eigenpairs(residual_scatter, n_jobs)
    factor: Array = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return factor.T


def _deflate(
    K: Array,
    Y: Array,
    max_count: int,
    variant: str,
    orthonormalize: bool,
    min_eigenvalue: float,
    spectrum: Spectrum,
) -> tuple[Array, Array]:
    """Return the scores t and the duals r with t = K r, one per row. K is a matrix, or a diagonal as one row."""
    n_jobs = spectrum.n_jobs
    scores = allocate_aligned((max_count, len(Y)), np.float64)
    duals = allocate_aligned((max_count, len(Y)), np.float64)
    if not max_count or not K.any() or not Y.any():
        return scores[:0], duals[:0]
    K, kernel_scale = _rescale_kernel(K)
    Y = Y / np.abs(Y).max()
    if Y.shape[1] > len(Y):  # the scores depend only on Y Y'
        Y = run_decomposition(lambda matrix: np.linalg.qr(matrix, "r"), Y.T, n_jobs).T

    is_direct = variant == "direct"
    kernel_power = 2 if is_direct else 1  # S = K K or S = K
    response_count = Y.shape[1]
    batch_size = min(max(response_count // BATCH_COUNT, MIN_BATCH_SIZE), max_count)
    y_updates, update_pairs = _allocate_updates(batch_size, Y)
    limits = (min_eigenvalue / kernel_scale, spectrum.eigenvalue_tolerance / kernel_scale)

    with native_threads(n_jobs) as n_threads:
        deflation = native.Deflation(
            K, kernel_power, limits, scores, duals, y_updates, update_pairs, n_threads, allocate_aligned
        )
        residual_tolerance = 1e-24 * np.vdot(Y, Y)
        can_continue = True
        needs_restart = True
        restart_eigenvalue = 0.0
        while can_continue and deflation.count < max_count and np.vdot(Y, Y) > residual_tolerance:
            start = deflation.count
            if needs_restart:
                if orthonormalize and start:
                    T = scores[:start]
                    Y = Y - multiply_matrices(T.T, multiply_matrices(T, Y, n_jobs), n_jobs)
                    Y = _orthonormalize_columns(Y, residual_tolerance, n_jobs)
                KY = K.T * Y if len(K) == 1 else multiply_matrices(K, Y, n_jobs)
                M = multiply_matrices(KY.T if is_direct else Y.T, KY, n_jobs)
            eigenvalues, eigenvectors = compute_eigenpairs(M, 1)
            if needs_restart:
                restart_eigenvalue = RESTART_EIGENVALUE_RATIO * abs(eigenvalues[0])
            Y = multiply_matrices(Y, eigenvectors, n_jobs)

            # Step 6 changes all of Y after the first component. After later ones it rescales one direction,
            # which the native loop does.
            needs_full_orthonormalization = orthonormalize and not start
            rescale = orthonormalize and not needs_full_orthonormalization
            stop = 1 if needs_full_orthonormalization else min(start + batch_size, max_count)
            can_continue = deflation.run(Y, eigenvalues.copy(), restart_eigenvalue, stop, rescale)
            added_count = deflation.count - start
            if needs_restart and not added_count:
                break

            G = update_pairs[:added_count, 0, :response_count]
            Q = update_pairs[:added_count, 1, :response_count]
            Y += multiply_matrices(y_updates[:added_count].T, Q, n_jobs)
            update = multiply_matrices(G.T, Q, n_jobs)
            M = np.diag(eigenvalues) + update + update.T
            needs_restart = needs_full_orthonormalization or deflation.needs_restart
    return scores[: deflation.count], duals[: deflation.count] / kernel_scale


def _rescale_kernel(K: Array) -> tuple[Array, float]:
    """Return K / scale and the scale, chosen so that the native loop's fourth powers of K stay in range."""
    magnitude = max(K.max(), -K.min())
    return (K, 1) if 1e-20 < magnitude < 1e20 else (K / magnitude, magnitude)


def _allocate_updates(batch_size: int, Y: Array) -> tuple[Array, Array]:
    """Allocate the buffers in which the native loop records each component's updates of Y and of M."""
    row_count, response_count = Y.shape
    leading_dimension = math.ceil(response_count / ROW_ALIGNMENT) * ROW_ALIGNMENT
    y_updates = np.empty((batch_size, row_count))
    update_pairs = allocate_aligned((2 * batch_size, leading_dimension), np.float64)
    update_pairs[:] = 0
    return y_updates, update_pairs.reshape(batch_size, 2, leading_dimension)


def _orthonormalize_columns(Y: Array, tolerance: float, n_jobs: int | None) -> Array:
    """Step 6, Y (Y'Y)^(-1/2), up to a rotation, to which PLS is invariant. Null directions stay zero."""
    eigenvalues, eigenvectors = compute_eigenpairs(multiply_matrices(Y.T, Y, n_jobs), n_jobs)
    is_nonzero = eigenvalues > max(1e-12 * eigenvalues[0], tolerance)
    inverse_norms = np.zeros_like(eigenvalues)
    inverse_norms[is_nonzero] = 1 / np.sqrt(eigenvalues[is_nonzero])
    return multiply_matrices(Y, eigenvectors * inverse_norms, n_jobs)


def compute_full_rank_weights(spectrum: Spectrum, Y: Array, ridge: float) -> Array:
    """Solve regularized PLS with all components, which is ridge regression on the positive spectrum."""
    shift = ridge * spectrum.mean_eigenvalue
    K = spectrum.centered_kernel
    if K is not None and spectrum.is_semidefinite and shift > spectrum.eigenvalue_tolerance:
        factor = K.copy()
        factor.flat[:: len(factor) + 1] += shift
        solutions = np.array(Y.T, order="C")
        with native_threads(spectrum.n_jobs) as n_threads:
            if cholesky.factorize(factor, n_threads):
                cholesky.solve(factor, solutions, n_threads)
                return solutions.T
    eigenvalues = spectrum.positive_eigenvalues
    coefficients = spectrum.rotate_to_eigenbasis(Y)[: len(eigenvalues)] / (eigenvalues[:, None] + shift)
    return spectrum.compute_weights(coefficients)
