"""Decoding an image file, Pillow image or array to an upright grayscale or RGB array."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from gaborpls.errors import InputError

type ImageSource = str | os.PathLike[str] | NDArray[Any] | Image.Image
type PixelArray = NDArray[np.uint8] | NDArray[np.float32]

MAX_PIXELS = 120_000_000
BACKGROUND_LEVEL = 128  # of 255; transparent pixels are composited on this gray
# Raster formats only: by default, Pillow passes PostScript to Ghostscript.
FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PCX", "SGI", "SUN", "TGA")

_TOO_LARGE_MESSAGE = f"it has over {MAX_PIXELS:,} pixels. Shrink it first."
_GRAYSCALE_MODES = ("1", "L", "LA", "La")
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# By EXIF orientation. `ImageOps.exif_transpose` also re-encodes the EXIF block, which raises if an
# unrelated tag has the wrong type.
_ORIENTATION_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ReducedImage(NamedTuple):
    """`pixels` is smaller by `factor` than the upright source, whose width and height are `source_size`."""

    pixels: PixelArray
    factor: int
    source_size: tuple[int, int]


def read_image(source: ImageSource, name: str = "the image", color: bool = False) -> PixelArray:
    """Return a C-contiguous array, which may be read-only or share memory with `source`.

    It is 2-D, unless `color` is true and the source has color, which gives (height, width, 3) RGB.
    8-bit sources give uint8. Others give float32: 16-bit values are scaled to 0..255 and the rest are kept.
    Alpha is composited on mid-gray, and only the first page or frame of a file is read. `name` identifies a
    source that has no path in error messages.
    """
    return read_reduced_image(source, name, color, None).pixels


def read_reduced_image(source: ImageSource, name: str, color: bool, min_side: int | None) -> ReducedImage:
    """As `read_image`, but decode a JPEG file at 1/2, 1/4 or 1/8 if its longer side stays at least `min_side`."""
    if isinstance(source, str | os.PathLike):
        with _wrap_read_errors(source), _open_image(source) as image:
            return _decode_file(image, color, min_side)
    if isinstance(source, Image.Image):
        with _wrap_read_errors(getattr(source, "filename", "") or name):
            pixels = _convert_pillow_image(source, color)
    else:
        with _wrap_read_errors(name):
            pixels = _convert_array(np.asarray(source), color)
    return ReducedImage(pixels, 1, (pixels.shape[1], pixels.shape[0]))


def convert_to_luma(pixels: NDArray[Any]) -> PixelArray:
    """Return the C-contiguous luma of a grayscale or RGB array: uint8 for uint8, and otherwise float32."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(Image.fromarray(pixels).convert("L") if pixels.ndim == 3 else pixels)
    return np.ascontiguousarray(pixels @ _LUMA_WEIGHTS if pixels.ndim == 3 else pixels, np.float32)


def is_image(path: str | Path) -> bool:
    """Return whether the file starts with an image header, regardless of its name."""
    try:
        with _open_image(path):
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


