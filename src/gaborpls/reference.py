"""The papers' equations in plain NumPy and float64: the test oracle and the baseline of `gaborpls bench`.

Equation numbers refer to Štruc and Pavešić (2009). This module imports nothing from the rest of the package.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def standardise(x: Array) -> Array:
    """Standardize to zero mean and unit variance over the last two axes.

    Parameters
    ----------
    x : ndarray of shape (..., height, width)
        Images or filter magnitudes.

    Returns
    -------
    ndarray of shape (..., height, width)
        Standardized values. A constant image becomes zero.
    """
    centered = x - x.mean(axis=(-2, -1), keepdims=True)
    standard_deviation = centered.std(axis=(-2, -1), keepdims=True)
    divisor: Array = np.where(standard_deviation > 0, standard_deviation, 1)
    standardized: Array = centered / divisor
    return standardized


def gabor_filter(x: Array, y: Array, f: float, theta: float, gamma: float, eta: float) -> Array:
    """Evaluate one complex Gabor filter (equation 1).

    Parameters
    ----------
    x, y : ndarray
        Column and row offsets from the filter's center, in pixels. They must broadcast together.
    f : float
        Frequency in cycles per pixel.
    theta : float
        Orientation in radians.
    gamma, eta : float
        Width of the Gaussian envelope along the wave's direction and perpendicular to it.

    Returns
    -------
    ndarray
        Complex coefficients, in the broadcast shape of `x` and `y`.
    """
    x_t = x * np.cos(theta) + y * np.sin(theta)
    y_t = -x * np.sin(theta) + y * np.cos(theta)
    exponent = -(f**2) / gamma**2 * x_t**2 - f**2 / eta**2 * y_t**2 + 2j * np.pi * f * x_t
    return np.asarray(f**2 / (np.pi * gamma * eta) * np.exp(exponent))


def gabor_spectra(
    shape: tuple[int, ...],
    n_scales: int = 5,
    n_orientations: int = 8,
    f_max: float = 0.25,
    gamma: float = 2**0.5,
    eta: float = 2**0.5,
) -> Array:
    """Compute the Fourier transforms of the filter bank (equation 2).

    Parameters
    ----------
    shape : tuple of (int, int)
        Height and width of the images.
    n_scales : int, default=5
        Number of frequencies, which decrease from `f_max` by factors of sqrt(2).
    n_orientations : int, default=8
        Number of orientations, at intervals of pi / `n_orientations`.
    f_max : float, default=0.25
        Highest frequency in cycles per pixel.
    gamma, eta : float, default=sqrt(2)
        Width of the Gaussian envelope along the wave's direction and perpendicular to it.

    Returns
    -------
    ndarray of shape (n_scales * n_orientations, padded_height, padded_width)
        Complex spectra. Each axis is padded by four standard deviations of the widest envelope, or by its
        own length if that is less, and rounded up to a multiple of 16.
    """
    support_radius = round(4 * max(gamma, eta) / f_max * 2 ** ((n_scales - 2) / 2))
    padded_height, padded_width = (16 * math.ceil((size + min(support_radius, size)) / 16) for size in shape)
    y = np.fft.fftfreq(padded_height, 1 / padded_height)[:, None]
    x = np.fft.fftfreq(padded_width, 1 / padded_width)
    filters = [
        gabor_filter(x, y, f_max / np.sqrt(2) ** scale, orientation * np.pi / n_orientations, gamma, eta)
        for scale in range(n_scales)
        for orientation in range(n_orientations)
    ]
    return np.fft.fft2(np.array(filters))


def gabor_features(images: Array, strides: tuple[int, int] = (4, 8), spectra: Array | None = None) -> Array:
    """Compute downsampled, standardized Gabor magnitudes (equations 3 and 4).

    Parameters
    ----------
    images : ndarray of shape (n_images, height, width)
        Grayscale images.
    strides : tuple of (int, int), default=(4, 8)
        Sampling strides as (rows, columns).
    spectra : ndarray of shape (n_filters, padded_height, padded_width), default=None
        The result of `gabor_spectra`. None uses the paper's filter bank.

    Returns
    -------
    ndarray of shape (n_images, n_features)
        Features ordered by filter, row and column.

    Examples
    --------
    >>> import numpy as np
    >>> gabor_features(np.random.default_rng(0).random((2, 32, 32))).shape
    (2, 1280)
    """
    height, width = images.shape[1:]
    row_stride, column_stride = strides
    sampled_rows = slice(row_stride // 2, height, row_stride)
    sampled_columns = slice(column_stride // 2, width, column_stride)
    spectra = gabor_spectra((height, width)) if spectra is None else spectra
    features = []
    for image in images:
        image_spectrum = np.fft.fft2(image.astype(np.float64), spectra.shape[1:])
        responses = np.fft.ifft2(image_spectrum * spectra)
        magnitudes = np.abs(responses[:, sampled_rows, sampled_columns])
        features.append(standardise(magnitudes).ravel())
    return np.array(features)


def gram(
    X: Array,
    Z: Array | None = None,
    kernel: str = "fppm",
    power: float = 0.9,
    degree: int = 2,
    sigma: float = 1,
) -> Array:
    """Compute a Gram matrix (equations 6 and 12 to 14).

    Parameters
    ----------
    X : ndarray of shape (n_samples_X, n_features)
        Feature vectors.
    Z : ndarray of shape (n_samples_Z, n_features), default=None
        Feature vectors to compare with. None uses `X`.
    kernel : {"fppm", "poly", "rbf", "linear"}, default="fppm"
        Kernel function; "fppm" is the fractional power polynomial model.
    power : float, default=0.9
        Exponent of "fppm".
    degree : int, default=2
        Degree of "poly".
    sigma : float, default=1
        Width of "rbf".

    Returns
    -------
    ndarray of shape (n_samples_X, n_samples_Z)
        Kernel values.

    Examples
    --------
    >>> gram([[1.0, 0.0], [1.0, 1.0]], kernel="poly").tolist()
    [[1.0, 1.0], [1.0, 4.0]]
    """
    X = np.asarray(X, np.float64)
    Z = X if Z is None else np.asarray(Z, np.float64)
    dot_products = X @ Z.T
    if kernel == "rbf":
        squared_distances = (X**2).sum(axis=1)[:, None] + (Z**2).sum(axis=1) - 2 * dot_products
        return np.asarray(np.exp(-np.maximum(squared_distances, 0) / (2 * sigma**2)))
    if kernel == "fppm":
        return np.asarray(np.sign(dot_products) * np.abs(dot_products) ** power)
    return np.asarray(dot_products**degree if kernel == "poly" else dot_products)


def centre(K: Array, training: Array | None = None) -> Array:
    """Center a Gram matrix in feature space (equation 7 or, for probes, equation 11).

    Parameters
    ----------
    K : ndarray of shape (n_samples, n_training_samples)
        Kernel values against the training samples.
    training : ndarray of shape (n_training_samples, n_training_samples), default=None
        The uncentered training Gram matrix. None means that `K` is that matrix.

    Returns
    -------
    ndarray of shape (n_samples, n_training_samples)
        The centered matrix.
    """
    training = K if training is None else training
    column_centered = K - training.mean(axis=0)
    return np.asarray(column_centered - column_centered.mean(axis=1, keepdims=True))


def indicators(labels: Array) -> Array:
    """Encode labels as a class indicator matrix (equation 15).

    Parameters
    ----------
    labels : ndarray of shape (n_samples,)
        Class labels.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        One-hot rows, with columns in sorted label order.
    """
    return np.asarray(np.asarray(labels)[:, None] == np.unique(labels), np.float64)


def kernel_pls(Kc: Array, Y: Array, n_components: int, orthonormalize: bool = False) -> Array:
    """Fit direct kernel partial least squares (equation 9).

    An eigendecomposition replaces the iteration of steps 2 to 4.

    Parameters
    ----------
    Kc : ndarray of shape (n_samples, n_samples)
        Centered Gram matrix.
    Y : ndarray of shape (n_samples, n_targets)
        Targets.
    n_components : int
        Number of latent components.
    orthonormalize : bool, default=False
        Whether to orthonormalize the target residuals after each component (step 6).

    Returns
    -------
    ndarray of shape (n_samples, n_targets)
        The matrix A, for which ``Kc @ A`` predicts the centered targets.
    """
    Y = Y - Y.mean(axis=0)
    K_residual = Kc.copy()
    Y_residual = Y.copy()
    T = np.empty((len(Kc), n_components))
    U = np.empty((len(Kc), n_components))
    for component in range(n_components):
        C = K_residual.T @ Y_residual
        dominant_eigenvector = np.linalg.eigh(C.T @ C).eigenvectors[:, -1]
        u = Y_residual @ dominant_eigenvector
        t = K_residual @ (K_residual.T @ u)
        t /= np.linalg.norm(t)
        T[:, component] = t
        U[:, component] = u / np.linalg.norm(u)
        K_residual -= np.outer(t, t @ K_residual)  # step 5
        Y_residual -= np.outer(t, t @ Y_residual)
        if orthonormalize:  # step 6
            eigenvalues, eigenvectors = np.linalg.eigh(Y_residual.T @ Y_residual)
            is_nonzero = eigenvalues > 1e-12 * eigenvalues[-1]
            basis = eigenvectors[:, is_nonzero]
            inverse_square_root = basis / np.sqrt(eigenvalues[is_nonzero]) @ basis.T
            Y_residual = Y_residual @ inverse_square_root
    KU = Kc.T @ U
    return np.asarray(KU @ np.linalg.solve(T.T @ Kc @ KU, T.T @ Y))


def distances(vectors: Array, templates: Array, metric: str = "cosine") -> Array:
    """Compute the distance from every embedding to every template (equations 17 to 19).

    Parameters
    ----------
    vectors : ndarray of shape (n_probes, n_features)
        Probe embeddings.
    templates : ndarray of shape (n_templates, n_features)
        Subject templates.
    metric : {"cosine", "l1", "l2"}, default="cosine"
        "cosine" is one minus the cosine similarity, and "l2" is the squared Euclidean distance.

    Returns
    -------
    ndarray of shape (n_probes, n_templates)
        Pairwise distances.
    """
    if metric == "cosine":
        norm_products = np.outer(np.linalg.norm(vectors, axis=1), np.linalg.norm(templates, axis=1))
        return np.asarray(1 - vectors @ templates.T / norm_products)
    exponent = 1 if metric == "l1" else 2
    return np.array([(np.abs(templates - vector) ** exponent).sum(axis=1) for vector in vectors])


def identify(gallery: Array, labels: Array, probes: Array, n_components: int) -> tuple[Array, Array]:
    """Identify aligned face crops by the method of section 4.1.

    Parameters
    ----------
    gallery : ndarray of shape (n_images, height, width)
        Enrollment images.
    labels : ndarray of shape (n_images,)
        Subject label of each enrollment image.
    probes : ndarray of shape (n_probes, height, width)
        Images to identify.
    n_components : int
        Number of latent components.

    Returns
    -------
    labels : ndarray of shape (n_probes,)
        Label of each probe's nearest template.
    distances : ndarray of shape (n_probes, n_subjects)
        Cosine distances to all templates, with columns in sorted label order.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.random.default_rng(0).random((6, 32, 32))
    >>> labels = np.array(["a", "a", "b", "b", "c", "c"])
    >>> identify(images, labels, images[[4, 0]], n_components=2)[0].tolist()
    ['c', 'a']
    """
    spectra = gabor_spectra(gallery.shape[1:])
    gallery_features = gabor_features(standardise(gallery), spectra=spectra)
    probe_features = gabor_features(standardise(probes), spectra=spectra)
    K = gram(gallery_features)
    Y = indicators(labels)
    A = kernel_pls(centre(K), Y, n_components, orthonormalize=True)
    gallery_embeddings = centre(K) @ A  # equation 8
    templates = Y.T @ gallery_embeddings / Y.sum(axis=0)[:, None]  # equation 16
    probe_embeddings = centre(gram(probe_features, gallery_features), K) @ A
    distance_matrix = distances(probe_embeddings, templates)
    return np.unique(labels)[distance_matrix.argmin(axis=1)], distance_matrix
