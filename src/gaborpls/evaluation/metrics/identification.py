"""Identification metrics, from an (n_probes, n_subjects) score matrix and each probe's mated column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaborpls._utils.chunking import generate_row_slices
from gaborpls.errors import InputError

from .operating_points import CACHE_BLOCK_SIZE, FloatArray
from .thresholds import threshold_at_far
from .validation import check_finite, check_fraction, check_positive_count, check_threshold, convert_to_array

NONMATED_INDEX = -1
"""The value of `truth` for a probe whose subject is not in the gallery."""


class OpenSetRates(NamedTuple):
    """Open-set identification rates at one threshold.

    Parameters
    ----------
    detection_identification : float
        Detection and identification rate (DIR): the fraction of mated probes whose mated score is
        accepted and has rank `k` or better.
    false_alarm : float
        False positive identification rate (FPIR): the fraction of non-mated probes with at least one
        accepted score.
    """

    detection_identification: float
    false_alarm: float


def cmc(*, scores: ArrayLike, truth: ArrayLike, distances: bool = False) -> FloatArray:
    """Compute the cumulative match characteristic (CMC) of a closed-set search.

    Parameters
    ----------
    scores : array-like of shape (n_probes, n_subjects)
        Score of each probe against each gallery subject.
    truth : array-like of int of shape (n_probes,)
        Column of each probe's subject in `scores`. Every probe must be mated.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    ndarray of shape (n_subjects,)
        Element ``k - 1`` is the fraction of probes whose mated score has rank ``k`` or better. Tied
        scores take the worst of their ranks.

    Examples
    --------
    >>> cmc(scores=[[9, 2, 1], [7, 5, 3]], truth=[0, 1]).tolist()
    [0.5, 1.0, 1.0]
    """
    matrix, mated_columns = _validate_search_scores(scores, truth)
    if (mated_columns == NONMATED_INDEX).any():
        raise InputError(
            f"truth[{mated_columns.argmin()}] is {NONMATED_INDEX}, but a non-mated probe has no rank. "
            "Remove the probe, or use open_set_rates."
        )
    _, ranks = _rank_mated_scores(matrix, mated_columns, distances)
    rank_counts = np.bincount(ranks - 1, minlength=matrix.shape[1])
    rates: FloatArray = rank_counts.cumsum() / len(ranks)
    return rates


def rank_k(*, scores: ArrayLike, truth: ArrayLike, k: int = 1, distances: bool = False) -> float:
    """Compute the rank-k identification rate of a closed-set search.

    Parameters
    ----------
    scores : array-like of shape (n_probes, n_subjects)
        Score of each probe against each gallery subject.
    truth : array-like of int of shape (n_probes,)
        Column of each probe's subject in `scores`. Every probe must be mated.
    k : int, default=1
        Maximum rank that counts as a correct identification.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        Fraction of probes whose mated score has rank `k` or better.

    Examples
    --------
    >>> rank_k(scores=[[9, 2, 1], [7, 5, 3]], truth=[0, 1])
    0.5
    """
    check_positive_count("k", k)
    rates = cmc(scores=scores, truth=truth, distances=distances)
    return float(rates[min(k, len(rates)) - 1])


def open_set_rates(
    *, scores: ArrayLike, truth: ArrayLike, threshold: float, k: int = 1, distances: bool = False
) -> OpenSetRates:
    """Compute the DIR at rank `k` and the FPIR of an open-set search.

    Parameters
    ----------
    scores : array-like of shape (n_probes, n_subjects)
        Score of each probe against each gallery subject.
    truth : array-like of int of shape (n_probes,)
        Column of each probe's subject in `scores`, or -1 for a non-mated probe. Both mated and non-mated
        probes are required.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    k : int, default=1
        Maximum rank that counts as a correct identification.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    OpenSetRates
        Named tuple ``(detection_identification, false_alarm)``: the DIR and the FPIR.

    Examples
    --------
    >>> open_set_rates(scores=[[9, 2], [1, 4], [3, 2]], truth=[0, 1, -1], threshold=5)
    OpenSetRates(detection_identification=0.5, false_alarm=0.0)
    """
    check_positive_count("k", k)
    matrix, mated_columns = _validate_search_scores(scores, truth)
    is_mated = mated_columns != NONMATED_INDEX
    if is_mated.all() or not is_mated.any():
        raise InputError(
            f"truth must include both mated and non-mated probes; got {is_mated.sum()} mated of "
            f"{len(is_mated)}. Mark a non-mated probe with {NONMATED_INDEX}."
        )
    mated_scores, ranks = _rank_mated_scores(matrix, mated_columns, distances)
    is_identified = _apply_threshold(mated_scores, threshold, distances) & (ranks <= k)
    best_nonmated_scores = _compute_best_scores(matrix, distances)[~is_mated]
    is_false_positive = _apply_threshold(best_nonmated_scores, threshold, distances)
    return OpenSetRates(float(is_identified[is_mated].mean()), float(is_false_positive.mean()))


def threshold_at_false_alarm(*, strangers: ArrayLike, false_alarm: float, distances: bool = False) -> float:
    """Find the most permissive threshold whose FPIR does not exceed a target.

    Parameters
    ----------
    strangers : array-like of shape (n_probes, n_subjects)
        Score of each non-mated probe against each gallery subject.
    false_alarm : float
        Target FPIR, from 0 to 1.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.

    Returns
    -------
    float
        The result of `threshold_at_far` on the best score of each probe.

    Examples
    --------
    >>> threshold_at_false_alarm(strangers=[[1, 3], [6, 2]], false_alarm=0.5)
    3.0000000000000004
    """
    matrix = convert_to_array(strangers, "strangers", ndim=2)
    check_finite(matrix, "strangers")
    check_fraction("false_alarm", false_alarm)
    best_scores = _compute_best_scores(matrix, distances)
    return threshold_at_far(impostor=best_scores, far=false_alarm, distances=distances)


def _validate_search_scores(scores: ArrayLike, truth: ArrayLike) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return the score matrix and the mated columns. `_rank_mated_scores` checks that scores are finite."""
    matrix = convert_to_array(scores, "scores", ndim=2)
    mated_columns = np.asarray(truth)
    probe_count, subject_count = matrix.shape
    if mated_columns.shape != (probe_count,) or mated_columns.dtype.kind not in "iu":
        raise InputError(
            f"truth must be {probe_count} integers, one column index per probe; "
            f"got {mated_columns.dtype} of shape {mated_columns.shape}"
        )
    is_out_of_range = (mated_columns < NONMATED_INDEX) | (mated_columns >= subject_count)
    if is_out_of_range.any():
        row = is_out_of_range.argmax()
        raise InputError(
            f"truth[{row}] must be a column index from 0 to {subject_count - 1}; got {mated_columns[row]}"
        )
    return matrix, mated_columns.astype(np.intp)


