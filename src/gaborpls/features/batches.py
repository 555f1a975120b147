"""Batches of feature vectors, and their concatenation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.memory import require_memory
from gaborpls.errors import InputError
from gaborpls.preprocessing.cropping import DETECTION_DTYPE, NO_DETECTION

# The default limits of a merged batch, which is large enough for an efficient search.
MAX_BATCH_IMAGES = 2048
MAX_BATCH_VALUES = 2**24


@dataclass(frozen=True)
class FeatureBatch:
    """One row per face. `image_indices` has the index of its image, and its box is -1 without detection.

    `failures` has the index and the error message of each image that produced no face. `detections` has
    the dtype `DETECTION_DTYPE`, and may be None without detection.
    """

    features: Array
    image_indices: Array
    boxes: Array
    failures: list[tuple[int, str]] = field(default_factory=list)
    embeddings: Array | None = None
    has_scenes: bool = False
    detections: Array | None = None

    def get_detections(self) -> Array:
        if self.detections is None:
            return np.repeat(np.array([NO_DETECTION], DETECTION_DTYPE), len(self.image_indices))
        return self.detections

    @property
    def image_count(self) -> int:
        return len(np.unique(self.image_indices)) + len(self.failures)


def merge_batches(batches: Iterable[FeatureBatch], batch_size: int | None = None) -> Iterator[FeatureBatch]:
    """Merge consecutive batches until each has at least `batch_size` faces and failures."""
    pending: list[FeatureBatch] = []
    pending_size = 0
    for batch in batches:
        pending.append(batch)
        pending_size += len(batch.image_indices) + len(batch.failures)
        default_size = min(MAX_BATCH_IMAGES, MAX_BATCH_VALUES // batch.features.shape[1])
        if pending_size >= (batch_size or default_size):
            yield _join_batches(pending)
            pending = []
            pending_size = 0
    if pending:
        yield _join_batches(pending)


def _join_batches(batches: list[FeatureBatch]) -> FeatureBatch:
    if len(batches) == 1:
        return batches[0]
    embeddings = [batch.embeddings for batch in batches if batch.embeddings is not None]
    return FeatureBatch(
        np.concatenate([batch.features for batch in batches]),
        np.concatenate([batch.image_indices for batch in batches]),
        np.concatenate([batch.boxes for batch in batches]),
        [failure for batch in batches for failure in batch.failures],
        np.concatenate(embeddings) if embeddings else None,
        detections=np.concatenate([batch.get_detections() for batch in batches]),
    )


def concatenate_batches(batches: Iterable[FeatureBatch], image_count: int) -> FeatureBatch:
    """Copy the features of `image_count` images, with at most one face each, into a preallocated array."""
    features = None
    image_indices = []
    failures = []
    row_count = 0
    for batch in batches:
        if features is None:
            feature_count = batch.features.shape[1]
            require_memory(
                image_count * feature_count * batch.features.itemsize,
                f"Holding the features of {image_count:,} images",
                "Use fewer images, or a smaller size.",
            )
            features = np.empty((image_count, feature_count), batch.features.dtype)
        features[row_count : row_count + len(batch.features)] = batch.features
        row_count += len(batch.features)
        image_indices.append(batch.image_indices)
        failures += batch.failures
    if features is None:
        raise InputError("There are no images; give at least one")
    boxes = np.full((row_count, 4), -1)
    return FeatureBatch(features[:row_count], np.concatenate(image_indices), boxes, failures)
