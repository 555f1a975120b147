"""The Nyström approximation, for galleries that are too large for an exact fit.

Each sample is represented by its kernel values against a few landmark samples, so a fit needs only sums,
which are accumulated per chunk. Regularized PLS at full rank maps a whitened sample z to responses M'z, where
M holds the class sums. Any square root of M M' gives the same distances without a column for each class.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.labels import compute_group_means
from gaborpls._utils.lapack import compute_eigenpairs
from gaborpls._utils.linalg import multiply_matrices
from gaborpls.subspace.projection import Projection
from gaborpls.subspace.solvers import Solver
from gaborpls.subspace.spectrum import GramSpectrum

MIN_EIGENVALUE_RATIO = 1e-3  # to the mean eigenvalue of the landmarks' kernel; smaller ones are discarded
WHITENING_RIDGE = 0.3  # fraction of that mean eigenvalue
# Fraction of the largest eigenvalue of M M' that is added to all of them, so that the projection also
# separates subjects outside the training set.
BETWEEN_CLASS_RIDGE = 0.3


@dataclass(frozen=True)
class SufficientStatistics:
    """Sums over the kernel rows k of a set of samples. The default is the empty set."""

    count: int = 0
    total: Any = 0  # the sum of k
    scatter: Any = 0  # the sum of k k'
    between_class_scatter: Any = 0  # the sum of s s' / n over classes, where s sums a class's n rows

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return SufficientStatistics(
            self.count + other.count,
            self.total + other.total,
            self.scatter + other.scatter,
            self.between_class_scatter + other.between_class_scatter,
        )


def gather_statistics(
    landmark_projection: Projection, chunk: tuple[Array, Array], n_jobs: int | None
) -> SufficientStatistics:
    """Accumulate a chunk of samples and their class indices. It must hold whole classes, in sorted order."""
    X, global_class_indices = chunk
    _, class_indices, class_sizes = np.unique(global_class_indices, return_inverse=True, return_counts=True)
    landmark_count = len(landmark_projection.mean)
    scatter = np.zeros((landmark_count, landmark_count))
    class_sums = np.zeros((len(class_sizes), landmark_count), np.float32)
    for block in generate_row_slices(len(X), landmark_count):
        kernel_rows = landmark_projection.compute_kernel_rows(X[block], n_jobs) - landmark_projection.mean
        # The weights are invariant to the row means, which would exhaust the precision of float32.
        kernel_rows -= kernel_rows.mean(axis=1, keepdims=True)
        scatter += multiply_matrices(kernel_rows.T, kernel_rows, n_jobs)
        first_class = class_indices[block.start]
        local_indices = class_indices[block] - first_class
        local_sizes = np.bincount(local_indices)
        block_classes = slice(first_class, first_class + len(local_sizes))
        class_sums[block_classes] += compute_group_means(kernel_rows, local_indices) * local_sizes[:, None]
    total = class_sums.sum(axis=0, dtype=np.float64)
    if class_sizes.max() == 1:
        return SufficientStatistics(len(X), total, scatter, scatter)
    class_sums /= np.sqrt(class_sizes, dtype=np.float32)[:, None]
    return SufficientStatistics(len(X), total, scatter, multiply_matrices(class_sums.T, class_sums, n_jobs))


def solve_weights(spectrum: GramSpectrum, statistics: SufficientStatistics, solver: Solver) -> Array:
    """Compute the weights on the landmarks: by PCA, or by one regression for every supervised family."""
    spectrum.check_variance()
    n_jobs = spectrum.n_jobs
    eigenvalues = spectrum.eigenvalues[spectrum.eigenvalues > MIN_EIGENVALUE_RATIO * spectrum.mean_eigenvalue]
    feature_map = spectrum.compute_weights(np.diag(eigenvalues**-0.5))
    mean_scatter = np.outer(statistics.total, statistics.total) / statistics.count

    def decompose_projected_scatter(weights: Array, scatter: Array) -> tuple[Array, Array]:
        projected = multiply_matrices(scatter - mean_scatter, weights, n_jobs)
        projected = multiply_matrices(weights.T, projected, n_jobs)
        return compute_eigenpairs(projected, n_jobs)

    variances, axes = decompose_projected_scatter(feature_map, statistics.scatter)
    if solver.family == "pca":
        return multiply_matrices(feature_map, axes[:, : solver.max_components], n_jobs)
    deviations = np.sqrt(np.abs(variances) + WHITENING_RIDGE * spectrum.mean_eigenvalue)
    whitening = multiply_matrices(feature_map, axes / deviations, n_jobs)

    between_variances, axes = decompose_projected_scatter(whitening, statistics.between_class_scatter)
    axis_scales = np.sqrt(np.abs(between_variances / between_variances[0]) + BETWEEN_CLASS_RIDGE)
    scaled_axes = axes * axis_scales
    return multiply_matrices(whitening, scaled_axes[:, : solver.max_components], n_jobs)
