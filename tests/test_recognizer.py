import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from gaborpls import GaborplsWarning, InputError, Recognizer, reference
from gaborpls.images.synthetic import paste_into_scene, synthetic_faces
from gaborpls.subspace.solvers import METHODS

GALLERY_IMAGES, GALLERY_LABELS = synthetic_faces(12, 3)
PROBE_IMAGES, PROBE_LABELS = synthetic_faces(12, 2, first_image=3)
EYE_COORDINATES = [19, 25, 45, 25]


@pytest.fixture(scope="module", params=["default", "paper"])
def fitted_recognizer(request):
    return Recognizer(request.param).fit(GALLERY_IMAGES, GALLERY_LABELS)


def test_paper_preset_matches_reference_implementation():
    result = (
        Recognizer("paper", n_components=15)
        .fit(GALLERY_IMAGES, GALLERY_LABELS)
        .identify(PROBE_IMAGES, top=12)
    )
    labels, reference_distances = reference.identify(GALLERY_IMAGES, GALLERY_LABELS, PROBE_IMAGES, 15)
    np.testing.assert_array_equal(result.labels[:, 0], labels)
    np.testing.assert_allclose(result.distances, np.sort(reference_distances), atol=2e-3)


def test_identify_ranks_subjects_by_ascending_distance(fitted_recognizer):
    result = fitted_recognizer.identify(PROBE_IMAGES, top=50)
    assert result.labels.shape == result.distances.shape == (24, 12)
    assert (np.diff(result.distances) >= 0).all()
    np.testing.assert_array_equal(result.labels[:, 0], PROBE_LABELS)
    assert fitted_recognizer.score(PROBE_IMAGES, PROBE_LABELS) == 1


def test_distances_match_cosine_distances_to_templates(fitted_recognizer):
    model = fitted_recognizer.model_
    embeddings = model.projection(model.features)
    # With registration, training images and probes have slightly different mean faces.
    tolerance = 1e-4 if model.mean_face is None else 0.05
    np.testing.assert_allclose(fitted_recognizer.embed(GALLERY_IMAGES), embeddings, atol=tolerance)
    templates = embeddings.reshape(12, 3, -1).mean(axis=1)
    expected = reference.distances(fitted_recognizer.embed(PROBE_IMAGES), templates)
    np.testing.assert_allclose(
        fitted_recognizer.identify(PROBE_IMAGES, 12).distances, np.sort(expected), atol=1e-4
    )
    np.testing.assert_allclose(
        fitted_recognizer.verify(PROBE_IMAGES, PROBE_LABELS).distances,
        expected[range(24), PROBE_LABELS],
        atol=1e-4,
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("features", ["gabor", "pixels"])
def test_each_method_fits_and_round_trips_through_model_file(preset, method, features, tmp_path):
    recognizer = Recognizer(preset, method=method, features=features, size=32).fit(
        GALLERY_IMAGES, GALLERY_LABELS
    )
    recognizer.save(tmp_path / "model")
    loaded = Recognizer.load(tmp_path / "model")
    assert loaded.get_params() == recognizer.get_params()
    assert loaded.score(GALLERY_IMAGES, GALLERY_LABELS) > 0.8
    np.testing.assert_array_equal(
        loaded.identify(PROBE_IMAGES).distances, recognizer.identify(PROBE_IMAGES).distances
    )


@pytest.mark.parametrize("method", ["lda", "gda"])
def test_discriminant_analysis_rejects_one_image_per_subject(method):
    with pytest.raises(InputError, match="use kpls"):
        Recognizer(method=method).fit(GALLERY_IMAGES[::3], GALLERY_LABELS[::3])


@pytest.mark.parametrize(
    "convert_label", [int, float, np.uint8, "{:03}".format, "José/김{}".format, lambda n: b"%d" % n]
)
def test_save_and_load_preserve_label_dtype(convert_label, tmp_path):
    labels = [convert_label(int(label)) for label in GALLERY_LABELS]
    Recognizer(size=32).fit(GALLERY_IMAGES, labels).save(tmp_path / "model")
    predicted = Recognizer.load(tmp_path / "model").predict(GALLERY_IMAGES)
    assert predicted.dtype == np.array(labels).dtype
    assert predicted.tolist() == labels


def test_identify_is_invariant_to_image_representation(fitted_recognizer, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(PROBE_IMAGES))]
    for path, probe in zip(paths, PROBE_IMAGES, strict=True):
        Image.fromarray(probe).save(path)
    expected = fitted_recognizer.identify(PROBE_IMAGES)
    color_images = np.repeat(PROBE_IMAGES[..., None], 3, axis=3)
    negative_stride_images = PROBE_IMAGES[:, ::-1].copy()[:, ::-1]
    representations = (
        paths,
        map(str, paths),
        list(PROBE_IMAGES),
        PROBE_IMAGES / 255,
        PROBE_IMAGES * np.uint16(257),
        color_images,
        negative_stride_images,
    )
    for images in representations:
        result = fitted_recognizer.identify(images)
        np.testing.assert_array_equal(result.labels[:, 0], expected.labels[:, 0])
        np.testing.assert_allclose(result.distances, expected.distances, atol=1e-3)


