"""One-dimensional filters as small matrices, so that BLAS applies them to the rows and columns of images."""

from functools import lru_cache

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import ceil_divide

GAUSSIAN_TRUNCATION_SIGMAS = 4
POOLING_TRUNCATION_SIGMAS = 2.5


def _normalize_rows(weights: Array) -> Array:
    """Scale each row to sum to one, so that image borders need no padding."""
    matrix: Array = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return matrix


@lru_cache(maxsize=64)
def build_gaussian_matrix(length: int, sigma: float, stride: int = 1) -> Array:
    """Build a Gaussian blur followed by subsampling at `stride`, symmetric about the signal's center."""
    output_length = ceil_divide(length, stride)
    centers = (length - 1) / 2 + stride * (np.arange(output_length) - (output_length - 1) / 2)
    offsets = (np.arange(length) - centers[:, None]) / sigma
    is_in_support = np.abs(offsets) <= GAUSSIAN_TRUNCATION_SIGMAS
    return _normalize_rows(np.exp(-(offsets**2) / 2) * is_in_support)


@lru_cache(maxsize=64)
def build_resize_matrix(length: int, output_length: int) -> Array:
    """Build a linear interpolation, whose support widens when downsampling to prevent aliasing."""
    ratio = length / output_length
    centers = ratio * (np.arange(output_length)[:, None] + 0.5)
    offsets = np.arange(length) + 0.5 - centers
    support_radius = max(ratio, 1)
    return _normalize_rows(np.maximum(1 - np.abs(offsets) / support_radius, 0))


def build_pooling_matrix(positions: Array, centers: Array, sigma: float) -> Array:
    """Build Gaussian averages of the samples at `positions` around each of `centers`, with few taps."""
    offsets = np.abs(positions - centers[:, None]) / sigma
    is_in_support = offsets <= np.maximum(POOLING_TRUNCATION_SIGMAS, offsets.min(axis=1, keepdims=True))
    return _normalize_rows(np.exp(-(offsets**2) / 2) * is_in_support)
