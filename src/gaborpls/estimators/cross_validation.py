"""Kernel PLS regression with a cross-validated number of components."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import check_cv

from gaborpls._utils.arrays import Array
from gaborpls._utils.validation import check_count
from gaborpls.estimators.regression import KernelPLS, fill_docstring, find_best_component_count
from gaborpls.subspace.spectrum import Spectrum


@fill_docstring
class KernelPLSCV(KernelPLS):
    """Kernel PLS regression with the number of components that minimizes the cross-validated squared error.

    The Gram matrix is computed once, and one fit per fold evaluates every count. The column scales and
    the default `sigma` are therefore estimated from all samples, including each test fold.

    Parameters
    ----------
    max_components : int, default=20
        Largest number of components to evaluate.
    $kernel
    $pls_parameters
    cv : int, cross-validation splitter or iterable, default=5
        Number of folds, a scikit-learn splitter, or (train, test) pairs of indices or boolean masks.
    $kernel_parameters
    $ridge
    $scale
    $n_jobs

    Attributes
    ----------
    n_components_ : int
        Number of components in the final fit, which uses all samples.
    mse_path_ : ndarray of shape (min(max_components, n_samples), n_folds)
        Mean squared test error of each count, from 1, in each fold. It is in standardized units if `scale`.
    $pls_attributes
    $input_attributes

    See Also
    --------
    KernelPLS : The same regression with a given number of components.

    Examples
    --------
    >>> import numpy as np
    >>> from gaborpls import KernelPLSCV
    >>> X = np.random.default_rng(0).standard_normal((60, 3))
    >>> model = KernelPLSCV(max_components=3, kernel="linear", cv=4).fit(X, X @ [1.0, -2.0, 3.0])
    >>> model.n_components_, model.mse_path_.shape
    (3, (3, 4))
    >>> model.coef_.round(6).tolist()
    [[1.0, -2.0, 3.0]]
    """

    def __init__(
        self,
        max_components: int = 20,
        kernel: str = "fppm",
        variant: str = "direct",
        orthonormalize: bool = False,
        *,
        cv: Any = 5,
        power: float = 0.9,
        degree: int = 2,
        sigma: float | None = None,
        ridge: float = 0.0,
        scale: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.max_components = max_components
        self.kernel = kernel
        self.variant = variant
        self.orthonormalize = orthonormalize
        self.cv = cv
        self.power = power
        self.degree = degree
        self.sigma = sigma
        self.ridge = ridge
        self.scale = scale
        self.n_jobs = n_jobs

    @fill_docstring
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select the number of components, and then fit all samples.

        Parameters
        ----------
        $training_samples
        $responses
        groups : array-like of shape (n_samples,), default=None
            Group labels, which are passed to the splitter `cv`.

        Returns
        -------
        KernelPLSCV
            This estimator, fitted.
        """
        check_count("max_components", self.max_components)
        return self._fit(X, y, groups)

    def _select_component_count(
        self, spectrum: Spectrum, Y: Array, targets: Array, groups: ArrayLike | None
    ) -> int:
        indices = np.arange(len(Y))  # indexing this converts a boolean mask to indices
        folds = check_cv(self.cv).split(Y, targets, groups)
        splits = ((indices[train], indices[test]) for train, test in folds)
        self.mse_path_ = self._compute_mse_path(spectrum, Y, splits, min(self.max_components, len(Y)))
        return find_best_component_count(self.mse_path_)
