"""Maps from feature vectors to embeddings. Every fitted method reduces to a `Projection`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from gaborpls._utils.arrays import Array, compute_inverse_norms, compute_squared_norms
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.labels import compute_group_means
from gaborpls._utils.linalg import multiply_matrices
from gaborpls.subspace.kernels import Kernel


class Projector(Protocol):
    """A map from feature vectors to embeddings."""

    @property
    def width(self) -> int:
        """The dimension of the embeddings."""

    def __call__(self, X: Array, n_jobs: int | None = None) -> Array:
        """Return the embedding of each row of X, with shape (len(X), width)."""

    def project_group_means(self, X: Array, group_indices: Array, n_jobs: int | None = None) -> Array:
        """Return the mean embedding of each group of rows, with shape (n_groups, width)."""


@dataclass(frozen=True)
class Projection:
    """Equations 10 and 11 as (k(x, support) - mean) @ weights, or with no kernel (x - mean) @ weights.

    Equation 11 also centers each row. The columns of `weights` sum to zero, which is equivalent.
    """

    mean: Array
    weights: Array
    kernel: Kernel | None = None
    support: Array | None = None
    offset: float = 0.0  # added to every output

    @cached_property
    def _support_squared_norms(self) -> Array | None:
        return None if self.support is None else compute_squared_norms(self.support, "the training set")

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def __call__(self, X: Array, n_jobs: int | None = None) -> Array:
        """Project X in blocks, so that temporary memory is independent of its row count."""
        embeddings = np.empty((len(X), self.width), self.mean.dtype)
        for block in generate_row_slices(len(X), len(self.mean)):
            embeddings[block] = self._apply_weights(self.compute_kernel_rows(X[block], n_jobs), n_jobs)
        return embeddings

    def project_group_means(self, X: Array, group_indices: Array, n_jobs: int | None = None) -> Array:
        # The map from kernel rows is affine, so averaging first gives the same result with a smaller product.
        mean_kernel_rows = compute_group_means(self.compute_kernel_rows(X, n_jobs), group_indices)
        return self._apply_weights(mean_kernel_rows, n_jobs)

    def compute_kernel_rows(self, X: Array, n_jobs: int | None = None) -> Array:
        """Return k(X, support), or X if there is no kernel."""
        rows = np.ascontiguousarray(X)
        if self.kernel is None:
            return rows
        return self.kernel(rows, self.support, n_jobs, self._support_squared_norms)

    def _apply_weights(self, kernel_rows: Array, n_jobs: int | None) -> Array:
        centered = np.subtract(kernel_rows, self.mean, dtype=self.mean.dtype)
        embeddings = multiply_matrices(centered, self.weights, n_jobs)
        return embeddings + self.offset if self.offset else embeddings


@dataclass(frozen=True)
class L2Normalizer:
    """The `Projector` of a gallery with too few subjects to fit: it scales each row to unit norm."""

    width: int

    def __call__(self, X: Array, n_jobs: int | None = None) -> Array:
        embeddings = np.empty((len(X), self.width), np.float32)
        for block in generate_row_slices(len(X), self.width):
            embeddings[block] = _normalize_rows(X[block], n_jobs)
        return embeddings

    def project_group_means(self, X: Array, group_indices: Array, n_jobs: int | None = None) -> Array:
        return compute_group_means(_normalize_rows(X, n_jobs), group_indices)


def _normalize_rows(X: Array, n_jobs: int | None) -> Array:
    squared_norms = compute_squared_norms(np.ascontiguousarray(X), "X", n_jobs)
    return np.asarray(X * compute_inverse_norms(squared_norms)[:, None], np.float32)
