"""Reading and formatting text files of scores."""

import math
import re
import warnings
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaborpls._utils.delimited import parse_number, read_rows
from gaborpls.errors import InputError

Scores = NDArray[np.float64]
_Row = tuple[int, list[str]]  # Line number and cells.

_SAMPLE_ROW_COUNT = 100
_SCORE_HEADER_PATTERN = re.compile(r"score|similarit|distance", re.IGNORECASE)
_NUMBER_PREFIX_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d")
_NUMBER_PATTERN = re.compile(r"[-+\N{MINUS SIGN}]?(\d*[.,]?\d+\.?(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_DECIMAL_COMMA_PATTERN = re.compile(r"(.*[\s,])?[-+\N{MINUS SIGN}]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]")
_PANDAS_UNNAMED_HEADER = ["", "0"]
_MISSING_VALUES = {"", "nan", "na", "n/a", "#n/a"}
_AGGREGATE_ROW_NAMES = {"total", "totals", "sum", "mean", "average"}
_CLASS_HEADER_PATTERN = re.compile(
    r"label|class|genuine|impost|target|match|same|truth|mated|type|^y$|^y_true$", re.IGNORECASE
)
_CLASS_CODES = [{"-1", "1"}, {"0", "1"}, {"true", "false"}]
_IMPOSTOR_LABEL_PATTERN = re.compile(r"impost[eo]r|non.?(target|match|mated?)|no.?match|mismatch|different")


def read_scores(path: str | Path, *, drop_nan: bool = False) -> Scores:
    r"""Read the scores of one class from a text file.

    Parameters
    ----------
    path : str or Path
        UTF-8 file with one score per line. Of several columns, the one whose header names a score,
        similarity or distance is read, or else the last.
    drop_nan : bool, default=False
        If True, skip NaN and blank scores. If False, they raise an error that names the line.

    Returns
    -------
    ndarray of float64 of shape (n_scores,)
        Scores in file order.

    Raises
    ------
    InputError
        If the file is unreadable, malformed or ambiguous, or has a column of class labels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "genuine.csv")
    ...     _ = path.write_text("probe,score\na,0.9\nb,0.75\n")
    ...     read_scores(path).tolist()
    [0.9, 0.75]
    """
    if (table := _read_numeric_table(path, column_count=1)) is not None:
        return table[:, 0]
    header, rows = _read_table(path)
    sample_rows = list(islice(rows, _SAMPLE_ROW_COUNT))
    score_column = _find_score_column(path, header, sample_rows)
    _, first_cells = sample_rows[0]
    scores = array("d")
    column_values: list[set[str]] = [set() for _ in first_cells]
    for line_number, cells in chain(sample_rows, rows):
        scores.append(_parse_score(path, line_number, cells[score_column], drop_nan))
        for distinct_values, cell in zip(column_values, cells, strict=True):
            if len(distinct_values) <= 2:  # A third value rules out a column of class labels.
                distinct_values.add(cell.lower().removeprefix("+").removesuffix(".0"))
    _check_single_class(path, header, column_values)
    return _remove_nan(np.array(scores))


def read_labelled_scores(path: str | Path, *, drop_nan: bool = False) -> tuple[Scores, Scores]:
    r"""Read genuine and impostor scores from a file in bob.measure's two-column format.

    Parameters
    ----------
    path : str or Path
        UTF-8 file in which each line has a label, 1 (genuine) or -1 (impostor), and then a score.
    drop_nan : bool, default=False
        If True, skip NaN and blank scores. If False, they raise an error that names the line.

    Returns
    -------
    genuine : ndarray of float64 of shape (n_genuine,)
        Scores with the label 1, in file order.
    impostor : ndarray of float64 of shape (n_impostor,)
        Scores with the label -1, in file order.

    Raises
    ------
    InputError
        If the file is unreadable, or a line is not a label and a score.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "scores.txt")
    ...     _ = path.write_text("1 0.9\n-1 0.2\n1 0.75\n")
    ...     genuine, impostor = read_labelled_scores(path)
    >>> genuine.tolist(), impostor.tolist()
    ([0.9, 0.75], [0.2])
    """
    table = _read_numeric_table(path, column_count=2)
    if table is None or not np.isin(table[:, 0], (-1, 1)).all():
        values = array("d")
        _, rows = _read_table(path)
        for line_number, cells in rows:
            label = _parse_score(path, line_number, cells[0], drop_nan=True) if _is_number(cells[0]) else None
            if len(cells) != 2 or label not in (-1, 1):
                raise InputError(
                    f"{path}, line {line_number} is not a label and a score. "
                    "Write 1 for genuine or -1 for impostor, a space, and the score."
                )
            values.extend((label, _parse_score(path, line_number, cells[1], drop_nan)))
        table = np.array(values).reshape(-1, 2)
    labels, scores = table.T
    return _remove_nan(scores[labels == 1]), _remove_nan(scores[labels == -1])


