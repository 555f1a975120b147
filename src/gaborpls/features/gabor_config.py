"""The filters and the sampling grid: equations 1, 2 and 4 of the first paper."""

import math
from dataclasses import dataclass

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.validation import check_choice, check_count, check_number
from gaborpls.errors import InputError

MAX_FILTERS = 1024
MAX_SUPPORT_RADIUS = 2048  # in pixels; see `GaborConfig.support_radius`


@dataclass(frozen=True)
class GaborConfig:
    """The parameters of `GaborBank`, validated and hashable."""

    n_scales: int = 5
    n_orientations: int = 8
    f_max: float = 0.25
    gamma: float = 2**0.5
    eta: float = 2**0.5
    downsample: int | tuple[int, int] = 32
    compression: float = 1.0
    pool: int | tuple[int, int] = 1
    inhibition: bool = False
    standardize: str = "filter"

    def __post_init__(self) -> None:
        check_count("n_scales", self.n_scales, 1, 32)
        check_count("n_orientations", self.n_orientations, 1, MAX_FILTERS // self.n_scales)
        check_number("f_max", self.f_max, 0.001, 0.5, ", in cycles per pixel")
        check_number("gamma", self.gamma, 0.1, 100)
        check_number("eta", self.eta, 0.1, 100)
        check_number("compression", self.compression, 0.01, 1)
        check_choice("standardize", self.standardize, ("filter", "scale"))
        for name in ("downsample", "pool"):
            value = getattr(self, name)
            is_pair = np.shape(value) == (2,)
            for step in value if is_pair else [value]:
                check_count(name, step, 1, 2**16)
            if is_pair:
                object.__setattr__(self, name, tuple(map(int, value)))
        if self.support_radius > MAX_SUPPORT_RADIUS:
            raise InputError(
                f"f_max={self.f_max:g} and n_scales={self.n_scales} give a support radius of {self.support_radius:,} "
                f"pixels, above the maximum of {MAX_SUPPORT_RADIUS:,}; increase f_max or use fewer scales"
            )

    @property
    def frequencies(self) -> Array:
        return np.asarray(self.f_max / np.sqrt(2) ** np.arange(self.n_scales))

    @property
    def angles(self) -> Array:
        return np.arange(self.n_orientations) * np.pi / self.n_orientations

    @property
    def support_radius(self) -> int:
        """Four standard deviations of the widest envelope, in pixels."""
        min_frequency = float(self.frequencies[-1])
        max_sigma = max(self.gamma, self.eta) / (math.sqrt(2) * min_frequency)
        return math.ceil(4 * max_sigma - 1e-6)

    @property
    def strides(self) -> tuple[int, int]:
        """Row and column strides. An integer rho is split into its closest pair of factors, the smaller first."""
        if isinstance(self.downsample, tuple):
            return self.downsample
        rho = int(self.downsample)
        row_stride = max(divisor for divisor in range(1, math.isqrt(rho) + 1) if rho % divisor == 0)
        return row_stride, rho // row_stride

    @property
    def pool_steps(self) -> tuple[int, int]:
        return self.pool if isinstance(self.pool, tuple) else (self.pool, self.pool)

    def get_sampled_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        row_count, column_count = (
            len(range(stride // 2, length, stride))
            for length, stride in zip(shape, self.strides, strict=True)
        )
        if not row_count or not column_count:
            raise InputError(
                f"Images of shape {shape} contain no sample at strides {self.strides}; decrease downsample"
            )
        return row_count, column_count

    def get_feature_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        """The sizes of the axes (scale, orientation, row, column)."""
        sampled_rows, sampled_columns = self.get_sampled_shape(shape)
        row_step, column_step = self.pool_steps
        row_count = math.ceil(sampled_rows / row_step)
        column_count = math.ceil(sampled_columns / column_step)
        return self.n_scales, self.n_orientations, row_count, column_count

    def filters(self, radius: int) -> Array:
        """Equations 1 and 2, as (scale, orientation, y, x)."""
        y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        f = self.frequencies[:, None, None, None]
        theta = self.angles[:, None, None]
        x_rotated = x * np.cos(theta) + y * np.sin(theta)
        y_rotated = y * np.cos(theta) - x * np.sin(theta)
        envelope = np.exp(-((f * x_rotated / self.gamma) ** 2) - (f * y_rotated / self.eta) ** 2)
        carrier = np.exp(2j * np.pi * f * x_rotated)
        filters: Array = f**2 / (np.pi * self.gamma * self.eta) * envelope * carrier
        return filters

    def compute_mirror_order(self, shape: tuple[int, ...]) -> Array:
        """The permutation that gives the features of an image flipped horizontally about the grid's center."""
        feature_shape = self.get_feature_shape(shape)
        indices = np.arange(math.prod(feature_shape)).reshape(feature_shape)
        mirrored_orientations = -np.arange(self.n_orientations)
        return indices[:, mirrored_orientations, :, ::-1].ravel()
