"""Confidence intervals. Each assumes independent trials, and is too narrow when subjects recur."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.validation import check_count
from gaborpls.errors import InputError

from .validation import check_fraction, check_positive_count, convert_to_similarities


class Interval(NamedTuple):
    """A two-sided confidence interval.

    Parameters
    ----------
    low : float
        Lower bound.
    high : float
        Upper bound.
    """

    low: float
    high: float


def rate_interval(rate: float, trials: int, *, confidence: float = 0.95) -> Interval:
    """Compute the Wilson score interval of a rate such as the FAR, the FRR or the rank-1 rate.

    Parameters
    ----------
    rate : float
        Measured rate, from 0 to 1.
    trials : int
        Number of independent trials on which `rate` was measured.
    confidence : float, default=0.95
        Confidence level, strictly between 0 and 1.

    Returns
    -------
    Interval
        Named tuple ``(low, high)``. Its width is positive even if `rate` is 0 or 1.

    Examples
    --------
    >>> low, high = rate_interval(0.0, 100)
    >>> low, round(high, 3)
    (0.0, 0.037)
    """
    check_fraction("rate", rate)
    check_positive_count("trials", trials)
    return _compute_wilson_interval(rate, trials, confidence)


def hter_interval(
    *, far: float, frr: float, n_genuine: int, n_impostor: int, confidence: float = 0.95
) -> Interval:
    """Compute the confidence interval of an HTER at a fixed threshold.

    The margins of the Wilson intervals of the FAR and the FRR are added in quadrature.

    Parameters
    ----------
    far : float
        Measured false acceptance rate, from 0 to 1.
    frr : float
        Measured false rejection rate, from 0 to 1.
    n_genuine : int
        Number of genuine trials.
    n_impostor : int
        Number of impostor trials.
    confidence : float, default=0.95
        Confidence level, strictly between 0 and 1.

    Returns
    -------
    Interval
        Named tuple ``(low, high)``.
    """
    check_fraction("far", far)
    check_fraction("frr", frr)
    check_positive_count("n_genuine", n_genuine)
    check_positive_count("n_impostor", n_impostor)
    far_interval = _compute_wilson_interval(far, n_impostor, confidence)
    frr_interval = _compute_wilson_interval(frr, n_genuine, confidence)
    lower_margin = math.hypot(far - far_interval.low, frr - frr_interval.low)
    upper_margin = math.hypot(far_interval.high - far, frr_interval.high - frr)
    return Interval((far + frr - lower_margin) / 2, (far + frr + upper_margin) / 2)


def bootstrap_interval(
    metric: Callable[..., float],
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    **options: object,
) -> Interval:
    """Compute the percentile bootstrap interval of a metric, resampling each class independently.

    Parameters
    ----------
    metric : callable
        Function with the keyword parameters `genuine` and `impostor` that returns a float, such as `eer`,
        `auc` or `verification_rate`.
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    confidence : float, default=0.95
        Confidence level, strictly between 0 and 1.
    resamples : int, default=1000
        Number of bootstrap samples. At least 2.
    seed : int, default=0
        Seed of the random number generator.
    **options : dict
        Keyword arguments for `metric`, such as `distances` or `far`.

    Returns
    -------
    Interval
        Named tuple ``(low, high)``.

    Examples
    --------
    >>> from gaborpls.evaluation.metrics import auc
    >>> low, high = bootstrap_interval(auc, genuine=range(20, 60), impostor=range(40), resamples=200)
    >>> round(low, 1), round(high, 1)
    (0.8, 0.9)
    """
    check_count("resamples", resamples, 2)
    tail_probability = _compute_tail_probability(confidence)
    # The polarity is unchanged here: metric converts it.
    genuine = convert_to_similarities(genuine, "genuine", distances=False)
    impostor = convert_to_similarities(impostor, "impostor", distances=False)
    rng = np.random.default_rng(seed)
    estimates = []
    for _ in range(resamples):
        genuine_sample = rng.choice(genuine, len(genuine))
        impostor_sample = rng.choice(impostor, len(impostor))
        estimates.append(metric(genuine=genuine_sample, impostor=impostor_sample, **options))
    low, high = np.quantile(estimates, [tail_probability, 1 - tail_probability]).tolist()
    return Interval(low, high)


def _compute_wilson_interval(rate: float, trial_count: int, confidence: float) -> Interval:
    z_score = NormalDist().inv_cdf(_compute_tail_probability(confidence))
    correction = z_score**2 / trial_count
    center = (rate + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * (rate * (1 - rate) + correction / 4)) / (1 + correction)
    low = center - half_width if rate > 0 else 0.0
    high = center + half_width if rate < 1 else 1.0
    return Interval(low, high)


def _compute_tail_probability(confidence: float) -> float:
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be strictly between 0 and 1, such as 0.95; got {confidence}")
    return (1 - confidence) / 2
