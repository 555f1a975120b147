"""Threshold calibration. The images of subjects that are held out of a fit serve as non-mated probes."""

import warnings

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import sample_balanced_indices
from gaborpls._utils.threads import serial_blas
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.matching.gallery import Gallery
from gaborpls.matching.thresholds import Thresholds
from gaborpls.model.config import RecognitionConfig
from gaborpls.model.strategies import (
    FittedProjection,
    compute_response_offset,
    create_gram_spectrum,
)

MIN_CALIBRATION_SUBJECTS = 6
MIN_CALIBRATION_PROBES = 5
# A few subjects who are registered to their own mean are nearer to each other than to a non-mated probe.
SELF_REGISTRATION_FACTOR = 1.1
MAX_NONMATED_PROBES = 1000
MIN_NONMATED_SUBJECTS = 30  # if the gallery has that many
MAX_REFITTED_IMAGES = 8000  # summed over the folds, which bounds their cost
MAX_PAIRED_SUBJECTS = 500
# A duplicate is below the median log distance by both margins. Similar subjects in ORL, Yale B and LFW rarely are.
DUPLICATE_LOG_DISTANCE_MARGIN = 1.5
DUPLICATE_INTERQUANTILE_MARGIN = 4
MAX_REPORTED_DUPLICATES = 5


def calibrate_thresholds(
    config: RecognitionConfig,
    fitted: FittedProjection,
    features: Array,
    class_indices: Array,
    gallery: Gallery,
) -> Thresholds:
    """`gallery` holds the templates in class order."""
    with serial_blas:
        if fitted.is_unprojected:
            distance = _estimate_typical_distance(config, fitted, features, class_indices, gallery)
            return Thresholds.from_typical_distance(distance, len(gallery))
        if fitted.is_frozen:
            return _calibrate_on_held_out(fitted, features, class_indices, gallery)
        if len(gallery) >= MIN_CALIBRATION_SUBJECTS:
            rows = slice(None) if len(fitted.support_indices) == len(features) else fitted.support_indices
            return _calibrate_on_folds(config, features[rows], class_indices[rows], gallery)
    return Thresholds.from_typical_distance(0, 1)


def _estimate_typical_distance(
    config: RecognitionConfig,
    fitted: FittedProjection,
    features: Array,
    class_indices: Array,
    gallery: Gallery,
) -> float:
    """The minimum of the preset's value and the median distances to synthetic faces and between subjects."""
    projection = fitted.create_projection(features)
    extractor = config.extractor
    source_size, _ = extractor.get_source_geometry(is_whole_image=True)
    synthetic_images = synthetic_faces(9, 1, size=source_size)[0].astype(np.float32)
    synthetic_features = extractor(synthetic_images, 1, extractor.restore_mean_face(features, class_indices))
    estimates = [config.typical_distance]
    estimates.append(np.median(gallery.distances(projection(synthetic_features))))
    if len(gallery) > 1:
        rows = sample_balanced_indices(class_indices, MAX_NONMATED_PROBES)
        is_nonmated = class_indices[rows, None] != np.arange(len(gallery))
        gallery_median = np.median(gallery.distances(projection(features[rows]))[is_nonmated])
        estimates.append(gallery_median * (SELF_REGISTRATION_FACTOR if extractor.registration else 1))
    return float(min(estimates))


