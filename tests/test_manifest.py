import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborpls.errors import InputError
from gaborpls.images.manifest import ImageEntry, read_manifest

HEADER = "path,label,left_x,left_y,right_x,right_y\n"


def parse_manifest_text(directory, text, labeled=True):
    (directory / "faces.csv").write_bytes(text.encode())
    return list(read_manifest(directory / "faces.csv", labeled=labeled))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "José/김.png,007,1.5,2,3,4\nb.png,NA,,,,\n",
        HEADER + "José/김.png,007,1.5,2,3,4\n" + HEADER + "b.png,NA",
        "\ufeffFaces;;\r\n\r\nPath;LABEL;Left X;left-y;RightX;Right eye Y\r\n"
        "José\\김.png;007;1,5;2;3;4;\r\n;;\r\nb.png; NA\r\n",
        "note\tright_x\tright_y\tleft_x\tleft_y\tlabel\tpath\n"
        "hi\t3\t4\t1.5\t2\t007\tJosé/김.png\n\t\t\t\t\tNA\tb.png",
    ],
)
def test_manifest_dialects_give_same_entries(tmp_path, text):
    assert parse_manifest_text(tmp_path, text) == [
        ImageEntry(str(tmp_path / "José" / "김.png"), "007", (1.5, 2, 3, 4)),
        ImageEntry(str(tmp_path / "b.png"), "NA", None),
    ]


def test_label_column_is_optional_for_probes(tmp_path):
    assert parse_manifest_text(tmp_path, "path\n/faces/a.png\n", labeled=False) == [
        ImageEntry("/faces/a.png", None, None)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,ann\n", "no 'path' column"),
        ("path,name\n", "line 1.*'label' is missing"),
        ("path,label,left_x,left_y\n", "'right_x' is missing"),
        ("path,label,Label\n", "'label' is repeated"),
        (HEADER + "\na.png,\n", "line 3: the label is blank"),
        (HEADER + "a.png,ann,1,2,3\n", r"line 2.*a\.png has 3 of its 4"),
        (HEADER + "a.png,ann,1,5,2,3,4\n", "line 2.*more cells"),
        (HEADER + "a.png,ann,1,2,3,nan\n", "line 2: 'nan'"),
    ],
)
def test_manifest_errors_name_file_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"faces\.csv.*{message}"):
        parse_manifest_text(tmp_path, text)


@given(st.lists(st.text('07NA=김,;"', min_size=1)), st.sampled_from(",;\t"))
def test_labels_round_trip_through_csv(tmp_path_factory, labels, delimiter):
    path = tmp_path_factory.mktemp("manifest") / "faces.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(("path", "label"))
        writer.writerows(("a", label) for label in labels)
    assert [entry.label for entry in read_manifest(path, labeled=True)] == labels
