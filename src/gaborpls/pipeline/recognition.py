"""Every recognition operation, for both the commands and `Recognizer`."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import is_scalar_label, validate_labels
from gaborpls.features.batches import FeatureBatch, merge_batches
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import iter_dataset, iter_probes
from gaborpls.model.config import OperatingPoint, RecognitionConfig
from gaborpls.model.model import Model
from gaborpls.pipeline import embedding
from gaborpls.pipeline.context import PipelineContext
from gaborpls.pipeline.decisions import Identification, Matcher, Verification
from gaborpls.pipeline.inputs import (
    ImageCollection,
    create_training_extractor,
    extract_labeled_features,
    stream_features,
)
from gaborpls.pipeline.labels import parse_labels, resolve_labels
from gaborpls.storage import serialization
from gaborpls.storage.store import is_store
from gaborpls.storage.tensors import ConflictError

MAX_UPDATE_ATTEMPTS = 20

# An enrollment or a removal. It holds its features, so it is cheap to reapply after a concurrent change.
type ModelUpdate = Callable[[Model], Model]
type _PathBatch = tuple[list[str], FeatureBatch]  # with the image path of each face


@dataclass(frozen=True)
class RecognitionPipeline:
    """A model with its operating point and run-time options. `checksum` is that of the file it was loaded from."""

    model: Model
    operating_point: OperatingPoint
    context: PipelineContext
    checksum: str | None = None

    @classmethod
    def train(
        cls,
        config: RecognitionConfig,
        images: ImageCollection,
        labels: Any,
        operating_point: OperatingPoint,
        context: PipelineContext,
    ) -> Self:
        extractor = create_training_extractor(config.extractor, images, context, labels)
        features, labels = extract_labeled_features(extractor, images, labels, context)
        with context.observer.track_stage("Training"):
            model = Model.train(config, extractor.cropper.alignment, features, labels, context.executor)
        return cls(model, operating_point, context)

    @classmethod
    def load(cls, path: Path, context: PipelineContext) -> Self:
        saved = serialization.load_model(path)
        return cls(saved.model, saved.operating_point, context, saved.checksum)

    def save(self, path: Path, expected_checksum: str | None = None) -> str:
        """Return the new checksum. With `expected_checksum`, an existing file that differs is a conflict."""
        n_jobs = self.context.executor.n_jobs
        with self.context.observer.track_stage("Calibrating and saving"):
            return serialization.save_model(path, self.model, self.operating_point, n_jobs, expected_checksum)

    def override_rates(self, false_alarm: float | None = None, far: float | None = None) -> Self:
        return replace(self, operating_point=self.operating_point.override_rates(false_alarm, far))

    def prepare_enrollment(self, images: ImageCollection, labels: Any) -> ModelUpdate:
        features, labels = extract_labeled_features(self._create_extractor(), images, labels, self.context)
        return self._create_enrollment(features, labels)

    def prepare_store_enrollment(self, store_directory: Path) -> ModelUpdate:
        return self._create_enrollment(*embedding.read_labeled_features(store_directory, self.model))

    def prepare_removal(self, labels: Any) -> ModelUpdate:
        labels = validate_labels(labels)
        return lambda model: model.remove_subjects(self._resolve_labels(model, labels), self.context.executor)

    def update_file(self, path: Path, update: ModelUpdate) -> Model:
        """Apply `update` to the file that this was loaded from. After a concurrent change, reload and retry."""
        current = self
        for _ in range(MAX_UPDATE_ATTEMPTS):
            with self.context.observer.track_stage("Training"):
                model = update(current.model)
            try:
                replace(current, model=model).save(path, current.checksum)
            except ConflictError:
                current = self.load(path, self.context)
                has_same_extractor = current.model.config.extractor == self.model.config.extractor
                if not has_same_extractor or current.model.alignment != self.model.alignment:
                    break  # the features in `update` are incompatible with the retrained model
            else:
                return model
        raise ConflictError(f"Another process is changing {path}, so it was not updated. Retry.")

    def predict(self, images: ImageCollection) -> Array:
        return self._create_matcher().predict(self._stream_probes(images))

    def score(self, images: ImageCollection, labels: Any, sample_weight: Array | None = None) -> float:
        expected = self._resolve_labels(self.model, validate_labels(labels, len(images)))
        return float(np.average(self.predict(images) == expected, weights=sample_weight))

    def identify(self, images: ImageCollection, top: int) -> Identification:
        return self._create_matcher().identify(self._stream_probes(images, single_face=False), top)

    def identify_files(
        self, sources: Iterable[Path], top: int
    ) -> Generator[tuple[list[str], Identification]]:
        """Stream results, each with its faces' paths, for image files, directories, manifests and stores.

        The paths in `sources` are checked by this call, before the first result is requested.
        """
        streams = [
            self._stream_stores(list(paths)) if are_stores else self._stream_files(paths)
            for are_stores, paths in groupby(sources, is_store)
        ]
        return self._identify_batches(chain.from_iterable(streams), top)

    def verify(self, images: ImageCollection, claims: Any) -> Verification:
        """`claims` has one label per image, or is one label for all of them."""
        if is_scalar_label(claims):
            claims = [claims] * len(images)
        claims = self._resolve_labels(self.model, validate_labels(claims, len(images)))
        return self._create_matcher().verify(self._stream_probes(images), claims)

    def embed(self, images: ImageCollection) -> Array:
        extractor = embedding.attach_projection(self._create_extractor(), self.model.projection)
        batches = stream_features(extractor, images, self.context)
        return np.concatenate([cast(Array, batch.embeddings) for batch in batches])

    def fill_store(
        self, source: Path, pattern: str | None, store_directory: Path
    ) -> embedding.EmbeddingCounts:
        """Make the store match the directory or manifest `source`."""
        extractor = self._create_extractor(single_face=False)
        entries = iter_dataset(source, pattern)
        return embedding.synchronize_store(
            self.model, extractor, source, entries, store_directory, self.context
        )

    def _resolve_labels(self, model: Model, labels: Array) -> Array:
        if self.context.labels_are_text:
            labels = parse_labels(labels, model.subject_labels.dtype)
        return resolve_labels(model.subject_labels, labels)

    def _create_enrollment(self, features: Array, labels: Array) -> ModelUpdate:
        executor = self.context.executor
        return lambda model: model.enroll_subjects(features, self._resolve_labels(model, labels), executor)

    def _create_extractor(self, single_face: bool = True) -> BatchExtractor:
        """Return an extractor that treats images as the training images were treated."""
        return BatchExtractor.create(
            self.model.config.extractor,
            self.model.alignment,
            self.context.detect,
            self.context.detector_path,
            single_face,
            self.context.min_face_size,
            self.model.mean_face,
        )

    def _create_matcher(self) -> Matcher:
        return Matcher(self.model, self.operating_point, self.context.executor)

    def _stream_probes(self, images: ImageCollection, single_face: bool = True) -> Iterator[FeatureBatch]:
        return merge_batches(stream_features(self._create_extractor(single_face), images, self.context))

    def _stream_files(self, sources: Iterable[Path]) -> Iterator[_PathBatch]:
        extractor = self._create_extractor(single_face=False)
        batches = extractor.stream_entries(iter_probes(sources), self.context.executor)
        return (([entry.path for entry in entries], batch) for entries, batch in batches)

    def _stream_stores(self, store_directories: list[Path]) -> Iterator[_PathBatch]:
        for store_directory in store_directories:
            for rows, batch in embedding.read_store_batches(store_directory, self.model):
                yield [row.path for row in rows], batch

    def _identify_batches(
        self, batches: Iterable[_PathBatch], top: int
    ) -> Generator[tuple[list[str], Identification]]:
        matcher = self._create_matcher()
        with self.context.observer.track_stage("Identifying") as advance:
            for paths, batch in batches:
                for _, message in batch.failures:
                    self.context.observer.report_failure(message)
                if paths:
                    yield paths, matcher.identify([batch], top)
                advance(batch.image_count)