@contextmanager
def _wrap_read_errors(name: object) -> Iterator[None]:
    """Convert an exception to an InputError that includes `name`. Pillow's decoders raise arbitrary types."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"Cannot read {name}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case Image.DecompressionBombError():
            return _TOO_LARGE_MESSAGE
        case UnidentifiedImageError():
            return "it is corrupt, or not in a supported image format. Save it as JPEG or PNG."
        case FileNotFoundError() | NotADirectoryError():
            return "there is no such file. Check the path."
        case OSError(errno=errno.ELOOP | errno.ENAMETOOLONG):
            return f"{os.strerror(error.errno or 0).lower()}. Check the path."
        case PermissionError():
            return "permission denied. Make it readable."
    return f"it is corrupt ({error}). Replace or remove it."


@cache
def _get_available_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


@contextmanager
def _open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    # Opening a FIFO would block indefinitely. Path objects cost more than these calls themselves.
    if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116
        raise InputError("it is not a file. Check the path.")
    # Given a path, Pillow memory-maps raw files, and the pixels would change with the file.
    with open(path, "rb") as file:  # noqa: PTH123
        yield Image.open(file, formats=_get_available_formats())


def _decode_file(image: Image.Image, color: bool, min_side: int | None) -> ReducedImage:
    width, height = image.size
    factor = 1
    if min_side and (max_factor := min(max(width, height) // min_side, width, height)) > 1:
        is_within_limit = width * height <= MAX_PIXELS
        if is_within_limit and (draft := image.draft(None, (width // max_factor, height // max_factor))):
            factor = round(width / draft[1][2])
    pixels = _convert_pillow_image(image, color)
    if factor == 1:
        return ReducedImage(pixels, 1, (pixels.shape[1], pixels.shape[0]))
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return ReducedImage(pixels, factor, (height, width) if is_transposed else (width, height))


def _convert_pillow_image(image: Image.Image, color: bool) -> PixelArray:
    if image.width * image.height > MAX_PIXELS:
        raise InputError(_TOO_LARGE_MESSAGE)
    image.load()  # First, because loading a TIFF applies its orientation and clears the tag.
    exif = image.getexif()
    transposition = _ORIENTATION_TRANSPOSITIONS.get(exif.get(ExifTags.Base.Orientation, 1))
    is_16_bit_pgm = image.mode == "I" and image.format == "PPM"
    # Pillow inverts a white-is-zero TIFF at 8 bits, but not at 16.
    is_inverted = image.mode == "I;16" and exif.get(ExifTags.Base.PhotometricInterpretation) == 0
    transparent_value = image.info.get("transparency") if image.mode.startswith("I") else None
    if image.mode == "LAB":
        image = image.getchannel("L")
    if not image.mode.startswith(("I", "F")):  # convert() would clip these.
        mode = "RGB" if color and image.mode not in _GRAYSCALE_MODES else "L"
        if image.has_transparency_data:
            image = _composite_pillow_image(image)
        if image.mode != mode:
            image = image.convert(mode)
    if transposition is not None:
        image = image.transpose(transposition)
    pixels = np.asarray(image, np.uint16 if is_16_bit_pgm else None)
    if transparent_value is not None:
        pixels = np.where(pixels == transparent_value, 257 * BACKGROUND_LEVEL, pixels)
    return _convert_array(~pixels if is_inverted else pixels, color)


def _composite_pillow_image(image: Image.Image) -> Image.Image:
    foreground = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    background = Image.new("RGB", image.size, (BACKGROUND_LEVEL,) * 3)
    background.paste(foreground, mask=foreground)
    return background


def _composite_array(pixels: NDArray[Any]) -> NDArray[Any]:
    """Composite RGBA. Unless the type fixes it, opaque is the first of 1, 255 and 65535 that bounds alpha."""
    if pixels.dtype == np.uint8:
        return np.asarray(_composite_pillow_image(Image.fromarray(pixels)))
    alpha = pixels[..., 3:].astype(np.float32)
    bounds = (65535,) if pixels.dtype.type is np.uint16 else (1, 255, 65535)
    opaque = next((bound for bound in bounds if alpha.max() <= bound), alpha.max())
    alpha = np.maximum(alpha / opaque, 0)
    return np.asarray(alpha * pixels[..., :3] + (1 - alpha) * (opaque * BACKGROUND_LEVEL / 255))


def _convert_array(pixels: NDArray[Any], color: bool) -> PixelArray:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    is_color = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    has_image_shape = (pixels.ndim == 2 or is_color) and pixels.size > 0
    if not has_image_shape or pixels.dtype.kind not in "buif":
        raise InputError(
            f"it has shape {pixels.shape} and type {pixels.dtype}. "
            "Give real numbers of shape (height, width), or (height, width, 3 or 4) for colour."
        )
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise InputError(_TOO_LARGE_MESSAGE)
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(255)
    is_16_bit = pixels.dtype.type is np.uint16
    with np.errstate(over="ignore", invalid="ignore"):
        if is_color and pixels.shape[2] == 4:
            pixels = _composite_array(pixels)
        if not color:
            pixels = convert_to_luma(pixels)
        if pixels.dtype == np.uint8:
            return np.ascontiguousarray(pixels)
        values = np.ascontiguousarray(pixels, np.float32)
    if not np.isfinite(values).all():
        raise InputError("it contains NaN, infinity or values beyond float32. Replace those pixels.")
    return values / np.float32(257) if is_16_bit else values
