import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

from gaborpls.errors import InputError
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import paste_into_scene
from gaborpls.preprocessing.detection import find_faces
from gaborpls.preprocessing.landmarks import estimate_eyes
from gaborpls.preprocessing.pyramid import ImagePyramid
from gaborpls.preprocessing.yunet import MODEL_FILE, REVISION, YuNet


@pytest.fixture(scope="module")
def detector(data):
    return YuNet(data / "yunet" / MODEL_FILE)


@pytest.fixture(scope="module")
def orl(data):
    """One image of each subject, with its eyes."""
    return [
        (read_image(entry.path), np.array(entry.eyes))
        for entry in list_labeled_images(data / "orl-eyes.csv")[::10]
    ]


def detect_faces(detector, image, **parameters):
    return find_faces(detector, ImagePyramid(image), **parameters)


def detect_eyes(detector, image, refine_landmarks=True):
    (face,) = detect_faces(detector, image, refine_landmarks=refine_landmarks)
    return estimate_eyes(face.landmarks)


@given(st.complex_numbers(min_magnitude=0.1, max_magnitude=10), st.complex_numbers(max_magnitude=1000))
def test_estimate_eyes_is_equivariant_under_similarity_transforms(scale, shift):
    landmarks = np.array([[30, 50], [64, 51], [48, 70], [33, 85], [60, 84]], float)
    transformed = (scale * landmarks.view(complex) + shift).view(float)
    expected = scale * estimate_eyes(landmarks).view(complex) + shift
    assert_allclose(estimate_eyes(transformed).view(complex), expected, atol=1e-9)


def test_detected_eyes_match_manifest_on_tight_crops(detector, orl):
    errors = np.array([detect_eyes(detector, image) - eyes for image, eyes in orl])
    assert np.abs(errors.mean(axis=0)).max() < 0.8
    assert np.abs(errors).mean() < 2


@pytest.mark.parametrize(("zoom", "degrees"), [(0.5, 0), (1, 15), (4, -15), (12, 5)])
def test_detected_eyes_are_stable_under_scaling_and_rotation(detector, orl, zoom, degrees):
    image = np.pad(orl[0][0], ((8, 8), (18, 18)))
    side = int(128 * zoom)
    transformed = Image.fromarray(image).resize((side, side)).rotate(degrees, Image.Resampling.BICUBIC)
    centered = detect_eyes(detector, np.asarray(transformed)).view(complex) - (side - 1) / 2 * (1 + 1j)
    restored = centered * np.exp(1j * np.radians(degrees)) / zoom + 63.5 * (1 + 1j)
    assert_allclose(restored, detect_eyes(detector, image).view(complex), atol=1.5)


def test_detector_finds_one_face_per_scene(detector, orl):
    rng = np.random.default_rng(0)
    assert [len(detect_faces(detector, paste_into_scene(image, rng))) for image, _ in orl[:12]] == [1] * 12


def test_detections_are_sorted_by_size_and_boxes_contain_landmarks(detector, orl):
    scene = np.full((1500, 2000), 120, np.uint8)
    positions = [(100, 1200), (900, 0), (1908, 600)]
    for (x, y), (image, _) in zip(positions, orl, strict=False):
        scene[y : y + 112, x : x + 92] = image
    faces = detect_faces(detector, scene)
    areas = [face.box[2] * face.box[3] for face in faces]
    assert areas == sorted(areas, reverse=True)
    faces.sort(key=lambda face: face.box)
    for face, position, (_, eyes) in zip(faces, positions, orl[:3], strict=True):
        assert_allclose(estimate_eyes(face.landmarks), eyes + np.tile(position, 2), atol=5)
        x, y, width, height = face.box
        assert ((face.landmarks > (x, y)) & (face.landmarks < (x + width, y + height))).all()
        assert x + width <= 2000
        assert y >= 0


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (300, 200)])
def test_detector_finds_no_face_in_constant_or_noise_images(detector, shape):
    assert detect_faces(detector, np.zeros(shape, np.uint8)) == []
    assert detect_faces(detector, np.random.default_rng(0).random(shape, np.float32)) == []


