"""Kernel PLS regression as a scikit-learn estimator."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from gaborpls._utils.arrays import Array
from gaborpls._utils.lapack import run_decomposition
from gaborpls._utils.linalg import multiply_matrices
from gaborpls._utils.threads import serial_blas
from gaborpls.errors import InputError
from gaborpls.estimators.base import DocstringTemplate, SubspaceEstimator
from gaborpls.subspace.pls import Components, fit_pls
from gaborpls.subspace.spectrum import Spectrum, create_spectrum

AUTO_FOLD_COUNT = 5  # cross-validation folds for n_components="auto"

fill_docstring = DocstringTemplate(
    scale="""\
scale : bool, default=False
    Whether to divide the columns of X and y by their standard deviations. Predictions, loadings and
    coefficients keep the original units.""",
    responses="""\
y : array-like of shape (n_samples,) or (n_samples, n_targets)
    Responses.""",
    pls_attributes="""\
x_scores_ : ndarray of shape (n_samples, n_components_)
    Scores of the training samples. The columns are orthonormal.
y_scores_ : ndarray of shape (n_samples, n_components_)
    Scores of the training responses.
x_loadings_ : ndarray of shape (n_features, n_components_) or (n_samples, n_components_)
    Loadings of the columns of X for the linear kernel, and of the centered kernel's columns otherwise.
y_loadings_ : ndarray of shape (n_targets, n_components_)
    Loadings of the responses.
x_variance_ratio_ : ndarray of shape (n_components_,)
    Fraction of the variance of X, or of the centered kernel, that each component explains.
y_variance_ratio_ : ndarray of shape (n_components_,)
    Fraction of the variance of y that each component explains.
coef_ : ndarray of shape (n_targets, n_features)
    Regression coefficients. Linear kernel only.
intercept_ : ndarray of shape (n_targets,)
    Regression intercepts. Linear kernel only.