def _rank_mated_scores(
    matrix: FloatArray, mated_columns: NDArray[np.intp], distances: bool
) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return each probe's mated score and its rank: the number of subjects that score at least as well."""
    probe_count, subject_count = matrix.shape
    mated_scores = matrix[np.arange(probe_count), mated_columns]
    compare_scores = np.less_equal if distances else np.greater_equal
    ranks = np.empty(probe_count, np.intp)
    for rows in generate_row_slices(probe_count, subject_count, CACHE_BLOCK_SIZE):
        block = matrix[rows]
        check_finite(block, "scores", rows.start)
        is_equal_or_better = compare_scores(block, mated_scores[rows, None])
        # Counting packed bits is several times faster than summing booleans along an axis.
        packed_bits = np.packbits(is_equal_or_better, axis=1)
        ranks[rows] = np.bitwise_count(packed_bits).sum(axis=1)
    return mated_scores, ranks


def _compute_best_scores(matrix: FloatArray, distances: bool) -> FloatArray:
    best_scores: FloatArray = matrix.min(axis=1) if distances else matrix.max(axis=1)
    return best_scores


def _apply_threshold(scores: FloatArray, threshold: float, distances: bool) -> NDArray[np.bool_]:
    """Return the mask of accepted scores. Both arguments are in the caller's polarity."""
    check_threshold(threshold)
    exact_threshold = np.float64(threshold)  # NumPy would round a Python float to the dtype of scores.
    return scores <= exact_threshold if distances else scores >= exact_threshold
