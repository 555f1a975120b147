"""Recognition in real photographs, with default settings."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from gaborpls import InputError, Recognizer
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.pipeline.scene_check import requires_detection
from gaborpls.preprocessing.cropping import Cropper, ImageInput
from gaborpls.preprocessing.yunet import MODEL_FILE, load_detector

pytest_plugins = ["fixtures.commands"]
SUBJECT_COUNT = 12


@pytest.fixture(scope="module")
def detector_path(data):
    pytest.importorskip("cv2")
    return data / "yunet" / MODEL_FILE


@pytest.fixture(scope="module")
def subjects(data):
    """The Caltech photographs of each subject."""
    directories = sorted(path for path in (data / "caltech/subjects").iterdir() if path.is_dir())
    return [sorted(directory.glob("*.jpg")) for directory in directories[:SUBJECT_COUNT]]


@pytest.fixture(scope="module")
def recognizer(subjects, detector_path):
    images = [path for paths in subjects for path in paths[:3]]
    return Recognizer(detector=detector_path).fit(images, np.repeat(np.arange(SUBJECT_COUNT), 3))


@pytest.fixture(scope="module")
def make_head(subjects, recognizer):
    """Return a function that crops a subject's head, with a face of the given width."""
    boxes = recognizer.identify([paths[0] for paths in subjects]).boxes

    def crop_head(subject, face_width):
        x, y, width, height = boxes[subject].tolist()
        head = load_image(subjects[subject][0]).crop((x - 25, y - 30, x + width + 25, y + height + 20))
        return head.resize([round(length * face_width / width) for length in head.size])

    return crop_head


@pytest.fixture
def without_opencv(monkeypatch):
    load_detector.cache_clear()
    monkeypatch.setitem(sys.modules, "cv2", None)


def load_image(path):
    with Image.open(path) as image:
        return image.convert("RGB")


def create_inputs(images):
    return [ImageInput(image, index) for index, image in enumerate(images)]


def test_dominant_face_is_used_despite_background_face(recognizer, subjects, make_head):
    portrait = load_image(subjects[0][1])
    portrait.paste(make_head(1, 50), (2, 2))
    result = recognizer.identify([portrait])
    assert result.labels[:, 0].tolist() == [0, 1]
    assert result.faces.tolist() == [0, 1]
    assert (result.confidences >= 0.8).all()
    assert recognizer.predict([portrait]).tolist() == [0]
    assert recognizer.verify([portrait, portrait], [0, 1]).accepted.tolist() == [True, False]
    assert len(recognizer.embed([portrait])) == 1


def test_train_and_store_enrollment_use_dominant_face(
    gaborpls, subjects, make_head, detector_path, monkeypatch
):
    monkeypatch.setenv("GABORPLS_DETECTOR", str(detector_path))
    for subject in range(8):
        portrait = load_image(subjects[subject][1])
        portrait.paste(make_head(11, 50), (2, 2))
        directory = Path("new" if subject == 7 else "photos", f"s{subject}")
        directory.mkdir(parents=True)
        portrait.save(directory / "1.png")
    gaborpls("train photos -o photos.model")
    gaborpls("embed photos.model new -o store")
    assert gaborpls("identify photos.model store").get_column("face") == ["0", "1"]
    assert "8 subjects, from 8 images" in gaborpls("enroll photos.model store").stderr
    loaded = Recognizer.load("photos.model")
    assert loaded.detect is True
    assert loaded.predict([subjects[0][0], subjects[7][0]]).tolist() == ["s0", "s7"]


def test_faces_of_similar_size_and_centrality_are_ambiguous(recognizer, make_head):
    scene = Image.new("RGB", (600, 300), "gray")
    scene.paste(make_head(0, 100), (100, 50))
    scene.paste(make_head(1, 100), (360, 50))
    with pytest.raises(InputError, match="2 faces of similar size and centrality"):
        recognizer.predict([scene])


def test_dominant_face_in_lfw_is_the_central_one(data, detector_path):
    paths = [entry.path for entry in list_labeled_images(data / "lfw/gallery.csv")[::3]]
    cropper = Cropper("detect", 16, (1, 1, 1), load_detector(detector_path), refine_landmarks=False)
    batch = cropper.crop_images(create_inputs(paths))
    assert batch.failures == []
    assert ((batch.boxes[:, :2] < 125) & (batch.boxes[:, :2] + batch.boxes[:, 2:] > 125)).all()
    assert (batch.detections["confidence"] >= 0.8).all()


