"""Rejection of non-face images, which a projection that was fitted only on faces cannot detect."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gaborpls._utils.arrays import Array, compute_inverse_norms, compute_squared_norms
from gaborpls._utils.labels import sample_balanced_indices

# Upper bound on the outlier threshold, as a fraction of the median cosine similarity to the gallery's mean
# feature vector. Rejects few mated probes on ORL, Yale B and LFW, and nearly all gradients and scenes.
MEDIAN_SIMILARITY_FRACTION = 0.65
MINIMUM_SIMILARITY_FRACTION = 0.9  # the bound relative to the minimum, so that atypical subjects pass
# In a larger gallery a sample could miss atypical subjects, and the decision thresholds are strict anyway.
OUTLIER_SUBJECT_LIMIT = 200
OUTLIER_SAMPLE_SIZE = 200  # images


@dataclass(frozen=True)
class OutlierDetector:
    """An inlier is nonzero and, if there is a `direction`, has a cosine above `min_similarity` with it."""

    direction: Array | None = None
    min_similarity: float = 0

    @classmethod
    def fit(cls, features: Array, class_indices: Array) -> Self:
        if class_indices.max() + 1 > OUTLIER_SUBJECT_LIMIT:
            return cls()
        sample = _normalize_rows(features[sample_balanced_indices(class_indices, OUTLIER_SAMPLE_SIZE)])
        sample = sample[sample.any(axis=1)]
        if len(sample) < 2:
            return cls()
        total = sample.sum(axis=0)
        similarities = np.einsum("ij,ij->i", sample, _normalize_rows(total - sample))  # leave-one-out
        median_bound = MEDIAN_SIMILARITY_FRACTION * np.median(similarities)
        min_similarity = float(min(median_bound, MINIMUM_SIMILARITY_FRACTION * similarities.min()))
        return cls(_normalize_rows(total[None])[0], min_similarity) if min_similarity > 0.1 else cls()

    def compute_inlier_mask(self, features: Array) -> Array:
        if self.direction is None:
            return np.asarray(features.any(axis=1))
        norms = np.sqrt(compute_squared_norms(features, "the features"))
        return np.asarray(np.einsum("ij,j->i", features, self.direction) > self.min_similarity * norms)


def _normalize_rows(rows: Array) -> Array:
    inverse_norms = compute_inverse_norms(compute_squared_norms(rows, "the features"))
    return np.asarray(rows * inverse_norms.astype(np.float32)[:, None])
