import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborpls.errors import InputError
from gaborpls.evaluation.score_files import format_scores, read_labelled_scores, read_scores


@pytest.fixture(scope="module")
def write_score_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("scores") / "scores.txt"

    def write_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.25\n3\n",
        "\ufeff 0.5\r\n\r\n-1.25e0 \r\n+3",
        "0.5\r-1.25\r3\r",
        "0,5\n-1,25\n3\n",
        "Score\n0,5\n\N{MINUS SIGN}1,25\n3,0\n",
        '"0,5"\n"-1,25"\n"3"\n',
        "# run 2\nGenuine scores\n\nscore\n0.5\n-1.25\n3\n",
        "0.5,,\n,,\n-1.25,,\n3,,\n",
        "0,5;\n-1,25;\n3;\n",
        "a b 0.5\na  c -1.25\nb c 3\n",
        "a b 0,5\na c -1,25\nb c 3\n",
        "7\t0.5\n8\t-1.25\n9\t3\n",
        "probe;value\na;0,5\nb;-1,25\nc;3\n",
        "Distance,seconds\n0.5,0.1\n-1.25,0.2\n3,0.3\n",
        ",0\n0,0.5\n1,-1.25\n2,3\n",
    ],
)
def test_supported_formats_parse_to_the_same_scores(write_score_file, text):
    scores = read_scores(write_score_file(text))
    assert scores.dtype == np.float64
    assert scores.tolist() == [0.5, -1.25, 3]


@pytest.mark.parametrize("text", ["id,score\n4,40\n9,55\n", "4;40\n9;55\n", "4\t40\n9\t55\n", "a,40\nb,55\n"])
def test_integer_scores_are_read_after_an_identifier_column(write_score_file, text):
    assert read_scores(write_score_file(text)).tolist() == [40, 55]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no scores"),
        ("score\n", "no scores"),
        ("0.5\n\noops\n", "line 3: 'oops'"),
        ("0.5x\n0.7\n", "line 1: '0.5x'"),
        ("N/A\n0.7\n", "line 1: the score is 'N/A'"),
        ("0.5\nnan\n", "line 2: the score is 'nan'"),
        ("inf\n0.5\n", "line 1: 'inf'"),
        ("0,5\n1,234\n", "line 2: '1,234' is ambiguous"),
        ("#DIV/0!\n0.5\n", "line 1: '#DIV/0!'"),
        ("probe,score\na,about 0.5\nb,0.7\n", "line 2: 'about 0.5'"),
        ("probe,score\na,\nb,0.7\n", "line 2"),
        ("a,0.5\nb,\n", "line 2 has 1 column"),
        ("a,0.5\nTotal,0.5\n", "line 2 is a 'Total' row"),
        ("0.1 0.2 0.3\n", "line 1: the score could be"),
        ("0.9,1\n0.2,0\n", "line 1: the score could be"),
        ("a,0,5\nb,0,7\n", "decimal comma or in two columns"),
        ("1,40\n2,55\n3,12\n", "decimal comma or in two columns"),
        ("1,40\n-1,12\n", "decimal comma or in two columns"),
        ("1 0.9\n" * 200 + "-1 0.2\n", "both classes"),
        ("1.0e+00 0.9\n-1.0e+00 0.2\n", "line 1: the score could be"),
        ("score,kind\n0.9,Genuine\n0.2,Impostor\n", "both classes"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_or_ambiguous_files_are_rejected(write_score_file, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(write_score_file(text))


def test_unreadable_files_are_rejected(write_score_file, tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        read_scores(write_score_file("0.5\n", "utf-16"))
    with pytest.raises(InputError, match="Cannot read"):
        read_scores(tmp_path / "absent.txt")


def test_nan_is_dropped_only_with_drop_nan(write_score_file):
    assert read_scores(write_score_file("NaN\n0.5\n#N/A\n"), drop_nan=True).tolist() == [0.5]
    with pytest.raises(InputError, match="line 2"):
        read_labelled_scores(write_score_file("1 0.5\n-1 nan\n"))


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5\n-1 0.25\n1 2\n",
        "label;score\n1;0,5\n-1;0,25\n1;2\n",
        "1 0,5\n-1 0,25\n1 2\n",
        "1,0.5\n-1,0.25\n-1,nan\n+1,2\n",
    ],
)
def test_labeled_formats_parse_to_the_same_scores(write_score_file, text):
    genuine, impostor = read_labelled_scores(write_score_file(text), drop_nan=True)
    assert (genuine.tolist(), impostor.tolist()) == ([0.5, 2], [0.25])


@pytest.mark.parametrize("text", ["0 0.5\n", "1\n", "a 0.5\n", "1 2 0.5\n"])
def test_invalid_labeled_rows_are_rejected(write_score_file, text):
    with pytest.raises(InputError, match="line 1 is not a label and a score"):
        read_labelled_scores(write_score_file(text))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(["", "score\n"])
)
def test_format_round_trips(write_score_file, scores, header):
    assert read_scores(write_score_file(header + format_scores(scores))).tolist() == scores


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("confidence,frame\n90,1\n80,2\n70,3\n", "could be '90' or '1'"),
        ("raw_score,norm_score,frame\n90,12,1\n80,11,2\n", "could be '90' or '1'"),
        ("91 82 73 95\n", "could be '91' or '95'"),
        ("label,score\ngenuine,0.9\nimposter,0.2\n", "both classes"),
        ("kind,score\nsame,0.9\ndifferent,0.2\n", "both classes"),
        ("probe,score\na,\nb,0.9\n", "line 2.*--drop-nan"),
        ('probe,score\n"a,0.5\nb,0.9\n', "line 2.*quote"),
    ],
)
def test_ambiguous_tables_are_rejected(write_score_file, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(write_score_file(text))


def test_binary_column_with_unrelated_header_is_not_a_class_label(write_score_file):
    assert read_scores(write_score_file("probe,camera,score\nx,0,0.9\ny,1,0.8\n")).tolist() == [0.9, 0.8]


def test_blank_score_is_dropped_with_drop_nan(write_score_file):
    assert read_scores(write_score_file("probe,score\na,\nb,0.9\nc,\n"), drop_nan=True).tolist() == [0.9]


def test_named_pipe_is_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        read_scores(tmp_path / "pipe")