def test_predict_accepts_images_of_different_sizes(fitted_recognizer):
    images = [
        np.array(Image.fromarray(probe).resize((70 + 9 * index, 150 - index)))
        for index, probe in enumerate(PROBE_IMAGES)
    ]
    np.testing.assert_array_equal(fitted_recognizer.predict(images), PROBE_LABELS)


@given(st.permutations(range(len(PROBE_IMAGES))), st.integers(1, 24), st.sampled_from([1, 2, 3]))
def test_embedding_is_independent_of_batch_composition_and_n_jobs(
    fitted_recognizer, order, probe_count, n_jobs
):
    indices = order[:probe_count]
    copied_recognizer = pickle.loads(pickle.dumps(fitted_recognizer)).set_params(n_jobs=n_jobs)
    np.testing.assert_allclose(
        copied_recognizer.embed(PROBE_IMAGES[indices]),
        fitted_recognizer.embed(PROBE_IMAGES)[indices],
        atol=1e-4,
    )


def test_identify_preserves_probe_order_across_chunks(fitted_recognizer):
    probe_indices = np.random.default_rng(0).integers(len(PROBE_IMAGES), size=2200)
    result = fitted_recognizer.identify(PROBE_IMAGES[probe_indices], 1)
    np.testing.assert_array_equal(result.labels[:, 0], PROBE_LABELS[probe_indices])
    np.testing.assert_array_equal(result.images, np.arange(len(probe_indices)))


def test_recognizer_rejects_constant_images_when_fpir_and_far_are_one(fitted_recognizer):
    permissive_recognizer = pickle.loads(pickle.dumps(fitted_recognizer)).set_params(false_alarm=1, far=1)
    constant_images = [np.full((70, 50), intensity) for intensity in (0, 0.3, 255)]
    result = permissive_recognizer.identify(constant_images)
    assert np.isfinite(result.distances).all()
    assert not result.known.any()
    assert not permissive_recognizer.verify(constant_images, result.labels[:, 0]).accepted.any()


def test_constant_training_image_does_not_cause_false_rejections():
    images = GALLERY_IMAGES.copy()
    images[0] = 7
    assert Recognizer().fit(images, GALLERY_LABELS).identify(images[1:]).known.all()


def test_eye_alignment_compensates_for_translation():
    recognizer = Recognizer().fit(
        GALLERY_IMAGES, GALLERY_LABELS, eyes=[EYE_COORDINATES] * len(GALLERY_IMAGES)
    )
    shifted = np.pad(PROBE_IMAGES, [(0, 0), (40, 0), (25, 5)], "edge")
    eyes = np.tile(np.add(EYE_COORDINATES, [25, 40, 25, 40]), (len(PROBE_IMAGES), 1))
    np.testing.assert_array_equal(recognizer.predict(shifted, eyes=eyes), PROBE_LABELS)
    with pytest.raises(InputError, match="by their eyes"):
        recognizer.predict(PROBE_IMAGES)


