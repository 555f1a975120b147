"""Verification error rates at a given threshold."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._native import rows
from gaborpls._utils.threads import native_threads

from .validation import check_finite, check_threshold, convert_polarity, convert_to_array


class ErrorRates(NamedTuple):
    """Verification error rates at one threshold.

    Parameters
    ----------
    far : float
        False acceptance rate.
    frr : float
        False rejection rate.
    """

    far: float
    frr: float

    @property
    def ter(self) -> float:
        """Total error rate, FAR + FRR."""
        return self.far + self.frr

    @property
    def hter(self) -> float:
        """Half total error rate, (FAR + FRR) / 2."""
        return self.ter / 2


def far(
    *, impostor: ArrayLike, threshold: float, distances: bool = False, n_jobs: int | None = None
) -> float:
    """Compute the false acceptance rate (FAR) at a threshold.

    Parameters
    ----------
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    n_jobs : int, default=None
        Maximum number of threads. None and -1 use ``OMP_NUM_THREADS``, or else every available core.

    Returns
    -------
    float
        Fraction of impostor trials that are accepted.

    Examples
    --------
    >>> far(impostor=[1, 2, 3, 6], threshold=3)
    0.5
    """
    accepted_count, trial_count = _count_accepted_trials(impostor, "impostor", threshold, distances, n_jobs)
    return accepted_count / trial_count


def frr(*, genuine: ArrayLike, threshold: float, distances: bool = False, n_jobs: int | None = None) -> float:
    """Compute the false rejection rate (FRR) at a threshold.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    n_jobs : int, default=None
        Maximum number of threads. None and -1 use ``OMP_NUM_THREADS``, or else every available core.

    Returns
    -------
    float
        Fraction of genuine trials that are rejected.

    Examples
    --------
    >>> frr(genuine=[4, 7, 8, 9], threshold=7)
    0.25
    """
    accepted_count, trial_count = _count_accepted_trials(genuine, "genuine", threshold, distances, n_jobs)
    return (trial_count - accepted_count) / trial_count


def error_rates(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    threshold: float,
    distances: bool = False,
    n_jobs: int | None = None,
) -> ErrorRates:
    """Compute the FAR, FRR, TER and HTER at a threshold.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    n_jobs : int, default=None
        Maximum number of threads. None and -1 use ``OMP_NUM_THREADS``, or else every available core.

    Returns
    -------
    ErrorRates
        Named tuple ``(far, frr)``, with the properties `ter` and `hter`.

    Examples
    --------
    >>> rates = error_rates(genuine=[4, 7, 8, 9], impostor=[1, 2, 3, 6], threshold=3)
    >>> rates
    ErrorRates(far=0.5, frr=0.0)
    >>> rates.hter
    0.25
    """
    return ErrorRates(
        far(impostor=impostor, threshold=threshold, distances=distances, n_jobs=n_jobs),
        frr(genuine=genuine, threshold=threshold, distances=distances, n_jobs=n_jobs),
    )


def ter(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    threshold: float,
    distances: bool = False,
    n_jobs: int | None = None,
) -> float:
    """Compute the total error rate (TER) at a threshold.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    n_jobs : int, default=None
        Maximum number of threads. None and -1 use ``OMP_NUM_THREADS``, or else every available core.

    Returns
    -------
    float
        FAR + FRR, from 0 to 2.
    """
    return error_rates(
        genuine=genuine, impostor=impostor, threshold=threshold, distances=distances, n_jobs=n_jobs
    ).ter


def hter(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    threshold: float,
    distances: bool = False,
    n_jobs: int | None = None,
) -> float:
    """Compute the half total error rate (HTER) at a threshold.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    threshold : float
        Decision threshold, in the polarity of the scores. A score equal to it is accepted.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    n_jobs : int, default=None
        Maximum number of threads. None and -1 use ``OMP_NUM_THREADS``, or else every available core.

    Returns
    -------
    float
        (FAR + FRR) / 2.
    """
    return error_rates(
        genuine=genuine, impostor=impostor, threshold=threshold, distances=distances, n_jobs=n_jobs
    ).hter


def _count_accepted_trials(
    scores: ArrayLike, name: str, threshold: float, distances: bool, n_jobs: int | None
) -> tuple[int, int]:
    """Return the accepted and total trial counts, from one pass that also detects non-finite scores."""
    array = np.require(convert_to_array(scores, name), requirements=["C", "A"])
    check_threshold(threshold)
    sign = convert_polarity(1.0, distances)
    similarity_threshold = convert_polarity(float(threshold), distances)
    with native_threads(n_jobs, len(array)) as n_threads:
        accepted_count = rows.count_at_least(array, sign, similarity_threshold, n_threads)
    if math.isnan(accepted_count):
        check_finite(array, name)
    return int(accepted_count), len(array)
