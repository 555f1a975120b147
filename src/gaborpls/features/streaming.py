"""Feature extraction from any number of images, chunk by chunk."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.executors import ChunkExecutor
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.features.batches import FeatureBatch, merge_batches
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.registration import MeanFace
from gaborpls.preprocessing.alignment import resize_images
from gaborpls.preprocessing.cropping import CropBatch, Cropper, ImageInput
from gaborpls.preprocessing.scenes import are_scenes
from gaborpls.preprocessing.yunet import load_detector

CACHE_BLOCK_PIXELS = 2**17  # crops are filtered in blocks that fit in the CPU cache
STACK_CHUNK_PIXELS = 2**19
CHUNK_IMAGES = 64
DETECTION_CHUNK_IMAGES = 4
DETECTION_BATCH_IMAGES = 64  # detection is slow, and an interruption discards the current batch
SCENE_CHECK_INTERVAL = 4096  # images
SCENE_SAMPLE_SIZE = 64


class _FileEntry(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def eyes(self) -> Any: ...


@dataclass(frozen=True)
class BatchExtractor:
    """Crops images and extracts their features. `postprocess(batch, n_jobs)` runs in the same task."""

    cropper: Cropper
    extractor: FeatureExtractor
    mean_face: MeanFace | None = None
    postprocess: Callable[[FeatureBatch, int | None], FeatureBatch] | None = None
    warn_about_scenes: bool = True

    @classmethod
    def create(
        cls,
        extractor: FeatureExtractor,
        alignment: str,
        detect: bool | None = None,
        detector_path: str | Path | None = None,
        single_face: bool = True,
        min_face_size: int | None = None,
        mean_face: MeanFace | None = None,
    ) -> Self:
        """With the alignment "eyes", `detect` applies to the images that have no eye positions."""
        if detect and alignment == "none":
            raise InputError(
                "The model was trained on whole images, so it cannot match detected faces. "
                "Train it with --detect, or give crops like the training images."
            )
        if detect is False and alignment == "detect":
            raise InputError(
                "The model was trained on detected faces, so it cannot match whole images. "
                "Omit --no-detect (detect=False), or train with it."
            )
        detector = load_detector(detector_path) if detect or alignment == "detect" else None
        size, box = extractor.get_source_geometry(is_whole_image=alignment == "none")
        cropper = Cropper(
            alignment,
            size,
            box,
            detector,
            single_face,
            chroma=extractor.is_multirate,
            refine_landmarks=not extractor.registration,
            min_face_size=min_face_size,
        )
        return cls(cropper, extractor, mean_face, warn_about_scenes=detect is None and alignment == "none")

    def crop_images(self, images: Iterable[ImageInput], executor: ChunkExecutor) -> Iterator[CropBatch]:
        """Yield the crops of each chunk of `images`, in order."""
        return executor.map(_crop_chunk, self.cropper, self._split_inputs(images, executor))

    def _split_inputs(
        self, images: Iterable[ImageInput], executor: ChunkExecutor
    ) -> Iterator[Sequence[ImageInput] | CropBatch]:
        chunk_size = DETECTION_CHUNK_IMAGES if self.cropper.detector else CHUNK_IMAGES
        if executor.is_remote:
            images = map(ImageInput.make_absolute, images)
        chunks = batched(images, executor.chunk_scale * chunk_size, strict=False)
        if executor.is_remote or self.cropper.detector:
            return chunks
        # Decoding a small image mostly holds the GIL, so the calling thread alone is faster than a pool.
        return (self.cropper.crop_images(chunk) if chunk[0].is_small else chunk for chunk in chunks)

    def stream_inputs(self, images: Iterable[ImageInput], executor: ChunkExecutor) -> Iterator[FeatureBatch]:
        """Yield one batch per chunk of `images`, in order."""
        chunks = self._split_inputs(images, executor)
        return _warn_about_scenes(executor.map(BatchExtractor._extract_inputs, self, chunks))

    def stream_entries[E: _FileEntry](
        self, entries: Iterable[E], executor: ChunkExecutor, batch_size: int | None = None
    ) -> Iterator[tuple[list[E], FeatureBatch]]:
        """Yield the batches of `merge_batches`, each with the entry of every face in it."""
        pending_entries: dict[int, E] = {}

        def generate_inputs() -> Iterator[ImageInput]:
            for index, entry in enumerate(entries):
                pending_entries[index] = entry
                yield ImageInput(entry.path, index, entry.eyes)

        if self.cropper.detector:
            batch_size = DETECTION_BATCH_IMAGES
        for batch in merge_batches(self.stream_inputs(generate_inputs(), executor), batch_size):
            indices = batch.image_indices.tolist()
            yield [pending_entries[index] for index in indices], batch
            for index in {*indices, *dict(batch.failures)}:
                del pending_entries[index]

    def stream_images(
        self, images: Sequence[Any] | Array, eyes: Array | None, executor: ChunkExecutor
    ) -> Iterator[FeatureBatch]:
        """As `stream_inputs`, for a sequence of images. A stack of grayscale crops is resized in slices."""
        is_stack = isinstance(images, np.ndarray) and images.ndim == 3 and images.dtype.kind in "uif"
        if is_stack and np.size(images) and eyes is None and self.cropper.alignment == "none":
            return self._stream_stack(np.asarray(images), executor)
        inputs = (
            ImageInput(image, index, None if eyes is None else eyes[index])
            for index, image in enumerate(images)
        )
        return self.stream_inputs(inputs, executor)

    def _stream_stack(self, images: Array, executor: ChunkExecutor) -> Iterator[FeatureBatch]:
        pixel_count = max(images[0].size, self.cropper.size**2)
        row_slices = generate_row_slices(len(images), pixel_count, executor.chunk_scale * STACK_CHUNK_PIXELS)
        chunks = ((rows.start, images[rows]) for rows in row_slices)
        return _warn_about_scenes(executor.map(BatchExtractor._extract_stack, self, chunks))

    def _extract_inputs(self, chunk: Sequence[ImageInput] | CropBatch, n_jobs: int | None) -> FeatureBatch:
        crops = _crop_chunk(self.cropper, chunk, n_jobs)
        batch = self._extract_crops(crops.pixels, crops.image_indices, n_jobs, crops.chroma)
        return replace(batch, boxes=crops.boxes, failures=crops.failures, detections=crops.detections)

    def _extract_stack(self, chunk: tuple[int, Array], n_jobs: int | None) -> FeatureBatch:
        first_index, images = chunk
        with np.errstate(over="ignore", invalid="ignore"):
            crops = resize_images(images, self.cropper.size)
        if images.dtype.kind == "f" and not np.isfinite(crops).all():
            # Reading the images singly names the invalid one.
            inputs = [ImageInput(image, index) for index, image in enumerate(images, first_index)]
            return self._extract_inputs(inputs, n_jobs)
        return self._extract_crops(crops, first_index + np.arange(len(images)), n_jobs)

    def _extract_crops(
        self, crops: Array, image_indices: Array, n_jobs: int | None, chroma: Array | None = None
    ) -> FeatureBatch:
        features = np.empty((len(crops), self.extractor.n_features), self.extractor.dtype)
        for rows in generate_row_slices(len(crops), self.extractor.size**2, CACHE_BLOCK_PIXELS):
            features[rows] = self.extractor(
                crops[rows], n_jobs, self.mean_face, None if chroma is None else chroma[rows]
            )
        has_scenes = False
        if self.warn_about_scenes and (image_indices % SCENE_CHECK_INTERVAL == 0).any():
            is_nonconstant = features[:SCENE_SAMPLE_SIZE].any(axis=1)
            has_scenes = are_scenes(crops[:SCENE_SAMPLE_SIZE][is_nonconstant])
        batch = FeatureBatch(features, image_indices, np.full((len(crops), 4), -1), has_scenes=has_scenes)
        return batch if self.postprocess is None else self.postprocess(batch, n_jobs)


def _crop_chunk(cropper: Cropper, chunk: Sequence[ImageInput] | CropBatch, _: int | None) -> CropBatch:
    return chunk if isinstance(chunk, CropBatch) else cropper.crop_images(chunk)


def _warn_about_scenes(batches: Iterator[FeatureBatch]) -> Iterator[FeatureBatch]:
    has_warned = False
    for batch in batches:
        if batch.has_scenes and not has_warned:
            has_warned = True
            warnings.warn(
                "The images appear to be whole scenes, not face crops, so the results are unreliable. "
                "Crop them, or train and identify with --detect (detect=True).",
                GaborplsWarning,
                stacklevel=2,
            )
        yield batch
