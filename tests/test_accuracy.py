"""Minimum accuracy on the public datasets, under the protocols of docs/accuracy.md."""

from functools import cache

import numpy as np
import pytest

from gaborpls import InputError, Recognizer
from gaborpls._utils.executors import ThreadExecutor
from gaborpls._utils.labels import compute_group_ranks
from gaborpls.evaluation.protocols import Split, create_method, random_splits, run_trial
from gaborpls.features.batches import concatenate_batches
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import paste_into_scene
from gaborpls.model.config import build_config


@cache
def load_orl(data):
    paths, labels, eyes = zip(*list_labeled_images(data / "orl-eyes.csv"), strict=True)
    return np.array([read_image(path) for path in paths]), np.array(labels), np.array(eyes)


@cache
def load_lfw(data):
    """Return the images, and each image's class index, class size and rank within its class."""
    archive = np.load(data / "lfw-crop.npz")
    _, class_indices, class_sizes = np.unique(archive["labels"], return_inverse=True, return_counts=True)
    return archive["images"], class_indices, class_sizes[class_indices], compute_group_ranks(class_indices)


def measure_rank1(config, images, labels, eyes, splits):
    extractor = BatchExtractor.create(config.extractor, "none" if eyes is None else "eyes")
    batches = extractor.stream_images(images, eyes, ThreadExecutor())
    features = concatenate_batches(batches, len(images)).features
    method = create_method(config)
    return 100 * np.mean([run_trial(method, features, labels, split).cmc[0] for split in splits])


@pytest.mark.parametrize(
    ("preset", "images_per_subject", "min_rank1"),
    [
        ("paper", 1, 74),
        ("paper", 2, 88),
        ("paper", 3, 94.5),
        ("paper", 5, 98.5),
    ],
)
def test_preset_rank1_on_orl(data, preset, images_per_subject, min_rank1):
    images, labels, eyes = load_orl(data)
    splits = random_splits(labels, images_per_subject)
    assert measure_rank1(build_config(preset), images, labels, eyes, splits) >= min_rank1


@pytest.mark.parametrize(
    ("has_eyes", "images_per_subject", "min_rank1"), [(True, 1, 0.95), (False, 1, 0.95), (True, 3, 0.989)]
)
def test_default_preset_rank1_on_orl(data, has_eyes, images_per_subject, min_rank1):
    images, labels, eyes = load_orl(data)
    rates = []
    for train, test in random_splits(labels, images_per_subject, repeats=6):
        recognizer = Recognizer().fit(images[train], labels[train], eyes[train] if has_eyes else None)
        rates.append(recognizer.score(images[test], labels[test], eyes[test] if has_eyes else None))
    assert np.mean(rates) >= min_rank1


@pytest.mark.parametrize(
    ("method", "features", "min_rank1"),
    [
        *((method, "gabor", 94.5) for method in ("pls", "kpls")),
        *((method, "gabor", 93) for method in ("lda", "gda", "pcr", "kpcr")),
        *((method, "gabor", 82) for method in ("pca", "kpca")),
        ("kpls", "pixels", 88),
    ],
)
def test_method_rank1_on_orl(data, method, features, min_rank1):
    images, labels, eyes = load_orl(data)
    config = build_config("paper", method, features)
    assert measure_rank1(config, images, labels, eyes, random_splits(labels, 3)) >= min_rank1


def test_default_preset_rank1_under_varying_illumination(data):
    archive = np.load(data / "yale-b.npz")
    images = archive["images"]
    labels = archive["labels"]
    frontal_mask = archive["light_angle"] == 0
    recognizer = Recognizer().fit(images[frontal_mask], labels[frontal_mask])
    assert recognizer.score(images[~frontal_mask], labels[~frontal_mask]) >= 0.96


def test_automatic_component_count_avoids_overfitting_on_lfw(data):
    images, class_indices, class_sizes, ranks = load_lfw(data)
    eligible_mask = class_sizes >= 4
    training_mask = ranks[eligible_mask] < 3
    split = Split(np.flatnonzero(training_mask), np.flatnonzero(~training_mask))

    def measure_component_count(n_components):
        config = build_config("paper", n_components=n_components)
        return measure_rank1(config, images[eligible_mask], class_indices[eligible_mask], None, [split])

    fixed_count_rates = [measure_component_count(n_components) for n_components in (300, 400, 500, 929)]
    assert fixed_count_rates[-1] < 10
    assert measure_component_count(None) > max(fixed_count_rates) - 2


