"""Decision thresholds for any FPIR or FAR, estimated from non-mated distances."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.validation import check_number

RATES = np.logspace(-12, 0, 241)
MIN_TAIL_SIZE = 10  # distances to which a tail is fitted
LOW_RATE_TAIL_SIZE = 100  # distances that suffice for a rate below the empirical range
# The maximum fraction of the distances in a tail. Identification has only one distance per probe.
IDENTIFICATION_TAIL_FRACTION = 0.5
VERIFICATION_TAIL_FRACTION = 0.2


@dataclass(frozen=True)
class Thresholds:
    """The distance threshold at each of `RATES`, as an FPIR for identification and a FAR for verification."""

    identification: Array
    verification: Array

    @classmethod
    def from_nonmated_distances(
        cls, nearest_distances: Array, pair_distances: Array, subject_count: int, gallery_ratio: float = 1
    ) -> Self:
        """Estimate thresholds from the non-mated probes of `subject_count` subjects.

        `nearest_distances` has each probe's minimum distance, in a gallery that is `gallery_ratio` times
        smaller than the actual one.
        """
        return cls(
            _estimate_quantiles(
                nearest_distances, RATES / gallery_ratio, IDENTIFICATION_TAIL_FRACTION, subject_count
            ),
            _estimate_quantiles(pair_distances, RATES, VERIFICATION_TAIL_FRACTION, len(pair_distances)),
        )

    @classmethod
    def from_typical_distance(cls, distance: float, subject_count: int) -> Self:
        """Without held-out subjects, use a lower envelope of the feature distances on ORL, Yale B and LFW."""
        return cls(*(0.85 * distance * (RATES / count) ** 0.1 for count in (subject_count, 1)))

    def get_identification_threshold(self, false_alarm: float) -> float:
        return _interpolate_threshold(self.identification, "false_alarm", false_alarm)

    def get_verification_threshold(self, far: float) -> float:
        return _interpolate_threshold(self.verification, "far", far)


def check_rate(name: str, rate: float) -> None:
    check_number(name, rate, RATES[0], 1, " (0.01 is 1%)")


def _interpolate_threshold(thresholds: Array, name: str, rate: float) -> float:
    check_rate(name, rate)
    return float(np.interp(np.log(rate), np.log(RATES), thresholds))


def _estimate_quantiles(distances: Array, rates: Array, tail_fraction: float, sample_size: float) -> Array:
    """Extrapolate low rates from an exponential tail on the log distances.

    The scale estimate has an effective sample size of `sample_size`, and its uncertainty widens the tail.
    """
    log_distances = np.sort(np.log(np.maximum(distances, 1e-300)))
    count = len(log_distances)
    quantiles = []
    for rate in rates:
        tail_size = int(min(max(10 * rate * count, LOW_RATE_TAIL_SIZE), tail_fraction * count))
        tail_size = max(tail_size, min(MIN_TAIL_SIZE, count - 1))
        if rate * count >= tail_size:
            quantiles.append(log_distances[min(int(rate * count), count - 1)])
            continue
        excess = log_distances[tail_size] - log_distances[:tail_size]
        # Clipping keeps a few duplicate images from inflating the scale.
        scale = np.minimum(excess, 10 * excess[tail_size // 2]).mean()
        log_ratio = np.log(tail_size / (rate * count))
        quantiles.append(log_distances[tail_size] - scale * sample_size * np.expm1(log_ratio / sample_size))
    return np.asarray(np.exp(np.minimum.accumulate(quantiles[::-1])[::-1]))
