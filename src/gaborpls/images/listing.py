"""Listing the images of a directory, a manifest or a sequence of paths."""

# Paths stay strings here: Path objects for every file would cost more than listing them.
# ruff: noqa: PTH112, PTH113, PTH118, PTH119, PTH208

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from gaborpls._utils.labels import normalize_label
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.images.manifest import ImageEntry, read_manifest
from gaborpls.images.reading import is_image

__all__ = ["ImageEntry", "iter_dataset", "iter_probes", "list_labeled_images"]

# Matching files are listed without being opened, so a corrupt or unsupported one is reported, not skipped.
_IMAGE_SUFFIX_PATTERN = re.compile(
    r"\.(jpe?g?|jfif|png|p[bgpn]m|bmp|gif|tiff?|webp|avif|jp2|j2k|pcx|tga|hei[cf]|jxl)$", re.IGNORECASE
)
_MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
# Hidden files, and the thumbnails and metadata that archivers and file servers create.
_IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir")
_PATTERN_HINT = r"if file names contain the subject, as in subject01.happy, add --pattern '^([^.]+)\.'"
_LAYOUT_HINT = "Give a directory with one subdirectory per subject, or a manifest."


def list_labeled_images(data: Path, pattern: str | None = None) -> list[ImageEntry]:
    """List the images of a manifest, or of a directory with one subdirectory per subject.

    With `pattern`, the label is instead the first group of that regular expression in each file's name.
    """
    entries = list(iter_dataset(data, pattern, labeled=True))
    unlabeled_paths = [entry.path for entry in entries if entry.label is None]
    if unlabeled_paths:
        hint = f"Put each subject's images in a subdirectory or, {_PATTERN_HINT}"
        if len(unlabeled_paths) == len(entries):
            raise InputError(f"{data} has images, but none in subdirectories. {hint}")
        message = (
            f"Left out {len(unlabeled_paths)} image(s) outside any subject's directory, "
            f"starting with {unlabeled_paths[0]}. {hint}"
        )
        warnings.warn(message, GaborplsWarning, stacklevel=2)
    return [entry for entry in entries if entry.label is not None]


def iter_dataset(data: Path, pattern: str | None = None, *, labeled: bool = False) -> Iterator[ImageEntry]:
    """Iterate lazily over the entries of `list_labeled_images`, including the unlabeled images."""
    _check_exists(data)
    if data.is_dir():
        entries = _label_by_subdirectory(data) if pattern is None else _label_by_pattern(data, pattern)
    elif _is_image_candidate(str(data)):
        raise InputError(f"{data} is one image. {_LAYOUT_HINT}")
    elif pattern is not None:
        raise InputError(f"{data} is a manifest, which has its own labels. Leave out --pattern.")
    else:
        entries = read_manifest(data, labeled=labeled)
    return _require_entries(entries, f"{data} has no images. {_LAYOUT_HINT}")


def iter_probes(sources: Iterable[Path]) -> Iterator[ImageEntry]:
    """Yield the images of files, directories and manifests, one at a time. Only manifests give labels."""
    sources = list(sources)
    for source in sources:  # A mistyped path must fail before any image is processed.
        _check_exists(source)
    entries = (entry for source in sources for entry in _list_probes(source))
    return _require_entries(entries, f"Found no images in {', '.join(map(str, sources))}. Check the paths.")


def _require_entries(entries: Iterator[ImageEntry], error_message: str) -> Iterator[ImageEntry]:
    first = next(entries, None)
    if first is None:
        raise InputError(error_message)
    return chain([first], entries)


def _list_probes(source: Path) -> Iterable[ImageEntry]:
    if source.is_dir():
        return map(ImageEntry, _walk_images(str(source)))
    if source.suffix.lower() in _MANIFEST_SUFFIXES and not is_image(source):
        return read_manifest(source, labeled=False)
    return [ImageEntry(str(source))]


def _check_exists(path: Path) -> None:
    if not (os.path.isfile(path) or os.path.isdir(path)):
        raise InputError(f"{path} is not a file or directory that can be read. Check the path.")


def _label_by_subdirectory(directory: Path) -> Iterator[ImageEntry]:
    prefix_length = len(os.path.join(directory, ""))
    for path in _walk_images(str(directory)):
        subject, separator, _ = path[prefix_length:].partition(os.sep)
        yield ImageEntry(path, normalize_label(subject) if separator else None)


def _label_by_pattern(directory: Path, pattern: str) -> Iterator[ImageEntry]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--pattern '{pattern}' is not a regular expression: {error}.") from error
    if not regex.groups:
        raise InputError(f"--pattern '{pattern}' has no group. Put the subject label in parentheses.")
    for path in _walk_images(str(directory)):
        match = regex.search(os.path.basename(path))
        if not (match and match[1]):
            raise InputError(
                f"--pattern '{pattern}' finds no subject in {path}. Change it, or move the file."
            )
        yield ImageEntry(path, normalize_label(match[1]))


def _walk_images(directory: str, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield image paths recursively, in natural order. Symbolic links are followed unless they form a cycle."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        raise InputError(
            f"Cannot list {directory}: {error.strerror}. Make it readable, or move it."
        ) from error
    names.sort(key=_make_natural_sort_key)  # Stable, so ties such as 07 and 7 keep the order above.
    for name in names:
        if name.startswith(_IGNORED_PREFIXES):
            continue
        path = os.path.join(directory, name)
        if os.path.isdir(path):
            yield from _walk_images(path, ancestors | {real_path})
        elif _is_image_candidate(path):
            yield path


def _is_image_candidate(path: str) -> bool:
    return bool(_IMAGE_SUFFIX_PATTERN.search(path)) or is_image(path)


def _make_natural_sort_key(name: str) -> str:
    """Return a key that sorts 2.png before 10.png."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())
