"""The image collections that the pipeline accepts, and the extraction of their features."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.arrays import Array
from gaborpls._utils.executors import ChunkExecutor
from gaborpls._utils.labels import sample_balanced_indices, validate_labels
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.features.batches import FeatureBatch, concatenate_batches
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.registration import MeanFace
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import ImageEntry
from gaborpls.pipeline.context import PipelineContext, ProgressCallback
from gaborpls.pipeline.scene_check import SAMPLE_SIZE, requires_detection
from gaborpls.preprocessing.cropping import ImageInput, select_alignment

MAX_REPORTED_SUBJECTS = 20
MEAN_FACE_SAMPLE_SIZE = 96  # images


class ImageCollection(Protocol):
    """A known number of images, with optional eye positions."""

    @property
    def has_eyes(self) -> bool: ...
    def __len__(self) -> int: ...
    def get_input(self, index: int) -> ImageInput: ...
    def stream_batches(
        self, extractor: BatchExtractor, executor: ChunkExecutor
    ) -> Iterator[FeatureBatch]: ...


class ImageSequence:
    """An array of images, or a sequence of arrays, Pillow images or paths."""

    def __init__(self, images: Any, eyes: ArrayLike | None = None) -> None:
        self._images = _validate_images(images)
        self._eyes = None if eyes is None else _validate_eyes(eyes, len(self._images))

    @property
    def has_eyes(self) -> bool:
        return self._eyes is not None

    def __len__(self) -> int:
        return len(self._images)

    def get_input(self, index: int) -> ImageInput:
        return ImageInput(self._images[index], index, None if self._eyes is None else self._eyes[index])

    def stream_batches(self, extractor: BatchExtractor, executor: ChunkExecutor) -> Iterator[FeatureBatch]:
        return extractor.stream_images(self._images, self._eyes, executor)


@dataclass(frozen=True)
class ListedImages:
    """The files that a directory or a manifest lists."""

    entries: Sequence[ImageEntry]

    @property
    def has_eyes(self) -> bool:
        return any(entry.eyes for entry in self.entries)

    @property
    def labels(self) -> list[str | None]:
        return [entry.label for entry in self.entries]

    def __len__(self) -> int:
        return len(self.entries)

    def get_input(self, index: int) -> ImageInput:
        entry = self.entries[index]
        return ImageInput(entry.path, index, entry.eyes)

    def generate_inputs(self) -> Iterator[ImageInput]:
        return map(self.get_input, range(len(self)))

    def stream_batches(self, extractor: BatchExtractor, executor: ChunkExecutor) -> Iterator[FeatureBatch]:
        return extractor.stream_inputs(self.generate_inputs(), executor)


def create_training_extractor(
    extractor: FeatureExtractor, images: ImageCollection, context: PipelineContext, labels: Any = None
) -> BatchExtractor:
    """Return an extractor with the alignment and the mean face of a model trained on `images`."""
    detect = context.detect
    if detect is None and not images.has_eyes:
        indices = np.linspace(0, len(images) - 1, min(len(images), SAMPLE_SIZE), dtype=int).tolist()
        if requires_detection(list(map(images.get_input, indices)), context.detector_path):
            detect = True
    alignment = select_alignment(images.has_eyes, bool(detect))
    batch_extractor = BatchExtractor.create(
        extractor, alignment, detect, context.detector_path, min_face_size=context.min_face_size
    )
    if not extractor.registration:
        return batch_extractor
    return replace(batch_extractor, mean_face=_fit_mean_face(batch_extractor, images, labels, context))


def _fit_mean_face(
    extractor: BatchExtractor, images: ImageCollection, labels: Any, context: PipelineContext
) -> MeanFace:
    """Use the same number of images of each subject, so that one with many does not become the mean."""
    class_indices = np.arange(len(images))
    if labels is not None:
        class_indices = np.unique(validate_labels(labels, len(images)), return_inverse=True)[1]
    image_counts = np.bincount(class_indices)
    balanced_count = int(np.minimum(image_counts, int(np.median(image_counts))).sum())
    sample = sample_balanced_indices(class_indices, min(balanced_count, MEAN_FACE_SAMPLE_SIZE))
    # Failures are reported when these images are read again for their features.
    batches = extractor.crop_images(map(images.get_input, sample.tolist()), context.executor)
    crops = np.concatenate([batch.pixels for batch in batches])
    return extractor.extractor.fit_mean_face(crops, context.executor.n_jobs)


def stream_features(
    extractor: BatchExtractor,
    images: ImageCollection,
    context: PipelineContext,
    advance: ProgressCallback | None = None,
) -> Iterator[FeatureBatch]:
    """Yield the batches of `images`, and report their failures to the observer."""
    for batch in images.stream_batches(extractor, context.executor):
        for _, message in batch.failures:
            context.observer.report_failure(message)
        if advance:
            advance(batch.image_count)
        yield batch


def extract_labeled_features(
    extractor: BatchExtractor, images: ImageCollection, labels: Any, context: PipelineContext
) -> tuple[Array, Array]:
    """Return the features and labels of the images that the observer did not skip."""
    all_labels = validate_labels(labels, len(images))
    with context.observer.track_stage("Extracting features", len(images)) as advance:
        batch = concatenate_batches(stream_features(extractor, images, context, advance), len(images))
    if not len(batch.image_indices):
        raise InputError("None of the images could be used.")
    usable_labels = all_labels[batch.image_indices]
    if batch.failures and (missing_labels := np.setdiff1d(all_labels, usable_labels)).size:
        listing = ", ".join(map(str, missing_labels[:MAX_REPORTED_SUBJECTS]))
        if len(missing_labels) > MAX_REPORTED_SUBJECTS:
            listing += ", ..."
        warnings.warn(f"No usable image remains for {listing}.", GaborplsWarning, stacklevel=2)
    return batch.features, usable_labels


def _validate_images(images: Any) -> Sequence[Any] | Array:
    is_grayscale_image = isinstance(images, np.ndarray) and images.ndim < 3 and images.dtype.kind in "biuf"
    if is_grayscale_image or isinstance(images, str | os.PathLike) or not isinstance(images, Iterable):
        raise InputError("images must be an (n, h, w) array or a list; put a single image in a list")
    sequence = images if isinstance(images, np.ndarray) else list(images)
    if not len(sequence):
        raise InputError("There are no images; give at least one")
    if isinstance(sequence, np.ndarray) and sequence.ndim == 3 and sequence.shape[2] in (3, 4):
        raise InputError(f"images has shape {sequence.shape}, which is one colour image; put it in a list")
    return sequence


def _validate_eyes(eyes: ArrayLike, image_count: int) -> Array:
    positions = np.asarray(eyes)
    if positions.shape != (image_count, 4) or positions.dtype.kind not in "iuf":
        raise InputError(
            f"eyes must be numbers of shape ({image_count}, 4), not {positions.dtype} {positions.shape}"
        )
    return positions.astype(np.float64)
