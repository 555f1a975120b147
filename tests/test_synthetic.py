import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gaborpls.errors import InputError
from gaborpls.images.synthetic import paste_into_scene, synthetic_faces


def test_synthetic_faces_returns_expected_shapes_dtypes_and_labels():
    images, labels = synthetic_faces(2, 3, size=40, first_person=7)
    assert (images.shape, images.dtype) == ((6, 40, 40), np.uint8)
    assert labels.tolist() == [7, 7, 7, 8, 8, 8]
    assert synthetic_faces(0, 3)[0].shape == (0, 64, 64)


@given(st.integers(0, 19), st.integers(0, 2), st.integers(1, 80), st.integers(0, 2**70))
def test_image_is_independent_of_batch(subject, image_index, size, seed):
    batch, _ = synthetic_faces(20, 3, size=size, seed=seed)
    single, _ = synthetic_faces(1, 1, size=size, seed=seed, first_person=subject, first_image=image_index)
    assert_array_equal(single[0], batch[3 * subject + image_index])


def test_images_are_distinct_across_seeds_subjects_and_indices():
    batches = [
        synthetic_faces(50, 4, seed=seed, first_person=first_subject)[0]
        for seed in (0, 1)
        for first_subject in (0, 2**16)
    ]
    assert len({image.tobytes() for image in np.concatenate(batches)}) == 800


def test_linear_classifier_accuracy_on_pixels_is_moderate():
    images, _ = synthetic_faces(50, 6)
    pixels = images.reshape(50, 6, -1) / 255
    weights = np.linalg.pinv(pixels[:, :3].reshape(150, -1)) @ np.eye(50).repeat(3, axis=0)
    predicted_labels = (pixels[:, 3:] @ weights).argmax(axis=2)
    accuracy = np.mean(predicted_labels == np.arange(50)[:, None])
    assert 0.7 < accuracy < 0.99


@pytest.mark.parametrize(("name", "value"), [("size", 0), ("size", 5000), ("seed", -1), ("first_person", -1)])
def test_synthetic_faces_rejects_out_of_range_arguments(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*; got {value}"):
        synthetic_faces(1, 1, **{name: value})


def test_scene_is_deterministic_and_contains_whole_face():
    white, black, repeated = (
        paste_into_scene(np.full((50, 40), intensity, np.uint8), np.random.default_rng(3))
        for intensity in (255, 0, 0)
    )
    assert_array_equal(black, repeated, strict=True)
    face_mask = white.astype(int) - black > 128
    assert 2000 <= face_mask.sum() <= 16 * 2000
    assert face_mask.mean() < 0.4
