"""Photometric normalization of crops (n, h, w). No method depends on the scale of the pixel values."""

from collections.abc import Callable

import numpy as np

from gaborpls._native import rows
from gaborpls._utils.arrays import Array
from gaborpls._utils.filtering import build_gaussian_matrix


def _blur_crops(crops: Array, sigma: float) -> Array:
    _, height, width = crops.shape
    blurred: Array = build_gaussian_matrix(height, sigma) @ crops @ build_gaussian_matrix(width, sigma).T
    return blurred


def _compute_means(crops: Array) -> Array:
    means: Array = crops.mean(axis=(1, 2), keepdims=True)
    return means


def _equalize_histograms(crops: Array) -> Array:
    """Map each of 256 levels to the number of pixels at or below it."""
    bin_offsets = 256 * np.arange(len(crops))[:, None, None]  # One histogram per crop.
    bin_indices = np.rint(255 * crops).astype(np.intp) + bin_offsets
    histograms = np.bincount(bin_indices.ravel(), minlength=256 * len(crops)).reshape(-1, 256)
    cumulative_counts = histograms.cumsum(axis=1, dtype=np.float32)
    equalized: Array = cumulative_counts.ravel()[bin_indices]
    return equalized


def _apply_tan_triggs(crops: Array) -> Array:
    """Apply Tan and Triggs's gamma correction, difference of Gaussians and contrast equalization."""
    gamma_corrected = crops**0.2
    bandpass = _blur_crops(gamma_corrected, 1) - _blur_crops(gamma_corrected, 2)
    for clip_limit in (np.inf, 10):
        bandpass /= _compute_means(np.minimum(np.abs(bandpass), clip_limit) ** 0.1) ** 10 + 1e-20
    compressed: Array = np.tanh(bandpass / 10)
    return compressed


def _compute_local_contrast(crops: Array) -> Array:
    """Compute each pixel's relative difference from its local mean, which is invariant to smooth shading."""
    offset_crops = crops + (0.01 * _compute_means(crops) + 1e-20)
    contrast: Array = np.arctan(12 - 12 * _blur_crops(offset_crops, 0.8) / offset_crops)
    return contrast


ILLUMINATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda crops: crops,
    "histogram": _equalize_histograms,
    "tan-triggs": _apply_tan_triggs,
    "local-contrast": _compute_local_contrast,
}


def normalize_illumination(crops: Array, illumination: str) -> Array:
    """Apply the method `illumination`, then standardize each crop. A constant crop gives zeros."""
    minimum = crops.min(axis=(1, 2), keepdims=True)
    maximum = crops.max(axis=(1, 2), keepdims=True)
    black_level = np.minimum(minimum, 0)  # The methods require non-negative intensities.
    intensity_range = np.where(maximum > black_level, maximum - black_level, 1)
    normalized = ILLUMINATIONS[illumination]((crops - black_level) / intensity_range)
    normalized = np.ascontiguousarray(
        normalized
    )  # The reshape must be a view, since `standardize` works in place.
    rows.standardize(normalized.reshape(len(normalized), -1))
    is_constant = maximum - minimum <= 1e-5 * np.abs(maximum)
    normalized[is_constant.ravel()] = 0
    return normalized
