"""Centered training data and its spectrum, Kc = V diag(eigenvalues) V'.

A solver takes V'Y and the eigenvalues, and returns coefficients B in the same basis, so its output for a
probe is kc(x) V B. It does not depend on whether V comes from the Gram matrix or a smaller covariance matrix.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.labels import compute_group_means
from gaborpls._utils.lapack import compute_eigenpairs
from gaborpls._utils.linalg import multiply_matrices
from gaborpls._utils.memory import require_memory
from gaborpls.errors import InputError
from gaborpls.subspace.kernels import Kernel, centre
from gaborpls.subspace.projection import Projection

COVARIANCE_BLOCK_ELEMENTS = 2**22  # elements of X that are centered in float64 at a time
FIT_BYTES_PER_ELEMENT = 40  # peak memory of an exact fit, per element of the decomposed matrix
SYMMETRY_TOLERANCE = 1e-4  # of a precomputed kernel, relative to its largest magnitude


class Spectrum(ABC):
    """The eigendecomposition of the centered kernel Kc, computed on first use.

    `matrix` is symmetric and has the eigenvalues of Kc. Those within `eigenvalue_tolerance` of zero are
    rounding error, and are discarded.
    """

    def __init__(
        self,
        matrix: Array,
        mean: Array,
        sample_count: int,
        eigenvalue_tolerance: float,
        is_semidefinite: bool,
        n_jobs: int | None,
    ) -> None:
        self.matrix = matrix
        self.mean = mean
        self.sample_count = sample_count
        self.eigenvalue_tolerance = eigenvalue_tolerance
        self.is_semidefinite = is_semidefinite
        self.n_jobs = n_jobs

    @property
    def centered_kernel(self) -> Array | None:
        """Kc, if it is stored. A solver can then skip the decomposition: its dual coefficients are weights."""
        return None

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        eigenvalues, eigenvectors = compute_eigenpairs(self.matrix, self.n_jobs)
        is_nonzero = np.abs(eigenvalues) > self.eigenvalue_tolerance
        eigenvectors = eigenvectors[:, is_nonzero]
        # For reproducible signs, each eigenvector's element of largest magnitude is made positive.
        pivot_indices = np.abs(eigenvectors).argmax(axis=0)
        eigenvectors *= np.sign(eigenvectors[pivot_indices, np.arange(len(pivot_indices))])
        return eigenvalues[is_nonzero], eigenvectors

    @property
    def eigenvalues(self) -> Array:
        """The nonzero eigenvalues in descending order, so negative ones are last."""
        return self._eigenpairs[0]

    @property
    def _eigenvectors(self) -> Array:
        return self._eigenpairs[1]

    @property
    def positive_eigenvalues(self) -> Array:
        positive: Array = self.eigenvalues[self.eigenvalues > 0]
        return positive

    @property
    def mean_eigenvalue(self) -> float:
        return abs(float(np.trace(self.matrix))) / self.sample_count

    @property
    def regularization_factor(self) -> float:
        """The fraction of the default regularization that a fit needs, from 0 to 1."""
        return 1.0

    @property
    def eigenvalue_cutoff(self) -> float:
        """Where n_components="auto" stops. Smaller eigenvalues amplify noise, increasingly with more samples."""
        asymptote = 0.5 * self.regularization_factor * self.mean_eigenvalue
        return asymptote * self.sample_count / (self.sample_count + 120)

    def check_variance(self) -> None:
        if self.matrix.diagonal().max() <= self.eigenvalue_tolerance:
            raise InputError(
                f"The {self.sample_count:,} training samples are all alike (zero variance); check the input"
            )

    @abstractmethod
    def rotate_to_eigenbasis(self, Y: Array) -> Array:
        """Return V'Y."""

    @abstractmethod
    def compute_weights(self, B: Array) -> Array:
        """Convert coefficients B on the leading eigenvectors to weights on a centered input."""

    @abstractmethod
    def create_projection(self, weights: Array) -> Projection:
        """Create the projection that applies `weights` to new samples."""

    @abstractmethod
    def project_training_samples(self, weights: Array) -> Array:
        """Equation 8: apply `weights` to the training samples."""

    def compute_class_means(self, weights: Array, class_indices: Array) -> Array:
        """Equation 16: the mean projection of each class's training samples."""
        return compute_group_means(self.project_training_samples(weights), class_indices)

    @abstractmethod
    def split(self, train_indices: Array, test_indices: Array) -> tuple[Spectrum, Array]:
        """Return the spectrum of a training fold, and the test fold as input to its projection."""


class GramSpectrum(Spectrum):
    """The spectrum of a Gram matrix K, which is that of `support` under `kernel` if those are given."""

    def __init__(
        self,
        K: Array,
        n_jobs: int | None,
        kernel: Kernel | None = None,
        support: Array | None = None,
        is_semidefinite: bool = False,
    ) -> None:
        self._K = K
        self._kernel = kernel
        self._support = support
        # Each element has a relative error of eps, which perturbs the eigenvalues by about 2 sqrt(n) eps.
        relative_tolerance = 4 * np.finfo(K.dtype).eps * len(K) ** 0.5 + 1e-15 * len(K)
        eigenvalue_tolerance = float(relative_tolerance * max(K.max(), -K.min()))
        if kernel is not None:
            is_semidefinite = kernel.is_semidefinite
        mean = K.mean(axis=0, dtype=np.float64)
        super().__init__(centre(K), mean, len(K), eigenvalue_tolerance, is_semidefinite, n_jobs)

    @property
    def centered_kernel(self) -> Array:
        return self.matrix

    def rotate_to_eigenbasis(self, Y: Array) -> Array:
        return multiply_matrices(self._eigenvectors.T, Y, self.n_jobs)

    def compute_weights(self, B: Array) -> Array:
        return multiply_matrices(self._eigenvectors[:, : len(B)], B, self.n_jobs)

    def create_projection(self, weights: Array) -> Projection:
        weights = np.ascontiguousarray(weights - weights.mean(axis=0), self._K.dtype)
        return Projection(self.mean.astype(weights.dtype), weights, self._kernel, self._support)

    def project_training_samples(self, weights: Array) -> Array:
        return multiply_matrices(self.matrix, weights, self.n_jobs)

    def compute_class_means(self, weights: Array, class_indices: Array) -> Array:
        return multiply_matrices(compute_group_means(self.matrix, class_indices), weights, self.n_jobs)

    def split(self, train_indices: Array, test_indices: Array) -> tuple[Spectrum, Array]:
        train_kernel = self._K[train_indices].take(train_indices, axis=1)
        test_kernel = self._K[test_indices].take(train_indices, axis=1)
        return GramSpectrum(train_kernel, self.n_jobs, is_semidefinite=self.is_semidefinite), test_kernel


