"""Manifests: tables that give each image's path, and optionally its subject label and eye coordinates."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gaborpls._utils.delimited import parse_number, read_rows
from gaborpls._utils.labels import normalize_label
from gaborpls.errors import InputError

EYE_COLUMNS = ("left_x", "left_y", "right_x", "right_y")
MAX_TITLE_ROWS = 20
# The limits of Linux.
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4095

_CANONICAL_COLUMNS = {name.replace("_", ""): name for name in ("path", "label", *EYE_COLUMNS)}


class ImageEntry(NamedTuple):
    """An image file, its subject label, and its eyes as left x, left y, right x, right y."""

    path: str
    label: str | None = None
    eyes: tuple[float, float, float, float] | None = None


def read_manifest(manifest: Path, *, labeled: bool) -> Iterator[ImageEntry]:
    """Yield the entries, with paths resolved against the manifest's directory. `labeled` requires labels."""
    required_columns = ("path", "label") if labeled else ("path",)
    rows = read_rows(manifest)
    header = _find_header(manifest, rows, required_columns)
    columns = _normalize_column_names(header)
    for line_number, cells in rows:
        if cells == header:  # Concatenated manifests repeat the header.
            continue
        try:
            yield _parse_row(cells, columns, required_columns, manifest.parent)
        except InputError as error:
            raise InputError(f"{manifest}, line {line_number}: {error}") from error


def _normalize_column_names(header: list[str]) -> list[str]:
    """Map each cell to its canonical name: 'Left Eye X' to 'left_x', and an unknown column to ''."""
    return [_CANONICAL_COLUMNS.get(re.sub(r"[\W_]|eye", "", cell.casefold()), "") for cell in header]


def _find_header(
    manifest: Path, rows: Iterator[tuple[int, list[str]]], required_columns: tuple[str, ...]
) -> list[str]:
    for line_number, cells in islice(rows, MAX_TITLE_ROWS + 1):
        columns = _normalize_column_names(cells)
        if "path" not in columns:
            continue
        has_eyes = any(name in columns for name in EYE_COLUMNS)
        for name in _CANONICAL_COLUMNS.values():
            if columns.count(name) > 1:
                raise InputError(
                    f"{manifest}, line {line_number}: the column '{name}' is repeated. Keep one."
                )
            is_required = name in required_columns or (has_eyes and name in EYE_COLUMNS)
            if is_required and name not in columns:
                raise InputError(f"{manifest}, line {line_number}: the column '{name}' is missing. Add it.")
        return cells
    raise InputError(f"{manifest} has no 'path' column. Start it with the line: {','.join(required_columns)}")


def _parse_row(
    cells: list[str], columns: list[str], required_columns: tuple[str, ...], base_directory: Path
) -> ImageEntry:
    if any(cells[len(columns) :]):
        raise InputError("there are more cells than columns. Quote any value that contains the delimiter.")
    row = {name: cell for name, cell in zip(columns, cells, strict=False) if cell}
    for name in required_columns:
        if name not in row:
            raise InputError(f"the {name} is blank. Fill it in, or remove the row.")
    path = str(base_directory / row["path"].replace("\\", "/"))
    encoded_path = path.encode(errors="replace")
    longest_name_bytes = max(map(len, encoded_path.split(b"/")))
    if len(encoded_path) > MAX_PATH_BYTES or longest_name_bytes > MAX_NAME_BYTES:
        raise InputError("the path is too long to name a file. Look for a quote that is never closed.")
    label = normalize_label(row["label"]) if "label" in row else None
    eyes = [parse_number(row[name]) for name in EYE_COLUMNS if name in row]
    match eyes:
        case []:
            return ImageEntry(path, label)
        case [left_x, left_y, right_x, right_y]:
            return ImageEntry(path, label, (left_x, left_y, right_x, right_y))
    raise InputError(f"{path} has {len(eyes)} of its 4 eye coordinates. Give all or none.")
