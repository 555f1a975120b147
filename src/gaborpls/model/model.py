"""The trained model. It is immutable, so threads can share it: enrollment and removal return a new one."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.executors import ChunkExecutor
from gaborpls._utils.labels import cast_labels, find_label_indices
from gaborpls._utils.threads import serial_blas
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.features.registration import MeanFace
from gaborpls.matching.gallery import Gallery
from gaborpls.matching.thresholds import Thresholds
from gaborpls.model.calibration import MIN_CALIBRATION_SUBJECTS, calibrate_thresholds
from gaborpls.model.config import RecognitionConfig
from gaborpls.model.outliers import OutlierDetector
from gaborpls.model.strategies import FittedProjection, compute_templates, fit_projection
from gaborpls.subspace.projection import Projector

MIN_HELD_OUT_SUBJECTS = 10  # a frozen projection is calibrated on them


@dataclass(frozen=True, eq=False)
class Model:
    """`subject_labels` is sorted, and `class_indices` has the index into it of each row of `features`."""

    config: RecognitionConfig
    alignment: str
    features: Array
    class_indices: Array
    subject_labels: Array
    fitted_projection: FittedProjection
    templates: Array
    saved_thresholds: Thresholds | None = None
    _gallery_cache: dict[int | None, Gallery] = field(default_factory=dict, init=False, repr=False)
    _threshold_cache: list[Thresholds] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def train(
        cls,
        config: RecognitionConfig,
        alignment: str,
        features: Array,
        labels: Array,
        executor: ChunkExecutor,
    ) -> Self:
        subject_labels, class_indices = np.unique(labels, return_inverse=True)
        with serial_blas:
            fitted, templates = fit_projection(config, features, class_indices, executor)
        return cls(config, alignment, features, class_indices, subject_labels, fitted, templates)

    def enroll_subjects(self, features: Array, labels: Array, executor: ChunkExecutor) -> Self:
        """Refit, unless the projection is frozen. Then only the templates of `labels` are computed."""
        labels = cast_labels(self.subject_labels, labels)
        all_labels = np.concatenate([self.subject_labels[self.class_indices], labels])
        all_features = np.concatenate([self.features, features])
        if not self.fitted_projection.is_frozen:
            return self.train(self.config, self.alignment, all_features, all_labels, executor)

        subject_labels, class_indices = np.unique(all_labels, return_inverse=True)
        existing_classes = np.searchsorted(subject_labels, self.subject_labels)
        training_subject_mask = np.zeros(len(subject_labels), bool)
        training_subject_mask[existing_classes] = self.fitted_projection.training_subject_mask
        fitted = replace(self.fitted_projection, training_subject_mask=training_subject_mask)

        templates = np.empty((len(subject_labels), self.templates.shape[1]), np.float32)
        templates[existing_classes] = self.templates
        changed_classes = np.unique(class_indices[len(self.class_indices) :])
        rows = np.flatnonzero(np.isin(class_indices, changed_classes))
        group_indices = np.searchsorted(changed_classes, class_indices[rows])
        templates[changed_classes] = compute_templates(
            self.projection, all_features[rows], group_indices, executor.n_jobs
        )
        return type(self)(
            self.config, self.alignment, all_features, class_indices, subject_labels, fitted, templates
        )

    def remove_subjects(self, labels: Array, executor: ChunkExecutor) -> Self:
        """The projection contains information about its training subjects, so removing one refits it."""
        is_retained = np.ones(len(self.subject_labels), bool)
        is_retained[find_label_indices(self.subject_labels, labels)] = False
        if not is_retained.any():
            raise InputError(f"Cannot remove every subject ({len(is_retained):,}). Delete the model instead.")
        rows = np.flatnonzero(is_retained[self.class_indices])
        features = self.features[rows]
        class_indices = np.cumsum(is_retained)[self.class_indices[rows]] - 1
        subject_labels = self.subject_labels[is_retained]
        training_subject_mask = self.fitted_projection.training_subject_mask
        held_out_count = np.sum(is_retained & ~training_subject_mask)
        if training_subject_mask[~is_retained].any() or held_out_count < MIN_HELD_OUT_SUBJECTS:
            return self.train(self.config, self.alignment, features, subject_labels[class_indices], executor)

        fitted = replace(
            self.fitted_projection,
            support_indices=np.searchsorted(rows, self.fitted_projection.support_indices),
            training_subject_mask=training_subject_mask[is_retained],
        )
        templates = self.templates[is_retained]
        return type(self)(
            self.config, self.alignment, features, class_indices, subject_labels, fitted, templates
        )

    @cached_property
    def projection(self) -> Projector:
        return self.fitted_projection.create_projection(self.features)

    @cached_property
    def mean_face(self) -> MeanFace | None:
        return self.config.extractor.restore_mean_face(self.features, self.class_indices)

    @cached_property
    def outlier_detector(self) -> OutlierDetector:
        return OutlierDetector.fit(self.features, self.class_indices)

    def get_gallery(self, n_jobs: int | None) -> Gallery:
        if n_jobs not in self._gallery_cache:
            metric = "cosine" if self.fitted_projection.is_unprojected else self.config.metric
            image_counts = np.bincount(self.class_indices)
            self._gallery_cache[n_jobs] = Gallery.from_templates(
                self.templates, self.subject_labels, image_counts, metric, n_jobs
            )
        return self._gallery_cache[n_jobs]

    def get_thresholds(self, n_jobs: int | None) -> Thresholds:
        """Calibrates on first use, because closed-set identification needs no thresholds."""
        if self.saved_thresholds is None and not self._threshold_cache:
            gallery = self.get_gallery(n_jobs)
            self._threshold_cache.append(
                calibrate_thresholds(
                    self.config, self.fitted_projection, self.features, self.class_indices, gallery
                )
            )
        return self.saved_thresholds or self._threshold_cache[0]

    def warn_if_uncalibrated(self) -> None:
        subject_count = len(self.subject_labels)
        if subject_count < MIN_CALIBRATION_SUBJECTS:
            is_unprojected = self.fitted_projection.is_unprojected
            consequence = "its thresholds are conservative" if is_unprojected else "it rejects every probe"
            warnings.warn(
                f"A gallery of {subject_count} is too small to calibrate, so {consequence}. "
                f"Enroll at least {MIN_CALIBRATION_SUBJECTS} subjects.",
                GaborplsWarning,
                stacklevel=2,
            )
