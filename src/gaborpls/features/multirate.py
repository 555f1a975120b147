"""The tables that registration and the descriptor share: sampling grids, filter banks and map filters.

Coordinates u (across) and v (down) run from -1 to 1 over a face's box. `_ext/faces.pyx` reads attributes by name.
"""

from collections.abc import Sequence

import numpy as np

from gaborpls._native import faces as native
from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import ceil_divide
from gaborpls.features.folding import FoldTables, select_fft_length

# The bump is the middle of the face, which yaw and pitch displace relative to its outline.
BUMP_WIDTH = 0.55
BUMP_HEIGHT = 0.67
BUMP_CENTER = 0.22
MAX_EXPONENT = 4.0  # the omitted tails of a transfer function are smaller than int8 rounding
MIN_PADDING = 3  # pixels; the filters wrap around only at the border, which has little weight


def compute_axis(size: int, margin: int = 0) -> Array:
    """Return the coordinates of the pixel centers of a box, and of `margin` more on each side."""
    return (2 * np.arange(-margin, size + margin) + 1) / size - 1


def build_grid(axis: Array) -> Array:
    """Return the rows of a native `WarpGrid`: the coordinates, and the bump's profile in u and in v."""
    column_bump = np.exp(-np.square(axis / BUMP_WIDTH))
    row_bump = np.exp(-np.square((axis - BUMP_CENTER) / BUMP_HEIGHT))
    return np.array([axis, column_bump, row_bump], np.float32)


def compute_mirror_order(
    map_count: int, row_count: int, column_count: int, scale_count: int, n_orientations: int
) -> Array:
    """Return the permutation that flips interleaved maps, of `scale_count` scales each, from left to right."""
    shape = map_count, row_count, column_count, scale_count, n_orientations
    indices = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    return indices[:, :, ::-1, :, -np.arange(n_orientations)].ravel()


class MultirateBank:
    """Gabor filters for crops of `size` pixels. `rates` pairs each sampling stride with its frequencies.

    Coarse scales have narrow spectra, so a larger stride loses little and shrinks their inverse FFTs.
    Inhibition divides magnitudes by the square root of the local response norm, or if strong by its 0.75th power.
    """

    def __init__(
        self,
        size: int,
        rates: Sequence[tuple[int, Array]],
        n_orientations: int,
        gamma: float,
        eta: float,
        has_strong_inhibition: bool,
    ) -> None:
        self.size = size
        self.has_strong_inhibition = has_strong_inhibition
        self.grid = build_grid(compute_axis(size, native.MARGIN_PIXELS))
        self.map_axes = [compute_axis(size)[::stride] for stride, _ in rates]
        self.map_sizes = [len(axis) for axis in self.map_axes]
        first_stride = rates[0][0]
        period = 2 * first_stride * select_fft_length(ceil_divide(size + MIN_PADDING, 2 * first_stride))
        angles = np.arange(n_orientations) * np.pi / n_orientations
        self.fold_tables = [
            FoldTables(
                (period, period),
                (period // stride, period // stride),
                frequencies,
                angles,
                gamma,
                eta,
                MAX_EXPONENT,
            )
            for stride, frequencies in rates
        ]


class BandMatrix:
    """A matrix stored as the same number of adjacent weights from each row."""

    def __init__(self, matrix: Array) -> None:
        self.column_count = matrix.shape[1]
        is_nonzero = matrix != 0
        starts = is_nonzero.argmax(axis=1)
        stops = self.column_count - is_nonzero[:, ::-1].argmax(axis=1)
        bandwidth = int(np.max(stops - starts))
        self.starts = np.minimum(starts, self.column_count - bandwidth).astype(np.int32)
        columns = self.starts[:, None] + np.arange(bandwidth)
        self.weights = np.take_along_axis(matrix, columns, axis=1).astype(np.float32)
