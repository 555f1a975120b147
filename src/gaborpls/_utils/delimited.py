"""Parsing of delimited text files and of locale-dependent decimal numbers."""

import csv
import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from gaborpls.errors import InputError

MAX_LINE_LENGTH = 100_000
_SAMPLE_LINE_COUNT = 50
DECIMAL_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_rows(path: str | Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and stripped cells of each row that is not blank.

    The file is UTF-8, with or without a byte-order mark, and is delimited by commas, semicolons or tabs.
    """
    lines = _read_lines(Path(path))
    sample = list(islice(lines, _SAMPLE_LINE_COUNT))
    delimiter = _detect_delimiter(sample)
    reader = csv.reader(chain(sample, lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line_number}: {error}. Check for an unterminated or misplaced quote."
        ) from error


def _read_lines(path: Path) -> Iterator[str]:
    encoding_message = f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'."
    try:
        if path.exists() and not path.is_file():  # a pipe can be read only once
            raise InputError(f"{path} is not a regular file. Save the text to a file and pass its path.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                if "\0" in line:
                    raise InputError(encoding_message)
                if len(line) > MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path} has a line of over {MAX_LINE_LENGTH:,} characters. Put one row on each line."
                    )
                yield line
    except UnicodeDecodeError as error:
        raise InputError(encoding_message) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that occurs on most lines. The comma ranks last: it may be a decimal separator."""
    unquoted_lines = [re.sub(r'"[^"]*"', "", line) for line in lines]
    line_counts = {delimiter: sum(delimiter in line for line in unquoted_lines) for delimiter in "\t;,"}
    return max(line_counts, key=line_counts.__getitem__) if any(line_counts.values()) else ","


def parse_number(text: str) -> float:
    """Parse a finite number with a decimal point or comma. The caller adds the file and line to an error."""
    normalized = text.strip().replace("\N{MINUS SIGN}", "-")
    if _AMBIGUOUS_COMMA_PATTERN.fullmatch(normalized):
        raise InputError(
            f"{text!r} is ambiguous. Write {normalized.replace(',', '.')} or {normalized.replace(',', '')}."
        )
    if DECIMAL_PATTERN.fullmatch(normalized) and math.isfinite(value := float(normalized.replace(",", "."))):
        return value
    raise InputError(f"{text!r} is not a finite number. Write it like 1234.5, with no units or separators.")
