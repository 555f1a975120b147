"""LFW's pairs file, and the images that it names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.delimited import read_rows
from gaborpls._utils.labels import normalize_label
from gaborpls.errors import InputError
from gaborpls.images.listing import ImageEntry, list_labeled_images

MIN_FOLDS = 3  # for the test, the threshold and the training


def list_pair_images(data: Path, pattern: str | None = None) -> list[ImageEntry]:
    """As `list_labeled_images`, but the subjects' directories may also be inside `data`/images."""
    images_directory = data / "images"
    is_nested = images_directory.is_dir() and any(images_directory.glob("*/"))
    return list_labeled_images(images_directory if is_nested else data, pattern)


def read_pairs(path: Path, entries: Sequence[ImageEntry]) -> Array:
    """Return indices into `entries`, with shape (fold, genuine or impostor, pair, first or second image)."""
    rows = [(line_number, " ".join(cells).split()) for line_number, cells in read_rows(path)]
    if not rows:
        raise InputError(f"{path} is empty. Give a pairs file in the format of LFW's pairs.txt.")
    header_line_number, header = rows.pop(0)
    fold_count, pair_count = _parse_header(header, f"{path}, line {header_line_number}")
    if len(rows) != 2 * fold_count * pair_count:
        raise InputError(
            f"{path}, line {header_line_number}: {fold_count} folds of {pair_count} genuine and {pair_count} "
            f"impostor pairs need {2 * fold_count * pair_count:,} lines; got {len(rows):,}."
        )
    index = _ImageIndex(entries)
    image_indices = []
    for row_index, (line_number, fields) in enumerate(rows):
        is_genuine = row_index // pair_count % 2 == 0
        try:
            image_indices.append([index.find_image(*image) for image in _parse_pair(fields, is_genuine)])
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from error
    return np.reshape(image_indices, (fold_count, 2, pair_count, 2))


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _parse_header(fields: list[str], location: str) -> tuple[int, int]:
    if len(fields) > 2 or not all(_is_count(field) and int(field) for field in fields):
        raise InputError(
            f"{location}: expected the fold count and the genuine pairs per fold, as in '10 300'; "
            f"got {' '.join(fields)!r}."
        )
    if len(fields) == 1 or int(fields[0]) < MIN_FOLDS:
        raise InputError(
            f"{location}: at least {MIN_FOLDS} folds are needed; the header {' '.join(fields)!r} has fewer. "
            "Use a file with folds, such as pairs.txt of LFW's View 2, not one of View 1."
        )
    return int(fields[0]), int(fields[1])


def _parse_pair(fields: list[str], is_genuine: bool) -> list[tuple[str, int]]:
    expanded = [*fields[:2], fields[0], *fields[2:]] if is_genuine else fields
    if len(expanded) != 4 or not all(map(_is_count, expanded[1::2])):
        expected = "a genuine pair, 'name i j'" if is_genuine else "an impostor pair, 'name i name j'"
        raise InputError(f"expected {expected}; got {' '.join(fields)!r}.")
    names = list(map(normalize_label, expanded[::2]))
    if not is_genuine and names[0] == names[1]:
        raise InputError(f"an impostor pair needs two subjects; got {names[0]!r} twice.")
    return list(zip(names, map(int, expanded[1::2]), strict=True))


class _ImageIndex:
    """Finds an image by its label and the number that ends its file name."""

    def __init__(self, entries: Sequence[ImageEntry]) -> None:
        self._indices: defaultdict[tuple[str | None, int], list[int]] = defaultdict(list)
        for index, entry in enumerate(entries):
            if _is_count(number := Path(entry.path).stem.rpartition("_")[2]):
                self._indices[entry.label, int(number)].append(index)

    def find_image(self, name: str, number: int) -> int:
        indices = self._indices[name, number]
        if len(indices) != 1:
            raise InputError(
                f"DATA must have one image such as {name}/{name}_{number:04}.jpg; found {len(indices)}."
            )
        return indices[0]
