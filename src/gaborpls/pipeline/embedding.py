"""Computing embeddings, writing them to a store, and reading a store instead of the image files."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import validate_labels
from gaborpls.errors import InputError
from gaborpls.features.batches import FeatureBatch
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import ImageEntry
from gaborpls.model.model import Model
from gaborpls.pipeline.context import PipelineContext
from gaborpls.preprocessing.cropping import DETECTION_DTYPE, NO_BOX
from gaborpls.storage.schema import encode_extractor
from gaborpls.storage.store import Row, Shard, Store
from gaborpls.subspace.projection import Projector

SHARD_VALUES = 2**23


class _KeyedEntry(NamedTuple):
    path: str
    label: str | None
    eyes: Any
    key: int


@dataclass
class EmbeddingCounts:
    """The number of image files with each outcome."""

    computed: int = 0
    reused: int = 0
    failed: int = 0


def attach_projection(extractor: BatchExtractor, projection: Projector) -> BatchExtractor:
    """Return an extractor whose batches include embeddings, computed in the same tasks as the features."""
    return replace(extractor, postprocess=partial(_project_batch, projection))


def _project_batch(projection: Projector, batch: FeatureBatch, n_jobs: int | None) -> FeatureBatch:
    return replace(batch, embeddings=projection(batch.features, n_jobs))


def synchronize_store(
    model: Model,
    extractor: BatchExtractor,
    source: Path,
    entries: Iterable[ImageEntry],
    store_directory: Path,
    context: PipelineContext,
) -> EmbeddingCounts:
    """Make the store match `entries`, which `source` lists. Only new and changed files are computed."""
    origin = _encode_origin(model) | {"source": str(source.resolve())}
    if context.min_face_size is not None:
        origin["min_face_size"] = int(context.min_face_size)
    store = Store.create(store_directory, origin)
    if store.origin.get("source") != origin["source"]:
        raise InputError(
            f"{store_directory} is the store of {store.origin.get('source')}. Choose another directory."
        )
    extractor = attach_projection(extractor, model.projection)
    seed = xxhash.xxh3_64_intdigest(json.dumps(origin).encode())
    shard_size = SHARD_VALUES // (model.features.shape[1] + model.projection.width)
    counts = EmbeddingCounts()
    with (
        context.observer.track_stage("Embedding") as advance,
        store.rewrite_manifest(origin) as (shard_names, failures),
    ):
        cache = _ShardCache(store)

        def generate_uncached_entries() -> Iterator[_KeyedEntry]:
            for entry in entries:
                entry = entry._replace(path=_make_absolute(entry.path))
                key = _compute_key(entry, seed)
                if cache.retain_key(key):
                    counts.reused += 1
                    advance(1)
                else:
                    yield _KeyedEntry(*entry, key)

        batches = extractor.stream_entries(generate_uncached_entries(), context.executor, shard_size)
        for face_entries, batch in batches:
            rows = [
                Row(entry.path, entry.label, box, entry.key, *detection)
                if box[0] >= 0
                else Row(entry.path, entry.label, None, entry.key)
                for entry, box, detection in zip(
                    face_entries, batch.boxes.tolist(), batch.get_detections().tolist(), strict=True
                )
            ]
            if rows and batch.embeddings is not None:
                shard_names.append(store.write_shard(Shard(batch.features, batch.embeddings, rows)))
            for _, message in batch.failures:
                failures.append(message)
                context.observer.report_failure(message)
            counts.computed += batch.image_count - len(batch.failures)
            counts.failed += len(batch.failures)
            advance(batch.image_count)
        shard_names[:0] = cache.compact_shards()
    return counts


def read_store_batches(store_directory: Path, model: Model) -> Iterator[tuple[list[Row], FeatureBatch]]:
    """Yield each shard's rows and features, with its embeddings unless the projection has changed."""
    store = Store.open(store_directory)
    origin = _encode_origin(model)
    if any(store.origin.get(key) != origin[key] for key in ("describer", "alignment")):
        raise InputError(
            f"{store_directory} was made by a model with other features or alignment. Run embed again."
        )
    is_current = store.origin.get("projection") == origin["projection"]
    for shard in store.iter_shards():
        features = shard.features
        has_valid_features = (
            features.dtype == model.features.dtype and features.shape[1] == model.features.shape[1]
        )
        if not has_valid_features or (is_current and shard.embeddings.shape[1] != model.projection.width):
            raise InputError(f"{store_directory} is corrupt: its rows have the wrong shape. Run embed again.")
        boxes = np.array([row.box or NO_BOX for row in shard.rows])
        embeddings = shard.embeddings if is_current else None
        detections = np.array(
            [(row.face, row.confidence, row.is_dominant) for row in shard.rows], DETECTION_DTYPE
        )
        yield (
            shard.rows,
            FeatureBatch(
                features, np.arange(len(boxes)), boxes, embeddings=embeddings, detections=detections
            ),
        )


