"""Commands on uncropped images, with and without --detect."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, save_image
from PIL import Image

from gaborpls import cli
from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import paste_into_scene
from gaborpls.preprocessing.yunet import MODEL_FILE, load_detector
from gaborpls.storage.store import Store

pytest_plugins = ["fixtures.commands"]


@pytest.fixture(scope="module")
def detection_dataset(data, tmp_path_factory):
    pytest.importorskip("cv2")
    directory = tmp_path_factory.mktemp("photographs")
    rng = np.random.default_rng(0)

    def read_orl_image(subject, image_index):
        return read_image(next((data / f"orl/s{subject}").glob(f"{image_index}.*")))

    for subject in range(1, 7):
        for image_index in 1, 2:
            save_image(
                paste_into_scene(read_orl_image(subject, image_index), rng),
                directory / f"people/s{subject}/{image_index}.png",
            )
    two_face_image = np.full((300, 500), 120, np.uint8)
    two_face_image[50:162, 60:152] = read_orl_image(2, 3)
    two_face_image[150:262, 330:422] = read_orl_image(5, 3)
    save_image(two_face_image, directory / "mixed/both/pair.png")
    save_image(np.tile(np.arange(200, dtype=np.uint8), (200, 1)), directory / "mixed/nobody/wall.png")
    detector_path = data / "yunet" / MODEL_FILE
    arguments = (
        "train",
        directory / "people",
        "-o",
        directory / "model",
        "--detect",
        "--detector",
        detector_path,
    )
    assert cli.run_command(list(map(str, arguments))) == 0
    return directory, detector_path


@pytest.fixture
def linked_detection_dataset(detection_dataset, gaborpls, monkeypatch):
    """Link the dataset as photos/ in the working directory, and set GABORPLS_DETECTOR."""
    Path("photos").symlink_to(detection_dataset[0])
    monkeypatch.setenv("GABORPLS_DETECTOR", str(detection_dataset[1]))


def test_identify_reports_bounding_box_of_each_detected_face(gaborpls, linked_detection_dataset):
    result = gaborpls("identify photos/model photos/mixed", exit_code=1)
    assert sorted(result.get_column("label")) == ["s2", "s5"]
    assert list(result.rows[0])[5:] == ["x", "y", "width", "height", "face", "confidence"]
    assert result.get_column("face") == ["0", "1"]
    for row in result.rows:
        assert 0.8 < float(row["confidence"]) < 1
        expected_center = {"s2": (106, 106), "s5": (376, 206)}[row["label"]]
        x, y, width, height = (int(row[name]) for name in ("x", "y", "width", "height"))
        assert (x + width / 2, y + height / 2) == pytest.approx(expected_center, abs=20)
    assert "wall.png: no face was detected" in result.stderr
    table = gaborpls("identify photos/model photos/mixed/both --table").stdout
    assert f"{width}x{height} at {x},{y}" in table


def test_train_and_verify_require_a_dominant_face(gaborpls, assert_cli_error, linked_detection_dataset):
    assert "pair.png: 2 faces of similar size" in assert_cli_error("train photos/mixed -o new --detect")
    assert "2 faces" in assert_cli_error("verify photos/model s2 photos/mixed/both/pair.png")
    assert "no face" in assert_cli_error("verify photos/model s2 photos/mixed/nobody/wall.png")
    gaborpls("verify photos/model s2 photos/people/s2/1.png")


def test_store_preserves_boxes_and_enroll_rejects_similar_faces(
    gaborpls, assert_cli_error, linked_detection_dataset
):
    gaborpls("embed photos/model photos/mixed -o store", exit_code=1)
    assert (
        "0 computed and 1 kept. 1 failed"
        in gaborpls("embed photos/model photos/mixed -o store", exit_code=1).stderr
    )
    store_result, image_result = (
        gaborpls("identify photos/model", probes) for probes in ("store", "photos/mixed/both")
    )
    assert [store_result.get_column(name) for name in ("label", "x", "face", "confidence")] == [
        image_result.get_column(name) for name in ("label", "x", "face", "confidence")
    ]
    assert "several faces" in assert_cli_error("enroll photos/model store")


def test_align_crops_detected_faces(gaborpls, linked_detection_dataset):
    gaborpls("align photos/people -o crops --detect")
    crop_paths = sorted(Path("crops").glob("*/*.png"))
    assert len(crop_paths) == 12
    with Image.open(crop_paths[0]) as crop:
        assert crop.size == (61, 61)
    assert "whole scenes" not in gaborpls("train crops -o new").stderr


def test_uncropped_images_without_detect_emit_one_warning(gaborpls):
    rng = np.random.default_rng(0)
    for subject in range(8):
        save_image(paste_into_scene(make_face_image(subject), rng), f"scenes/p{subject}/0.png")
    for command in (
        "identify model scenes",
        "embed model scenes -o s",
        "enroll model scenes",
    ):
        assert gaborpls(command).stderr.count("--detect") == 1
    assert gaborpls("identify model faces").stderr == ""
    assert "scenes" not in gaborpls("train scenes -o new --no-detect").stderr
    assert gaborpls("identify new scenes --no-detect").stderr == ""


def test_train_detects_faces_in_photographs_by_default(gaborpls, assert_cli_error, linked_detection_dataset):
    assert "faces were detected" in gaborpls("train photos/people -o new").stderr
    assert "detected landmarks" in gaborpls("info new").stdout
    assert "Omit --no-detect" in assert_cli_error("identify new photos/people --no-detect")
    assert "no face" in assert_cli_error("verify new s2 photos/mixed/both/pair.png --min-face-size 200")
    assert "min_face_size" in assert_cli_error("identify new photos/people --min-face-size 3")


def test_version_1_detections_have_no_confidence_and_are_recomputed(gaborpls, linked_detection_dataset):
    gaborpls("embed photos/model photos/mixed/both -o store")
    store = Store.open(Path("store"))
    (shard,) = store.iter_shards()
    with store.rewrite_manifest(store.origin) as (names, _):
        names.append(store.write_shard(replace(shard, rows=[row[:4] for row in shard.rows])))
    result = gaborpls("identify photos/model store")
    assert (result.get_column("face"), result.get_column("confidence")) == (["0", "1"], ["", ""])
    assert "1 computed" in gaborpls("embed photos/model photos/mixed/both -o store").stderr
    assert all(gaborpls("identify photos/model store").get_column("confidence"))


def test_unavailable_or_invalid_detector_reports_cause(assert_cli_error, monkeypatch):
    pytest.importorskip("cv2")
    hub = pytest.importorskip("huggingface_hub")

    def raise_network_error(*_, **__):
        raise ConnectionError

    load_detector.cache_clear()
    monkeypatch.delenv("GABORPLS_DETECTOR", raising=False)
    monkeypatch.setattr(hub, "hf_hub_download", raise_network_error)
    assert "Cannot download" in assert_cli_error("train faces -o new --detect")
    assert "Cannot read the face detector" in assert_cli_error(
        "train faces -o new --detect --detector nowhere"
    )
    assert "not a YuNet model" in assert_cli_error("train faces -o new --detect --detector model")


def test_missing_opencv_error_names_detect_extra(assert_cli_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "[detect]" in assert_cli_error("train faces -o new --detect --detector yunet.onnx")