@pytest.mark.parametrize("invalid_eyes", [[5, 5, 5, 5], [19, 25, 99, 25], [45, 25, 19, 25], [np.nan] * 4])
def test_invalid_eye_coordinates_error_names_image_index(invalid_eyes):
    with pytest.raises(InputError, match="image 1"):
        Recognizer().fit(GALLERY_IMAGES[:2], [0, 1], eyes=[EYE_COORDINATES, invalid_eyes])


@pytest.mark.parametrize("as_list", [False, True])
def test_nan_pixel_error_names_image_index(fitted_recognizer, as_list):
    images = PROBE_IMAGES.astype(float)
    images[5, 3, 3] = np.nan
    with pytest.raises(InputError, match=r"image 5.*NaN"):
        fitted_recognizer.predict(list(images) if as_list else images)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda recognizer: recognizer.predict(PROBE_IMAGES[0]), "single image"),
        (lambda recognizer: recognizer.predict("a.png"), "single image"),
        (lambda recognizer: recognizer.predict(np.zeros((64, 64, 3))), "one colour image"),
        (lambda recognizer: recognizer.predict([]), "no images"),
        (lambda recognizer: recognizer.predict(["missing.png"]), "missing.png"),
        (lambda recognizer: recognizer.predict(PROBE_IMAGES, eyes=[EYE_COORDINATES]), "shape"),
        (lambda recognizer: recognizer.identify(PROBE_IMAGES, top=0), "top"),
        (lambda recognizer: recognizer.verify(PROBE_IMAGES, 99), "99"),
        (lambda recognizer: recognizer.verify(PROBE_IMAGES, [1, 2]), "2 labels"),
        (lambda recognizer: recognizer.enroll(PROBE_IMAGES[:1], ["text"]), "whole numbers"),
        (lambda recognizer: recognizer.remove(range(12)), "every subject"),
        (lambda recognizer: recognizer.remove([0, 99]), "99"),
        (lambda recognizer: recognizer.fit(GALLERY_IMAGES, GALLERY_LABELS[1:]), "35 labels"),
    ],
)
def test_invalid_call_raises_input_error_and_preserves_model(fitted_recognizer, call, expected_message):
    original_model = fitted_recognizer.model_
    with pytest.raises(InputError, match=expected_message):
        call(fitted_recognizer)
    assert fitted_recognizer.model_ is original_model


@pytest.mark.parametrize(
    "invalid_parameters",
    [{"preset": "x"}, {"method": "x"}, {"size": 10**5}, {"far": 2}, {"method": "pca", "kernel": "rbf"}],
)
def test_fit_rejects_invalid_parameters(invalid_parameters):
    with pytest.raises(InputError, match=next(iter(invalid_parameters))):
        Recognizer(**invalid_parameters).fit(GALLERY_IMAGES, GALLERY_LABELS)


def test_higher_mirror_weight_increases_reflection_invariance():
    def measure_reflection_difference(mirror):
        recognizer = Recognizer(mirror=mirror).fit(GALLERY_IMAGES, GALLERY_LABELS)
        return np.abs(recognizer.embed(PROBE_IMAGES) - recognizer.embed(PROBE_IMAGES[..., ::-1])).max()

    assert (
        measure_reflection_difference(1)
        < 0.01
        < measure_reflection_difference(0.6)
        < measure_reflection_difference(0)
    )


def test_predict_before_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        Recognizer().predict(PROBE_IMAGES)


def test_uncropped_images_emit_warning(fitted_recognizer):
    rng = np.random.default_rng(0)
    with pytest.warns(GaborplsWarning, match="--detect"):
        fitted_recognizer.predict([paste_into_scene(face, rng) for face in PROBE_IMAGES])


def test_grid_search_selects_n_components_that_persists_in_model_file(tmp_path):
    search = GridSearchCV(Recognizer("paper", size=32), {"n_components": np.array([2, 15])}, cv=3)
    search.fit(GALLERY_IMAGES, GALLERY_LABELS).best_estimator_.save(tmp_path / "model")
    assert clone(Recognizer.load(tmp_path / "model")).n_components == 15


