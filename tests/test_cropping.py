import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from gaborpls.preprocessing.cropping import Cropper, ImageInput

BOX = (1.5, 2.1, 1.5)
COLOR_IMAGE = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(30, 256, (6, 8, 3), np.uint8)).resize((400, 300))
)


def crop_images(images, eyes, size=96, chroma=True):
    cropper = Cropper("none" if eyes is None else "eyes", size, BOX, chroma=chroma)
    return cropper.crop_images([ImageInput(image, index, eyes) for index, image in enumerate(images)])


@pytest.mark.parametrize("eyes", [None, (180, 130, 221, 141), (3, 20, 90, 5), (350, 290, 399, 280)])
def test_chroma_covers_the_region_of_the_luma_crop(eyes):
    batch = crop_images([COLOR_IMAGE, COLOR_IMAGE[..., 0], COLOR_IMAGE / 255], eyes)
    assert (batch.chroma.shape, batch.chroma.dtype) == ((3, 2, 48, 48), np.float32)
    assert_allclose(batch.pixels[0], crop_images([COLOR_IMAGE], eyes, chroma=False).pixels[0], atol=0.01)
    channels = crop_images(np.moveaxis(COLOR_IMAGE, 2, 0), eyes, size=48).pixels
    red, green, blue = channels
    intensity = channels.sum(axis=0) + 0.05 * channels.max()
    expected = [(red - green) / intensity, (red + green - 2 * blue) / (2 * intensity)]
    assert_allclose(batch.chroma[0], expected, atol=0.01)
    assert_allclose(batch.chroma[2], expected, atol=0.01)
    assert not batch.chroma[1].any()


def test_chroma_is_none_unless_requested_and_present():
    assert crop_images([COLOR_IMAGE], None, chroma=False).chroma is None
    assert crop_images([COLOR_IMAGE[..., 0]], None).chroma is None
    assert not crop_images([0 * COLOR_IMAGE], None).chroma.any()
