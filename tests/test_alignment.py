import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gaborpls import InputError
from gaborpls.preprocessing.alignment import align_face, check_eyes, resize_images

BOX = 0.6, 1.75, 0.9


@pytest.mark.parametrize("shape", [(112, 92), (20, 31), (64, 200), (64, 64), (1, 1)])
def test_resize_images_matches_pillow(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    expected = Image.fromarray(image).resize((64, 64), Image.Resampling.BILINEAR)
    assert_allclose(resize_images(image, 64), expected, atol=1e-5)
    assert_allclose(resize_images(np.array([image, image]), 64)[1], expected, atol=1e-5)


@given(angle=st.floats(-1.5, 1.5), distance=st.floats(4, 60), size=st.integers(16, 65))
def test_align_face_samples_expected_source_coordinates(angle, distance, size):
    eye_vector = distance * np.exp(1j * angle)
    midpoint = 150 + 140j
    left = midpoint - eye_vector / 2
    right = midpoint + eye_vector / 2
    eyes = [left.real, left.imag, right.real, right.imag]
    y, x = np.mgrid[:300, :300].astype(np.float32)
    source_x = align_face(x, eyes, BOX, size)
    source_y = align_face(y, eyes, BOX, size)
    steps = (np.arange(size) + 0.5) / size
    expected = midpoint + eye_vector * (1.8 * steps - 0.9 + 1j * (2.35 * steps[:, None] - 0.6))
    assert_allclose((source_x + 1j * source_y)[1:-1, 1:-1], expected[1:-1, 1:-1], rtol=0, atol=0.01)


def test_downsampling_is_antialiased():
    checkerboard = (255 * (np.indices((400, 400)).sum(axis=0) % 2)).astype(np.uint8)
    assert np.ptp(resize_images(checkerboard, 33)) < 3
    assert np.ptp(align_face(checkerboard, [150, 150, 250, 150], BOX, 33)) < 20


def test_align_face_replicates_edge_pixels():
    image = np.repeat(np.uint8([[10], [10], [200], [200]]), 9, axis=1)
    crop = align_face(image, [0, 1, 8, 1], BOX, 32)
    assert_allclose(crop[0], 10, rtol=1e-6)
    assert_allclose(crop[-1], 200, rtol=1e-6)


def test_align_face_gives_equal_crops_for_uint8_and_float32():
    image = np.random.default_rng(0).integers(0, 256, (80, 70), np.uint8)
    eyes = [20, 30, 50, 33]
    image.flags.writeable = False
    check_eyes(image, eyes)
    assert_array_equal(align_face(image, eyes, BOX, 32), align_face(image.astype(np.float32), eyes, BOX, 32))


@pytest.mark.parametrize(
    ("eyes", "message"),
    [
        ([20, 30, 20, 30], "at least 2 pixels apart; got a distance of 0"),
        ([0.3, 0.4, 0.7, 0.4], "in pixels"),
        ([20, 30, 75, 30], "outside"),
        ([20, -5, 50, 30], "outside"),
        ([20, np.nan, 50, 30], "outside"),
        ([50, 30, 20, 32], "as seen in the image"),
    ],
)
def test_check_eyes_rejects_invalid_coordinates(eyes, message):
    with pytest.raises(InputError, match=message):
        check_eyes(np.zeros((80, 70)), eyes)
