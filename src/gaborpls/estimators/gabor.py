"""The Gabor bank as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin

from gaborpls._utils.arrays import Array, compute_squared_norms
from gaborpls._utils.memory import require_memory
from gaborpls._utils.validation import check_count
from gaborpls.errors import InputError
from gaborpls.features.gabor_config import MAX_SUPPORT_RADIUS, GaborConfig
from gaborpls.features.gabor_plan import get_plan

MAX_SQUARED_NORM = 1e66  # per image; above this, a float32 FFT can overflow
PEAK_BYTES_PER_COEFFICIENT = 64  # complex128, with temporary arrays


class GaborBank(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Gabor magnitude features of grayscale images.

    The defaults are those of Štruc and Pavešić (2009).

    Parameters
    ----------
    n_scales : int, default=5
        Number of frequencies, which decrease from `f_max` by factors of sqrt(2).
    n_orientations : int, default=8
        Number of orientations, at intervals of pi / `n_orientations`.
    f_max : float, default=0.25
        Highest frequency in cycles per pixel, at most 0.5.
    gamma : float, default=sqrt(2)
        Width of the Gaussian envelope along the wave's direction.
    eta : float, default=sqrt(2)
        Width of the Gaussian envelope perpendicular to the wave's direction.
    downsample : int or tuple of (int, int), default=32
        Sampling strides as (rows, columns), or the paper's factor rho: 32 means (4, 8).
    compression : float, default=1.0
        Exponent applied to the magnitudes; 0.5 takes their square root.
    pool : int or tuple of (int, int), default=1
        Stride of Gaussian pooling after sampling, for both axes or as (rows, columns). 1 disables pooling.
    inhibition : bool, default=False
        Whether to first divide each magnitude by the square root of all filters' combined magnitude at
        the same position.
    standardize : {"filter", "scale"}, default="filter"
        Standardize to zero mean and unit variance per filter, or per scale across its orientations.
    n_jobs : int, default=None
        Number of threads. None uses OMP_NUM_THREADS, or else all available CPUs.

    Examples
    --------
    >>> import numpy as np
    >>> images = np.random.default_rng(0).random((2, 128, 128))
    >>> GaborBank().transform(images).shape
    (2, 20480)
    """

    def __init__(
        self,
        n_scales: int = 5,
        n_orientations: int = 8,
        f_max: float = 0.25,
        gamma: float = 2**0.5,
        eta: float = 2**0.5,
        downsample: int | tuple[int, int] = 32,
        *,
        compression: float = 1.0,
        pool: int | tuple[int, int] = 1,
        inhibition: bool = False,
        standardize: str = "filter",
        n_jobs: int | None = None,
    ) -> None:
        self.n_scales = n_scales
        self.n_orientations = n_orientations
        self.f_max = f_max
        self.gamma = gamma
        self.eta = eta
        self.downsample = downsample
        self.compression = compression
        self.pool = pool
        self.inhibition = inhibition
        self.standardize = standardize
        self.n_jobs = n_jobs

    def _build_config(self) -> GaborConfig:
        return GaborConfig(
            n_scales=self.n_scales,
            n_orientations=self.n_orientations,
            f_max=self.f_max,
            gamma=self.gamma,
            eta=self.eta,
            downsample=self.downsample,
            compression=self.compression,
            pool=self.pool,
            inhibition=self.inhibition,
            standardize=self.standardize,
        )

    def fit(self, X: ArrayLike | None = None, y: object = None) -> Self:
        """Validate the parameters; the transformer is stateless.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width), default=None
            Ignored.
        y : object, default=None
            Ignored.

        Returns
        -------
        GaborBank
            This transformer.
        """
        self._build_config()
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Compute the Gabor magnitude features of images.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width)
            Grayscale images of one size.

        Returns
        -------
        ndarray of shape (n_images, n_features)
            Features as float32, ordered by scale, orientation, row and column.

        Examples
        --------
        >>> import numpy as np
        >>> images = np.random.default_rng(0).random((3, 32, 32))
        >>> GaborBank(n_scales=2, n_orientations=4, downsample=(8, 8)).transform(images).shape
        (3, 128)
        """
        images = self._validate_images(X)
        plan = get_plan(self._build_config(), images.shape[1:])
        return plan.compute_features(images, self.n_jobs)

    def filters(self, radius: int | None = None) -> Array:
        """Compute the complex filters in the spatial domain.

        Parameters
        ----------
        radius : int, default=None
            Pixels on each side of the center. None means four standard deviations of the widest envelope.

        Returns
        -------
        ndarray of shape (n_scales, n_orientations, 2 * radius + 1, 2 * radius + 1)
            Complex filter coefficients. The last two axes are y and x.

        Examples
        --------
        >>> GaborBank().filters(radius=10).shape
        (5, 8, 21, 21)
        """
        config = self._build_config()
        radius = config.support_radius if radius is None else radius
        check_count("radius", radius, 0, MAX_SUPPORT_RADIUS)
        coefficient_count = config.n_scales * config.n_orientations * (2 * radius) ** 2
        require_memory(
            PEAK_BYTES_PER_COEFFICIENT * coefficient_count,
            f"Computing filters with radius={radius}",
            "Use a smaller radius.",
        )
        return config.filters(radius)

    def responses(self, image: ArrayLike) -> Array:
        """Compute the complex filter responses at every pixel of one image.

        Parameters
        ----------
        image : array-like of shape (height, width)
            A grayscale image.

        Returns
        -------
        ndarray of shape (n_scales, n_orientations, height, width)
            Complex responses, without downsampling, pooling or normalization.

        Examples
        --------
        >>> import numpy as np
        >>> GaborBank().responses(np.eye(32)).shape
        (5, 8, 32, 32)
        """
        images = self._validate_images(np.asarray(image)[None])
        pixels = images[0].astype(np.float32)
        config = replace(self._build_config(), downsample=1, pool=1, inhibition=False)
        return get_plan(config, pixels.shape).compute_responses(pixels)

    def _validate_images(self, X: ArrayLike) -> Array:
        try:
            images = np.asarray(X)
        except ValueError as error:
            raise InputError(
                "The images differ in size; resize them, or use Recognizer, which resizes its input"
            ) from error
        if images.ndim != 3 or not images.size or images.dtype.kind not in "biuf":
            raise InputError(
                "Expected one or more grayscale images of shape (n_images, height, width); "
                f"got {images.dtype} of shape {images.shape}"
            )
        if images.dtype == np.uint8:
            return np.ascontiguousarray(images)
        images = np.require(images, np.float32, ["C", "A"])
        compute_squared_norms(images.reshape(len(images), -1), "the images", self.n_jobs, MAX_SQUARED_NORM)
        return images

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
