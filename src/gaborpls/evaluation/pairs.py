"""Pair verification over folds, as in View 2 of LFW.

Each test fold has a calibration fold. A projection is fitted without the subjects of either, so the threshold
comes from scores that are distributed as the test scores are. The two folds then exchange roles, with the same fit.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from gaborpls._utils.arrays import Array, compute_inverse_norms, compute_squared_norms
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.evaluation.metrics import threshold_at_eer
from gaborpls.features.batches import concatenate_batches
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.images.listing import ImageEntry
from gaborpls.pipeline.context import PipelineContext
from gaborpls.pipeline.inputs import ListedImages, create_training_extractor, stream_features
from gaborpls.subspace.whitening import COSINE_KERNEL, fit_gram_whitening


@dataclass(frozen=True)
class PairDataset:
    """The Gram matrix of the usable images, their subjects, and the pairs as `read_pairs` shapes them.

    `pair_rows` indexes `gram_matrix`, and is -1 for an image without a face.
    """

    gram_matrix: Array
    class_indices: Array
    pair_rows: Array
    pair_classes: Array
    alignment: str = "none"
    is_registered: bool = False


def extract_pair_dataset(
    extractor: FeatureExtractor, entries: Sequence[ImageEntry], pairs: Array, context: PipelineContext
) -> PairDataset:
    """Extract the features of `entries`, with a mean face that holds nothing of any subject in `pairs`."""
    images = ListedImages(entries)
    class_indices = np.unique([str(label) for label in images.labels], return_inverse=True)[1]
    # All images decide the alignment, which is not learned.
    batch_extractor = create_training_extractor(replace(extractor, registration=False), images, context)
    unpaired_indices = np.flatnonzero(~np.isin(class_indices, class_indices[pairs]))
    unpaired = ListedImages([entries[index] for index in unpaired_indices.tolist()])
    if extractor.registration and len(unpaired):
        source_context = replace(context, detect=batch_extractor.cropper.detector is not None)
        batch_extractor = create_training_extractor(extractor, unpaired, source_context, unpaired.labels)
    elif extractor.registration:
        warnings.warn(
            "The faces are not registered, because the mean face needs a subject who is in no pair. "
            "Add images of such subjects to DATA.",
            GaborplsWarning,
            stacklevel=2,
        )
    with context.observer.track_stage("Extracting features", len(images)) as advance:
        batch = concatenate_batches(stream_features(batch_extractor, images, context, advance), len(images))
    if not len(batch.features):
        raise InputError("None of the images could be used.")
    row_indices = np.full(len(images), -1)
    row_indices[batch.image_indices] = np.arange(len(batch.features))
    return PairDataset(
        COSINE_KERNEL(batch.features, None, context.executor.n_jobs),
        class_indices[batch.image_indices],
        row_indices[pairs],
        class_indices[pairs],
        batch_extractor.cropper.alignment,
        batch_extractor.extractor.registration,
    )


def evaluate_pairs(dataset: PairDataset, is_supervised: bool, context: PipelineContext) -> dict[str, Any]:
    """Return the mean accuracy over the folds, its standard error, and each fold's accuracy and threshold."""
    fold_count = len(dataset.pair_rows)

    @lru_cache(maxsize=1)
    def score_folds(folds: frozenset[int]) -> dict[int, Array]:
        return _score_held_out_folds(dataset, sorted(folds), is_supervised, context.executor.n_jobs)

    accuracies = []
    thresholds = []
    with context.observer.track_stage("Evaluating", fold_count) as advance:
        for fold in range(fold_count):
            calibration_fold = fold ^ 1 if fold ^ 1 < fold_count else fold - 1
            scores = score_folds(frozenset({fold, calibration_fold}))
            is_shared = np.isin(dataset.pair_classes[calibration_fold], dataset.pair_classes[fold]).any(
                axis=-1
            )
            threshold = _select_threshold(np.where(is_shared, np.nan, scores[calibration_fold]), fold)
            genuine, impostor = scores[fold]
            accuracies.append(float(np.mean([genuine >= threshold, impostor < threshold])))  # NaN fails both
            thresholds.append(threshold)
            advance(1)
    return {
        "unsupervised": not is_supervised,
        "alignment": dataset.alignment,
        "registration": dataset.is_registered,
        "folds": fold_count,
        "pairs": dataset.pair_rows.size // 2,
        "failed_pairs": int((dataset.pair_rows < 0).any(axis=-1).sum()),
        "accuracy": float(np.mean(accuracies)),
        "standard_error": float(np.std(accuracies, ddof=1) / np.sqrt(fold_count)),
        "fold_accuracies": accuracies,
        "fold_thresholds": thresholds,
    }


def _score_held_out_folds(
    dataset: PairDataset, folds: list[int], is_supervised: bool, n_jobs: int | None
) -> dict[int, Array]:
    """Return the cosine of each pair in `folds`, or NaN where an image has no face."""
    training_rows = np.flatnonzero(~np.isin(dataset.class_indices, dataset.pair_classes[folds]))
    if len(training_rows) < 2:
        raise InputError(
            f"Training needs 2 images of subjects outside folds {folds[0] + 1} and {folds[1] + 1}; "
            f"got {len(training_rows)}. Give each fold its own subjects."
        )
    projection = fit_gram_whitening(
        dataset.gram_matrix[np.ix_(training_rows, training_rows)],
        dataset.class_indices[training_rows] if is_supervised else None,
        n_jobs=n_jobs,
    )
    rows, inverse = np.unique(dataset.pair_rows[folds], return_inverse=True)
    embeddings = projection(dataset.gram_matrix[np.ix_(rows, training_rows)], n_jobs)
    embeddings *= compute_inverse_norms(compute_squared_norms(embeddings, "embeddings", n_jobs))[:, None]
    embeddings[rows < 0] = np.nan
    scores = np.vecdot(embeddings[inverse[..., 0]], embeddings[inverse[..., 1]]).astype(np.float64)
    return dict(zip(folds, scores, strict=True))


def _select_threshold(scores: Array, fold: int) -> float:
    """Use the EER threshold, which varies less between samples than the one of minimum error."""
    genuine, impostor = (row[~np.isnan(row)] for row in scores)
    if not (len(genuine) and len(impostor)):
        raise InputError(
            f"The threshold of fold {fold + 1} needs usable pairs of other subjects in the adjacent fold; got "
            f"{len(genuine)} genuine and {len(impostor)} impostor pairs. Give each fold its own subjects."
        )
    return threshold_at_eer(genuine=genuine, impostor=impostor)