vip_ : ndarray of shape (n_features,)
    Variable importance in projection. Linear kernel only.""",
)


@fill_docstring
class KernelPLS(MultiOutputMixin, RegressorMixin, SubspaceEstimator):  # type: ignore[misc]
    """Kernel partial least squares regression of one or more responses.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Maximum number of components. "auto" selects it by 5-fold cross-validation. If y holds class
        indicators or has fewer than 5 samples, "auto" stops before small eigenvalues amplify noise.
    $kernel
    $pls_parameters
    $kernel_parameters
    $ridge
    $scale
    $n_jobs

    Attributes
    ----------
    n_components_ : int
        Number of components extracted, which is below `n_components` if the rank is exhausted.
    $pls_attributes
    $input_attributes

    See Also
    --------
    KernelPLSCV : Selects the number of components with a given cross-validation splitter.

    Examples
    --------
    >>> import numpy as np
    >>> from gaborpls import KernelPLS
    >>> X = np.linspace(0, 3, 50)[:, None]
    >>> model = KernelPLS(n_components=5, kernel="rbf").fit(X, np.sin(X[:, 0]))
    >>> model.predict([[0.5], [2.0]]).round(1).tolist()
    [0.5, 0.9]
    >>> model.transform(X).shape
    (50, 5)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        kernel: str = "fppm",
        variant: str = "direct",
        orthonormalize: bool = False,
        *,
        power: float = 0.9,
        degree: int = 2,
        sigma: float | None = None,
        ridge: float = 0.0,
        scale: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.variant = variant
        self.orthonormalize = orthonormalize
        self.power = power
        self.degree = degree
        self.sigma = sigma
        self.ridge = ridge
        self.scale = scale
        self.n_jobs = n_jobs

    @fill_docstring
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Extract the components.

        Parameters
        ----------
        $training_samples
        $responses

        Returns
        -------
        KernelPLS
            This estimator, fitted.
        """
        return self._fit(X, y, groups=None)

    def _fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None) -> Self:
        kernel = self._build_kernel()
        solver = self._build_solver()
        if self.scale and kernel is None:
            raise InputError(
                "X cannot be scaled when kernel='precomputed'; "
                "set scale=False and scale the samples before computing the kernel"
            )
        samples, targets = self._validate_training_data(X, y, is_regression=True)
        Y: Array = targets.reshape(len(samples), -1).astype(np.float64)
        self._x_scale = _compute_column_scales(samples) if self.scale else None
        self._y_scale = _compute_column_scales(Y) if self.scale else np.ones(Y.shape[1])
        # This form is exact for a constant column, whose rounding error would otherwise be fitted.
        self._y_mean = Y[0] + (Y - Y[0]).mean(axis=0)
        self._y_shape = targets.shape[1:]
        samples = self._scale_columns(samples)
        Y = (Y - self._y_mean) / self._y_scale
        with serial_blas:
            spectrum = create_spectrum(samples, kernel, self.n_jobs)
            max_count = solver.max_components or self._select_component_count(spectrum, Y, targets, groups)
            components = self._fit_components(spectrum, Y, max_count)
            self._projection = spectrum.create_projection(components.weights)
            self.n_components_ = len(components.y_loadings)
            self._n_features_out = self.n_components_
            self.x_scores_ = spectrum.project_training_samples(components.weights)
            self._set_y_attributes(Y, components.y_loadings)
            self._set_x_attributes(spectrum, samples)
        return self

    def _fit_components(self, spectrum: Spectrum, Y: Array, max_count: int | None) -> Components:
        return fit_pls(spectrum, Y, max_count, self.variant, self.orthonormalize, self.ridge)

    def _select_component_count(
        self, spectrum: Spectrum, Y: Array, targets: Array, groups: ArrayLike | None
    ) -> int | None:
        """Cross-validate the count, or return None to select it from the spectrum."""
        sample_count, response_count = Y.shape
        # Class indicators are excluded, because a class with one sample cannot be cross-validated.
        is_one_hot = targets.ndim == 2 and np.isin(targets, (0, 1)).all() and (targets.sum(1) == 1).all()
        if is_one_hot or sample_count < AUTO_FOLD_COUNT:
            return None
        fold_indices = np.random.default_rng(0).permutation(sample_count) % AUTO_FOLD_COUNT
        test_masks = (fold_indices == fold_index for fold_index in range(AUTO_FOLD_COUNT))
        splits = ((np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks)
        max_count = min(40 + 2 * response_count, sample_count)
        return find_best_component_count(self._compute_mse_path(spectrum, Y, splits, max_count))

    def _compute_mse_path(
        self, spectrum: Spectrum, Y: Array, splits: Iterable[tuple[Array, Array]], max_count: int
    ) -> Array:
        """Return the test error of each count and fold, of shape (max_count, n_folds), with one fit per fold."""
        fold_errors = []
        for train_indices, test_indices in splits:
            train_spectrum, test_inputs = spectrum.split(train_indices, test_indices)
            centered = Y - Y[train_indices].mean(axis=0)
            components = self._fit_components(train_spectrum, centered[train_indices], max_count)
            test_scores = train_spectrum.create_projection(components.weights)(test_inputs, self.n_jobs)
            residuals = centered[test_indices]
            squared_errors = np.full(max_count, np.sum(residuals**2))
            for index, loadings in enumerate(components.y_loadings):
                residuals -= np.outer(test_scores[:, index], loadings)
                squared_errors[index:] = np.vdot(residuals, residuals)  # also fills counts beyond the rank
            fold_errors.append(squared_errors / residuals.size)
        return np.array(fold_errors).T

    def _set_y_attributes(self, Y: Array, C: Array) -> None:
        """Set the responses' attributes from the standardized Y and its loadings C, one row per component."""
        self.y_loadings_ = C.T * self._y_scale[:, None]
        explained = np.sum(C**2, axis=1)
        self.y_variance_ratio_ = explained / (np.vdot(Y, Y) or 1)
        # Each score is u = Y q, for Y deflated by the preceding components.
        Q = C.T / np.sqrt(np.where(explained > 0, explained, 1))
        preceding_loadings = np.triu(multiply_matrices(C, Q, self.n_jobs), 1)
        deflation = multiply_matrices(self.x_scores_, preceding_loadings, self.n_jobs)
        self.y_scores_ = multiply_matrices(Y, Q, self.n_jobs) - deflation

    def _set_x_attributes(self, spectrum: Spectrum, samples: Array) -> None:
        T = self.x_scores_
        is_linear = self.kernel == "linear"
        # The scores sum to zero, so the samples need no centering.
        variables = samples.T.astype(np.float64, copy=False) if is_linear else spectrum.matrix
        P = multiply_matrices(variables, T, self.n_jobs)
        if is_linear or self.variant == "rkhs":
            explained = np.sum(P * (P if is_linear else T), axis=0)
            total = np.trace(spectrum.matrix)
        else:
            explained = np.sum(P**2, axis=0)
            total = np.vdot(spectrum.matrix, spectrum.matrix)
        self.x_loadings_ = P * self._x_scale[:, None] if is_linear and self._x_scale is not None else P
        self.x_variance_ratio_ = explained / (total or 1)

    def _scale_columns(self, matrix: Array) -> Array:
        return matrix if self._x_scale is None else matrix / self._x_scale.astype(matrix.dtype)

    @fill_docstring
    def transform(self, X: ArrayLike) -> Array:
        """Project samples onto the components.

        Parameters
        ----------
        $new_samples

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores.
        """
        samples = self._scale_columns(self._validate_new_samples(X))
        return self._projection(samples, self.n_jobs)

    @fill_docstring
    def predict(self, X: ArrayLike) -> Array:
        """Predict the responses.

        Parameters
        ----------
        $new_samples

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictions, with the number of dimensions and the units of y in `fit`.
        """
        samples = self._scale_columns(self._validate_new_samples(X))
        weights = self._projection.weights
        # With many samples or components, multiplying the weights by the loadings first is cheaper.
        if len(samples) > len(weights) or self.n_components_ > 4 * len(self._y_mean):
            coefficients = multiply_matrices(weights, self.y_loadings_.T.astype(weights.dtype), self.n_jobs)
            centered = replace(self._projection, weights=coefficients)(samples, self.n_jobs)
        else:
            scores = self._projection(samples, self.n_jobs)
            centered = multiply_matrices(scores.astype(np.float64), self.y_loadings_.T, self.n_jobs)
        return np.reshape(centered + self._y_mean, (-1, *self._y_shape))

    @fill_docstring
    def staged_predict(self, X: ArrayLike) -> Iterator[Array]:
        """Predict the responses with each number of components.

        Parameters
        ----------
        $new_samples

        Yields
        ------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictions from the first 1, 2, ..., `n_components_` components.
        """
        samples = self._scale_columns(self._validate_new_samples(X))
        scores = self._projection(samples, self.n_jobs)
        predictions = self._y_mean
        for index in range(self.n_components_):
            predictions = predictions + np.outer(scores[:, index], self.y_loadings_[:, index])
            yield predictions.reshape(-1, *self._y_shape).copy()

    @property
    def _rotations(self) -> Array:
        if self.kernel != "linear":
            raise AttributeError(f"coef_, intercept_ and vip_ require kernel='linear'; got {self.kernel!r}")
        return self._projection.weights.astype(np.float64)

    @property
    def coef_(self) -> Array:
        """The regression coefficients, for the linear kernel only.

        Returns
        -------
        ndarray of shape (n_targets, n_features)
            Coefficients for which the predictions are ``X @ coef_.T + intercept_``.
        """
        return self._scale_columns(self.y_loadings_ @ self._rotations.T)

    @property
    def intercept_(self) -> Array:
        """The regression intercepts, for the linear kernel only.

        Returns
        -------
        ndarray of shape (n_targets,)
            The predictions for a sample of zeros.
        """
        projected_mean = self._projection.mean @ self._rotations
        return np.asarray(self._y_mean - self.y_loadings_ @ projected_mean)

    @property
    def vip_(self) -> Array:
        """The variable importance in projection, for the linear kernel only.

        Returns
        -------
        ndarray of shape (n_features,)
            Importance of each feature. The mean of the squares is 1 if any variance is explained.
        """
        # The rotations are the orthonormal weights times a triangular matrix.
        weights = run_decomposition(np.linalg.qr, self._rotations, self.n_jobs).Q
        variance_ratios = self.y_variance_ratio_
        contributions = len(weights) * weights**2 @ variance_ratios
        return np.asarray(np.sqrt(contributions / (variance_ratios.sum() or 1)))


def find_best_component_count(mse_path: Array) -> int:
    """Return the count with the lowest mean error, given errors of shape (n_counts, n_folds)."""
    return int(mse_path.mean(axis=1).argmin()) + 1


def _compute_column_scales(matrix: Array) -> Array:
    """Return each column's standard deviation, or 1 if the column is constant up to rounding error."""
    deviations = matrix.std(axis=0, ddof=1, dtype=np.float64)
    tolerances = np.finfo(matrix.dtype).eps * np.abs(matrix[0])
    return np.where(deviations > tolerances, deviations, 1)
