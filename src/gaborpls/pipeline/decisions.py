"""Identification and verification of extracted features."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.executors import ChunkExecutor
from gaborpls._utils.labels import find_label_indices
from gaborpls._utils.validation import check_count
from gaborpls.features.batches import FeatureBatch
from gaborpls.matching.sharding import SearchFunction, create_search_function
from gaborpls.matching.thresholds import Thresholds
from gaborpls.model.config import OperatingPoint
from gaborpls.model.model import Model


@dataclass(frozen=True)
class Identification:
    """The result of `Recognizer.identify`, with one row per face.

    Parameters
    ----------
    labels : ndarray of shape (n_faces, min(top, n_subjects))
        Subject labels by ascending distance.
    distances : ndarray of shape (n_faces, min(top, n_subjects))
        Distances to those subjects' templates.
    images : ndarray of shape (n_faces,)
        Index in the input of each face's image.
    boxes : ndarray of shape (n_faces, 4)
        The x, y, width and height of each detected face, or -1 without detection.
    faces : ndarray of shape (n_faces,)
        Index of each face within its image, from 0 for the largest.
    confidences : ndarray of shape (n_faces,)
        The detector's score for each face, from 0 to 1, or NaN without detection.
    _compute_known : callable
        Internal. Computes `known` on first access.

    Attributes
    ----------
    known : ndarray of bool of shape (n_faces,)
        Whether the nearest subject is accepted as a match.
    """

    labels: Array
    distances: Array
    images: Array
    boxes: Array
    faces: Array
    confidences: Array
    _compute_known: Callable[[], Array] = field(repr=False)

    @cached_property
    def known(self) -> Array:
        """Whether the nearest subject is accepted as a match, at the FPIR `false_alarm`.

        The first access calibrates a new model, and then releases this result's reference to it.

        Returns
        -------
        ndarray of bool of shape (n_faces,)
            False for a face that is rejected as non-mated.
        """
        known = self._compute_known()
        vars(self)["_compute_known"] = known.copy
        return known

    def __getstate__(self) -> dict[str, Any]:
        return {"known": self.known} | vars(self)


@dataclass(frozen=True)
class Verification:
    """The result of `Recognizer.verify`, with one row per claim.

    Parameters
    ----------
    accepted : ndarray of bool of shape (n_images,)
        Whether the distance is below `threshold` and the image is not rejected as a non-face.
    distances : ndarray of shape (n_images,)
        Distance from each probe to the template of the claimed subject.
    threshold : float
        The distance threshold for the FAR `far`.
    """

    accepted: Array
    distances: Array
    threshold: float


class Matcher:
    """Matches feature batches against one model. Successive searches reuse the gallery's shards."""

    def __init__(self, model: Model, operating_point: OperatingPoint, executor: ChunkExecutor) -> None:
        self._model = model
        self._operating_point = operating_point
        self._executor = executor
        self._gallery = model.get_gallery(executor.n_jobs)

    @cached_property
    def _search_indices(self) -> SearchFunction:
        return create_search_function(self._gallery, self._executor)

    def predict(self, batches: Iterable[FeatureBatch]) -> Array:
        """Closed-set identification, which needs neither calibration nor outlier detection."""
        class_indices = [
            self._search_indices(self._compute_embeddings(batch), 1)[0][:, 0] for batch in batches
        ]
        return np.asarray(self._model.subject_labels[np.concatenate(class_indices)])

    def identify(self, batches: Iterable[FeatureBatch], top: int) -> Identification:
        """Only the results are retained, so memory use does not include every batch's features."""
        check_count("top", top)
        results = []
        for batch in batches:
            class_indices, distances = self._search_indices(self._compute_embeddings(batch), top)
            is_inlier = self._model.outlier_detector.compute_inlier_mask(batch.features)
            results.append(
                (
                    class_indices,
                    distances,
                    batch.image_indices,
                    batch.boxes,
                    batch.get_detections(),
                    is_inlier,
                )
            )
        class_indices, distances, image_indices, boxes, detections, is_inlier = map(
            np.concatenate, zip(*results, strict=True)
        )
        compute_known = partial(self._compute_known, distances[:, 0].copy(), is_inlier)
        labels = self._model.subject_labels[class_indices]
        faces = detections["face"].copy()
        confidences = detections["confidence"].copy()
        return Identification(labels, distances, image_indices, boxes, faces, confidences, compute_known)

    def verify(self, batches: Iterable[FeatureBatch], claims: Array) -> Verification:
        find_label_indices(self._model.subject_labels, claims)  # rejects an unknown label before extraction
        results = []
        for batch in batches:
            embeddings = self._compute_embeddings(batch)
            distances = self._gallery.compute_distances_to(embeddings, claims[batch.image_indices])
            results.append((distances, self._model.outlier_detector.compute_inlier_mask(batch.features)))
        distances, is_inlier = map(np.concatenate, zip(*results, strict=True))
        threshold = self._get_thresholds().get_verification_threshold(self._operating_point.far)
        return Verification(is_inlier & (distances < threshold), distances, threshold)

    def _compute_known(self, distances: Array, is_inlier: Array) -> Array:
        threshold = self._get_thresholds().get_identification_threshold(self._operating_point.false_alarm)
        return np.asarray(is_inlier & (distances < threshold))

    def _get_thresholds(self) -> Thresholds:
        self._model.warn_if_uncalibrated()
        return self._model.get_thresholds(self._executor.n_jobs)

    def _compute_embeddings(self, batch: FeatureBatch) -> Array:
        if batch.embeddings is not None:
            return batch.embeddings
        return self._model.projection(batch.features, self._executor.n_jobs)
