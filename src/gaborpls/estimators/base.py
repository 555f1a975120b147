"""The input validation, parameter defaults and docstring fragments that the subspace estimators share."""

from string import Template
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gaborpls._utils.arrays import Array, compute_squared_norms
from gaborpls._utils.validation import check_choice
from gaborpls.subspace.kernels import KERNELS, Kernel
from gaborpls.subspace.solvers import Solver

_FLOAT_DTYPES = [np.float64, np.float32]
# `_validate_finite` replaces scikit-learn's check, because its message names the row.
_CHECK_ARRAY_OPTIONS = {"dtype": _FLOAT_DTYPES, "ensure_all_finite": False}

_SHARED_FRAGMENTS = {
    "kernel": """\
kernel : {"linear", "poly", "rbf", "fppm", "precomputed"}, default="fppm"
    The kernel function, as defined in `gram`. With "precomputed", X holds the kernel values between
    its samples and the training samples.""",
    "kernel_parameters": """\
power : float, default=0.9
    Exponent of the "fppm" kernel, from 0.001 to 1.
degree : int, default=2
    Exponent of the "poly" kernel, from 1 to 100.
sigma : float, default=None
    Bandwidth of the "rbf" kernel. None uses the square root of the training samples' total variance.""",
    "pls_parameters": """\
variant : {"direct", "rkhs"}, default="direct"
    "direct" applies PLS to the centered kernel as a data matrix, as in the paper. "rkhs" applies it in
    the kernel's feature space, and with the linear kernel is ordinary PLS.
orthonormalize : bool, default=False
    Whether to orthonormalize the deflated responses after each component (step 6 of the paper).""",
    "ridge": """\
ridge : float, default=0.0
    If positive, discard the kernel's negative eigenvalues and add this fraction of the mean eigenvalue
    to the others, which keeps the fit stable at any number of components.""",
    "n_jobs": """\
n_jobs : int, default=None
    Number of threads. None uses ``OMP_NUM_THREADS``, or every core if that is unset.""",
    "input_attributes": """\
n_features_in_ : int
    Number of columns of X in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    Column names of X in `fit`. Defined only if they are all strings.""",
    "training_samples": """\
X : array-like of shape (n_samples, n_features)
    Training samples. If the kernel is "precomputed", their Gram matrix, of shape (n_samples, n_samples).""",
    "new_samples": """\
X : array-like of shape (n_samples, n_features)
    Samples. If the kernel is "precomputed", their kernel values against the training samples, of shape
    (n_samples, n_training_samples).""",
}


class DocstringTemplate:
    """A decorator that replaces each `$name` in a docstring with a shared fragment, or one of `fragments`."""

    def __init__(self, **fragments: str) -> None:
        self._fragments = _SHARED_FRAGMENTS | fragments

    def __call__[T](self, documented: T) -> T:
        if documented.__doc__:  # None under python -OO
            documented.__doc__ = Template(documented.__doc__).substitute(self._fragments)
        return documented


class SubspaceEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Base class of the subspace estimators. A subclass's parameters override these defaults."""

    n_components: int | str = "auto"
    variant = "direct"
    orthonormalize = False
    ridge = 0.0
    kernel = "linear"
    power = 0.9
    degree = 2
    sigma: float | None = None
    n_jobs: int | None = None
    _family = "pls"

    def _build_kernel(self) -> Kernel | None:
        """Return the kernel function, or None if it is precomputed."""
        check_choice("kernel", self.kernel, (*KERNELS, "precomputed"))
        if self.kernel == "precomputed":
            return None
        return Kernel(self.kernel, self.power, self.degree, self.sigma)

    def _build_solver(self) -> Solver:
        return Solver(self._family, self.n_components, self.variant, self.orthonormalize, self.ridge)

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike, is_regression: bool) -> tuple[Array, Array]:
        if y is not None:
            self._check_finite_targets(np.asarray(y), is_regression)
        needs_no_conversion = (
            is_regression
            and _is_float_array(X)
            and _is_float_array(y, ndims=(1, 2))
            and np.shape(X)[0] == np.shape(y)[0] > 1
        )
        samples, targets = validate_data(
            self,
            X,
            y,
            skip_check_array=needs_no_conversion,
            ensure_min_samples=2,
            multi_output=is_regression,
            y_numeric=is_regression,
            **_CHECK_ARRAY_OPTIONS,
        )
        return self._validate_finite(samples), targets

    def _check_finite_targets(self, targets: Array, is_regression: bool) -> None:
        numeric_kinds = "fO" if is_regression else "f"  # a classifier's object array holds labels
        if targets.dtype.kind in numeric_kinds and targets.size and targets.ndim:
            matrix = targets.reshape(len(targets), -1).astype(np.float64, copy=False)
            self._validate_finite(matrix, "y")

    def _validate_new_samples(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        is_float_array = _is_float_array(X)
        if self.kernel == "precomputed":  # scikit-learn expects NaN to be reported before a wrong shape
            self._validate_finite(np.asarray(X) if is_float_array else check_array(X, **_CHECK_ARRAY_OPTIONS))
        samples = validate_data(self, X, reset=False, skip_check_array=is_float_array, **_CHECK_ARRAY_OPTIONS)
        return self._validate_finite(samples)

    def _validate_finite(self, matrix: Array, name: str = "X") -> Array:
        """Return `matrix` C-contiguous and aligned. Raise InputError if a row is not finite."""
        matrix = np.require(matrix, requirements=["C", "A"])
        compute_squared_norms(matrix, name, self.n_jobs)
        return matrix

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_float_array(values: object, ndims: tuple[int, ...] = (2,)) -> bool:
    """Whether `values` is a nonempty float ndarray, for which the slow `check_array` can be skipped."""
    return (
        type(values) is np.ndarray
        and values.ndim in ndims
        and values.size > 0
        and values.dtype in _FLOAT_DTYPES
    )
