import os
from pathlib import Path

import pytest

from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.images.listing import ImageEntry, iter_probes, list_labeled_images

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(*names, content=b"P5 1 1 255 x"):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def test_listing_uses_natural_order_and_skips_non_images():
    images = ["d/007/a.JPG", "d/7/2.png", "d/7/10.png", "d/7/trip/bare", "d/José/김.happy"]
    write_files(*images, "d/7/._a.jpg", "d/__MACOSX/7/a.png", "d/.cache/a.png")
    write_files("d/README", "d/7/Thumbs.db", "d/7/.DS_Store", "d/7/notes", content=b"P1 was absent")
    write_files("d/NA/empty.jpg", content=b"")
    Path("d/nobody").mkdir()
    Path("d/7/loop").symlink_to("..")
    Path("d/7/self").symlink_to("self")
    os.mkfifo("d/7/pipe")
    paths = [*images, "d/NA/empty.jpg"]
    assert list_labeled_images(Path("d")) == [ImageEntry(path, path.split("/")[1]) for path in paths]
    assert list(iter_probes([Path("d")])) == [ImageEntry(path) for path in paths]


def test_listing_follows_symlinks_in_current_directory():
    write_files(".store/a.png")
    Path("ann").symlink_to(".store")
    assert list_labeled_images(Path()) == [ImageEntry("./ann/a.png", "ann")]


def test_listing_warns_about_unlabeled_images():
    write_files("d/ann/1.png", "d/stray.png")
    with pytest.warns(GaborplsWarning, match=r"1 image.*stray\.png"):
        assert list_labeled_images(Path("d")) == [ImageEntry("d/ann/1.png", "ann")]


def test_pattern_from_error_message_labels_flat_directory():
    write_files("d/subject01.happy", "d/subject02.sad.gif")
    with pytest.raises(InputError, match="--pattern") as exception_info:
        list_labeled_images(Path("d"))
    pattern = str(exception_info.value).split("'")[-2]
    assert [entry.label for entry in list_labeled_images(Path("d"), pattern)] == ["subject01", "subject02"]


@pytest.mark.parametrize(
    ("data", "pattern", "message"),
    [
        ("absent", None, "absent is not a file or directory"),
        ("d/a.png", None, "one image"),
        ("m/m.csv", None, "no images"),
        ("m", None, "no images"),
        ("m/m.csv", "(a)", "Leave out --pattern"),
        ("d", "(", "not a regular expression"),
        ("d", "a", "no group"),
        ("d", r"(\d+)", r"no subject in d/a\.png"),
    ],
)
def test_list_labelled_rejects_invalid_input(data, pattern, message):
    write_files("d/a.png")
    write_files("m/m.csv", content=b"path,label\n")
    with pytest.raises(InputError, match=message):
        list_labeled_images(Path(data), pattern)


def test_iter_probes_lazily_chains_files_directories_and_manifests():
    write_files("image.txt", "d/a.png")
    write_files("d/m.CSV", content=b"path,label\na.png,ann\nb.png,\n")
    probes = iter_probes(map(Path, ["image.txt", "d/m.CSV", "d"]))
    assert next(probes) == ImageEntry("image.txt")
    write_files("d/late.png")
    assert list(probes) == [
        ImageEntry("d/a.png", "ann"),
        ImageEntry("d/b.png"),
        ImageEntry("d/a.png"),
        ImageEntry("d/late.png"),
    ]


def test_iter_probes_validates_sources_before_first_entry():
    with pytest.raises(InputError, match="no images"):
        next(iter_probes([Path()]))
    write_files("a.png")
    with pytest.raises(InputError, match="absent"):
        next(iter_probes([Path("a.png"), Path("absent")]))


def test_orl_directory_and_manifest_list_same_entries(data):
    directory_entries = list_labeled_images(data / "orl")
    manifest_entries = list_labeled_images(data / "orl-eyes.csv")
    assert len(directory_entries) == 400
    assert {entry[:2] for entry in directory_entries} == {entry[:2] for entry in manifest_entries}
    assert manifest_entries[0].eyes == (27.3, 52.0, 61.4, 51.2)