def format_scores(scores: ArrayLike) -> str:
    r"""Format scores as text that `read_scores` parses to the same values.

    Parameters
    ----------
    scores : array-like
        Scores of any shape, flattened in row-major order.

    Returns
    -------
    str
        One score per line, in the shortest representation that round-trips as float64.

    Examples
    --------
    >>> format_scores([0.5, 2])
    '0.5\n2.0\n'
    """
    values = np.asarray(scores, np.float64).ravel().tolist()
    return "".join(f"{value!r}\n" for value in values)


def _read_numeric_table(path: str | Path, column_count: int) -> Scores | None:
    """Parse `column_count` columns of finite numbers with NumPy's C parser. Return None for any other file."""
    next(read_rows(path), None)  # Rejects a missing or binary file, or an overlong line, before loading.
    try:
        with Path(path).open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(file, comments=None, ndmin=2)
    except ValueError:
        return None
    is_valid = table.size > 0 and table.shape[1] == column_count and np.isfinite(table).all()
    return table if is_valid else None


def _read_table(path: str | Path) -> tuple[list[str], Iterator[_Row]]:
    """Return the header, which is the last preamble row or empty, and an iterator over the data rows."""
    rows = read_rows(path)
    header: list[str] = []
    for line_number, cells in rows:
        trimmed_cells = _trim_empty_cells(cells)
        if not _is_preamble_row(trimmed_cells, previous_cells=header):
            data_rows = chain([(line_number, cells)], rows)
            break
        header = trimmed_cells
    else:
        raise InputError(f"{path} contains no scores. Write one number per line.")
    header_width = len(header)
    trimmed_rows = ((line_number, _trim_empty_cells(cells, header_width)) for line_number, cells in data_rows)
    return _split_undelimited_row(header), _normalize_rows(path, trimmed_rows, header_width)


def _normalize_rows(path: str | Path, rows: Iterator[_Row], header_width: int) -> Iterator[_Row]:
    """Rejoin numbers that were split at a decimal comma, and require the first row's width of every row."""
    sample_rows = list(islice(rows, _SAMPLE_ROW_COUNT))
    has_decimal_commas = _detect_decimal_commas(path, sample_rows, header_width)
    first_line_number = 0
    expected_width = 0
    for line_number, cells in chain(sample_rows, rows):
        fields = _split_undelimited_row([",".join(cells)] if has_decimal_commas else cells)
        if not first_line_number:
            first_line_number = line_number
            expected_width = len(fields)
        if len(fields) != expected_width:
            raise InputError(
                f"{path}, line {line_number} has {len(fields)} column(s), but line {first_line_number} has "
                f"{expected_width}. Use the same columns in every row, and start any title with #."
            )
        if fields[0].lower().rstrip(":") in _AGGREGATE_ROW_NAMES:
            raise InputError(f"{path}, line {line_number} is a {fields[0]!r} row, not a score. Remove it.")
        yield line_number, fields


def _detect_decimal_commas(path: str | Path, sample_rows: list[_Row], header_width: int) -> bool:
    """Return whether a row such as 0,5 is one number. Under a two-column header it is two numbers."""
    expected_width = max(header_width, 1)
    split_rows = [(line_number, cells) for line_number, cells in sample_rows if len(cells) > expected_width]
    joined_rows = [",".join(cells) for _, cells in split_rows]
    if not split_rows or not all(map(_DECIMAL_COMMA_PATTERN.fullmatch, joined_rows)):
        return False
    line_number, first_cells = split_rows[0]
    with Path(path).open(encoding="utf-8-sig") as file:
        raw_line = next(islice(file, line_number - 1, None))
    if joined_rows[0] not in raw_line:
        return False  # The delimiter is a semicolon or a tab.
    first_column = [cells[0] for _, cells in split_rows]
    indices = [str(index) for index in range(len(first_column) + 1)]
    is_row_index = len(first_column) > 2 and first_column in (indices[:-1], indices[1:])
    is_class_label = set(first_column) == {"-1", "1"}
    if len(first_cells) > 2 or is_row_index or is_class_label:
        raise InputError(
            f"{path}, line {line_number}: {joined_rows[0]!r} may end in a decimal comma or in two columns. "
            "Write decimal points, or add a header that names each column."
        )
    return True


