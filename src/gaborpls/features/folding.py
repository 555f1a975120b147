"""The tables that apply Gabor filters and subsample their responses in the frequency domain.

Subsampling in space is folding (aliasing) in frequency. An image is padded to a multiple of the strides and
transformed once. Each filter's transfer function is a Gaussian, so only the bins near its center are multiplied,
and the products are added into a grid that is smaller by the strides. That grid's inverse FFT is the response
at the sampled positions. The fold is a list of terms, each one SIMD vector of `BINS_PER_VECTOR` adjacent bins.
"""

import math

import numpy as np
from pyfftw import next_fast_len

from gaborpls._utils.arrays import Array

BINS_PER_VECTOR = 8
# The layout of `FoldTerm` in _ext/loops/loops.h. Offsets count floats.
FOLD_TERM_DTYPE = np.dtype(
    [
        ("source_offset", np.int32),
        ("target_offset", np.int32),
        ("profile_offset", np.int32),
        ("gain", np.float32),
    ]
)

# FFTW's cost per point is lowest at these lengths, and above them at multiples of 16 with small factors.
_FAST_LENGTHS = (*range(1, 17), 20, 24, 32, 40, 48, 64, 72)


def select_fft_length(minimum: int) -> int:
    for length in _FAST_LENGTHS:
        if length >= minimum:
            return length
    return 16 * int(next_fast_len(math.ceil(minimum / 16)))


def _compute_row_stride(column_count: int) -> int:
    """Round up to an odd number of vectors, so that a column's elements map to different cache sets."""
    vector_count = math.ceil(column_count / BINS_PER_VECTOR)
    return (vector_count | 1) * BINS_PER_VECTOR


def _select_bins(center: float, radius: float, fft_length: int) -> Array:
    """The indices of the bins that cover the frequencies within `radius` of `center`."""
    first = math.floor((center - radius) * fft_length)
    last = math.ceil((center + radius) * fft_length)
    return np.arange(first, last + 1)


class FoldTables:
    """The filters at each of `frequencies` and `angles`, from a spectrum of shape `period` to one of shape `grid`.

    Bins where a transfer function is below exp(-`max_exponent`) are omitted. `_ext/fft.pxd` reads the
    attributes by name.
    """

    def __init__(
        self,
        period: tuple[int, int],
        grid: tuple[int, int],
        frequencies: Array,
        angles: Array,
        gamma: float,
        eta: float,
        max_exponent: float,
    ) -> None:
        self.period = period
        self.grid = grid
        self.filter_count = len(frequencies) * len(angles)
        self._gamma = gamma
        self._eta = eta
        self._max_exponent = max_exponent
        self.half_spectrum_row_stride = _compute_row_stride(self.period[1] // 2 + 2)
        self.spectrum_row_stride = _compute_row_stride(self.period[1] + BINS_PER_VECTOR)
        self.grid_row_stride = _compute_row_stride(self.grid[1])
        terms = []
        profiles = []
        profile_count = 0
        for frequency in frequencies:
            for angle in angles:
                filter_terms, filter_profiles = self._compute_filter_terms(frequency, angle)
                filter_terms["profile_offset"] += 2 * BINS_PER_VECTOR * profile_count
                profile_count += len(filter_profiles)
                terms.append(filter_terms)
                profiles.append(filter_profiles)
        self.terms = np.concatenate(terms)
        self.term_offsets = np.cumsum([0, *map(len, terms)], dtype=np.int64)
        # Each value multiplies a real and an imaginary part.
        self.profiles = np.concatenate(profiles, dtype=np.float32).repeat(2, axis=1)

    def _compute_filter_terms(self, frequency: float, angle: float) -> tuple[Array, Array]:
        """One filter's fold terms, and its profiles: the transfer function over a vector, scaled to a peak of 1.

        Bin indices extend beyond one period, which adds the transfer function's aliases from adjacent periods.
        """
        padded_rows, padded_columns = self.period
        grid_rows, grid_columns = self.grid
        gamma = self._gamma
        eta = self._eta
        cos = math.cos(angle)
        sin = math.sin(angle)
        radius = math.sqrt(self._max_exponent) * frequency / (math.pi * min(gamma, eta))

        row_bins = _select_bins(frequency * sin, radius, padded_rows)
        column_bins = _select_bins(frequency * cos, radius, padded_columns)
        vector_starts = np.unique(column_bins - column_bins % grid_columns % BINS_PER_VECTOR)
        vector_bins = vector_starts[:, None] + np.arange(BINS_PER_VECTOR)
        # Scaled offsets from the center frequency, on the axes (row, vector, bin).
        dv = (row_bins / padded_rows - frequency * sin)[:, None, None] * math.pi / frequency
        du = (vector_bins / padded_columns - frequency * cos)[None] * math.pi / frequency

        # The exponent is a quadratic form. With no cross term, all rows have the same profiles.
        has_cross_term = gamma != eta
        row_exponent = (gamma**2 * sin**2 + eta**2 * cos**2) * dv**2
        bin_exponent = (gamma**2 * cos**2 + eta**2 * sin**2) * du**2
        if has_cross_term:
            bin_exponent = bin_exponent + 2 * (gamma**2 - eta**2) * cos * sin * du * dv
        min_bin_exponent = bin_exponent.min(axis=2, keepdims=True)
        peak_exponent = (min_bin_exponent + row_exponent)[..., 0]
        row_indices, vector_indices = np.nonzero(peak_exponent < self._max_exponent)
        profile_indices = vector_indices + (row_indices * len(vector_starts) if has_cross_term else 0)

        v = row_bins[row_indices]
        u = vector_starts[vector_indices]
        terms = np.empty(len(row_indices), FOLD_TERM_DTYPE)
        terms["source_offset"] = 2 * (v % padded_rows * self.spectrum_row_stride + u % padded_columns)
        terms["target_offset"] = 2 * (v % grid_rows * self.grid_row_stride + u % grid_columns)
        terms["profile_offset"] = 2 * BINS_PER_VECTOR * profile_indices
        terms["gain"] = np.exp(-peak_exponent[row_indices, vector_indices]) / (padded_rows * padded_columns)
        # The lower bound keeps products out of the subnormal range, which is slow.
        log_profiles = np.maximum(min_bin_exponent - bin_exponent, -2 * self._max_exponent)
        return terms, np.exp(log_profiles).reshape(-1, BINS_PER_VECTOR)
