"""An image at successively halved resolutions, which are decoded or computed on first use."""

import math

import numpy as np
from numpy.typing import NDArray

from gaborpls._utils.arrays import Array
from gaborpls.images.reading import ImageSource, read_image, read_reduced_image
from gaborpls.preprocessing.alignment import SamplingGrid, build_sampling_grid, extract_region
from gaborpls.preprocessing.yunet import import_opencv

# Decoding a JPEG below this size saves little more time, and fewer faces would have enough resolution.
_MIN_DECODED_SIDE = 960


class ImagePyramid:
    """A level with the reduction factor f has the source coordinate f p + (f - 1) / 2 at its pixel p.

    With `allow_reduced_decoding`, a large JPEG file is decoded in full only if a fine level is requested.
    """

    def __init__(
        self, source: ImageSource, name: str = "the image", allow_reduced_decoding: bool = True
    ) -> None:
        self._source = source
        self._name = name
        min_side = _MIN_DECODED_SIDE if allow_reduced_decoding else None
        pixels, factor, self.size = read_reduced_image(source, name, True, min_side)
        self._levels: dict[int, Array] = {factor: pixels}

    @property
    def center(self) -> complex:
        return (complex(*self.size) - (1 + 1j)) / 2

    def get_level(self, max_factor: float) -> tuple[Array, int]:
        """Return the coarsest level that is reduced by at most `max_factor`, and its factor."""
        factor = 2 ** int(math.log2(max(min(max_factor, *self.size), 1)))
        if factor < min(self._levels):
            self._levels[1] = read_image(self._source, self._name, color=True)
        if factor not in self._levels:
            cv2 = import_opencv()
            finer, _ = self.get_level(factor // 2)
            height, width = (length // 2 for length in finer.shape[:2])
            even = finer[: 2 * height, : 2 * width]
            self._levels[factor] = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
        return self._levels[factor], factor

    def sample_view(self, scale: complex, shift: complex, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Return the view whose pixel p shows `scale * p + shift`, and which is black outside the image.

        Its values are stretched to 0..255, so that it does not depend on the scale of the pixels.
        """
        cv2 = import_opencv()
        pixels, factor = self.get_level(abs(scale))
        origin = (shift - (factor - 1) * (0.5 + 0.5j)) / factor
        region, grid = extract_region(
            pixels, SamplingGrid(origin, scale / factor, 1j * scale / factor, size[::-1])
        )
        region = cv2.normalize(region, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        return _sample_grid(region, grid, cv2.BORDER_CONSTANT)

    def sample_face(self, eyes: Array, box: tuple[float, float, float], size: int) -> Array:
        """Return the region of `align_face` with all its channels, at once or twice `size` on each axis."""
        above, below, half_width = box
        extent = math.dist(eyes[:2], eyes[2:]) * max(above + below, 2 * half_width)
        pixels, factor = self.get_level(extent / size)
        grid = build_sampling_grid((eyes - (factor - 1) / 2) / factor, box, size)
        return _sample_grid(*extract_region(pixels, grid), import_opencv().BORDER_REPLICATE)


def _sample_grid(pixels: Array, grid: SamplingGrid, border_mode: int) -> Array:
    cv2 = import_opencv()
    columns = np.array([grid.column_step, grid.row_step, grid.origin], complex)
    matrix = np.array([columns.real, columns.imag])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(pixels, matrix, grid.shape[::-1], flags=flags, borderMode=border_mode))