def _find_score_column(path: str | Path, header: list[str], sample_rows: list[_Row]) -> int:
    """Return the index of the column that the header names as a score, or else of the last column."""
    _, first_cells = sample_rows[0]
    column_count = len(first_cells)
    has_complete_header = len(header) == column_count
    named_columns = [index for index, name in enumerate(header) if _SCORE_HEADER_PATTERN.search(name)]
    if has_complete_header and len(named_columns) == 1:
        return named_columns[0]
    # An integer in an earlier column is treated as an identifier, unless the header names several
    # scores or the last column could equally be an identifier.
    is_last_column_integer = all(_is_integer(cells[-1]) for _, cells in sample_rows)
    may_end_in_identifier = (
        is_last_column_integer
        and header != _PANDAS_UNNAMED_HEADER
        and (has_complete_header or len(sample_rows) == 1)
    )
    are_integers_ambiguous = len(named_columns) > 1 or may_end_in_identifier
    for line_number, cells in sample_rows:
        for cell in cells[:-1]:
            if _NUMBER_PATTERN.fullmatch(cell) and (are_integers_ambiguous or not _is_integer(cell)):
                raise InputError(
                    f"{path}, line {line_number}: the score could be {cell!r} or {cells[-1]!r}. "
                    "Keep one column of scores, or name it 'score' in a header."
                )
    return column_count - 1


def _check_single_class(path: str | Path, header: list[str], column_values: list[set[str]]) -> None:
    """Raise if the distinct values of any column are genuine and impostor labels."""
    column_count = len(column_values)
    # Without a complete header, any column may contain labels.
    column_names = header if len(header) == column_count else ["label"] * column_count
    for name, values in zip(column_names, column_values, strict=True):
        has_class_codes = column_count > 1 and values in _CLASS_CODES and _CLASS_HEADER_PATTERN.search(name)
        has_class_names = len(values) == 2 and any(map(_IMPOSTOR_LABEL_PATTERN.fullmatch, values))
        if has_class_codes or has_class_names:
            raise InputError(
                f"{path} has a column of labels, {' and '.join(sorted(values))}, so it contains both classes. "
                "Write genuine and impostor scores to separate files."
            )


def _parse_score(path: str | Path, line_number: int, text: str, drop_nan: bool) -> float:
    if text.lower() in _MISSING_VALUES:
        if drop_nan:
            return math.nan
        raise InputError(
            f"{path}, line {line_number}: the score is {text!r}. "
            "Remove such lines, or use --drop-nan (drop_nan=True)."
        )
    try:
        return parse_number(text)
    except InputError as error:
        raise InputError(f"{path}, line {line_number}: {error}") from None


def _is_preamble_row(cells: list[str], previous_cells: list[str]) -> bool:
    """Return whether a leading row is a title, comment or header, rather than a valid or malformed score."""
    if cells == _PANDAS_UNNAMED_HEADER or cells[0].startswith("# "):
        return True
    if any(map(_NUMBER_PREFIX_PATTERN.match, cells)) or any(map(_is_number, _split_undelimited_row(cells))):
        return False
    if _SPREADSHEET_ERROR_PATTERN.fullmatch(cells[-1]):
        return False
    # A row after a multi-column header is data, unless it names a score column.
    follows_header = len(previous_cells) > 1 and not previous_cells[0].startswith("#")
    return not follows_header or any(map(_SCORE_HEADER_PATTERN.search, cells))


def _is_integer(text: str) -> bool:
    return text.lstrip("+-").removesuffix(".0").isdigit()


def _is_number(text: str) -> bool:
    """Return whether `text` is a number or a non-empty marker of a missing value."""
    return bool(_NUMBER_PATTERN.fullmatch(text)) or (text != "" and text.lower() in _MISSING_VALUES)


def _trim_empty_cells(cells: list[str], minimum_width: int = 1) -> list[str]:
    """Remove trailing empty cells, down to `minimum_width` cells."""
    while len(cells) > minimum_width and not cells[-1]:
        cells = cells[:-1]
    return cells


def _split_undelimited_row(cells: list[str]) -> list[str]:
    """Split a single-cell row at whitespace. Return any other row unchanged."""
    return cells[0].split() if len(cells) == 1 else cells


def _remove_nan(scores: Scores) -> Scores:
    return scores[~np.isnan(scores)]
