"""Classifying images as whole scenes or face crops, without a detector.

In a crop, the eyes, nose and mouth are dark horizontal bands at known positions. So each image's bands are
correlated with those of a synthetic face, at the sizes and positions that a crop allows.
"""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RESAMPLED_SIDE = 24
_FLOAT32_TINY = np.finfo(np.float32).tiny
SIMILARITY_THRESHOLD = 0.27  # Crops score about 0.37, and scenes 0.2 or less.
SAMPLE_SIZE_MARGIN = 0.115

# The right half of a face, in eye distances from the eyes' midpoint: x, y, width, height and amplitude.
_FACE_BLOBS = np.array(
    [
        [0.54, -0.25, 0.22, 0.07, -0.8],  # brow
        [0.50, +0.00, 0.27, 0.18, -0.5],  # eye
        [0.95, +0.27, 0.60, 0.75, +0.6],  # side of the face
        [0.00, +0.40, 0.04, 0.30, +0.2],  # bridge of the nose
        [0.22, +0.66, 0.13, 0.07, -0.6],  # nostril
        [0.16, +1.03, 0.21, 0.03, -0.8],  # mouth
    ]
)
# In fractions of the image.
_EYE_DISTANCES = (0.37, 0.50, 0.57)
_VERTICAL_SCALES = (0.77, 0.9)
_CENTERS_X = (0.46, 0.5, 0.54)
_EYE_HEIGHTS = (0.22, 0.26, 0.30, 0.34, 0.38, 0.42, 0.46, 0.50)


def are_scenes(crops: NDArray[np.float32]) -> bool:
    """Return whether (n, h, w) resized images are probably whole scenes, in which no face fills the frame."""
    if len(crops) == 0:
        return False
    # The mean of a small sample is noisy, so its threshold is lower.
    return bool(
        measure_crop_similarity(crops) < SIMILARITY_THRESHOLD - SAMPLE_SIZE_MARGIN / np.sqrt(len(crops))
    )


def measure_crop_similarity(crops: NDArray[np.float32]) -> float:
    """Return the mean similarity of (n, h, w) resized images to a face that fills the frame."""
    similarities = (_extract_bands(crops) @ _build_face_templates().T).max(axis=1) * _estimate_coverage(crops)
    return float(similarities.mean())


def _estimate_coverage(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Estimate the fraction of rows with detail: near 1 in a crop, and less on a constant background."""
    detail = np.abs(np.diff(images, axis=1)).mean(axis=2)
    return np.asarray(np.sqrt(detail).mean(axis=1) ** 2 / (detail.mean(axis=1) + _FLOAT32_TINY))


def _evaluate_gaussians(
    points: NDArray[Any], centers: NDArray[Any], widths: NDArray[Any] | float
) -> NDArray[Any]:
    return np.asarray(np.exp(-np.minimum(np.square((points[:, None] - centers) / widths), 30)).T)


def _make_grid(length: int) -> NDArray[Any]:
    return (np.arange(length) + 0.5) / length


@cache
def _build_blur_matrix(length: int, width: float) -> NDArray[np.float32]:
    """Build the matrix that blurs a line of pixels and resamples it to `_RESAMPLED_SIDE`."""
    weights = _evaluate_gaussians(_make_grid(length), _make_grid(_RESAMPLED_SIDE), width)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _extract_bands(images: NDArray[Any]) -> NDArray[np.float32]:
    """Return unit vectors of vertical detail, contrast-normalized so lighting and hair do not dominate."""
    _, height, width = images.shape
    images = images - images[:, :1, :1]  # A constant image then has no rounding error to count as detail.
    detail = (
        (_build_blur_matrix(height, 0.027) - _build_blur_matrix(height, 0.145))
        @ images
        @ _build_blur_matrix(width, 0.012).T
    )
    contrast = (
        _build_blur_matrix(_RESAMPLED_SIDE, 0.15)
        @ np.abs(detail)
        @ _build_blur_matrix(_RESAMPLED_SIDE, 0.15).T
    )
    detail /= contrast + 0.01 * contrast.mean(axis=(1, 2), keepdims=True) + _FLOAT32_TINY
    bands = detail.reshape(len(images), -1)
    return np.asarray(bands / (np.linalg.norm(bands, axis=1, keepdims=True) + _FLOAT32_TINY), np.float32)


@cache
def _build_face_templates() -> NDArray[np.float32]:
    x, y, width, height, amplitude = np.vstack([_FACE_BLOBS, _FACE_BLOBS * [-1, 1, 1, 1, 1]]).T
    faces = []
    for distance, y_scale, center_x, eye_y in product(
        _EYE_DISTANCES, _VERTICAL_SCALES, _CENTERS_X, _EYE_HEIGHTS
    ):
        horizontal_profiles = _evaluate_gaussians(_make_grid(64), center_x + distance * x, distance * width)
        vertical_profiles = _evaluate_gaussians(
            _make_grid(64), eye_y + y_scale * distance * y, y_scale * distance * height
        )
        faces.append(amplitude * vertical_profiles.T @ horizontal_profiles)
    return _extract_bands(np.array(faces, np.float32))
