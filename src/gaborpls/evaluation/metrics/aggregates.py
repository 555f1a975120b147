"""Verification metrics that take no threshold: EER, AUC, verification rate and their summary."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .intervals import rate_interval
from .operating_points import SortedScores, find_equal_error_point
from .rates import frr
from .thresholds import find_far_threshold
from .validation import convert_polarity, validate_scores


def eer(*, genuine: ArrayLike, impostor: ArrayLike, distances: bool = False) -> float:
    """Compute the equal error rate (EER).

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
        HTER at `threshold_at_eer`.

    Examples
    --------
    >>> eer(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6])
    0.25
    """
    return find_equal_error_point(*validate_scores(genuine, impostor, distances)).eer


def auc(*, genuine: ArrayLike, impostor: ArrayLike, distances: bool = False) -> float:
    """Compute the exact area under the ROC curve (AUC).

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
        Fraction of (genuine, impostor) pairs in which the genuine score is better. A tie counts as half.

    Examples
    --------
    >>> auc(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6])
    0.9375
    """
    scores = SortedScores.from_unsorted(*validate_scores(genuine, impostor, distances))
    return scores.compute_auc()


def verification_rate(
    *, genuine: ArrayLike, impostor: ArrayLike, far: float, distances: bool = False
) -> float:
    """Compute the fraction of genuine trials that are accepted at a target FAR.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    far : float
        Target false acceptance rate, from 0 to 1.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        1 - FRR at `threshold_at_far`.

    Examples
    --------
    >>> verification_rate(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6], far=0)
    0.75
    """
    genuine, impostor = validate_scores(genuine, impostor, distances)
    threshold = find_far_threshold(impostor, far)
    return 1 - frr(genuine=genuine, threshold=threshold)


def summary(
    *, genuine: ArrayLike, impostor: ArrayLike, fars: Sequence[float] | None = None, distances: bool = False
) -> dict[str, Any]:
    """Compute the EER, the AUC and verification rates from one sort of the scores.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    fars : sequence of float, default=None
        Target FARs for the verification rates. None selects 0.1, 0.01 and so on, down to the smallest
        power of ten that is at least ``1 / n_impostor``.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    dict
        Built-in Python values under these keys:

        - ``n_genuine``, ``n_impostor``: trial counts.
        - ``eer``, ``auc``: the results of `eer` and `auc`.
        - ``eer_threshold``, ``far``, ``frr``: the equal error point.
        - ``far_interval``, ``frr_interval``: 95% Wilson intervals of those rates, as ``[low, high]``.
        - ``verification``: one dict per target FAR, with ``target_far``, ``threshold``, the measured
          ``far`` and the verification ``rate``.

    Examples
    --------
    >>> result = summary(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6], fars=[0.25])
    >>> result["eer"], result["auc"], result["verification"][0]["rate"]
    (0.25, 0.9375, 1.0)
    """
    scores = SortedScores.from_unsorted(*validate_scores(genuine, impostor, distances))
    n_genuine = len(scores.genuine)
    n_impostor = len(scores.impostor)
    if fars is None:
        digit_count = len(str(n_impostor))
        fars = [1 / 10**exponent for exponent in range(1, digit_count)]
    eer_point = find_equal_error_point(scores.genuine, scores.impostor)
    verification = []
    for target_far in fars:
        threshold = np.array([find_far_threshold(scores.impostor, target_far, is_sorted=True)])
        verification.append(
            {
                "target_far": float(target_far),
                "threshold": convert_polarity(threshold, distances).item(),
                "far": scores.compute_far(threshold).item(),
                "rate": 1 - scores.compute_frr(threshold).item(),
            }
        )
    return {
        "n_genuine": n_genuine,
        "n_impostor": n_impostor,
        "eer": eer_point.eer,
        "auc": scores.compute_auc(),
        "eer_threshold": convert_polarity(eer_point.threshold, distances),
        "far": eer_point.far,
        "far_interval": list(rate_interval(eer_point.far, n_impostor)),
        "frr": eer_point.frr,
        "frr_interval": list(rate_interval(eer_point.frr, n_genuine)),
        "verification": verification,
    }
