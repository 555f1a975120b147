"""The papers' subspace methods. Each computes a projection's weights from a spectrum and class indices."""

from dataclasses import dataclass

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.lapack import compute_eigenpairs
from gaborpls._utils.linalg import multiply_matrices
from gaborpls._utils.validation import check_choice, check_count, check_number
from gaborpls.errors import InputError
from gaborpls.subspace.pls import VARIANTS, compute_full_rank_weights, fit_pls
from gaborpls.subspace.spectrum import Spectrum

# Each method's family, and whether it uses the linear kernel.
METHODS = {
    "pca": ("pca", True),
    "lda": ("lda", True),
    "kpca": ("pca", False),
    "gda": ("lda", False),
    "pcr": ("pcr", True),
    "pls": ("pls", True),
    "kpcr": ("pcr", False),
    "kpls": ("pls", False),
}
LDA_RIDGE = 0.3  # fraction of the mean eigenvalue; with few samples the within-class scatter is singular
MIN_VARIANCE_RATIO = 1e-10  # keeps the ratio of between-class to total variance strictly between 0 and 1


@dataclass(frozen=True)
class Solver:
    """A family of methods and its parameters. `ridge`, for PLS, is a fraction of the mean eigenvalue."""

    family: str = "pls"
    n_components: int | str = "auto"
    variant: str = "direct"
    orthonormalize: bool = False
    ridge: float = 0.0

    def __post_init__(self) -> None:
        check_choice("family", self.family, ("pca", "lda", "pcr", "pls"))
        check_choice("variant", self.variant, VARIANTS)
        check_number("ridge", self.ridge, 0, 1e6)
        if self.n_components != "auto":
            check_count('n_components, unless it is "auto",', self.n_components)

    @property
    def max_components(self) -> int | None:
        """`n_components`, or None if it is "auto"."""
        return None if self.n_components == "auto" else int(self.n_components)

    @property
    def is_full_rank(self) -> bool:
        """Whether this is regularized PLS with all components, which has a closed form."""
        return self.family == "pls" and bool(self.ridge) and self.max_components is None

    def check_class_sizes(self, class_indices: Array) -> None:
        """Raise InputError if this family cannot be fitted to classes of these sizes."""
        if self.family == "lda" and class_indices.max() + 1 == len(class_indices):
            raise InputError(
                f"LDA and GDA need a class with at least 2 samples, but all {len(class_indices):,} classes "
                "have 1; use kpls or pls"
            )

    def __call__(self, spectrum: Spectrum, class_indices: Array) -> tuple[Array, int]:
        """Return the weights and their component count. `class_indices` are consecutive from 0."""
        self.check_class_sizes(class_indices)
        spectrum.check_variance()
        if self.family == "pca":
            eigenvalues = self._select_eigenvalues(spectrum)
            return spectrum.compute_weights(np.diag(eigenvalues**-0.5)), len(eigenvalues)
        Y = encode_class_indicators(class_indices)
        if self.family == "lda":
            return self._solve_lda(spectrum, Y, np.bincount(class_indices))
        if self.family == "pcr":
            eigenvalues = self._select_eigenvalues(spectrum)
            coefficients = spectrum.rotate_to_eigenbasis(Y)[: len(eigenvalues)] / eigenvalues[:, None]
            return spectrum.compute_weights(coefficients), len(eigenvalues)
        if self.is_full_rank:
            max_rank = min(spectrum.sample_count - 1, len(spectrum.matrix))
            return compute_full_rank_weights(spectrum, Y, self.ridge), max_rank
        components = fit_pls(spectrum, Y, self.max_components, self.variant, self.orthonormalize, self.ridge)
        weights = multiply_matrices(components.weights, components.y_loadings, spectrum.n_jobs)
        return weights, len(components.y_loadings)

    def _select_eigenvalues(self, spectrum: Spectrum) -> Array:
        cutoff = spectrum.eigenvalue_cutoff if self.max_components is None else 0
        selected: Array = spectrum.eigenvalues[spectrum.eigenvalues > cutoff]
        return selected[: self.max_components]

    def _solve_lda(self, spectrum: Spectrum, Y: Array, class_sizes: Array) -> tuple[Array, int]:
        """Maximize the between-class variance, subject to unit regularized within-class variance."""
        n_jobs = spectrum.n_jobs
        eigenvalues = spectrum.positive_eigenvalues
        singular_values = np.sqrt(eigenvalues)
        shift = LDA_RIDGE * spectrum.regularization_factor * spectrum.mean_eigenvalue
        whitening = (eigenvalues + shift) ** -0.5

        # B B' is the between-class scatter after the total scatter is whitened. B'B has the same nonzero
        # eigenvalues, and only one row per class.
        B = spectrum.rotate_to_eigenbasis(Y)[: len(eigenvalues)] * (whitening * singular_values)[:, None]
        B /= np.sqrt(class_sizes)
        variance_ratios, eigenvectors = compute_eigenpairs(multiply_matrices(B.T, B, n_jobs), n_jobs)
        rank = int(np.sum(variance_ratios > MIN_VARIANCE_RATIO))
        component_count = max(min(rank, self.max_components or len(class_sizes)), 1)

        between_variances = np.clip(
            variance_ratios[:component_count], MIN_VARIANCE_RATIO, 1 - MIN_VARIANCE_RATIO
        )
        within_variances = 1 - between_variances
        norms = np.sqrt(between_variances * within_variances)
        coefficients = multiply_matrices(B, eigenvectors[:, :component_count] / norms, n_jobs)
        coefficients *= (whitening / singular_values)[:, None]
        return spectrum.compute_weights(coefficients), component_count


def encode_class_indicators(class_indices: Array) -> Array:
    """Equation 15, centered: a one-hot row for each sample, minus the class frequencies."""
    sample_count = len(class_indices)
    class_frequencies = np.bincount(class_indices) / sample_count
    Y = np.tile(-class_frequencies, (sample_count, 1))
    Y[np.arange(sample_count), class_indices] += 1
    return Y
