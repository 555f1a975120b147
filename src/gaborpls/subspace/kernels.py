"""Kernel functions, Gram matrices and centering: equations 6, 7 and 11 to 14 of the first paper."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.arrays import Array, compute_inverse_norms, compute_squared_norms, find_maximum
from gaborpls._utils.linalg import compute_tiled_product
from gaborpls._utils.validation import check_choice, check_count, check_number, validate_matrix
from gaborpls.errors import InputError

KERNELS = ("linear", "poly", "rbf", "fppm")
SIGMA_SAMPLE_SIZE = 1000  # rows from which the default `sigma` is estimated
MEAN_SAMPLE_SIZE = 32  # rows from which the mean is estimated before a pass over all rows
# rbf subtracts the mean row if its squared norm exceeds this fraction of the rows' mean squared norm.
DOMINANT_MEAN_FRACTION = 0.9


def gram(
    X: ArrayLike,
    Z: ArrayLike | None = None,
    kernel: str = "fppm",
    *,
    power: float = 0.9,
    degree: int = 2,
    sigma: float = 1.0,
    n_jobs: int | None = None,
) -> Array:
    """Compute the kernel between each row of X and each row of Z.

    Parameters
    ----------
    X : array-like of shape (n_samples_X, n_features)
        Finite samples.
    Z : array-like of shape (n_samples_Z, n_features), default=None
        Finite samples. None uses X, and the result is exactly symmetric.
    kernel : {"linear", "poly", "rbf", "fppm"}, default="fppm"
        The kernel function of rows x and z:

        - "linear": ``x'z``
        - "poly": ``(x'z)^degree``
        - "rbf": ``exp(-|x - z|^2 / (2 sigma^2))``
        - "fppm", the fractional power polynomial: ``sign(x'z) |x'z|^power``
    power : float, default=0.9
        Exponent of "fppm", from 0.001 to 1.
    degree : int, default=2
        Exponent of "poly", from 1 to 100.
    sigma : float, default=1.0
        Bandwidth of "rbf".
    n_jobs : int, default=None
        Number of threads. None uses ``OMP_NUM_THREADS``, or every core if that is unset.

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Z)
        The Gram matrix: float32 if each input is float32 or int8, and float64 otherwise. The dot
        products of int8 inputs are accumulated exactly, except under "rbf".

    Raises
    ------
    InputError
        If a parameter is invalid, a value is not finite, or the result overflows its dtype or the memory.

    Examples
    --------
    >>> from gaborpls import gram
    >>> gram([[1, 0], [1, 2]], kernel="linear").tolist()
    [[1.0, 1.0], [1.0, 5.0]]
    >>> gram([[4.0], [-9.0]], [[1.0]], power=0.5).round(6).tolist()
    [[2.0], [-3.0]]
    """
    kernel_function = Kernel(kernel, power, degree, sigma)
    return kernel_function(validate_matrix(X, "X"), None if Z is None else validate_matrix(Z, "Z"), n_jobs)


@dataclass(frozen=True)
class Kernel:
    """A kernel function of rows that are first L2-normalized if `unit_rows`, or else multiplied by `gain`."""

    name: str = "fppm"
    power: float = 0.9
    degree: int = 2
    sigma: float | None = None
    gain: float = 1.0
    unit_rows: bool = False

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, KERNELS)
        check_number("power", self.power, 0.001, 1)
        check_count("degree", self.degree, 1, 100)
        check_number("gain", self.gain, 1e-300, 1e300)
        if self.sigma is not None:
            check_number("sigma", self.sigma, 1e-100, 1e100)

    @property
    def is_semidefinite(self) -> bool:
        """Whether every Gram matrix of this kernel is positive semidefinite."""
        return self.name != "fppm" or self.power == 1

    def fit_parameters(self, X: Array) -> Kernel:
        """Return this kernel with an unset rbf `sigma`, or the `gain` that keeps poly finite, fitted to X."""
        if self.name == "rbf" and self.sigma is None:
            sample = _subsample_rows(X, SIGMA_SAMPLE_SIZE).astype(np.float64)
            if self.unit_rows:
                sample *= compute_inverse_norms(compute_squared_norms(sample, "X"))[:, None]
            total_variance = sample.var(axis=0).sum()
            return replace(self, sigma=math.sqrt(total_variance) or 1.0)
        if self.name == "poly" and not self.unit_rows:
            max_norm = math.sqrt(compute_squared_norms(X, "X").max())
            return replace(self, gain=1 / (max_norm or 1))
        return self

    def __call__(
        self, X: Array, Z: Array | None, n_jobs: int | None = None, z_squared_norms: Array | None = None
    ) -> Array:
        """Compute the Gram matrix of validated matrices. `z_squared_norms` saves a pass over a reused Z."""
        symmetric = Z is None or Z is X
        X, Z = self._promote_dtypes(X, X if Z is None else Z)
        x_squared_norms = compute_squared_norms(X, "X", n_jobs)
        if z_squared_norms is None:
            z_squared_norms = x_squared_norms if symmetric else compute_squared_norms(Z, "Z", n_jobs)
        # Distances are computed as |x|^2 + |z|^2 - 2 x'z, which cancels far from the origin.
        if self.name == "rbf" and not self.unit_rows:
            mean = _find_dominant_mean(Z, z_squared_norms)
            if mean is not None:
                X = X - mean
                Z = X if symmetric else Z - mean
                x_squared_norms = compute_squared_norms(X, "X", n_jobs)
                z_squared_norms = compute_squared_norms(Z, "Z", n_jobs)
        max_x_norm = math.sqrt(find_maximum(x_squared_norms))
        max_z_norm = math.sqrt(find_maximum(z_squared_norms))
        self._check_overflow(X.dtype, max_x_norm * max_z_norm)

        scales = None
        squared_norms = (x_squared_norms, z_squared_norms)
        if self.unit_rows:
            scales = (compute_inverse_norms(x_squared_norms), compute_inverse_norms(z_squared_norms))
            squared_norms = (np.sign(x_squared_norms), np.sign(z_squared_norms))  # 1, or 0 for a zero row
        elif self.gain != 1:
            scales = (np.full(len(X), self.gain), np.full(len(Z), self.gain))
        return compute_tiled_product(
            X, Z, symmetric, n_jobs, self.name, self._native_parameter, scales, squared_norms
        )

    @property
    def _native_parameter(self) -> float:
        """The exponent or, for rbf, the coefficient of the squared distance."""
        if self.name == "rbf":
            return 0.5 / (self.sigma or 1) ** 2
        return self.degree if self.name == "poly" else self.power

    def _promote_dtypes(self, X: Array, Z: Array) -> tuple[Array, Array]:
        if X.shape[1] != Z.shape[1]:
            raise InputError(
                f"X and Z must have the same number of columns; got {X.shape[1]} and {Z.shape[1]}"
            )
        dtype = np.promote_types(X.dtype, Z.dtype)
        if self.name == "rbf" and not self.unit_rows:  # differences of rows would overflow int8
            dtype = np.promote_types(dtype, np.float32)
        converted = X.astype(dtype, copy=False)
        return converted, converted if Z is X else Z.astype(dtype, copy=False)

    def _check_overflow(self, dtype: np.dtype[np.generic], max_dot_product: float) -> None:
        if max_dot_product < 1e30 and self.name != "poly":
            return
        output_limits = np.finfo(np.promote_types(dtype, np.float32))
        log_magnitude = math.log(max_dot_product or 1)
        if self.name == "poly" and not self.unit_rows:
            log_kernel_value = (log_magnitude + 2 * math.log(self.gain)) * self.degree
            log_magnitude = max(log_magnitude, log_kernel_value)
        if log_magnitude > math.log(output_limits.max):
            raise InputError(
                f"The values of kernel={self.name!r} overflow {output_limits.dtype}; "
                "rescale the rows or use float64"
            )


def _subsample_rows(X: Array, max_count: int) -> Array:
    """Return a view of at most `max_count` evenly spaced rows."""
    return X[:: math.ceil(len(X) / max_count)]


def _find_dominant_mean(Z: Array, squared_norms: Array) -> Array | None:
    """Return the mean row if it accounts for most of the rows' norms, and otherwise None."""
    threshold = DOMINANT_MEAN_FRACTION * squared_norms.sum() / len(squared_norms)
    for rows in _subsample_rows(Z, MEAN_SAMPLE_SIZE), Z:  # the sample excludes most matrices cheaply
        mean: Array = rows.sum(axis=0) / len(rows)
        if np.square(mean, dtype=np.float64).sum() <= threshold:
            return None
    return mean


def centre(K: ArrayLike, training: ArrayLike | None = None) -> Array:
    """Center a Gram matrix on the training samples' mean in feature space.

    Parameters
    ----------
    K : array-like of shape (n_samples, n_training_samples)
        Kernel values between some samples and the training samples.
    training : array-like of shape (n_training_samples, n_training_samples), default=None
        The uncentered Gram matrix of the training samples, if K belongs to probes (equation 11).
        None means that K is that matrix (equation 7).

    Returns
    -------
    ndarray of shape (n_samples, n_training_samples)
        The centered matrix. It is float64, because centering cancels the leading digits.

    Examples
    --------
    >>> from gaborpls import centre, gram
    >>> X = [[1.0], [3.0]]
    >>> K = gram(X, kernel="linear")
    >>> centre(K).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    >>> centre(gram([[5.0]], X, "linear"), K).tolist()
    [[-3.0, 3.0]]
    """
    kernel_rows: Array = np.asarray(K)
    training_kernel: Array = kernel_rows if training is None else np.asarray(training)
    column_means: Array = training_kernel.mean(axis=0, dtype=np.float64)
    centered: Array = kernel_rows - column_means
    centered -= centered.mean(axis=1, keepdims=True)
    return centered
