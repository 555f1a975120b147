"""Escaping of user text for terminals and spreadsheets."""

import re

from gaborpls._utils.delimited import DECIMAL_PATTERN

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    is_negative_number = text.startswith("-") and DECIMAL_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula and not is_negative_number else text


def escape_control_characters(text: str) -> str:
    """Escape terminal and bidirectional control characters, and the undecodable bytes of a file name."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
