"""Input validation and polarity conversion for the metrics."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaborpls._utils.validation import check_count, check_number
from gaborpls.errors import GaborplsWarning, InputError

from .operating_points import FloatArray, SortedScores

# Below 0.5, so that a system at chance level does not trigger the reversed-polarity warning.
_REVERSED_POLARITY_AUC = 0.45
_POLARITY_SAMPLE_SIZE = 4096


def convert_polarity[Value: (float, FloatArray)](value: Value, distances: bool) -> Value:
    """Convert from the caller's polarity to similarities, or the reverse."""
    return -value if distances else value


def convert_to_array(scores: ArrayLike, name: str, ndim: int = 1) -> FloatArray:
    """Convert `scores` to a non-empty floating-point array of `ndim` dimensions."""
    try:
        array: NDArray[Any] = np.asarray(scores)
        # float32 is preserved, so that a derived threshold gives the same decisions in float32.
        if array.dtype != np.float32:
            array = array.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    if array.size == 0:
        raise InputError(f"{name} must contain at least one score; got shape {array.shape}")
    if array.ndim != ndim:
        expected_shape = "(n_scores,)" if ndim == 1 else "(n_probes, n_subjects)"
        raise InputError(f"{name} must have shape {expected_shape}; got shape {array.shape}")
    return array


def check_finite(scores: FloatArray, name: str, row_offset: int = 0) -> None:
    """Raise on the first NaN or infinity. `row_offset` is the index of `scores[0]` in the caller's array."""
    is_finite = np.isfinite(scores)
    if not is_finite.all():
        index = tuple(np.argwhere(~is_finite)[0])
        raise InputError(
            f"{name} must be finite; got {scores[index]} in row {row_offset + index[0]}. "
            "Remove failed comparisons, or assign them a finite score."
        )


def convert_to_similarities(scores: ArrayLike, name: str, distances: bool) -> FloatArray:
    """Validate the scores of one class and return them as finite similarities."""
    array = convert_to_array(scores, name)
    check_finite(array, name)
    return convert_polarity(array, distances)


def validate_scores(
    genuine: ArrayLike, impostor: ArrayLike, distances: bool, name_prefix: str = ""
) -> tuple[FloatArray, FloatArray]:
    """Return both classes as finite similarities, and warn if their AUC suggests reversed polarity."""
    genuine = convert_to_similarities(genuine, f"{name_prefix}genuine", distances)
    impostor = convert_to_similarities(impostor, f"{name_prefix}impostor", distances)
    sample = SortedScores.from_subsample(genuine, impostor, _POLARITY_SAMPLE_SIZE)
    if sample.compute_auc() < _REVERSED_POLARITY_AUC:
        hint = "similarities, omit" if distances else "distances, pass"
        warnings.warn(
            "The polarity appears reversed: impostor trials score better than genuine trials. "
            f"If the scores are {hint} distances=True (--distances). "
            "Otherwise, check whether genuine and impostor are swapped.",
            GaborplsWarning,
            stacklevel=3,
        )
    return genuine, impostor


def check_threshold(threshold: float) -> None:
    if math.isnan(threshold):
        raise InputError("threshold must be a number; got NaN")


def check_fraction(name: str, value: float) -> None:
    """Apply `check_number` from 0 to 1. The value may also be a 0-d array."""
    check_number(name, np.asarray(value, np.float64).item(), 0, 1, " (0.01 for 1%)")


def check_positive_count(name: str, value: int) -> None:
    """Apply `check_count`, but accept True as 1."""
    if value is not True:
        check_count(name, value)
