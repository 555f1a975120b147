"""The sizes and tables that apply a Gabor bank to images of one shape."""

import math
from functools import lru_cache

import numpy as np

from gaborpls._native import gabor as native
from gaborpls._utils.arrays import Array
from gaborpls._utils.filtering import build_gaussian_matrix
from gaborpls._utils.memory import require_memory
from gaborpls.errors import InputError
from gaborpls.features.folding import FoldTables, select_fft_length
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.features.workspaces import WorkspacePool

MAX_EXPONENT = math.log(1e6)  # bins where the transfer function is below 1e-6 are omitted
POOL_WIDTH = 0.35  # the pooling Gaussian's standard deviation, in pooling steps
MAX_PADDED_PIXELS = 2**27


class GaborPlan:
    """Create one with `get_plan`, which caches recent plans. `_ext/gabor.pyx` reads the attributes by name.

    Shapes are (rows, columns): `shape` of the image, `period` of the padded image, `grid` of the folded
    spectrum, and `sampled_shape` of a response.
    """

    def __init__(self, config: GaborConfig, shape: tuple[int, int]) -> None:
        self.config = config
        self.shape = shape
        self.sampled_shape = config.get_sampled_shape(shape)
        strides = np.array(config.strides)
        # The image is shifted so that its samples fall on multiples of the strides.
        image_offset = -(strides // 2) % strides
        self.image_offset = tuple(image_offset)
        self.first_sample = tuple(np.sign(image_offset))
        min_padded_shape = np.array(shape) + np.maximum(config.support_radius, image_offset)
        grid_rows, grid_columns = (
            select_fft_length(math.ceil(length)) for length in min_padded_shape / strides
        )
        self.grid = grid_rows, grid_columns
        self.period = grid_rows * config.strides[0], grid_columns * config.strides[1]
        self._check_size()
        self.fold_tables = FoldTables(
            self.period, self.grid, config.frequencies, config.angles, config.gamma, config.eta, MAX_EXPONENT
        )
        self.row_pooling_matrix = self._build_pooling_matrix(axis=0)
        self.column_pooling_matrix = np.ascontiguousarray(self._build_pooling_matrix(axis=1).T)
        self._filter_bank = native.FilterBank(self)
        self._workspaces = WorkspacePool(lambda: native.Workspace(self))

    def _check_size(self) -> None:
        config = self.config
        pixel_count = math.prod(self.period)
        if pixel_count > MAX_PADDED_PIXELS:
            raise InputError(
                f"Images of shape {self.shape} are too large to filter: {pixel_count:,} pixels after padding "
                f"exceeds {MAX_PADDED_PIXELS:,}; downscale them first"
            )
        # The area of the finest filter's ellipse of bins. The areas of all scales sum to twice this.
        bin_count = pixel_count * MAX_EXPONENT * config.f_max**2 / (math.pi * config.gamma * config.eta)
        required_bytes = 64 * config.n_orientations * bin_count
        require_memory(required_bytes, f"Filtering images of shape {self.shape}", "Downscale the images.")

    def _build_pooling_matrix(self, axis: int) -> Array:
        step = self.config.pool_steps[axis]
        sigma = POOL_WIDTH * step if step > 1 else 0.1
        return build_gaussian_matrix(self.sampled_shape[axis], sigma, step)

    def compute_features(self, images: Array, n_jobs: int | None) -> Array:
        """Equation 4 for C-ordered, finite images of uint8 or float32."""
        n_scales, n_orientations, row_count, column_count = self.config.get_feature_shape(self.shape)
        out = np.empty((len(images), n_scales * n_orientations, row_count * column_count), np.float32)
        with self._workspaces.acquire(len(images), n_jobs) as workspaces:
            self._filter_bank.compute_features(images, out, workspaces)
        return out.reshape(len(images), -1)

    def compute_responses(self, image: Array) -> Array:
        """Equation 3 at the sampled positions of one float32 image, as (scale, orientation, row, column)."""
        out = np.empty((self.config.n_scales, self.config.n_orientations, *self.sampled_shape), np.complex64)
        with self._workspaces.acquire(1, 1) as (workspace,):
            self._filter_bank.compute_responses(image, out.reshape(-1, *self.sampled_shape), workspace)
        return out


get_plan = lru_cache(maxsize=8)(GaborPlan)