def _calibrate_on_folds(
    config: RecognitionConfig, features: Array, class_indices: Array, gallery: Gallery
) -> Thresholds:
    n_jobs = gallery.n_jobs
    subject_count = len(gallery)
    spectrum = create_gram_spectrum(config.kernel, features, n_jobs)
    fold_size = max(subject_count // 10, 1)
    fold_indices = (np.random.default_rng(0).permutation(subject_count) // fold_size)[class_indices]
    # Fits that are not full-rank cost more.
    target_probe_count = MAX_NONMATED_PROBES if config.solver.is_full_rank else MAX_NONMATED_PROBES // 4
    max_folds = max(MAX_REFITTED_IMAGES // len(features), 1 + 10 * MIN_NONMATED_SUBJECTS // subject_count)
    fold_distances: list[Array] = []
    class_pairs: list[Array] = []
    for fold in range(min(int(fold_indices.max()) + 1, max_folds)):
        if sum(map(len, fold_distances)) >= target_probe_count and fold * fold_size >= MIN_NONMATED_SUBJECTS:
            break
        training_rows = np.flatnonzero(fold_indices != fold)
        probe_rows = np.flatnonzero((fold_indices == fold) & features.any(axis=1))
        fold_spectrum, probe_inputs = spectrum.split(training_rows, probe_rows)
        training_classes, fold_class_indices = np.unique(class_indices[training_rows], return_inverse=True)
        try:
            weights, _ = config.solver(fold_spectrum, fold_class_indices)
        except InputError:  # such as LDA without the only subject that has two images
            continue
        if len(probe_rows):
            templates = fold_spectrum.compute_class_means(weights, fold_class_indices)
            offset = compute_response_offset(config, len(templates))
            fold_gallery = Gallery(config.metric, n_jobs=n_jobs)
            fold_gallery.add((templates + offset).astype(np.float32), np.arange(len(templates)))
            embeddings = fold_spectrum.create_projection(weights)(probe_inputs[:MAX_NONMATED_PROBES], n_jobs)
            distances = fold_gallery.distances(embeddings + offset)
            fold_distances.append(distances)
            probe_classes = class_indices[probe_rows[:MAX_NONMATED_PROBES]]
            class_pairs.append(np.column_stack([probe_classes, training_classes[distances.argmin(axis=1)]]))
    probe_counts = list(map(len, fold_distances))
    if sum(probe_counts) < MIN_CALIBRATION_PROBES:
        return Thresholds.from_typical_distance(0, 1)
    nearest_distances = np.concatenate([distances.min(axis=1) for distances in fold_distances])
    is_nonmated = select_nonmated_probes(nearest_distances, np.concatenate(class_pairs), gallery.labels)
    fold_masks = np.split(is_nonmated, np.cumsum(probe_counts)[:-1])
    pair_distances = [
        distances[mask, :MAX_PAIRED_SUBJECTS].ravel()
        for distances, mask in zip(fold_distances, fold_masks, strict=True)
    ]
    return Thresholds.from_nonmated_distances(
        nearest_distances[is_nonmated],
        np.concatenate(pair_distances),
        subject_count=len(fold_distances) * fold_size,
        gallery_ratio=subject_count / (subject_count - fold_size),
    )


def _calibrate_on_held_out(
    fitted: FittedProjection, features: Array, class_indices: Array, gallery: Gallery
) -> Thresholds:
    """The images of a held-out subject are non-mated probes for every template but that subject's."""
    rows = np.flatnonzero(~fitted.training_subject_mask[class_indices])
    rows = rows[sample_balanced_indices(class_indices[rows], MAX_NONMATED_PROBES)]
    rows = rows[features[rows].any(axis=1)]  # excludes constant images
    if len(rows) < MIN_CALIBRATION_PROBES:
        return Thresholds.from_typical_distance(0, 1)
    embeddings = fitted.create_projection(features)(features[rows], gallery.n_jobs)
    probe_classes = class_indices[rows]
    neighbor_indices, distances = gallery.search_indices(embeddings, 2)
    nonmated_ranks = (neighbor_indices[:, 0] == probe_classes).astype(int)
    nearest_distances = distances[np.arange(len(rows)), nonmated_ranks]
    class_pairs = np.column_stack([probe_classes, neighbor_indices[np.arange(len(rows)), nonmated_ranks]])
    is_nonmated = select_nonmated_probes(nearest_distances, class_pairs, gallery.labels)
    probe_classes = probe_classes[is_nonmated]
    sampled_classes = np.sort(np.random.default_rng(0).permutation(len(gallery))[:MAX_PAIRED_SUBJECTS])
    sampled_gallery = Gallery(gallery.base_metric, n_jobs=gallery.n_jobs)
    sampled_gallery.add(gallery.preprocess_vectors(gallery.templates[sampled_classes]), sampled_classes)
    sampled_distances = sampled_gallery.distances(gallery.preprocess_vectors(embeddings[is_nonmated]))
    pair_distances = sampled_distances[sampled_classes != probe_classes[:, None]]
    return Thresholds.from_nonmated_distances(
        nearest_distances[is_nonmated], pair_distances, len(np.unique(probe_classes))
    )


def select_nonmated_probes(nearest_distances: Array, class_pairs: Array, subject_labels: Array) -> Array:
    """Return a mask of the probes to calibrate on. `class_pairs` has each probe's class and nearest other class.

    A mislabeled image, or a subject with two labels, is much nearer than any non-mated probe, and would lower
    the thresholds until they reject every probe.
    """
    log_distances = np.log(np.maximum(nearest_distances, 1e-300))
    lower, median, upper = np.quantile(log_distances, [0.35, 0.5, 0.85])
    margin = max(DUPLICATE_LOG_DISTANCE_MARGIN, DUPLICATE_INTERQUANTILE_MARGIN * (upper - lower))
    is_duplicate = log_distances < median - margin
    if is_duplicate.any():
        label_pairs = subject_labels[np.unique(np.sort(class_pairs[is_duplicate]), axis=0)].tolist()
        listing = "; ".join(
            f"{first!r} and {second!r}" for first, second in label_pairs[:MAX_REPORTED_DUPLICATES]
        )
        if len(label_pairs) > MAX_REPORTED_DUPLICATES:
            listing += "; ..."
        warnings.warn(
            f"These labels appear to be one subject: {listing}. Check for a mislabeled image or a duplicate label.",
            GaborplsWarning,
            stacklevel=2,
        )
    is_unaffected = ~np.isin(class_pairs[:, 0], class_pairs[is_duplicate])
    return np.asarray(is_unaffected if is_unaffected.mean() > 0.5 else ~is_duplicate)
