"""Geometric normalization: from a grayscale image and optional eye coordinates to a square crop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaborpls._native import warp
from gaborpls._utils.arrays import Array
from gaborpls._utils.filtering import build_resize_matrix
from gaborpls.errors import InputError

MIN_EYE_DISTANCE = 2  # pixels
_MAX_SAMPLES_PER_AXIS = 4096


class SamplingGrid(NamedTuple):
    """The sample at a row and a column is at x + iy = origin + column * column_step + row * row_step."""

    origin: complex
    column_step: complex
    row_step: complex
    shape: tuple[int, int]


def resize_images(images: Array, size: int) -> Array:
    """Resize the last two axes to (size, size), with antialiasing when downsampling."""
    pixels = images.astype(np.float32)
    height, width = images.shape[-2:]
    if height != size:
        pixels = build_resize_matrix(height, size) @ pixels
    if width != size:
        pixels = pixels @ build_resize_matrix(width, size).T
    return pixels


def check_eyes(image: Array, eyes: Sequence[float]) -> None:
    """Raise InputError unless `eyes` (left x, left y, right x, right y) can align `image`."""
    left_eye = complex(*eyes[:2])
    right_eye = complex(*eyes[2:])
    height, width = image.shape[:2]
    for eye in left_eye, right_eye:
        if not (-1 <= eye.real <= width and -1 <= eye.imag <= height):
            raise InputError(
                f"an eye at ({eye.real:g}, {eye.imag:g}) lies outside the image, "
                f"which is {width} wide and {height} high; check the coordinates"
            )
    eye_vector = right_eye - left_eye
    if abs(eye_vector) < MIN_EYE_DISTANCE:
        raise InputError(
            f"eyes must be at least {MIN_EYE_DISTANCE} pixels apart; got a distance of {abs(eye_vector):g}; "
            "give the coordinates in pixels"
        )
    if abs(eye_vector.imag) < -eye_vector.real:
        raise InputError(
            f"the left eye (x={left_eye.real:g}) is to the right of the right one (x={right_eye.real:g}); "
            "give them as seen in the image"
        )


def align_face(
    image: Array, eyes: Sequence[float] | Array, box: tuple[float, float, float], size: int
) -> Array:
    """Rotate `image` so that the eyes are horizontal, and resample `box` to (size, size).

    `box` is the extent above, below and to each side of the eyes' midpoint, in eye distances.
    """
    return sample_crop(image, build_sampling_grid(eyes, box, size), size)


def sample_crop(image: Array, grid: SamplingGrid, size: int) -> Array:
    """Sample a grayscale image on `grid`, and resize the result to (size, size)."""
    aligned = np.empty(grid.shape, np.float32)
    warp.sample_bilinear(image, grid.origin, grid.column_step, grid.row_step, aligned)
    return resize_images(aligned, size)


def build_sampling_grid(
    eyes: Sequence[float] | Array, box: tuple[float, float, float], size: int
) -> SamplingGrid:
    """Return a grid that covers `box` at about the source resolution, and at least at `size`."""
    left_eye = complex(*eyes[:2])
    right_eye = complex(*eyes[2:])
    eye_vector = right_eye - left_eye
    above, below, half_width = box
    row_count = _count_samples(abs(eye_vector) * (above + below), size)
    column_count = _count_samples(abs(eye_vector) * (2 * half_width), size)
    column_step = eye_vector * 2 * half_width / column_count
    row_step = 1j * eye_vector * (above + below) / row_count
    top_left = (left_eye + right_eye) / 2 - eye_vector * (half_width + 1j * above)
    origin = top_left + (column_step + row_step) / 2
    return SamplingGrid(origin, column_step, row_step, (row_count, column_count))


def extract_region(image: Array, grid: SamplingGrid) -> tuple[Array, SamplingGrid]:
    """Return a view of the part of `image` that `grid` reads, and the grid in its coordinates."""
    row_count, column_count = grid.shape
    corners = [
        grid.origin + row * grid.row_step + column * grid.column_step
        for row in (0, row_count)
        for column in (0, column_count)
    ]
    rows = _get_bounding_slice([corner.imag for corner in corners], image.shape[0])
    columns = _get_bounding_slice([corner.real for corner in corners], image.shape[1])
    return image[rows, columns], grid._replace(origin=grid.origin - complex(columns.start, rows.start))


def _get_bounding_slice(coordinates: list[float], length: int) -> slice:
    start = min(max(math.floor(min(coordinates)), 0), length - 1)
    return slice(start, max(math.ceil(max(coordinates)), start) + 1)


def _count_samples(extent_pixels: float, size: int) -> int:
    """Return a multiple of `size` near the source resolution, so that `resize_images` does the filtering."""
    return size * math.ceil(min(extent_pixels, _MAX_SAMPLES_PER_AXIS) / size)