def test_concurrent_identify_matches_serial_result(fitted_recognizer):
    uncalibrated_recognizer = clone(fitted_recognizer).fit(GALLERY_IMAGES, GALLERY_LABELS)

    def identify_probes(recognizer):
        result = recognizer.identify(PROBE_IMAGES)
        return np.column_stack([result.distances, result.known])  # the first read of `known` calibrates

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(identify_probes, [uncalibrated_recognizer] * 8))
    expected = identify_probes(fitted_recognizer)
    assert expected[:, -1].any()
    np.testing.assert_array_equal(results, [expected] * 8)


def fit_and_compute_distances(recognizer):
    return (
        clone(recognizer)
        .fit(GALLERY_IMAGES, GALLERY_LABELS)
        .identify(np.tile(PROBE_IMAGES, (12, 1, 1)))
        .distances
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_process_matches_parent_result(fitted_recognizer):
    expected = fit_and_compute_distances(fitted_recognizer)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(
            pool.apply_async(fit_and_compute_distances, [fitted_recognizer]).get(120), expected
        )


def test_recognizer_rejects_gradient_images_when_fpir_and_far_are_one():
    rows, columns = np.mgrid[:64, :64]
    gradient_images = [100 + rows * np.sin(angle) + columns * np.cos(angle) for angle in range(6)]
    recognizer = Recognizer(false_alarm=1, far=1).fit(GALLERY_IMAGES, GALLERY_LABELS)
    assert recognizer.identify(PROBE_IMAGES).known.all()
    assert not recognizer.identify(gradient_images).known.any()
    assert not recognizer.verify(gradient_images, 0).accepted.any()


def test_pickled_result_excludes_model(fitted_recognizer):
    result = fitted_recognizer.identify(PROBE_IMAGES[:2])
    data = pickle.dumps(result)
    assert len(data) < 2000
    np.testing.assert_array_equal(pickle.loads(data).known, result.known)


@pytest.mark.parametrize(
    "labels",
    [list(Enum("Person", {name: name for name in "abcdef"}, type=str)), [1, *range(2**63, 2**63 + 5)]],
)
def test_enum_and_large_integer_labels_remain_distinct(labels):
    assert Recognizer().fit(GALLERY_IMAGES[:18:3], labels).predict(GALLERY_IMAGES[:18:3]).tolist() == labels


@pytest.mark.parametrize("labels", [[-1, 2**63 + 1], ["a", "a\0"], [[1], [2, 3]]])
def test_fit_rejects_labels_not_representable_as_array(labels):
    with pytest.raises(InputError, match=r"(?i)label"):
        Recognizer().fit(GALLERY_IMAGES[:2], labels)


def test_unaligned_model_validates_eye_coordinates_and_warns(fitted_recognizer):
    with pytest.warns(GaborplsWarning, match="eye positions are not used"):
        assert fitted_recognizer.predict(PROBE_IMAGES[:1], [EYE_COORDINATES]) == PROBE_LABELS[0]
    with pytest.raises(InputError, match="image 0"):
        fitted_recognizer.predict(PROBE_IMAGES[:1], [[1, 1, 1, 1]])


def test_score_rejects_labels_of_incompatible_dtype(fitted_recognizer):
    with pytest.raises(InputError, match="convert"):
        fitted_recognizer.score(PROBE_IMAGES, PROBE_LABELS.astype(str))


def test_load_rejects_override_of_fit_time_parameter(fitted_recognizer, tmp_path):
    fitted_recognizer.save(tmp_path / "model")
    with pytest.raises(InputError, match="metric was fixed"):
        Recognizer.load(tmp_path / "model", metric="l1")


def test_single_component_model_separates_more_than_two_subjects():
    assert (
        len(set(Recognizer(n_components=1).fit(GALLERY_IMAGES, GALLERY_LABELS).predict(GALLERY_IMAGES))) > 6
    )