@pytest.mark.parametrize(("images_per_subject", "min_rank1"), [(1, 0.46), (3, 0.78)])
def test_rank1_and_fpir_on_lfw(data, images_per_subject, min_rank1):
    images, class_indices, class_sizes, ranks = load_lfw(data)
    train = (class_sizes >= 4) & (ranks < images_per_subject)
    test = (class_sizes >= 4) & (ranks >= images_per_subject)
    recognizer = Recognizer().fit(images[train], class_indices[train])
    assert recognizer.score(images[test], class_indices[test]) >= min_rank1
    assert recognizer.identify(images[class_sizes == 1]).known.mean() <= 0.02


@pytest.mark.parametrize(
    ("subject_count", "max_fpir", "min_dir"),
    [(1, 0.03, 0.7), (2, 0.03, 0.7), (5, 0.03, 0.7), (7, 0.03, 0.7), (25, 0.03, 0.8)],
)
@pytest.mark.filterwarnings("ignore:A gallery of")
def test_fpir_and_dir_on_orl(data, subject_count, max_fpir, min_dir):
    images, labels, eyes = load_orl(data)
    rng = np.random.default_rng(0)
    fpir_values = []
    dir_values = []
    for split in random_splits(labels, 3, repeats=8):
        enrolled_mask = np.isin(labels, rng.choice(np.unique(labels), subject_count, replace=False))
        train = split.train[enrolled_mask[split.train]]
        mated_indices = split.test[enrolled_mask[split.test]]
        result = Recognizer().fit(images[train], labels[train], eyes[train]).identify(images, 1, eyes)
        identified_mask = result.known & (result.labels[:, 0] == labels)
        fpir_values.append(result.known[~enrolled_mask].mean())
        dir_values.append(identified_mask[mated_indices].mean())
    assert np.mean(fpir_values) <= max_fpir
    assert np.mean(dir_values) >= min_dir


@pytest.mark.parametrize("subject_count", [14, 20])
def test_fpir_of_small_galleries_with_one_image_per_subject(data, subject_count):
    images, _, class_sizes, _ = load_lfw(data)
    singleton_images = images[class_sizes == 1]
    rng = np.random.default_rng(0)
    fpir_values = []
    for _ in range(40):
        faces = singleton_images[rng.choice(len(singleton_images), subject_count + 100, replace=False)]
        recognizer = Recognizer().fit(faces[:subject_count], np.arange(subject_count))
        fpir_values.append(recognizer.identify(faces[subject_count:], 1).known.mean())
    assert np.mean(fpir_values) <= 0.014  # the target is 0.01, and this mean's standard error is about 0.003


def test_detection_and_identification_in_synthetic_scenes(data):
    images, labels, _ = load_orl(data)
    rng = np.random.default_rng(0)
    scenes = np.empty(120, object)
    scenes[:] = [paste_into_scene(face, rng) for face in images[:120]]
    training_mask = np.arange(120) % 10 < 3
    recognizer = Recognizer(detect=True, detector=next((data / "yunet").glob("*.onnx")))
    recognizer.fit(scenes[training_mask], labels[:120][training_mask])
    assert recognizer.score(scenes[~training_mask], labels[:120][~training_mask]) >= 0.96

    two_face_image = np.pad(np.hstack([np.pad(images[index], 30) for index in (3, 13)]), 20)
    result = recognizer.identify([scenes[23], two_face_image])
    order = np.lexsort((result.boxes[:, 0], result.images))
    assert result.labels[order, 0].tolist() == labels[[23, 3, 13]].tolist()
    assert result.images.tolist() == [0, 1, 1]
    assert result.boxes[order[1], 0] < two_face_image.shape[1] / 2 < result.boxes[order[2], 0]
    for image, message in (two_face_image, "2 faces"), (np.zeros((99, 99)), "no face"):
        with pytest.raises(InputError, match=f"image 0: .*{message}"):
            recognizer.predict([image])