def read_labeled_features(store_directory: Path, model: Model) -> tuple[Array, Array]:
    """Return the features and text labels of the dominant face of each image in a store."""
    rows: list[Row] = []
    features = []
    for shard_rows, batch in read_store_batches(store_directory, model):
        dominant_keys = {row.key for row in shard_rows if row.is_dominant}
        if ambiguous := next((row for row in shard_rows if row.key not in dominant_keys), None):
            raise InputError(
                f"{store_directory} has several faces and no dominant one for {ambiguous.path}. "
                "Crop it to one, and embed again."
            )
        rows += [row for row in shard_rows if row.is_dominant]
        features.append(batch.features[batch.get_detections()["is_dominant"]])
    if not rows or not all(row.label for row in rows):
        raise InputError(
            f"{store_directory} has faces with no label. Embed a directory with one subdirectory per subject."
        )
    return np.concatenate(features), validate_labels([row.label for row in rows])


class _ShardCache:
    """The rows of earlier runs. Only their keys are held, so millions of rows take little memory."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._shard_keys: dict[str, Array] = {}
        for name in store.list_shard_names():
            with suppress(InputError):  # a corrupt shard is recomputed
                rows = store.read_shard(name).rows
                if not any(
                    row.box and row.confidence is None for row in rows
                ):  # as are version 1's detections
                    self._shard_keys[name] = np.array([row.key for row in rows], np.uint64)
        self._keys = np.unique(np.concatenate([np.empty(0, np.uint64), *self._shard_keys.values()]))
        self._is_retained = np.zeros(len(self._keys), bool)

    def retain_key(self, key: int) -> bool:
        """Mark the rows of `key` for reuse, and return whether there are any."""
        index = int(self._keys.searchsorted(np.uint64(key)))
        is_cached = bool(index < len(self._keys) and self._keys[index] == key)
        if is_cached:
            self._is_retained[index] = True
        return is_cached

    def compact_shards(self) -> Iterator[str]:
        """Yield the names of shards that hold each retained file once, rewriting those that hold other rows."""
        for name, keys in self._shard_keys.items():
            indices = self._keys.searchsorted(keys)
            row_mask = self._is_retained[indices]
            self._is_retained[indices] = False
            if row_mask.all():
                yield name
            elif row_mask.any():
                shard = self._store.read_shard(name)
                rows = [row for row, is_retained in zip(shard.rows, row_mask, strict=True) if is_retained]
                yield self._store.write_shard(
                    Shard(shard.features[row_mask], shard.embeddings[row_mask], rows)
                )


def _encode_origin(model: Model) -> dict[str, Any]:
    digest = xxhash.xxh3_128(model.fitted_projection.mean.data)
    digest.update(model.fitted_projection.weights.ravel().data)
    return {
        "describer": encode_extractor(model.config.extractor),
        "alignment": model.alignment,
        "projection": digest.hexdigest(),
    }


def _make_absolute(path: str) -> str:
    """Removing a `..` without resolving the symbolic links before it would name another file."""
    directory, name = os.path.split(path)
    if os.pardir in directory:
        return str(Path(os.path.realpath(directory), name))
    return os.path.abspath(path)  # noqa: PTH100


def _compute_key(entry: ImageEntry, seed: int) -> int:
    """The ctime detects a file that was overwritten and had its mtime restored."""
    file_state = None
    with suppress(OSError, ValueError):  # reading the image reports the error
        status = os.stat(entry.path)  # noqa: PTH116
        file_state = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return xxhash.xxh3_64_intdigest(ascii((tuple(entry), file_state)).encode(), seed)
