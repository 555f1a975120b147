"""Selection of a verification threshold."""

import math
import warnings
from bisect import bisect_right

import numpy as np
from numpy.typing import ArrayLike

from gaborpls.errors import GaborplsWarning

from .operating_points import FloatArray, SortedScores, compute_rejection_thresholds, find_equal_error_point
from .validation import check_fraction, convert_polarity, convert_to_similarities, validate_scores


def threshold_at_eer(*, genuine: ArrayLike, impostor: ArrayLike, distances: bool = False) -> float:
    """Find the threshold at which the FAR and the FRR are closest.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        Threshold midway between two adjacent scores, as in bob.measure. A tie between two operating
        points resolves to the stricter one.

    Examples
    --------
    >>> threshold_at_eer(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6])
    5.0
    """
    point = find_equal_error_point(*validate_scores(genuine, impostor, distances))
    return convert_polarity(point.threshold, distances)


def threshold_at_far(*, impostor: ArrayLike, far: float, distances: bool = False) -> float:
    """Find the most permissive threshold whose FAR does not exceed a target.

    Parameters
    ----------
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    far : float
        Target false acceptance rate, from 0 to 1.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        Threshold that just rejects the best rejected impostor score. Infinite if `far` is 1.

    Warns
    -----
    GaborplsWarning
        If `far` is positive and there are fewer than ``1 / far`` impostor scores.

    Examples
    --------
    >>> threshold_at_far(impostor=[1, 2, 3, 6], far=0.25)
    3.0000000000000004
    """
    similarities = convert_to_similarities(impostor, "impostor", distances)
    return convert_polarity(find_far_threshold(similarities, far), distances)


def threshold_at_min_error(
    *, genuine: ArrayLike, impostor: ArrayLike, weight: float = 0.5, distances: bool = False
) -> float:
    """Find the threshold that minimizes ``weight * FAR + (1 - weight) * FRR``.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    weight : float, default=0.5
        Weight of the FAR, from 0 to 1. The default minimizes the HTER.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        Threshold midway between two adjacent scores. A tie between corners of the ROC resolves to the
        strictest one.

    Examples
    --------
    >>> threshold_at_min_error(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6], weight=0.1)
    3.5
    """
    check_fraction("weight", weight)
    scores = SortedScores.from_unsorted(*validate_scores(genuine, impostor, distances))
    thresholds = scores.find_min_error_thresholds(np.array([weight]))
    return convert_polarity(float(thresholds[0]), distances)


def find_far_threshold(impostor: FloatArray, target_far: float, is_sorted: bool = False) -> float:
    """Find the lowest threshold whose FAR on the similarities `impostor` is at most `target_far`."""
    check_fraction("far", target_far)
    trial_count = len(impostor)
    # Bisecting on count / trial_count, the measured FAR, avoids the rounding of target_far * trial_count.
    candidate_counts = range(1, trial_count + 1)
    max_accepted_count = bisect_right(candidate_counts, target_far, key=lambda count: count / trial_count)
    if max_accepted_count == trial_count:
        return -math.inf
    if max_accepted_count == 0 and target_far > 0:
        warnings.warn(
            f"There are too few impostor scores for a target rate of {target_far:g}: got {trial_count:,}, "
            f"but at least {np.ceil(1 / target_far):,.0f} are required. The threshold rejects all of them.",
            GaborplsWarning,
            stacklevel=3,
        )
    highest_rejected_index = trial_count - max_accepted_count - 1
    partitioned = impostor if is_sorted else np.partition(impostor, highest_rejected_index)
    return float(compute_rejection_thresholds(partitioned[highest_rejected_index]))
