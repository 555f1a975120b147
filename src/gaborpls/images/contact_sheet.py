"""Contact sheets: grids of captioned crops for visual inspection."""

import io
import math
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gaborpls._utils.arrays import Array

COLUMNS = 20
_GAP_PIXELS = 4
_CAPTION_HEIGHT = 13
_MAX_CAPTION_LENGTH = 40


def convert_to_image(crop: Array) -> Image.Image:
    """Rescale `crop` to 0..255, since the model is invariant to brightness and contrast."""
    gain = 255 / (np.ptp(crop) or 1)
    rescaled = (crop - crop.min()) * gain
    return Image.fromarray(np.rint(rescaled).astype(np.uint8))


def encode_png(image: Image.Image) -> bytes:
    """Encode with run-length compression, which is faster and smaller than the default on faces."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_type=zlib.Z_RLE)
    return buffer.getvalue()


def draw_contact_sheet(images: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    """Arrange equally sized `images` in rows of `COLUMNS`, each above its caption."""
    image_width, image_height = images[0].size
    tile_size = (image_width, image_height + _CAPTION_HEIGHT)
    cell_width = image_width + _GAP_PIXELS
    cell_height = image_height + _CAPTION_HEIGHT + _GAP_PIXELS
    column_count = min(len(images), COLUMNS)
    row_count = math.ceil(len(images) / COLUMNS)
    sheet_size = (column_count * cell_width + _GAP_PIXELS, row_count * cell_height + _GAP_PIXELS)
    sheet = Image.new("L", sheet_size, 255)

    font = ImageFont.load_default()
    tiles = {caption: Image.new("L", tile_size, 255) for caption in set(captions)}
    for caption, tile in tiles.items():  # A tile clips a long caption.
        ImageDraw.Draw(tile).text((0, image_height), caption[:_MAX_CAPTION_LENGTH], 0, font)
    for index, (image, caption) in enumerate(zip(images, captions, strict=True)):
        row, column = divmod(index, COLUMNS)
        tiles[caption].paste(image)
        sheet.paste(tiles[caption], (_GAP_PIXELS + column * cell_width, _GAP_PIXELS + row * cell_height))
    return sheet