def test_unrefined_crop_matches_refined_crop(subjects, detector_path):
    inputs = create_inputs([load_image(subjects[0][0]).resize((1792, 1184))])
    refined, unrefined = (
        Cropper("detect", 48, (1.5, 2.1, 1.5), load_detector(detector_path), True, True, refine).crop_images(
            inputs
        )
        for refine in (True, False)
    )
    assert np.corrcoef(refined.pixels.ravel(), unrefined.pixels.ravel())[0, 1] > 0.9
    assert np.corrcoef(refined.chroma.ravel(), unrefined.chroma.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(("size", "face_width"), [((6000, 4000), 85), ((4000, 3000), 60)])
def test_twelve_small_faces_are_found_in_large_image(recognizer, make_head, tmp_path, size, face_width):
    scene = Image.new("RGB", size, (90, 110, 100))
    for subject in range(SUBJECT_COUNT):
        position = (size[0] * (1 + 2 * subject) // 26, size[1] * (1 + subject % 3) // 4)
        scene.paste(make_head(subject, face_width), position)
    scene.save(tmp_path / "group.jpg", quality=92)
    result = recognizer.identify([tmp_path / "group.jpg"])
    assert result.labels[result.boxes[:, 0].argsort(), 0].tolist() == list(range(SUBJECT_COUNT))
    assert result.faces.tolist() == list(range(SUBJECT_COUNT))
    assert (np.diff(result.boxes[:, 2:].prod(axis=1)) <= 0).all()


def test_min_face_size_sets_the_smallest_listed_face(recognizer, make_head, monkeypatch):
    scene = Image.new("RGB", (1600, 1200), "gray")
    scene.paste(make_head(0, 600), (500, 50))
    scene.paste(make_head(1, 40), (50, 50))
    for min_face_size, expected in (None, [0]), (40, [0, 1]), (100, [0]):
        monkeypatch.setattr(recognizer, "min_face_size", min_face_size)
        assert recognizer.identify([scene]).labels[:, 0].tolist() == expected


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_turned_photograph_gives_upright_answer(recognizer, subjects, degrees):
    images = [load_image(paths[3]) for paths in subjects]
    expected = recognizer.identify(images, top=1)
    actual = recognizer.identify([image.rotate(degrees, expand=True) for image in images], top=1)
    assert_array_equal(actual.labels, expected.labels)
    assert_allclose(actual.distances, expected.distances, atol=0.02)
    for image, (x, y, width, height), box in zip(images, expected.boxes, actual.boxes, strict=True):
        mask = Image.new("1", image.size)
        mask.paste(1, (x, y, x + width, y + height))
        assert_allclose([*box[:2], *(box[:2] + box[2:])], mask.rotate(degrees, expand=True).getbbox(), atol=2)


def test_fully_transparent_subject_is_not_identified(recognizer, subjects, tmp_path):
    image = load_image(subjects[0][0])
    image.putalpha(0)
    image.save(tmp_path / "hidden.png")
    for source in tmp_path / "hidden.png", image, np.asarray(image):
        with pytest.raises(InputError, match="no face"):
            recognizer.identify([source])


@pytest.mark.filterwarnings("ignore::gaborpls.GaborplsWarning")
def test_one_yale_subject_is_trained_with_detection(data, detector_path):
    paths = sorted(data.glob("yale/subject01/*.jpg"))[:3]
    assert Recognizer(detector=detector_path).fit(paths, [0] * 3).model_.alignment == "detect"
    assert Recognizer(detect=False).fit(paths, [0] * 3).model_.alignment == "none"


@pytest.mark.parametrize("pattern", ["yale/*/*.jpg", "caltech/subjects/*/*.jpg", "lfw/images/A*/*.jpg"])
def test_scenes_without_a_detector_are_refused_with_the_remedy(data, without_opencv, pattern):
    paths = sorted(data.glob(pattern))
    for start in range(0, 150, 11):
        with pytest.raises(InputError, match=r"whole scenes.*--no-detect.*\[detect\]"):
            Recognizer().fit(paths[start : start + 3], [0] * 3)


@pytest.mark.parametrize("count", [1, 3, 24])
def test_crops_never_load_the_detector(data, monkeypatch, count):
    monkeypatch.delattr("gaborpls.pipeline.scene_check.load_detector")
    for images in (
        sorted(data.glob("orl/*/*.pgm")),
        np.load(data / "yale-b.npz")["images"],
        np.load(data / "lfw-crop.npz")["images"],
        synthetic_faces(400, 1)[0],
        synthetic_faces(400, 1, size=160)[0],
    ):
        for start in range(0, 370, 10):
            assert not requires_detection(create_inputs(images[start : start + count]), None)


def test_detector_recognizes_large_crops(data, detector_path):
    for path in sorted(data.glob("orl/*/1.pgm")):
        assert not requires_detection(create_inputs([load_image(path).resize((368, 448))]), detector_path)
