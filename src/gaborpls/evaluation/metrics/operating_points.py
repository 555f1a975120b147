"""Error counts and operating points of similarity scores. Callers validate the input."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gaborpls._utils.chunking import generate_row_slices

FloatArray = NDArray[np.floating[Any]]

# Number of scores per block. A block stays in the CPU cache across several passes.
CACHE_BLOCK_SIZE = 1 << 15
_EER_SAMPLE_SIZE = 1 << 15
_EER_BRACKET_MARGIN = 0.02  # Five standard errors of FRR - FAR at _EER_SAMPLE_SIZE.


def compute_rejection_thresholds(scores: FloatArray) -> FloatArray:
    """Return the lowest threshold that rejects each score."""
    thresholds: FloatArray = np.nextafter(scores, np.inf)
    return thresholds


@dataclass(frozen=True)
class SortedScores:
    """Genuine and impostor similarities, each in ascending order."""

    genuine: FloatArray
    impostor: FloatArray

    @classmethod
    def from_unsorted(cls, genuine: FloatArray, impostor: FloatArray) -> Self:
        return cls(np.sort(genuine), np.sort(impostor))

    @classmethod
    def from_subsample(cls, genuine: FloatArray, impostor: FloatArray, sample_size: int) -> Self:
        """Sort a strided sample of at most `sample_size` scores of each class."""
        genuine_stride = math.ceil(len(genuine) / sample_size)
        impostor_stride = math.ceil(len(impostor) / sample_size)
        return cls.from_unsorted(genuine[::genuine_stride], impostor[::impostor_stride])

    def compute_far(self, thresholds: FloatArray) -> FloatArray:
        return (len(self.impostor) - np.searchsorted(self.impostor, thresholds)) / len(self.impostor)

    def compute_frr(self, thresholds: FloatArray) -> FloatArray:
        rates: FloatArray = np.searchsorted(self.genuine, thresholds) / len(self.genuine)
        return rates

    def compute_reject_all_threshold(self) -> FloatArray:
        """Return the lowest threshold that rejects every score, with shape (1,)."""
        maximum_score = np.maximum(self.genuine[-1:], self.impostor[-1:])
        return compute_rejection_thresholds(maximum_score)

    def compute_thresholds(self) -> FloatArray:
        """Return one threshold per operating point, from accepting every score to rejecting every score."""
        pooled = np.concatenate([self.genuine, self.impostor, self.compute_reject_all_threshold()])
        pooled.sort(kind="stable")  # Merges the two sorted runs in linear time.
        is_first_occurrence = np.append(True, pooled[1:] != pooled[:-1])
        thresholds: FloatArray = pooled[is_first_occurrence]
        return thresholds

    def compute_midpoints(self, thresholds: FloatArray) -> FloatArray:
        """Move each threshold halfway to the next lower score, which leaves a margin on both sides."""
        lower_scores = np.full(len(thresholds), -np.inf)
        for scores in self.genuine, self.impostor:
            indices = np.searchsorted(scores, thresholds)
            has_lower = indices > 0
            lower_scores[has_lower] = np.maximum(lower_scores[has_lower], scores[indices[has_lower] - 1])
        midpoints = lower_scores / 2 + thresholds / 2
        # A midpoint that rounds to the lower score would accept that score.
        rejects_lower = midpoints.astype(thresholds.dtype) > lower_scores
        return np.where(rejects_lower, midpoints, thresholds)

    def compute_auc(self) -> float:
        """Compute the Mann-Whitney U statistic, divided by the number of pairs."""
        minority, majority = sorted((self.genuine, self.impostor), key=len)
        lower_counts = np.searchsorted(majority, minority)
        is_tied = majority.take(lower_counts, mode="clip") == minority
        tie_counts = np.searchsorted(majority, minority[is_tied], side="right") - lower_counts[is_tied]
        pair_count = len(minority) * len(majority)
        minority_statistic = int(lower_counts.sum()) + int(tie_counts.sum()) / 2
        if minority is self.genuine:
            return minority_statistic / pair_count
        return (pair_count - minority_statistic) / pair_count

    def find_min_error_thresholds(self, weights: FloatArray) -> FloatArray:
        """For each weight, find the strictest ROC corner that minimizes weight * FAR + (1 - weight) * FRR."""
        # A minimum lies on a corner of the ROC: a genuine score at which the FAR has just decreased.
        candidates = np.append(self.genuine, self.compute_reject_all_threshold())
        far = self.compute_far(candidates)
        is_corner = np.append(True, far[1:] < far[:-1])
        # In descending order, argmin resolves a tie to the strictest threshold.
        candidates = candidates[is_corner][::-1]
        far = far[is_corner][::-1]
        frr = self.compute_frr(candidates)
        slope = far - frr
        best_indices = [np.argmin(frr + weight * slope) for weight in weights]
        return self.compute_midpoints(candidates[best_indices])


class EqualErrorPoint(NamedTuple):
    """The operating point that minimizes the absolute difference between FAR and FRR."""

    threshold: float
    far: float
    frr: float

    @property
    def eer(self) -> float:
        return (self.far + self.frr) / 2


def find_equal_error_point(genuine: FloatArray, impostor: FloatArray) -> EqualErrorPoint:
    """Find the equal error point. A tie resolves to the stricter threshold.

    A sample brackets the crossing of FAR and FRR, so that only the scores in the bracket are sorted. The
    result is exact: if the bracket excludes the crossing, every score is sorted.
    """
    sample = SortedScores.from_subsample(genuine, impostor, _EER_SAMPLE_SIZE)
    thresholds = sample.compute_thresholds()
    rate_differences = sample.compute_frr(thresholds) - sample.compute_far(thresholds)
    low_index, high_index = np.searchsorted(rate_differences, [-_EER_BRACKET_MARGIN, _EER_BRACKET_MARGIN])
    low = thresholds[low_index - 2] if low_index >= 2 else -np.inf
    high = thresholds[high_index] if high_index < len(thresholds) - 1 else np.inf
    point = _search_bracket(genuine, impostor, low, high)
    if point is None:
        point = _search_bracket(genuine, impostor, -np.inf, np.inf)
    assert point is not None
    return point


def _search_bracket(
    genuine: FloatArray, impostor: FloatArray, low: float, high: float
) -> EqualErrorPoint | None:
    """Return the equal error point if it lies between `low` and `high`."""
    bracketed_genuine, lower_genuine_count = _select_range(genuine, low, high)
    bracketed_impostor, lower_impostor_count = _select_range(impostor, low, high)
    bracketed = SortedScores.from_unsorted(bracketed_genuine, bracketed_impostor)
    thresholds = np.unique(np.concatenate([bracketed.genuine, bracketed.impostor]))
    if high == np.inf:
        thresholds = np.append(thresholds, compute_rejection_thresholds(thresholds[-1:]))
    false_rejections = lower_genuine_count + np.searchsorted(bracketed.genuine, thresholds)
    false_acceptances = len(impostor) - lower_impostor_count - np.searchsorted(bracketed.impostor, thresholds)
    # FRR - FAR, scaled to integers so that ties are exact.
    differences = false_rejections * len(impostor) - false_acceptances * len(genuine)
    crossing_index = int(np.searchsorted(differences, 0))
    # The midpoint of the threshold before the crossing requires a lower score in the bracket.
    if crossing_index == len(differences) or (crossing_index < 2 and low > -np.inf):
        return None
    is_previous_closer = -differences[crossing_index - 1] < differences[crossing_index]
    best_index = crossing_index - 1 if is_previous_closer else crossing_index
    return EqualErrorPoint(
        threshold=bracketed.compute_midpoints(thresholds[best_index : best_index + 1]).item(),
        far=int(false_acceptances[best_index]) / len(impostor),
        frr=int(false_rejections[best_index]) / len(genuine),
    )


def _select_range(scores: FloatArray, low: float, high: float) -> tuple[FloatArray, int]:
    """Return the scores from `low` to `high` inclusive, and the number of scores below `low`."""
    selected_blocks = []
    lower_count = 0
    for rows in generate_row_slices(len(scores), 1, CACHE_BLOCK_SIZE):
        block = scores[rows]
        is_at_least_low = block >= low
        lower_count += len(block) - int(np.count_nonzero(is_at_least_low))
        selected_blocks.append(block.compress(is_at_least_low & (block <= high)))
    return np.concatenate(selected_blocks), lower_count
