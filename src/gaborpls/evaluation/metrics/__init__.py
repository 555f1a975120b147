"""Verification and identification metrics, as pure functions.

Polarity: scores are similarities (higher is more similar) unless ``distances=True``. Threshold arguments
and results have the same polarity as the scores.

Ties: a score equal to the threshold is accepted. A tie between a genuine and an impostor score counts as
half in the AUC, and against the probe in a rank.

Rates are fractions from 0 to 1. A NaN or infinite score raises `InputError`.
"""

from .aggregates import auc, eer, summary, verification_rate
from .curves import Curve, ExpectedPerformance, det, epc, roc
from .identification import (
    NONMATED_INDEX,
    OpenSetRates,
    cmc,
    open_set_rates,
    rank_k,
    threshold_at_false_alarm,
)
from .intervals import Interval, bootstrap_interval, hter_interval, rate_interval
from .rates import ErrorRates, error_rates, far, frr, hter, ter
from .thresholds import threshold_at_eer, threshold_at_far, threshold_at_min_error

__all__ = [
    "NONMATED_INDEX",
    "Curve",
    "ErrorRates",
    "ExpectedPerformance",
    "Interval",
    "OpenSetRates",
    "auc",
    "bootstrap_interval",
    "cmc",
    "det",
    "eer",
    "epc",
    "error_rates",
    "far",
    "frr",
    "hter",
    "hter_interval",
    "open_set_rates",
    "rank_k",
    "rate_interval",
    "roc",
    "summary",
    "ter",
    "threshold_at_eer",
    "threshold_at_false_alarm",
    "threshold_at_far",
    "threshold_at_min_error",
    "verification_rate",
]
