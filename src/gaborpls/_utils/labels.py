"""Validation, lookup and grouping of subject labels, which are all text or all numbers."""

import unicodedata
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from gaborpls._native import rows as native_rows
from gaborpls._utils.arrays import Array
from gaborpls.errors import InputError

MAX_LABEL_LENGTH = 500
_KIND_NAMES = {"U": "text", "S": "bytes", "f": "floats", "b": "booleans"}


def validate_labels(labels: Any, row_count: int | None = None) -> Array:
    """Return `labels` as a vector, of length `row_count` if that is given. A scalar counts as one label."""
    if not isinstance(labels, np.ndarray) or labels.dtype.kind in "OT":
        labels = _build_label_array([labels] if is_scalar_label(labels) else list(labels))
    if labels.ndim != 1 or labels.dtype.kind not in "biufUS":
        raise InputError(
            f"labels must be a flat sequence of text or of numbers; got {labels.dtype} of shape {labels.shape}"
        )
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise InputError(f"The label in row {np.argmax(np.isnan(labels))} is NaN; give every row a label")
    if row_count is not None and len(labels) != row_count:
        raise InputError(f"There are {len(labels)} labels for {row_count} rows; give one label for each row")
    validated: Array = labels
    return validated


def is_scalar_label(labels: Any) -> bool:
    """Return whether `labels` is a single label rather than a sequence."""
    return isinstance(labels, (str, bytes)) or not isinstance(labels, Iterable)


def _build_label_array(items: list[Any]) -> Array:
    item_types = set(map(type, items))
    is_text = all(issubclass(item_type, str) for item_type in item_types)
    is_numeric = all(issubclass(item_type, (Real, np.bool_)) for item_type in item_types)
    if is_text:
        items = list(
            map(str.__str__, items)
        )  # NumPy would store part of an Enum member's name, not its value
        if (max_length := max(map(len, items), default=0)) > MAX_LABEL_LENGTH:
            raise InputError(f"A label must have at most {MAX_LABEL_LENGTH} characters; got {max_length:,}")
    elif not (is_numeric or item_types <= {bytes, np.bytes_}):
        type_names = ", ".join(sorted(item_type.__name__ for item_type in item_types))
        raise InputError(
            f"labels must be a flat sequence, all text or all numbers, with none missing; got {type_names}"
        )
    needs_uint64 = item_types == {int} and 2**63 <= max(items) < 2**64 and min(items) >= 0
    labels = np.array(items, np.uint64 if needs_uint64 else None)
    for original, stored in zip(items, labels.tolist(), strict=True):
        if original != stored and original == original:  # the caller reports NaN
            raise InputError(
                f"The label {original!r} would change in an array, and might merge with another; use plain text"
            )
    return labels


def cast_labels(enrolled_labels: Array, labels: Array) -> Array:
    """Cast `labels` to combine with `enrolled_labels`, where NumPy would promote numbers to text or floats."""
    enrolled_kind = _KIND_NAMES.get(enrolled_labels.dtype.kind, "whole numbers")
    actual_kind = _KIND_NAMES.get(labels.dtype.kind, "whole numbers")
    if len(enrolled_labels) and len(labels) and enrolled_kind != actual_kind:
        raise InputError(
            f"The enrolled labels are {enrolled_kind}, but these are {actual_kind}; convert them"
        )
    has_mixed_signedness = {enrolled_labels.dtype.kind, labels.dtype.kind} == {"i", "u"}
    if not has_mixed_signedness or np.result_type(enrolled_labels, labels).kind != "f":
        return labels
    converted = labels.astype(f"{enrolled_labels.dtype.kind}8")
    if (converted != labels).any():
        raise InputError(
            f"The enrolled labels are {enrolled_labels.dtype}, which cannot represent "
            f"{labels[np.argmax(converted != labels)]}; use text labels"
        )
    return converted


def find_label_indices(enrolled_labels: Array, labels: Array) -> Array:
    """Return the index in `enrolled_labels` of each of `labels`."""
    labels = cast_labels(enrolled_labels, labels)
    is_enrolled = np.isin(labels, enrolled_labels)
    if not is_enrolled.all():
        unknown_label = labels[np.argmin(is_enrolled)].item()
        raise InputError(f"No subject is enrolled as {unknown_label!r}; check the label")
    order = np.argsort(enrolled_labels)
    indices: Array = order[np.searchsorted(enrolled_labels, labels, sorter=order)]
    return indices


def compute_group_means(rows: Array, group_indices: Array, weights: Array | None = None) -> Array:
    """Return the weighted mean of each group's float rows. Group indices start at 0 and have no gaps."""
    group_weights = np.bincount(group_indices, weights)
    means = np.zeros((len(group_weights), rows.shape[1]), rows.dtype)
    normalized_weights = (1 if weights is None else weights) / group_weights[group_indices]
    native_rows.accumulate_group_sums(
        np.ascontiguousarray(rows), group_indices.astype(np.int64, copy=False), normalized_weights, means
    )
    return means


def compute_group_ranks(group_indices: Array) -> Array:
    """Return, for each row, the number of earlier rows in its group."""
    order = np.argsort(group_indices, kind="stable")
    sorted_groups = group_indices[order]
    group_starts = np.searchsorted(sorted_groups, sorted_groups)
    ranks = np.empty(len(group_indices), np.int64)
    ranks[order] = np.arange(len(group_indices)) - group_starts
    return ranks


def normalize_label(label: str) -> str:
    """Convert to NFC with ordinary spaces: macOS decomposes file names, and pasted text has no-break spaces."""
    return unicodedata.normalize("NFC", label).replace("\N{NO-BREAK SPACE}", " ")


def sample_balanced_indices(class_indices: Array, sample_count: int, seed: int = 0) -> Array:
    """Return up to `sample_count` random row indices, sorted and as balanced across classes as possible."""
    permutation = np.random.default_rng(seed).permutation(len(class_indices))
    within_class_ranks = compute_group_ranks(class_indices[permutation])
    selected = np.argsort(within_class_ranks, kind="stable")[:sample_count]
    return np.sort(permutation[selected])
