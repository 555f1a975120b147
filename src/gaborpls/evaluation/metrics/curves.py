"""Error rates over a range of thresholds: ROC, DET and EPC."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.validation import check_count

from .operating_points import FloatArray, SortedScores, compute_rejection_thresholds
from .validation import convert_polarity, validate_scores


class Curve(NamedTuple):
    """Operating points, ordered from accepting every score to rejecting every score.

    Parameters
    ----------
    far : ndarray of shape (n_points,)
        False acceptance rates, or their normal deviates in a DET curve.
    frr : ndarray of shape (n_points,)
        False rejection rates, or their normal deviates in a DET curve.
    thresholds : ndarray of shape (n_points,)
        Thresholds, in the polarity of the scores.
    """

    far: FloatArray
    frr: FloatArray
    thresholds: FloatArray


class ExpectedPerformance(NamedTuple):
    """Points of an expected performance curve.

    Parameters
    ----------
    weights : ndarray of shape (n_points,)
        Weights of the FAR in the threshold criterion, from 0 to 1.
    hter : ndarray of shape (n_points,)
        HTER on the test set at each threshold.
    thresholds : ndarray of shape (n_points,)
        Thresholds selected on the evaluation set, in the polarity of the scores.
    """

    weights: FloatArray
    hter: FloatArray
    thresholds: FloatArray


def roc(
    *, genuine: ArrayLike, impostor: ArrayLike, points: int | None = None, distances: bool = False
) -> Curve:
    """Compute the receiver operating characteristic (ROC) curve.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    points : int, default=None
        Maximum number of operating points, at least 8, sampled most densely in the tails. None gives one
        per distinct score, and one that rejects every score.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    Curve
        Named tuple ``(far, frr, thresholds)`` of arrays of shape (n_points,).

    Examples
    --------
    >>> curve = roc(genuine=[2, 4], impostor=[1, 3])
    >>> curve.far.tolist()
    [1.0, 0.5, 0.5, 0.0, 0.0]
    >>> curve.frr.tolist()
    [0.0, 0.0, 0.5, 0.5, 1.0]
    """
    scores = SortedScores.from_unsorted(*validate_scores(genuine, impostor, distances))
    thresholds = scores.compute_thresholds() if points is None else _subsample_thresholds(scores, points)
    far = scores.compute_far(thresholds)
    frr = scores.compute_frr(thresholds)
    return Curve(far, frr, convert_polarity(thresholds, distances))


def det(
    *, genuine: ArrayLike, impostor: ArrayLike, points: int | None = None, distances: bool = False
) -> Curve:
    """Compute the detection error trade-off (DET) curve.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    points : int, default=None
        Maximum number of operating points, at least 8, sampled most densely in the tails. None gives one
        per distinct score, and one that rejects every score.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    Curve
        The result of `roc`, with arrays of shape (n_points,) and both rates as normal deviates. Rates of
        0 and 1 map to -8.13 and 8.13.

    Examples
    --------
    >>> det(genuine=[2, 4], impostor=[1, 3]).far.round(2).tolist()
    [8.13, 0.0, 0.0, -8.13, -8.13]
    """
    curve = roc(genuine=genuine, impostor=impostor, points=points, distances=distances)
    return Curve(compute_normal_deviates(curve.far), compute_normal_deviates(curve.frr), curve.thresholds)


def epc(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    test_genuine: ArrayLike,
    test_impostor: ArrayLike,
    points: int = 101,
    distances: bool = False,
) -> ExpectedPerformance:
    """Compute the expected performance curve (EPC).

    For each weight, the threshold minimizes ``weight * FAR + (1 - weight) * FRR`` on the evaluation set,
    and the HTER at that threshold is measured on the test set.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials in the evaluation set.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials in the evaluation set.
    test_genuine : array-like of shape (n_test_genuine,)
        Scores of genuine trials in the test set.
    test_impostor : array-like of shape (n_test_impostor,)
        Scores of impostor trials in the test set.
    points : int, default=101
        Number of evenly spaced weights from 0 to 1. At least 2.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    ExpectedPerformance
        Named tuple ``(weights, hter, thresholds)`` of arrays of shape (points,).

    Examples
    --------
    >>> curve = epc(genuine=[2, 4], impostor=[1, 3], test_genuine=[3, 5], test_impostor=[0, 1], points=3)
    >>> curve.hter.tolist()
    [0.0, 0.25, 0.25]
    """
    check_count("points", points, 2)
    evaluation_scores = SortedScores.from_unsorted(*validate_scores(genuine, impostor, distances))
    test_scores = SortedScores.from_unsorted(
        *validate_scores(test_genuine, test_impostor, distances, name_prefix="test_")
    )
    weights = np.linspace(0, 1, points)
    thresholds = evaluation_scores.find_min_error_thresholds(weights)
    hter = (test_scores.compute_far(thresholds) + test_scores.compute_frr(thresholds)) / 2
    return ExpectedPerformance(weights, hter, convert_polarity(thresholds, distances))


def compute_normal_deviates(rates: ArrayLike) -> FloatArray:
    """Apply the inverse normal CDF to `rates`, clipped so that 0 and 1 give finite values."""
    from scipy.special import ndtri

    epsilon = np.finfo(float).eps
    deviates: FloatArray = ndtri(np.clip(rates, epsilon, 1 - epsilon))
    return deviates


def _subsample_thresholds(scores: SortedScores, points: int) -> FloatArray:
    """Select at most `points` thresholds, most densely in the tails of each class."""
    check_count("points", points, 8)
    if len(scores.genuine) + len(scores.impostor) < points:
        return scores.compute_thresholds()
    samples = []
    for class_scores in scores.genuine, scores.impostor:
        # Indices are evenly spaced in log odds, which suits both a logarithmic axis and a DET axis.
        score_count = len(class_scores)
        odds = np.geomspace(1 / (2 * score_count), 2 * score_count, points // 4)
        indices = (score_count * odds / (1 + odds)).astype(np.intp)
        samples.append(class_scores[indices])
    # A threshold on each side of a score preserves the straight segment that tied scores produce.
    rejection_thresholds = [compute_rejection_thresholds(sample) for sample in samples]
    return np.unique(np.concatenate(samples + rejection_thresholds))