class LinearGramSpectrum(GramSpectrum):
    """A linear kernel with at least as many features as samples. Its projection stores no samples."""

    def __init__(self, X: Array, n_jobs: int | None) -> None:
        self._column_means = X.mean(axis=0, dtype=np.float64).astype(X.dtype)
        self._centered_X = X - self._column_means
        super().__init__(Kernel("linear")(self._centered_X, None, n_jobs), n_jobs, is_semidefinite=True)

    def create_projection(self, weights: Array) -> Projection:
        dual_weights = super().create_projection(weights).weights
        primal_weights = multiply_matrices(self._centered_X.T, dual_weights, self.n_jobs)
        return Projection(self._column_means, primal_weights)


class CovarianceSpectrum(Spectrum):
    """A linear kernel with more samples than features.

    It decomposes the scatter matrix Xc'Xc, whose eigenvectors W give V = Xc W / sqrt(eigenvalues).
    """

    def __init__(self, X: Array, n_jobs: int | None) -> None:
        self._X = X
        sample_count, feature_count = X.shape
        self._blocks = generate_row_slices(sample_count, feature_count, COVARIANCE_BLOCK_ELEMENTS)
        mean = X.mean(axis=0, dtype=np.float64)
        scatter = np.zeros((feature_count, feature_count))
        for block in self._blocks:
            centered = X[block] - mean
            scatter += multiply_matrices(centered.T, centered, n_jobs)
        sum_of_squares = np.trace(scatter) + sample_count * mean @ mean
        input_rounding_error = np.finfo(X.dtype).eps ** 2 * sum_of_squares
        eigenvalue_tolerance = float(1e-14 * np.trace(scatter) + input_rounding_error)
        super().__init__(
            scatter, mean, sample_count, eigenvalue_tolerance, is_semidefinite=True, n_jobs=n_jobs
        )

    @property
    def regularization_factor(self) -> float:
        """Decreases linearly from 1 at one sample per feature to 0 at two."""
        return max(2 - self.sample_count / len(self.matrix), 0)

    def rotate_to_eigenbasis(self, Y: Array) -> Array:
        cross_product = sum(
            multiply_matrices((self._X[block] - self.mean).T, Y[block], self.n_jobs) for block in self._blocks
        )
        whitening = self._eigenvectors / np.sqrt(self.eigenvalues)
        return multiply_matrices(whitening.T, np.asarray(cross_product), self.n_jobs)

    def compute_weights(self, B: Array) -> Array:
        loadings = self._eigenvectors * np.sqrt(self.eigenvalues)  # Xc'V
        return multiply_matrices(loadings[:, : len(B)], B, self.n_jobs)

    def create_projection(self, weights: Array) -> Projection:
        return Projection(self.mean.astype(self._X.dtype), np.ascontiguousarray(weights, self._X.dtype))

    def project_training_samples(self, weights: Array) -> Array:
        return Projection(self.mean, weights)(self._X, self.n_jobs)

    def split(self, train_indices: Array, test_indices: Array) -> tuple[Spectrum, Array]:
        return CovarianceSpectrum(self._X[train_indices], self.n_jobs), self._X[test_indices]


def create_spectrum(X: Array, kernel: Kernel | None, n_jobs: int | None) -> Spectrum:
    """Create the cheapest spectrum for a finite, C-contiguous X. If `kernel` is None, X is a Gram matrix."""
    is_linear = kernel is not None and kernel.name == "linear"
    matrix_order = min(X.shape) if is_linear else len(X)
    hint = "Fit on fewer rows, or use Recognizer, which falls back to the Nyström approximation."
    require_memory(FIT_BYTES_PER_ELEMENT * matrix_order**2, f"An exact fit of {len(X):,} rows", hint)
    if kernel is None:
        _check_precomputed_kernel(X)
        return GramSpectrum(X, n_jobs)
    if is_linear:
        return CovarianceSpectrum(X, n_jobs) if len(X) > X.shape[1] else LinearGramSpectrum(X, n_jobs)
    kernel = kernel.fit_parameters(X)
    return GramSpectrum(kernel(X, None, n_jobs), n_jobs, kernel, X.copy())


def _check_precomputed_kernel(X: Array) -> None:
    if X.shape[0] != X.shape[1]:
        raise InputError(f"X must be square when kernel='precomputed'; got shape {X.shape}")
    asymmetry = np.abs(X - X.T).max()
    if asymmetry > SYMMETRY_TOLERANCE * np.abs(X).max():
        raise InputError(
            f"X must be symmetric when kernel='precomputed', but differs from X.T by {asymmetry:g}; "
            "pass the Gram matrix of the training samples"
        )
