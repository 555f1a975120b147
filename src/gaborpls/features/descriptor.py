"""The tables of the default preset's descriptor. `Descriptor` in `_ext/faces.pyx` applies them.

Gabor magnitudes of the local contrast are inhibited, square-rooted and pooled into cells. Each scale is standardized
and spatially high-passed, because neighboring cells are correlated. Chroma cells follow, and then a mirrored copy is
added. The constants define the features of a model file, so changing one needs a new format version.
"""

import numpy as np

from gaborpls._native import faces as native
from gaborpls._utils.arrays import Array
from gaborpls._utils.filtering import build_gaussian_matrix, build_pooling_matrix
from gaborpls.features.multirate import (
    BandMatrix,
    MultirateBank,
    build_grid,
    compute_axis,
    compute_mirror_order,
)

FREQUENCIES = 0.33 / np.sqrt(2) ** np.arange(5)  # cycles per pixel
FINE_SCALE_COUNT = 3  # sampled at every second pixel, and the others at every fourth
GAMMA = 0.6
ETA = 0.85
CELL_PIXELS = (4.1, 4.1), (6.8, 6.8)  # the height and width of a fine cell and of a coarse one
POOL_WIDTH = 0.35  # cells
SURROUND_WIDTH = 0.21  # in u and v
SURROUND_WEIGHT = 0.6
SCALE_WEIGHT = 0.9  # of each scale, relative to the next finer one
# The spatial weight is exp(-a u^2 - b (v - c)^2), which favors the eyes over the outline and the mouth.
WEIGHT_DECAY = 0.42, 0.38
WEIGHT_CENTER = -0.12
YAW_GAIN = 2.2  # favors the half of a turned face that is toward the camera
MAX_YAW = 0.32

CHROMA_CELL_PIXELS = 4.1
CHROMA_SURROUND_WIDTH = 0.25
CHROMA_GAIN = 40.0
CHROMA_WEIGHT = 2.1


def count_features(size: int) -> int:
    fine_cells, coarse_cells = (np.prod(_count_cells(size, rate)) for rate in range(2))
    coarse_scale_count = len(FREQUENCIES) - FINE_SCALE_COUNT
    gabor_count = native.CHANNEL_COUNT * (FINE_SCALE_COUNT * fine_cells + coarse_scale_count * coarse_cells)
    return int(gabor_count) + 2 * _count_chroma_cells(size) ** 2


def _count_cells(size: int, rate: int) -> tuple[int, int]:
    cell_height, cell_width = CELL_PIXELS[rate]
    return max(round(size / cell_height), 2), max(round(size / cell_width), 2)


def _count_chroma_cells(size: int) -> int:
    return round(size / CHROMA_CELL_PIXELS)


def _compute_spatial_weights(v: Array, u: Array) -> Array:
    u_decay, v_decay = WEIGHT_DECAY
    return np.outer(np.exp(-v_decay * (v - WEIGHT_CENTER) ** 2), np.exp(-u_decay * u**2))


class DescriptorPlan:
    """The tables for crops of `size` pixels. `_ext/faces.pyx` reads the attributes by name."""

    def __init__(self, size: int, mirror_weight: float) -> None:
        rates = (2, FREQUENCIES[:FINE_SCALE_COUNT]), (4, FREQUENCIES[FINE_SCALE_COUNT:])
        self.bank = MultirateBank(size, rates, native.CHANNEL_COUNT, GAMMA, ETA, has_strong_inhibition=True)
        self.mirror_weight = mirror_weight
        self.max_yaw = MAX_YAW
        self.map_weights = (SCALE_WEIGHT ** np.arange(len(FREQUENCIES))).astype(np.float32)
        self.pooling_filters = []
        self.surround_filters = []
        cell_weights = []
        yaw_weights = []
        mirror_orders = []
        fine_cell_count = np.prod(_count_cells(size, 0))
        for rate, (_, frequencies) in enumerate(rates):
            row_count, column_count = _count_cells(size, rate)
            v = compute_axis(row_count)
            u = compute_axis(column_count)
            samples = self.bank.map_axes[rate]
            self.pooling_filters.append(
                [
                    BandMatrix(build_pooling_matrix(samples, cells, POOL_WIDTH * 2 / len(cells)))
                    for cells in (v, u)
                ]
            )
            # The width is fixed in cells at the default size, so that the cost stays linear in the cell count.
            surround_width = SURROUND_WIDTH * min(61 / size, 1)
            self.surround_filters.append(
                [
                    BandMatrix(SURROUND_WEIGHT * build_pooling_matrix(v, v, surround_width)),
                    BandMatrix(build_pooling_matrix(u, u, surround_width)),
                ]
            )
            # Each scale has the same total weight at either rate.
            weights = _compute_spatial_weights(v, u) * np.sqrt(fine_cell_count / (row_count * column_count))
            cell_weights.append(weights.ravel())
            yaw_weights.append((-YAW_GAIN * np.tanh(3 * u) * weights).ravel())
            mirror_orders.append(
                compute_mirror_order(len(frequencies), row_count, column_count, 1, native.CHANNEL_COUNT)
            )
        self.cell_weights = np.concatenate(cell_weights, dtype=np.float32)
        self.yaw_weights = np.concatenate(yaw_weights, dtype=np.float32)

        chroma_axis = compute_axis(_count_chroma_cells(size))
        self.chroma_grid = build_grid(chroma_axis)
        self.chroma_weights = (
            (CHROMA_WEIGHT * _compute_spatial_weights(chroma_axis, chroma_axis)).astype(np.float32).ravel()
        )
        mirror_orders.append(compute_mirror_order(2, len(chroma_axis), len(chroma_axis), 1, 1))
        offsets = np.cumsum([0, *map(len, mirror_orders[:-1])])
        self.mirror_order = np.concatenate(
            [order + offset for order, offset in zip(mirror_orders, offsets, strict=True)], dtype=np.int32
        )


def normalize_chroma(chroma: Array, box_pixels: float) -> Array:
    """Keep the local variation of (n, 2, h, h) chroma maps, which the color of the light does not change.

    `box_pixels` is the side of the face's box in them. The result is smooth enough to sample at the cells.
    """
    size = chroma.shape[-1]
    surround = build_gaussian_matrix(size, CHROMA_SURROUND_WIDTH * box_pixels / 2)
    variation: Array = chroma - surround @ chroma @ surround.T
    compressed: Array = np.tanh(np.float32(CHROMA_GAIN) * variation)
    pooling = build_gaussian_matrix(size, POOL_WIDTH * CHROMA_CELL_PIXELS / 2)
    return np.ascontiguousarray(pooling @ compressed @ pooling.T)
