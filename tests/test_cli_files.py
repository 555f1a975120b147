"""Input file formats, output permissions and overwrite protection."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, save_image, truncate_file
from PIL import ExifTags, Image, ImageOps

pytest_plugins = ["fixtures.commands"]

EXIF_TRANSPOSITIONS = [
    None,
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_90",
    "TRANSVERSE",
    "ROTATE_270",
]
EYES_HEADER = "path,label,left_x,left_y,right_x,right_y\n"


def parse_distances(result):
    return [float(text) for text in result.get_column("distance")]


def write_eye_manifest(name, paths):
    Path(name).write_text(
        EYES_HEADER + "".join(f"{path},{path.parent.name},19.5,25,45,25\n" for path in sorted(paths))
    )


@pytest.mark.parametrize("use_eye_alignment", [False, True])
def test_identify_is_invariant_to_exif_orientation(gaborpls, use_eye_alignment):
    upright = Image.fromarray(make_face_image(1, 3)[:60])
    for orientation, transposition in enumerate(EXIF_TRANSPOSITIONS, 1):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
        save_image(
            upright.transpose(Image.Transpose[transposition]) if transposition else upright,
            f"turned/{orientation}.png",
            exif=exif,
        )
        with Image.open(f"turned/{orientation}.png") as stored:
            assert ImageOps.exif_transpose(stored).tobytes() == upright.tobytes()
    write_eye_manifest("turned.csv", Path("turned").iterdir())
    if use_eye_alignment:
        write_eye_manifest("eyes.csv", Path("faces").glob("*/*"))
        gaborpls("train eyes.csv -o model")
    result = gaborpls("identify model turned.csv")
    assert result.get_column("label") == ["p1"] * 8
    assert np.ptp(parse_distances(result)) < 1e-5


def test_identify_is_invariant_to_bit_depth_and_color_mode(gaborpls):
    grayscale = Image.fromarray(make_face_image(1, 3))
    for suffix in "png", "pgm", "tif":
        save_image(make_face_image(1, 3) * np.uint16(257), f"copies/deep.{suffix}")
    for mode, suffix in ("P", "png"), ("CMYK", "tif"), ("RGBA", "png"), ("LA", "png"), ("L", "png"):
        save_image(grayscale.convert(mode), f"copies/{mode}.{suffix}")
    save_image(make_face_image(1, 3) / np.float32(255), "copies/float.tif")
    result = gaborpls("identify model copies")
    assert result.get_column("label") == ["p1"] * 9
    assert np.ptp(parse_distances(result)) < 1e-3


def test_train_reads_any_file_name_and_ignores_non_image_files(gaborpls):
    shutil.rmtree("faces/p0")
    for image_index, (name, image_format) in enumerate(
        [("김.png", "PNG"), ("a.JPG", "JPEG"), ("b.happy", "GIF"), ("c", "PNG")]
    ):
        save_image(make_face_image(0, image_index), f"faces/José/{name}", format=image_format)
    for name in "Thumbs.db", ".DS_Store", "._a.jpg", "README":
        for directory in "faces", "faces/José":
            Path(directory, name).write_bytes(b"\0\5\x16\7 not an image")
    Path("faces/empty").mkdir()
    assert gaborpls("train faces -o model").stderr == "model has 10 subjects, from 31 images.\n"
    gaborpls("identify model faces/José -o out.csv")
    assert "\nfaces/José/김.png,1,José," in Path("out.csv").read_text("utf-8")


def test_verify_accepts_composed_and_decomposed_unicode_labels(gaborpls):
    Path("newcomers/p20").rename("newcomers/Jose\u0301")
    gaborpls("enroll model newcomers")
    for label in "Jose\u0301", "Jos\u00e9":
        assert gaborpls("verify model", label, "newcomers/Jose\u0301/0.png").stdout.startswith("accepted")


def test_no_break_space_in_label_is_normalized_to_space(gaborpls):
    Path("ann.csv").write_text("path,label\nfaces/p0/0.png,Ann Lee\nfaces/p0/1.png,Ann\xa0Lee\n", "utf-8")
    assert "1 subject, from 2 images" in gaborpls("train ann.csv -o new").stderr


def test_csv_paths_with_special_characters_resolve_to_input_files(gaborpls):
    names = ["=a.png", "-b.png", 'c,"d".png', "e\nf.png", "g\rh.png", " i.png"]
    for name in names:
        save_image(make_face_image(1), name)
    paths = gaborpls("identify model --", *names).get_column("path")
    assert [Path(path).name for path in paths] == names
    assert not any(path.startswith(("=", "-")) for path in paths)

    Path("lists").mkdir()
    Path("lists/probes.csv").write_text("path\n../probes/p2/3.png\n")
    assert Path(*gaborpls("identify model lists/probes.csv").get_column("path")).samefile("probes/p2/3.png")


def test_non_utf8_file_names_round_trip(gaborpls):
    name = os.fsdecode(b"Jos\xe9")
    try:
        Path("newcomers/p20").rename(f"newcomers/{name}")
    except OSError:
        pytest.skip("the file system requires UTF-8 names")
    gaborpls("enroll model newcomers")
    gaborpls("embed model newcomers -o store")
    for probes in "newcomers", "store":
        row = gaborpls("identify model", probes).rows[0]
        assert row["label"] == name
        assert Path(row["path"]).is_file()


@pytest.mark.parametrize(
    "command", ["train faces -o model", "enroll model faces", "evaluate faces --train-per-class 1"]
)
def test_truncated_image_is_an_error_unless_skip_bad_is_set(gaborpls, assert_cli_error, command):
    truncate_file("faces/p1/1.png")
    line = assert_cli_error(command)
    assert "faces/p1/1.png" in line
    assert "--skip-bad" in line
    assert "Skipped: Cannot read faces/p1/1.png" in gaborpls(command, "--skip-bad").stderr


def test_skipped_images_preserve_label_alignment(gaborpls):
    for path in Path("faces/p1").iterdir():
        truncate_file(path)
    assert "No usable image remains for p1" in gaborpls("train faces -o model --skip-bad").stderr
    result = gaborpls("identify model faces", exit_code=1)
    assert result.get_column("label") == [Path(path).parent.name for path in result.get_column("path")]
    assert len(result.rows) == 27
    assert "faces/p1/2.png" in result.stderr
    assert result.stderr.endswith("3 images could not be used.\n")
    assert (
        "None of the images" in gaborpls("train faces/p1 -o new --skip-bad --pattern (.)", exit_code=2).stderr
    )


def test_labels_are_stored_as_strings_and_escaped_on_output(gaborpls):
    labels = ["007", "7", "NA", "=1+1", "<b>x</b>", "[red]", "\x1b[2J"]
    rows = (
        f"faces/p{subject}/{image_index}.png,{label}\n"
        for subject, label in enumerate(labels)
        for image_index in range(3)
    )
    Path("faces.csv").write_text("path,label\n" + "".join(rows))
    gaborpls("train faces.csv -o model")
    assert json.loads(gaborpls("info model --json").stdout)["labels"] == sorted(labels)
    output_labels = gaborpls("identify model faces.csv").get_column("label")[::3]
    assert output_labels == ["007", "7", "NA", "'=1+1", "<b>x</b>", "[red]", "\x1b[2J"]
    for command in "info model", "info model --labels", "identify model faces.csv --table --top 2":
        output = gaborpls(command).stdout
        assert all(label in output for label in [*labels[:-1], r"\x1b[2J"])
        assert "\x1b" not in output


def test_spreadsheet_manifest_matches_plain_csv_manifest(gaborpls):
    write_eye_manifest("clean.csv", Path("faces").glob("*/*"))
    body = Path("clean.csv").read_text().replace(",", ";").replace("19.5", "19,5").replace("/", "\\")
    body = body.replace("path;label", "Path;LABEL").replace("\n", "\r\n;;;;;\r\n")
    Path("saved.csv").write_bytes(f"\ufeffOur faces;;;;;\r\n\r\n{body}".encode())
    results = []
    for manifest in "clean.csv", "saved.csv":
        gaborpls(f"train {manifest} -o model")
        results.append(gaborpls(f"identify model {manifest} --top 2").rows)
    assert results[0] == results[1]
    assert len(results[0]) == 60


@pytest.mark.parametrize("eyes", ["20,25,20,25", "19,25,450,25", "-19,25,45,25"])
def test_invalid_eye_coordinates_error_names_file(assert_cli_error, eyes):
    Path("eyes.csv").write_text(f"{EYES_HEADER}faces/p0/0.png,a,19,25,45,25\nfaces/p1/0.png,b,{eyes}\n")
    assert "faces/p1/0.png" in assert_cli_error("train eyes.csv -o new")


@pytest.mark.parametrize("path", ["x" * 300, "x/" * 3000])
def test_overlong_manifest_path_error_names_line_number(assert_cli_error, path):
    Path("long.csv").write_text(f"path\n{path}.png\n")
    assert "long.csv, line 2" in assert_cli_error("identify model long.csv")


def test_pattern_extracts_labels_from_file_names(gaborpls, assert_cli_error):
    for subject in range(6):
        for image_index, expression in enumerate(["happy", "sad", "wink"]):
            save_image(
                make_face_image(subject, image_index), f"flat/subject0{subject}.{expression}", format="GIF"
            )
    pattern = r"^([^.]+)\."
    assert f"--pattern '{pattern}'" in assert_cli_error("train flat -o new")
    assert "no group" in assert_cli_error("train flat -o new --pattern subject")
    assert "subject00.happy" in assert_cli_error("train flat -o new --pattern (nobody)")
    gaborpls("train flat -o new --pattern", pattern)
    assert gaborpls("identify new probes").get_column("label") == ["subject00", "subject01", "subject02"]
    assert "16 subjects" in gaborpls("enroll model flat --pattern", pattern).stderr
    assert (
        json.loads(gaborpls("evaluate flat --train-per-class 2 --json --pattern", pattern).stdout)["people"]
        == 6
    )
    gaborpls("embed new flat -o store --pattern", pattern)
    assert "6 subjects, from 36 images" in gaborpls("enroll new store").stderr
    assert "its own labels" in assert_cli_error("enroll new store --pattern", pattern)


OUTPUT_COMMANDS = {
    "model": "train probes -o",
    "out.csv": "identify model probes -o",
    "store": "embed model probes -o",
    "crops": "align probes -o",
    "scores": "evaluate faces --train-per-class 1 --repeats 1 --scores",
}


@pytest.mark.parametrize("output_name", OUTPUT_COMMANDS)
def test_command_overwrites_only_its_own_output_type(gaborpls, assert_cli_error, output_name):
    for name, command in OUTPUT_COMMANDS.items():
        gaborpls(command, name)
    Path("notes.txt").write_text('The format is called "gaborpls-model".')
    Path("list.csv").write_text("path,label\n")
    Path("site").mkdir()
    Path("site/manifest.json").write_text('{"name": "my site"}')
    Path("link").symlink_to("notes.txt")
    os.mkfifo("fifo")
    with tarfile.open("backup.tar", "w") as archive:
        archive.add("model")
    unrelated_paths = [
        "notes.txt",
        "list.csv",
        "site",
        "link",
        "fifo",
        "backup.tar",
        "newcomers",
        "faces/p0/0.png",
    ]
    for name in {*unrelated_paths, *OUTPUT_COMMANDS} - {output_name}:
        assert "was not replaced" in assert_cli_error(OUTPUT_COMMANDS[output_name], name)
    gaborpls(OUTPUT_COMMANDS[output_name], output_name)


@pytest.mark.parametrize("command", OUTPUT_COMMANDS.values())
@pytest.mark.parametrize("directory_exists", [False, True])
def test_outputs_have_owner_only_permissions(gaborpls, command, directory_exists):
    output = Path("new")
    directory_exists &= not command.startswith(("train", "identify"))
    umask = os.umask(0)
    try:
        if directory_exists:
            output.mkdir()
        gaborpls(command, output)
    finally:
        os.umask(umask)
    created_paths = [output] * (not directory_exists) + list(output.rglob("*"))
    assert {path.stat().st_mode & 0o077 for path in created_paths} == {0}


def test_model_update_preserves_permissions_and_symlinks(gaborpls):
    Path("model").chmod(0o640)
    Path("link").symlink_to("model")
    gaborpls("remove link p0")
    assert Path("link").is_symlink()
    assert Path("model").stat().st_mode & 0o777 == 0o640
    assert json.loads(gaborpls("info model --json").stdout)["people"] == 9


@pytest.mark.skipif(os.geteuid() != 0, reason="changing file ownership requires root")
def test_model_update_by_root_preserves_ownership(gaborpls):
    os.chown("model", 1234, 4321)
    gaborpls("remove model p0")
    assert (Path("model").stat().st_uid, Path("model").stat().st_gid) == (1234, 4321)
