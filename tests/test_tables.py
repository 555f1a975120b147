import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaborpls._utils.delimited import MAX_LINE_LENGTH, parse_number, read_rows
from gaborpls._utils.escaping import escape_control_characters, escape_formula
from gaborpls.errors import InputError


def write_and_read_rows(directory, content):
    (directory / "table.csv").write_bytes(content)
    return list(read_rows(directory / "table.csv"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\xef\xbb\xbfa, b\r\n\r\n,\r\n1 ,2\r\n", [(1, ["a", "b"]), (4, ["1", "2"])]),
        (b"Faces, 2024\na;b\n1,5;2,5\n", [(1, ["Faces, 2024"]), (2, ["a", "b"]), (3, ["1,5", "2,5"])]),
        (b"1,5\t2,5\r", [(1, ["1,5", "2,5"])]),
        (b'"a;b",c\n"x\ny",z\nlast,\n', [(1, ["a;b", "c"]), (2, ["x\ny", "z"]), (4, ["last", ""])]),
        (b"", []),
    ],
)
def test_read_rows_returns_line_numbers_and_stripped_cells(tmp_path, content, expected):
    assert write_and_read_rows(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("José".encode("cp1252"), "not UTF-8"),
        ("a,b".encode("utf-16"), "not UTF-8"),
        ("a,b".encode("utf-16-le"), "not UTF-8"),
        (b"1" * (MAX_LINE_LENGTH + 1), "one row on each line"),
        (b'a,b\n"' + b"c,d\n" * 50_000, "line 2.*quote"),
    ],
    ids=["cp1252", "utf-16", "utf-16-le", "long line", "open quote"],
)
def test_invalid_file_error_states_the_path_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        write_and_read_rows(tmp_path, content)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        list(read_rows(tmp_path / "absent.csv"))


@given(
    st.lists(st.lists(st.text('aé김,;"', min_size=1), min_size=2, max_size=4), max_size=5),
    st.sampled_from(",;\t"),
)
def test_quoted_tables_round_trip(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows(rows)
    assert [cells for _, cells in read_rows(path)] == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [("27,3", 27.3), ("0,125", 0.125), ("1.234", 1.234), ("\N{MINUS SIGN}2", -2), ("1,5E-03", 0.0015)],
)
def test_parse_number_accepts_decimal_points_and_commas(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize("text", ["1,234", "1.234,5", "1,234.5", "", "nan", "inf", "1e999", "1_0", "5 px"])
def test_parse_number_rejects_ambiguous_and_non_finite_text(text):
    with pytest.raises(InputError, match=repr(text)):
        parse_number(text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_floats_round_trip(value):
    assert parse_number(repr(value)) == value


def test_escape_formula_prefixes_only_formulas():
    for formula in ["=1+1", "+1", "-1+2", "@sum", " =1", "\tx"]:
        assert escape_formula(formula) == f"'{formula}"
    for literal in ["José", "007", "-3", "-0.5", "a=b", ""]:
        assert escape_formula(literal) == literal


def test_escape_control_characters_preserves_printable_text():
    assert escape_control_characters("김 [red]\\x") == "김 [red]\\x"
    assert escape_control_characters("a\x1b[2J\n\udcff") == r"a\x1b[2J\n\udcff"