def test_unpickled_detector_matches_on_float_images_in_threads(detector, orl):
    images = [image for image, _ in orl[:8]]
    copy = pickle.loads(pickle.dumps(detector))
    with ThreadPoolExecutor(2) as pool:
        actual = list(pool.map(lambda image: detect_eyes(copy, image / np.float32(255)), images))
    assert_array_equal(actual, [detect_eyes(detector, image) for image in images])


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_detector_rejects_invalid_model_from_environment_variable(tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "bad.onnx").write_bytes(content)
    monkeypatch.setenv("GABORPLS_DETECTOR", str(tmp_path / "bad.onnx"))
    with pytest.raises(InputError, match=r"bad\.onnx.*--detector PATH"):
        YuNet()


def test_download_is_pinned_and_verified(data, tmp_path, monkeypatch):
    def download_file(_, name, revision, local_files_only):
        assert (revision, local_files_only) == (REVISION, False)
        return tmp_path / name

    monkeypatch.delenv("GABORPLS_DETECTOR", raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    with pytest.raises(InputError, match=r"Cannot download.*--detector PATH"):
        YuNet()
    model = (data / "yunet" / MODEL_FILE).read_bytes()
    (tmp_path / MODEL_FILE).write_bytes(model)
    assert len(detect_faces(YuNet(), data / "orl/s1/1.pgm")) == 1
    (tmp_path / MODEL_FILE).write_bytes(model + b"\x32\x01a")  # still valid: ONNX's doc_string field
    with pytest.raises(InputError, match=r"SHA-256.*--detector PATH"):
        YuNet()
    assert len(detect_faces(YuNet(tmp_path / MODEL_FILE), data / "orl/s1/1.pgm")) == 1


@pytest.mark.parametrize("size", [(250, 250), (3000, 3000)])
def test_portrait_needs_one_small_pass(detector, data, monkeypatch, size):
    shapes = []
    run_network = detector.run_network
    monkeypatch.setattr(
        detector, "run_network", lambda view, score: shapes.append(view.shape) or run_network(view, score)
    )
    with Image.open(list_labeled_images(data / "lfw/gallery.csv")[0].path) as image:
        assert len(detect_faces(detector, image.resize(size))) == 1
    assert shapes == [(160, 160, 3)]


@pytest.mark.parametrize("refine_landmarks", [False, True])
@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_turned_face_has_the_upright_landmarks(detector, orl, turn_count, refine_landmarks):
    image = np.pad(orl[0][0], ((10, 70), (90, 20)))
    turned = np.rot90(image, turn_count)
    center, turned_center = (complex(*pixels.shape[::-1]) / 2 - (0.5 + 0.5j) for pixels in (image, turned))
    eyes = detect_eyes(detector, turned, refine_landmarks).view(complex)
    expected = detect_eyes(detector, image, refine_landmarks).view(complex)
    assert_allclose((eyes - turned_center) * 1j**turn_count + center, expected, atol=0.5)


def test_face_that_fills_a_large_frame_is_found(detector, orl):
    for image, _ in orl[:8]:
        (face,) = detect_faces(detector, Image.fromarray(image[25:105, 10:82]).resize((1800, 2000)))
        assert face.box[2] > 1200


def test_faces_on_tile_borders_are_listed_once(detector, orl):
    scene = np.full((300, 4000), 120, np.uint8)
    for index, (image, _) in enumerate(orl[:36]):
        scene[100:212, 110 * index : 110 * index + 92] = image
    assert len(detect_faces(detector, scene, min_face_size=16)) == 36


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_reduced_decoding_keeps_source_coordinates(detector, orl, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    scene = Image.fromarray(np.pad(orl[0][0], ((10, 70), (150, 20)))).resize((4001, 2933))
    scene.rotate({1: 0, 3: 180, 6: 90}[orientation], expand=True).save(tmp_path / "large.jpg", exif=exif)
    pyramid = ImagePyramid(tmp_path / "large.jpg")
    assert pyramid.size == (4001, 2933)
    (face,) = find_faces(detector, pyramid)
    assert_allclose(estimate_eyes(face.landmarks), detect_eyes(detector, scene, False), atol=8)
    assert pyramid.get_level(1)[0].shape == (2933, 4001)
