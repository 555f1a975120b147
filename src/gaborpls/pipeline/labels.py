"""Lookup of labels in a model, and their conversion to and from text."""

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import cast_labels, normalize_label, validate_labels
from gaborpls.errors import InputError


def resolve_labels(subject_labels: Array, labels: Array) -> Array:
    """Replace each label by the enrolled label that has the same Unicode normalization.

    An exact match takes precedence, and a label without a match is returned unchanged.
    """
    labels = cast_labels(subject_labels, labels)
    if labels.dtype.kind != "U" or subject_labels.dtype.kind != "U":
        return labels
    unmatched = set(labels[~np.isin(labels, subject_labels)].tolist())
    if not unmatched:
        return labels
    enrolled = {normalize_label(label): label for label in subject_labels.tolist()}
    replacements = {label: enrolled.get(normalize_label(label), label) for label in unmatched}
    return np.array([replacements.get(label, label) for label in labels.tolist()])


def parse_labels(texts: Array, dtype: np.dtype[np.generic]) -> Array:
    """Convert text to labels of `dtype`, since a model trained from Python may have labels of any type."""
    if dtype.kind == "U":
        return texts
    try:
        if dtype.kind == "S":
            return np.strings.encode(texts, "utf-8", "surrogateescape")
        if dtype.kind == "b":  # NumPy would convert the text "False" to true
            return np.array([("False", "True").index(text) for text in texts.tolist()], bool)
        return validate_labels(texts.astype(dtype))
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"The model's labels are of type {dtype}, and the given ones are not ({error})."
        ) from error


def format_labels(labels: Array) -> Array:
    """The inverse of `parse_labels`."""
    if labels.dtype.kind == "S":
        return np.strings.decode(labels, "utf-8", "surrogateescape")
    return labels.astype(str)
