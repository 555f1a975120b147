"""The train, identify, verify, enroll, remove and info commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, save_image, write_face_images

from gaborpls import Recognizer
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.pipeline import recognition
from gaborpls.storage import serialization

pytest_plugins = ["fixtures.commands"]


def read_subject_labels(gaborpls, model="model"):
    return json.loads(gaborpls("info --json", model).stdout)["labels"]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--preset paper",
        "--method lda --features pixels --size 32",
        "--kernel rbf --metric l2 -j 1",
        "--preset paper --kernel poly",
    ],
)
def test_trained_model_identifies_mated_probes(gaborpls, options):
    result = gaborpls(f"train faces -o new {options}")
    assert (result.stdout, result.stderr) == ("", "new has 10 subjects, from 30 images.\n")
    assert gaborpls("identify new probes").get_column("label") == ["p0", "p1", "p2"]


def test_identify_command_matches_recognizer_identify(gaborpls):
    result = gaborpls("identify model probes/p1 newcomers/p20/0.png --top 2")
    paths = ["probes/p1/3.png", "newcomers/p20/0.png"]
    expected = Recognizer.load("model").identify(paths, top=2)
    assert result.stdout.startswith("path,rank,label,distance,known\n")
    assert result.get_column("path") == np.repeat(paths, 2).tolist()
    assert result.get_column("rank") == ["1", "2", "1", "2"]
    assert result.get_column("label") == expected.labels.ravel().tolist()
    assert list(map(float, result.get_column("distance"))) == pytest.approx(
        expected.distances.ravel(), rel=1e-4
    )
    assert result.get_column("known") == ["true", "true", "false", "false"]


def test_top_is_clamped_to_subject_count(gaborpls):
    assert len(gaborpls("identify model probes/p0 --top 99").rows) == 10


def test_identify_overwrites_its_previous_output_file(gaborpls):
    for _ in range(2):
        assert gaborpls("identify model probes -o out.csv").stdout == ""
        assert Path("out.csv").read_text() == gaborpls("identify model probes").stdout


def test_table_marks_nonmated_probes(gaborpls):
    _, mated_row, nonmated_row = gaborpls(
        "identify model probes/p1 newcomers/p20/0.png --table"
    ).stdout.splitlines()
    assert mated_row.split()[1] == "p1"
    assert nonmated_row.split()[1] == "(stranger)"


def test_verify_exit_code_matches_decision(gaborpls):
    assert gaborpls("verify model p1 probes/p1/3.png").stdout.startswith("accepted")
    assert gaborpls("verify model p2 probes/p1/3.png", exit_code=1).stdout.startswith("rejected")


def test_fpir_and_far_options_apply_without_refitting(gaborpls):
    assert gaborpls("identify model probes --false-alarm 1e-12").get_column("known") == ["false"] * 3
    assert gaborpls("verify model p1 probes/p1/3.png --far 1e-12", exit_code=1).stdout.startswith("rejected")


def test_trained_operating_point_persists_after_remove(gaborpls):
    gaborpls("train faces -o model --false-alarm 0.05 --far 0.02")
    gaborpls("remove model p0")
    assert json.loads(gaborpls("info model --json").stdout)["rates"] == {"false_alarm": 0.05, "far": 0.02}


def test_constant_image_is_rejected_when_fpir_and_far_are_one(gaborpls):
    save_image(np.full((64, 64), 90, np.uint8), "flat.png")
    (row,) = gaborpls("identify model flat.png --false-alarm 1").rows
    assert row["known"] == "false"
    assert np.isfinite(float(row["distance"]))
    gaborpls("verify model p0 flat.png --far 1", exit_code=1)


@pytest.mark.parametrize("other_subject_count", [1, 9])
def test_remove_erases_subject_label_and_features_from_model_file(gaborpls, other_subject_count):
    write_face_images("few", range(other_subject_count))
    write_face_images("guest", [30])
    Path("guest/p30").rename("few/Adalbert")
    gaborpls("train few -o model")
    removed_features = np.array(serialization.load_model(Path("model")).model.features[:3])
    assert removed_features[0].tobytes() in Path("model").read_bytes()
    shutil.move("few", "elsewhere")

    gaborpls("enroll model newcomers")
    gaborpls("remove model Adalbert")
    assert gaborpls("identify model newcomers").get_column("label") == ["p20"] * 3 + ["p21"] * 3
    assert "Adalbert" not in gaborpls("identify model elsewhere/Adalbert --top 99").get_column("label")
    removed_byte_strings = ["Adalbert".encode(encoding) for encoding in ("utf-8", "utf-32-le")] + list(
        map(bytes, removed_features)
    )
    assert not any(byte_string in Path("model").read_bytes() for byte_string in removed_byte_strings)


def test_enroll_adds_images_to_existing_subjects(gaborpls):
    assert "10 subjects, from 33 images" in gaborpls("enroll model probes").stderr
    image_counts = dict(line.split() for line in gaborpls("info model --labels").stdout.splitlines())
    assert (image_counts["p2"], image_counts["p3"]) == ("4", "3")


def test_two_subject_gallery_warns_and_rejects_nonmated_probes(gaborpls):
    assert "Warning: A gallery of 2 is too small" in gaborpls("train newcomers -o tiny").stderr
    assert gaborpls("identify tiny probes").get_column("known") == ["false"] * 3


def test_info_prints_model_summary(gaborpls):
    fields = dict(line.split(None, 1) for line in gaborpls("info model").stdout.splitlines())
    assert fields["Subjects"].startswith("10: p0, p1")
    assert (fields["Images"], fields["Preset"]) == ("30", "default")
    assert fields["Fit"].startswith("exact")


def test_eye_aligned_model_requires_eye_coordinates(gaborpls):
    rows = (f"{path},{path.parent.name},19,25,45,25\n" for path in sorted(Path("faces").glob("*/*")))
    Path("eyes.csv").write_text("path,label,left_x,left_y,right_x,right_y\n" + "".join(rows))
    gaborpls("train eyes.csv -o model")
    gaborpls("verify model p1 faces/p1/0.png --eyes 19 25 45 25")
    assert "by their eyes" in gaborpls("verify model p1 faces/p1/0.png", exit_code=2).stderr
    assert not gaborpls("identify model probes", exit_code=1).rows


@pytest.mark.filterwarnings("ignore:A gallery of")
@pytest.mark.parametrize(
    ("labels", "label_argument", "invalid_label"),
    [
        (np.arange(8) * 10 - 10, "20", "ann"),
        (np.arange(8, dtype=np.uint8), "3", "300"),
        (np.arange(8) / 2, "1.5", "nan"),
        (np.array([f"é{index}".encode() for index in range(8)]), "é3", None),
        (np.arange(8) != 3, "False", "no"),
    ],
    ids=["int64", "uint8", "float", "bytes", "bool"],
)
def test_commands_preserve_label_dtype_of_python_model(
    gaborpls, assert_cli_error, labels, label_argument, invalid_label
):
    Recognizer().fit(synthetic_faces(8, 2)[0], np.repeat(labels, 2)).save("model")
    save_image(make_face_image(3), f"again/{label_argument}/0.png")
    assert gaborpls("identify model again").get_column("label") == [label_argument]
    gaborpls(f"verify model {label_argument} again/{label_argument}/0.png --far 1")
    assert label_argument in read_subject_labels(gaborpls)
    gaborpls("remove model", label_argument)
    assert Recognizer.load("model").classes_.tolist() == sorted(set(np.delete(labels, 3).tolist()))
    gaborpls("enroll model again")
    predicted = Recognizer.load("model").predict([make_face_image(3)])
    assert (predicted.dtype, predicted[0]) == (labels.dtype, labels[3])
    if invalid_label:
        Path("again", label_argument).rename(Path("again", invalid_label))
        assert f"of type {labels.dtype}" in assert_cli_error("enroll model again")


def inject_concurrent_update(monkeypatch, concurrent_update):
    """Call `concurrent_update` immediately before the next save."""
    original_save = serialization.save_model

    def save_after_update(*arguments):
        monkeypatch.setattr(serialization, "save_model", original_save)
        concurrent_update()
        return original_save(*arguments)

    monkeypatch.setattr(serialization, "save_model", save_after_update)


def test_enroll_retries_after_concurrent_update(gaborpls, monkeypatch):
    inject_concurrent_update(monkeypatch, lambda: Recognizer.load("model").remove(["p0"]).save("model"))
    gaborpls("enroll model newcomers")
    assert set(read_subject_labels(gaborpls)) == {f"p{index}" for index in [*range(1, 10), 20, 21]}


def test_enroll_fails_after_concurrent_retraining(gaborpls, monkeypatch):
    inject_concurrent_update(
        monkeypatch, lambda: Recognizer("paper").fit(*synthetic_faces(6, 2)).save("model")
    )
    assert "Retry" in gaborpls("enroll model newcomers", exit_code=2).stderr
    assert read_subject_labels(gaborpls) == list("012345")


def test_update_fails_when_max_retries_is_reached(gaborpls, monkeypatch):
    monkeypatch.setattr(recognition, "MAX_UPDATE_ATTEMPTS", 1)
    inject_concurrent_update(monkeypatch, lambda: Recognizer.load("model").remove(["p0"]).save("model"))
    assert "Retry" in gaborpls("remove model p1", exit_code=2).stderr
    assert read_subject_labels(gaborpls)[0] == "p1"


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("train nowhere -o new", "nowhere is not a file or directory"),
        ("train faces/p0 -o new", "--pattern"),
        ("train faces/p0/0.png -o new", "is one image"),
        ("train model -o new", "not UTF-8 text"),
        ("train faces -o nowhere/new", "directory nowhere does not exist"),
        ("train faces -o new --preset best", "default, paper"),
        ("train faces -o new --size 2", "size must be"),
        ("train faces -o new --size 100000", "size must be"),
        ("train faces -o new --false-alarm 5", "0.01 is 1%"),
        ("train faces -o new --memory nan", "in GB"),
        ("train faces -o new --components 0", "--components"),
        ("train faces -o new -j 0", "n_jobs"),
        ("train probes -o new --method lda", "use kpls"),
        ("identify nowhere probes", "no model file"),
        ("identify probes model", "no model file"),
        ("identify probes/p0/3.png model", "not a gaborpls model"),
        ("identify model probes nowhere -o out.csv", "nowhere is not a file or directory"),
        ("identify model probes --detect", "Train it with --detect"),
        ("verify model nobody probes/p0/3.png", "'nobody'"),
        ("verify model p0 nowhere.png", "nowhere.png"),
        ("verify model p0 probes", "probes"),
        ("remove model p0 nobody", "'nobody'"),
        ("remove model " + " ".join(f"p{index}" for index in range(10)), "every subject"),
        ("enroll model nowhere", "nowhere"),
        ("info faces", "no model file"),
        ("tarin", "'train'"),
        ("train faces", "--output"),
        ("identify model probes --top 0", "See gaborpls identify --help"),
        ("verify model p0 probes/p0/3.png --far 1%", "--far"),
        ("info model -x", "-x"),
        ("align faces --output=", "is empty"),
    ],
)
def test_invalid_arguments_produce_one_line_error(assert_cli_error, command, expected_message):
    assert expected_message in assert_cli_error(command)


def test_empty_path_argument_is_rejected(assert_cli_error):
    assert "is empty" in assert_cli_error("enroll model", "")
