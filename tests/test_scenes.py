import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import paste_into_scene, synthetic_faces
from gaborpls.preprocessing.scenes import are_scenes

pytestmark = pytest.mark.filterwarnings("error")


def resize_with_pillow(images, size=(64, 64)):
    return np.array(
        [Image.fromarray(image).resize(size, Image.Resampling.BILINEAR) for image in images], "f4"
    )


def assert_crops_and_scenes_are_distinguished(faces):
    rng = np.random.default_rng(0)
    crops = resize_with_pillow(faces)
    assert not are_scenes(crops)
    assert sum(are_scenes(crop[None]) for crop in crops) <= 1
    assert are_scenes(resize_with_pillow(paste_into_scene(face, rng) for face in faces[:16]))
    for padding in (60, 60), (10, 120):
        assert are_scenes(resize_with_pillow(np.pad(face, padding, constant_values=200) for face in faces))


def test_are_scenes_classifies_synthetic_faces():
    assert_crops_and_scenes_are_distinguished(synthetic_faces(64, 1)[0])


def test_are_scenes_classifies_orl(data):
    assert_crops_and_scenes_are_distinguished([read_image(path) for path in sorted(data.glob("orl/*/1.pgm"))])


@pytest.mark.parametrize("name", ["yale-b.npz", "lfw-crop.npz"])
def test_are_scenes_classifies_yale_b_and_lfw(data, name):
    assert_crops_and_scenes_are_distinguished(np.load(data / name)["images"][::18][:64])


@given(st.floats(1e-3, 1e3), st.floats(-100, 100), st.integers(32, 128), st.integers(32, 128))
def test_are_scenes_is_invariant_to_gain_offset_and_image_size(gain, offset, width, height):
    faces, _ = synthetic_faces(8, 1)
    scenes = [np.pad(face, 50) for face in faces]
    assert not are_scenes(gain * (resize_with_pillow(faces, (width, height)) + offset))
    assert are_scenes(gain * (resize_with_pillow(scenes, (width, height)) + offset))


def test_are_scenes_is_true_for_constant_images_and_false_for_empty_input():
    assert are_scenes(np.full((3, 64, 64), 7, np.float32))
    assert not are_scenes(np.empty((0, 64, 64), np.float32))
