"""The eight methods of the two papers as scikit-learn classifiers of any feature matrix.

Each fits a projection, takes each class's mean embedding as its template, and predicts the nearest template.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from gaborpls._utils.arrays import Array
from gaborpls._utils.threads import serial_blas
from gaborpls._utils.validation import check_choice
from gaborpls.errors import InputError
from gaborpls.estimators.base import DocstringTemplate, SubspaceEstimator
from gaborpls.matching.gallery import Gallery
from gaborpls.matching.metrics import METRICS, resolve_metric
from gaborpls.subspace.spectrum import create_spectrum

_fill_docstring = DocstringTemplate(
    n_components="""\
n_components : int or "auto", default="auto"
    Maximum number of components. "auto" stops before small eigenvalues amplify noise.""",
    n_discriminants="""\
n_components : int or "auto", default="auto"
    Maximum number of discriminants. "auto" keeps all of them, at most ``n_classes - 1``.""",
    metric="""\
metric : {"cosine", "l1", "l2", "whitened_cosine"}, default="cosine"
    Distance between an embedding and a class's template, as defined in `Gallery`. With two classes or
    one component, "l2" replaces the cosine metrics.""",
    classifier_attributes="""\
classes_ : ndarray of shape (n_classes,)
    Class labels in sorted order.
n_components_ : int
    Number of components in the fitted projection.
gallery_ : Gallery
    One template per class, labeled with its index in `classes_`.""",
)


class _Classifier(ClassifierMixin, SubspaceEstimator):  # type: ignore[misc]
    def __init__(
        self, n_components: int | str = "auto", *, metric: str = "cosine", n_jobs: int | None = None
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.n_jobs = n_jobs

    @_fill_docstring
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the projection and compute each class's template.

        Parameters
        ----------
        $training_samples
        y : array-like of shape (n_samples,)
            Class labels, with at least two distinct values.

        Returns
        -------
        object
            This estimator, fitted.
        """
        kernel = self._build_kernel()
        solver = self._build_solver()
        check_choice("metric", self.metric, METRICS)
        samples, labels = self._validate_training_data(X, y, is_regression=False)
        classes, class_indices = np.unique(labels, return_inverse=True)
        # Repeating the labels avoids scikit-learn's warning about one sample per class, which is valid here.
        check_classification_targets(classes.repeat(2))
        if len(classes) < 2:
            raise InputError(f"y must contain at least two classes; got one class, {classes.tolist()[0]!r}")
        with serial_blas:
            spectrum = create_spectrum(samples, kernel, self.n_jobs)
            weights, self.n_components_ = solver(spectrum, class_indices)
            self._projection = spectrum.create_projection(weights)
            templates = spectrum.compute_class_means(weights, class_indices).astype(samples.dtype)
        self.classes_ = classes
        self._n_features_out = weights.shape[1]
        # Two centered templates are collinear, whatever the number of components.
        is_one_dimensional = self.n_components_ == 1 or len(classes) == 2
        metric = resolve_metric(self.metric, is_one_dimensional)
        self.gallery_ = Gallery(metric, n_jobs=self.n_jobs).add(templates, np.arange(len(classes)))
        return self

    @_fill_docstring
    def transform(self, X: ArrayLike) -> Array:
        """Compute the embeddings that are compared with the templates.

        Parameters
        ----------
        $new_samples

        Returns
        -------
        ndarray of shape (n_samples, n_components_) or (n_samples, n_classes)
            Component scores for PCA, kernel PCA, LDA and GDA. For the PCR and PLS classifiers, the
            predicted class indicators minus their training mean.
        """
        return self._compute_embeddings(X)

    def _compute_embeddings(self, X: ArrayLike) -> Array:
        """Like `transform`, but `set_output` never converts the result to a data frame."""
        samples = self._validate_new_samples(X)
        return self._projection(samples, self.n_jobs)

    @_fill_docstring
    def predict(self, X: ArrayLike) -> Array:
        """Predict the class of the nearest template.

        Parameters
        ----------
        $new_samples

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        embeddings = self._compute_embeddings(X)
        neighbor_indices, _ = self.gallery_.search_indices(embeddings, 1)
        return np.asarray(self.classes_[neighbor_indices[:, 0]])

    @_fill_docstring
    def decision_function(self, X: ArrayLike) -> Array:
        """Compute a score for each class, which is higher for a nearer template.

        Parameters
        ----------
        $new_samples

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            The negated distance to each template, in the order of `classes_`. With two classes, the
            difference of the distances, which is positive for ``classes_[1]``.
        """
        embeddings = self._compute_embeddings(X)
        distances = self.gallery_.distances(embeddings)
        return -distances if len(self.classes_) > 2 else np.asarray(distances[:, 0] - distances[:, 1])


class _KernelClassifier(_Classifier):
    def __init__(
        self,
        n_components: int | str = "auto",
        kernel: str = "fppm",
        *,
        power: float = 0.9,
        degree: int = 2,
        sigma: float | None = None,
        metric: str = "cosine",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(n_components, metric=metric, n_jobs=n_jobs)
        self.kernel = kernel
        self.power = power
        self.degree = degree
        self.sigma = sigma


@_fill_docstring
class PCAClassifier(_Classifier):
    """Nearest-template classifier on the leading principal components (Eigenfaces).

    Parameters
    ----------
    $n_components
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes

    Examples
    --------
    >>> from gaborpls import PCAClassifier
    >>> X = [[0.0, 0.0], [1.0, 0.0], [5.0, 5.0], [6.0, 5.0]]
    >>> PCAClassifier(n_components=1).fit(X, ["a", "a", "b", "b"]).predict([[4.0, 6.0]]).tolist()
    ['b']
    """

    _family = "pca"


@_fill_docstring
class KernelPCAClassifier(_KernelClassifier):
    """Nearest-template classifier on the leading kernel principal components.

    Only the kernel's positive eigenvalues are used.

    Parameters
    ----------
    $n_components
    $kernel
    $kernel_parameters
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    _family = "pca"


