"""Whitened PCA and within-class whitening, which transfer to subjects outside the training set."""

from dataclasses import replace

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import compute_group_means
from gaborpls._utils.lapack import compute_eigenpairs
from gaborpls._utils.linalg import multiply_matrices
from gaborpls.errors import InputError
from gaborpls.subspace.kernels import Kernel
from gaborpls.subspace.projection import Projection

COSINE_KERNEL = Kernel("linear", unit_rows=True)
MAX_COMPONENTS = 1000
# Each ridge is a fraction of the mean eigenvalue of the covariance that it is added to.
TOTAL_RIDGE = 0.5
WITHIN_CLASS_RIDGE = 0.3
# After within-class whitening, an axis with total variance v has the squared weight v / (v + this).
HALF_WEIGHT_VARIANCE = 1.0
MIN_EIGENVALUE_RATIO = 1e-6  # to the largest eigenvalue; smaller ones are rounding errors in float32


def fit_whitening(
    X: Array,
    class_indices: Array | None = None,
    max_components: int = MAX_COMPONENTS,
    n_jobs: int | None = None,
) -> Projection:
    """Fit within-class whitening to the L2-normalized rows of X, or whitened PCA without `class_indices`.

    The embeddings are meant for the cosine similarity. Their columns are in descending order of variance.
    """
    projection = fit_gram_whitening(COSINE_KERNEL(X, None, n_jobs), class_indices, max_components, n_jobs)
    return replace(projection, kernel=COSINE_KERNEL, support=X)


def fit_gram_whitening(
    gram_matrix: Array,
    class_indices: Array | None = None,
    max_components: int = MAX_COMPONENTS,
    n_jobs: int | None = None,
) -> Projection:
    """As `fit_whitening`, from the training rows' Gram matrix. The result projects kernel rows."""
    mean = gram_matrix.mean(axis=0, dtype=np.float64).astype(gram_matrix.dtype)
    centered = gram_matrix - mean
    centered -= centered.mean(axis=1, keepdims=True)
    if np.trace(centered) <= MIN_EIGENVALUE_RATIO * np.trace(gram_matrix):
        raise InputError(f"Whitening needs training images that differ; all {len(mean):,} are identical.")
    basis, coordinates = _find_principal_subspace(centered, max_components, n_jobs)
    if class_indices is None:
        transform = _compute_whitening(coordinates, len(coordinates), TOTAL_RIDGE, n_jobs)
    else:
        transform = _compute_within_class_whitening(coordinates, class_indices, n_jobs)
    weights = multiply_matrices(basis, transform, n_jobs)
    return Projection(mean, weights - weights.mean(axis=0))


def _find_principal_subspace(centered: Array, max_components: int, n_jobs: int | None) -> tuple[Array, Array]:
    """Return the weights of an orthonormal basis in feature space, and the training rows' coordinates in it.

    Random columns of the Gram matrix are one step of subspace iteration at no cost. The subspace is exact if
    there are at most `max_components` rows, and otherwise approximates the leading principal axes.
    """
    columns = centered[np.random.default_rng(0).permutation(len(centered))[:max_components]].T
    basis = multiply_matrices(columns, _compute_inverse_root(columns, columns, n_jobs), n_jobs)
    coordinates = multiply_matrices(centered, basis, n_jobs)
    inverse_root = _compute_inverse_root(basis, coordinates, n_jobs)
    return multiply_matrices(basis, inverse_root, n_jobs), multiply_matrices(
        coordinates, inverse_root, n_jobs
    )


def _compute_inverse_root(A: Array, B: Array, n_jobs: int | None) -> Array:
    """Return R such that R'(A'B)R is the identity, on the numerical range of the symmetric A'B."""
    eigenvalues, eigenvectors = compute_eigenpairs(multiply_matrices(A.T, B, n_jobs), n_jobs)
    rank = np.count_nonzero(eigenvalues > MIN_EIGENVALUE_RATIO * eigenvalues[0])
    inverse_root: Array = eigenvectors[:, :rank] / np.sqrt(eigenvalues[:rank])
    return inverse_root


def _decompose_covariance(rows: Array, degrees_of_freedom: int, n_jobs: int | None) -> tuple[Array, Array]:
    eigenvalues, axes = compute_eigenpairs(multiply_matrices(rows.T, rows, n_jobs), n_jobs)
    return np.maximum(eigenvalues, 0) / degrees_of_freedom, axes


def _compute_whitening(rows: Array, degrees_of_freedom: int, ridge: float, n_jobs: int | None) -> Array:
    variances, axes = _decompose_covariance(rows, degrees_of_freedom, n_jobs)
    whitening: Array = axes / np.sqrt(variances + ridge * variances.mean())
    return whitening


def _compute_within_class_whitening(coordinates: Array, class_indices: Array, n_jobs: int | None) -> Array:
    classes, group_indices = np.unique(class_indices, return_inverse=True)
    residuals = coordinates - compute_group_means(coordinates, group_indices)[group_indices]
    if np.square(residuals).sum() <= MIN_EIGENVALUE_RATIO * np.square(coordinates).sum():
        raise InputError(
            "Within-class whitening needs a training subject with two different images; "
            f"none of the {len(classes):,} has them."
        )
    whitening = _compute_whitening(residuals, len(residuals) - len(classes), WITHIN_CLASS_RIDGE, n_jobs)
    whitened = multiply_matrices(coordinates, whitening, n_jobs)
    variances, axes = _decompose_covariance(whitened, len(whitened), n_jobs)
    return multiply_matrices(
        whitening, axes * np.sqrt(variances / (variances + HALF_WEIGHT_VARIANCE)), n_jobs
    )
