"""Enrollment and removal under each fit strategy, and threshold recalibration."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborpls import GaborplsWarning, InputError, Recognizer
from gaborpls._utils.executors import ThreadExecutor
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.matching.thresholds import Thresholds
from gaborpls.model.model import Model
from gaborpls.subspace.solvers import METHODS

GALLERY_IMAGES, GALLERY_LABELS = synthetic_faces(330, 3)
PROBE_IMAGES, PROBE_LABELS = synthetic_faces(330, 1, first_image=3)
NONMATED_IMAGES = synthetic_faces(600, 1, first_person=1000)[0]
ignore_small_gallery_warning = pytest.mark.filterwarnings("ignore:A gallery of")


def fit_recognizer(subject_count, **parameters):
    return Recognizer(**parameters).fit(
        GALLERY_IMAGES[: 3 * subject_count], GALLERY_LABELS[: 3 * subject_count]
    )


def refit_on_features(recognizer, features, labels):
    """Return a copy of `recognizer` that is fitted on stored features, which no mean face changes."""
    model = recognizer.model_
    refitted = copy.copy(recognizer)
    refitted.model_ = Model.train(model.config, model.alignment, features, labels, ThreadExecutor())
    return refitted


@pytest.fixture(scope="module")
def nystrom_model_path(tmp_path_factory):
    fit_recognizer(300, memory=0.02).save(path := tmp_path_factory.mktemp("landmarks") / "model")
    return path


@pytest.fixture
def nystrom_recognizer(nystrom_model_path):
    recognizer = Recognizer.load(nystrom_model_path)
    assert recognizer.model_.fitted_projection.strategy == "landmarks"
    return recognizer


@ignore_small_gallery_warning
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_incremental_enrollment_matches_full_fit(preset, tmp_path):
    fit_recognizer(4, preset=preset).save(tmp_path / "model")
    incremental_recognizer = Recognizer.load(tmp_path / "model").enroll(
        GALLERY_IMAGES[12:90], GALLERY_LABELS[12:90]
    )
    actual = incremental_recognizer.identify(PROBE_IMAGES[:60])
    expected = fit_recognizer(30, preset=preset).identify(PROBE_IMAGES[:60])
    if preset == "default":  # the enrolled images were registered to the mean face of four subjects
        np.testing.assert_array_equal(actual.labels[:30, 0], expected.labels[:30, 0])
        assert np.abs(actual.distances - expected.distances).mean() < 0.03
        features = incremental_recognizer.model_.features
        expected = refit_on_features(incremental_recognizer, features, GALLERY_LABELS[:90]).identify(
            PROBE_IMAGES[:60]
        )
    np.testing.assert_allclose(actual.distances, expected.distances, atol=1e-5)
    np.testing.assert_array_equal(actual.known, expected.known)


@ignore_small_gallery_warning
@pytest.mark.parametrize("subject_count", [3, 12])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_model_after_remove_matches_model_fitted_without_subject(preset, subject_count, tmp_path):
    labels = np.where(GALLERY_LABELS == 0, "a long name to forget", GALLERY_LABELS.astype(str))[
        : 3 * subject_count
    ]
    images = GALLERY_IMAGES[: 3 * subject_count]
    path = tmp_path / "model"
    Recognizer(preset).fit(images[:6], labels[:6]).save(path)
    recognizer = Recognizer.load(path).enroll(images[6:], labels[6:])
    retained_features = recognizer.model_.features[3:]
    recognizer.remove(labels[0]).save(path)
    expected = Recognizer(preset).fit(images[3:], labels[3:])
    if preset == "default":  # the retained images were registered to another mean face
        expected = refit_on_features(expected, retained_features, labels[3:])
    expected.save(tmp_path / "never")
    actual = Recognizer.load(path)
    expected = Recognizer.load(tmp_path / "never")
    for attribute in "features", "templates", "subject_labels":
        np.testing.assert_array_equal(
            getattr(actual.model_, attribute), getattr(expected.model_, attribute), strict=True
        )
    assert path.stat().st_size == (tmp_path / "never").stat().st_size
    assert actual.predict(PROBE_IMAGES[2:3]) == ["2"]


def test_save_rejects_model_file_modified_since_load(tmp_path):
    fit_recognizer(8).save(path := tmp_path / "model")
    first = Recognizer.load(path)
    second = Recognizer.load(path)
    first.remove(0).save(path)
    first.remove(1).save(path)
    with pytest.raises(InputError, match="retry"):
        second.remove(2).save(path)
    assert Recognizer.load(path).classes_.tolist() == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_supports_nystrom_strategy(method):
    recognizer = fit_recognizer(220, preset="paper", method=method, size=32, memory=0.01)
    assert recognizer.model_.fitted_projection.strategy == "landmarks"
    assert recognizer.score(PROBE_IMAGES[:220], PROBE_LABELS[:220]) > (0.1 if "pca" in method else 0.6)


def test_nystrom_accuracy_is_within_tolerance_of_exact_fit(nystrom_recognizer):
    assert (
        nystrom_recognizer.score(PROBE_IMAGES[:300], PROBE_LABELS[:300])
        > fit_recognizer(300).score(PROBE_IMAGES[:300], PROBE_LABELS[:300]) - 0.03
    )


def test_enroll_preserves_nystrom_projection(nystrom_recognizer):
    original_embeddings = nystrom_recognizer.embed(GALLERY_IMAGES)
    original_model = nystrom_recognizer.model_
    nystrom_recognizer.enroll(GALLERY_IMAGES[900:], GALLERY_LABELS[900:] - 330).enroll(
        PROBE_IMAGES[:2], PROBE_LABELS[:2]
    )
    model = nystrom_recognizer.model_
    np.testing.assert_array_equal(model.projection(model.features), original_model.projection(model.features))
    # Enrollment changes the mean face.
    np.testing.assert_allclose(nystrom_recognizer.embed(GALLERY_IMAGES), original_embeddings, atol=0.01)
    assert nystrom_recognizer.score(PROBE_IMAGES[300:], PROBE_LABELS[300:] - 330) > 0.9
    expected = original_model.projection(model.features[[0, 1, 2, -2]]).mean(axis=0)
    np.testing.assert_allclose(nystrom_recognizer.model_.templates[30], expected, atol=1e-4)


@pytest.mark.parametrize("was_landmark", [True, False])
def test_remove_erases_subject_data_from_nystrom_model(nystrom_recognizer, was_landmark, tmp_path):
    model = nystrom_recognizer.model_
    subject = (
        model.class_indices[model.fitted_projection.support_indices[0]]
        if was_landmark
        else np.argmin(model.fitted_projection.training_subject_mask)
    )
    retained_mask = np.arange(300) != subject
    nystrom_recognizer.remove([subject]).save(tmp_path / "model")
    file_bytes = (tmp_path / "model").read_bytes()
    assert model.features[model.class_indices != subject][0].tobytes() in file_bytes
    for removed_array in *model.features[model.class_indices == subject], model.templates[subject]:
        assert removed_array.tobytes() not in file_bytes
    assert (model.fitted_projection.weights.tobytes() in file_bytes) != was_landmark
    assert (
        Recognizer.load(tmp_path / "model").score(
            PROBE_IMAGES[:300][retained_mask], PROBE_LABELS[:300][retained_mask]
        )
        > 0.9
    )


def test_subset_strategy_computes_templates_from_all_images():
    images, labels = synthetic_faces(10, 60)
    recognizer = Recognizer(memory=0.005).fit(images, labels)
    assert recognizer.model_.fitted_projection.strategy == "subset"
    mean_embeddings = (
        recognizer.model_.projection(recognizer.model_.features).reshape(10, 60, -1).mean(axis=1)
    )
    np.testing.assert_allclose(recognizer.model_.templates, mean_embeddings, atol=1e-4)
    assert recognizer.identify(PROBE_IMAGES[:10]).known.all()


def test_calibrated_thresholds_achieve_target_fpir_and_far(nystrom_recognizer):
    for recognizer in nystrom_recognizer, fit_recognizer(300):
        assert recognizer.identify(NONMATED_IMAGES).known.mean() <= 0.025
        assert recognizer.identify(PROBE_IMAGES[:300]).known.mean() > 0.6
        assert recognizer.verify(NONMATED_IMAGES, np.arange(600) % 300).accepted.mean() <= 0.005
        assert 0.1 < recognizer.set_params(false_alarm=0.2).identify(NONMATED_IMAGES).known.mean() < 0.3
        assert (
            0.05
            < recognizer.set_params(far=0.1).verify(NONMATED_IMAGES, np.arange(600) % 300).accepted.mean()
            < 0.15
        )


def test_duplicate_subject_does_not_shift_verification_threshold():
    recognizer = fit_recognizer(100)
    expected = recognizer.verify(PROBE_IMAGES[:1], [0]).threshold
    with pytest.warns(GaborplsWarning, match="0 and 777"):
        actual = recognizer.enroll(GALLERY_IMAGES[:3], [777] * 3).verify(PROBE_IMAGES[:1], [0]).threshold
    assert actual == pytest.approx(expected, rel=0.03)
    assert recognizer.identify(PROBE_IMAGES[1:100]).known.mean() > 0.6


@pytest.mark.parametrize("subject_count", [1, 2, 5])
def test_small_gallery_warns_and_uses_conservative_threshold(subject_count):
    with pytest.warns(GaborplsWarning, match="too small to calibrate"):
        recognizer = fit_recognizer(subject_count)
        mated_result = recognizer.identify(GALLERY_IMAGES[: 3 * subject_count])
        nonmated_result = recognizer.identify(NONMATED_IMAGES)
        assert mated_result.known.mean() > 0.8
        assert nonmated_result.known.mean() < 0.05
    np.testing.assert_array_equal(mated_result.labels[:, 0], GALLERY_LABELS[: 3 * subject_count])


@given(st.integers(0, 2**32), st.integers(6, 3000))
def test_thresholds_are_monotonic_in_target_rate(seed, sample_count):
    distances = np.random.default_rng(seed).beta(5, 3, sample_count).round(seed % 5 + 1)
    thresholds = Thresholds.from_nonmated_distances(distances, distances, sample_count)
    for table in thresholds.identification, thresholds.verification:
        assert (np.diff(table) >= 0).all()
        assert 0 <= table[0] <= table[-1] <= distances.max() + 1e-9


@pytest.mark.parametrize("rate", [0.5, 0.01, 1e-3, 1e-5])
def test_threshold_achieves_target_rate_on_known_distribution(rate):
    distances = np.random.default_rng(0).random(50_000) ** 0.1  # the CDF is t^10
    achieved_rate = (
        Thresholds.from_nonmated_distances(distances, distances, 50_000).get_identification_threshold(rate)
        ** 10
    )
    assert 0.5 < achieved_rate / rate < 2


@pytest.mark.parametrize(("images", "label"), [(GALLERY_IMAGES[:3], 99), (GALLERY_IMAGES[:1], 5)])
def test_duplicate_subject_warns_and_preserves_mated_acceptance_rate(images, label):
    mated_probes = PROBE_IMAGES[6:15]
    original_acceptance_rate = fit_recognizer(15).identify(mated_probes).known.mean()
    with pytest.warns(GaborplsWarning, match=f"one subject: 0 and {label}"):
        acceptance_rate = (
            fit_recognizer(15).enroll(images, [label] * len(images)).identify(mated_probes).known.mean()
        )
    assert acceptance_rate >= original_acceptance_rate - 0.15 > 0.5


def test_enrolling_constant_images_preserves_nystrom_threshold(nystrom_recognizer):
    original_threshold = nystrom_recognizer.model_.get_thresholds(None).get_identification_threshold(0.01)
    nystrom_recognizer.enroll(np.zeros((5, 64, 64)), range(9000, 9005))
    assert nystrom_recognizer.model_.get_thresholds(None).get_identification_threshold(0.01) == pytest.approx(
        original_threshold, rel=0.02
    )


def test_fit_rejects_identical_nystrom_landmarks():
    with pytest.raises(InputError, match="all alike"):
        Recognizer(memory=0.02).fit(np.zeros((900, 8, 8)), GALLERY_LABELS[:900])


def test_concurrent_thread_updates_are_all_applied():
    recognizer = fit_recognizer(12)
    with ThreadPoolExecutor(8) as executor:
        futures = [
            executor.submit(recognizer.enroll, PROBE_IMAGES[[index]], [index]) for index in range(20, 26)
        ]
        futures += [executor.submit(recognizer.remove, [index]) for index in range(4)]
    assert all(future.result() is recognizer for future in futures)
    assert recognizer.classes_.tolist() == [*range(4, 12), *range(20, 26)]


def test_stale_copy_cannot_overwrite_saved_update(tmp_path):
    (recognizer := fit_recognizer(8)).save(tmp_path / "model")
    stale = copy.copy(recognizer)
    recognizer.enroll(PROBE_IMAGES[[20]], [20]).save(tmp_path / "model")
    with pytest.raises(InputError, match=r"(?i)retry"):
        stale.save(tmp_path / "model")