@_fill_docstring
class PCRClassifier(_Classifier):
    """Classifier that regresses the class indicators on the leading principal components.

    Parameters
    ----------
    $n_components
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    _family = "pcr"


@_fill_docstring
class KernelPCRClassifier(_KernelClassifier):
    """Classifier that regresses the class indicators on the leading kernel principal components.

    Parameters
    ----------
    $n_components
    $kernel
    $kernel_parameters
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    _family = "pcr"


@_fill_docstring
class LDAClassifier(_Classifier):
    """Nearest-template classifier on linear discriminants (Fisherfaces).

    At least one class must have two samples. The within-class scatter is regularized with a ridge unless
    there are at least twice as many samples as features.

    Parameters
    ----------
    $n_discriminants
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    _family = "lda"


@_fill_docstring
class GDAClassifier(_KernelClassifier):
    """Nearest-template classifier by generalized discriminant analysis.

    This is LDA in the feature space of the kernel's positive eigenvalues. At least one class must have
    two samples.

    Parameters
    ----------
    $n_discriminants
    $kernel
    $kernel_parameters
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    _family = "lda"


@_fill_docstring
class PLSClassifier(_Classifier):
    """Classifier that regresses the class indicators by ordinary partial least squares.

    Parameters
    ----------
    $n_components
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes
    """

    variant = "rkhs"


@_fill_docstring
class KernelPLSClassifier(_KernelClassifier):
    """Classifier that regresses the class indicators by kernel partial least squares (the papers' KPLSD).

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Maximum number of components. "auto" stops before small eigenvalues amplify noise or, if `ridge`
        is positive, uses all components.
    $kernel
    $pls_parameters
    $kernel_parameters
    $ridge
    $metric
    $n_jobs

    Attributes
    ----------
    $classifier_attributes
    $input_attributes

    Examples
    --------
    >>> from gaborpls import KernelPLSClassifier
    >>> X = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    >>> model = KernelPLSClassifier().fit(X, ["a", "b", "c"])
    >>> model.predict([[0.1, 0.9, 0.2]]).tolist()
    ['b']
    >>> model.decision_function([[0.1, 0.9, 0.2]]).shape
    (1, 3)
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
        metric: str = "cosine",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_components, kernel, power=power, degree=degree, sigma=sigma, metric=metric, n_jobs=n_jobs
        )
        self.variant = variant
        self.orthonormalize = orthonormalize
        self.ridge = ridge
