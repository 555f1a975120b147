"""Gallery search, sharded across the workers of a Dask cluster."""

import math
from collections.abc import Callable

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.cluster import Cluster
from gaborpls._utils.executors import ChunkExecutor
from gaborpls.matching.gallery import Gallery
from gaborpls.matching.search import merge_results

MAX_SHARD_VALUES = 2**26

type SearchFunction = Callable[[Array, int], tuple[Array, Array]]


def create_search_function(gallery: Gallery, executor: ChunkExecutor) -> SearchFunction:
    """Return `gallery.search_indices`, or its sharded equivalent if `executor` can host shards."""
    if executor.shard_host is None:
        return gallery.search_indices
    return ShardedSearch(gallery, executor.shard_host).search_indices


class ShardedSearch:
    """Sends each worker its shard of the templates once, and merges the results of the shards."""

    def __init__(self, gallery: Gallery, cluster: Cluster) -> None:
        self._gallery = gallery
        self._cluster = cluster
        templates = gallery.preprocess_vectors(gallery.templates)
        shard_values = min(math.ceil(templates.size / cluster.count_threads()), MAX_SHARD_VALUES)
        self._row_slices = generate_row_slices(len(templates), templates.shape[1], shard_values)
        self._shards = [
            cluster.create_shard(
                _create_gallery,
                templates[rows],
                gallery.labels[rows],
                gallery.counts[rows],
                gallery.base_metric,
            )
            for rows in self._row_slices
        ]

    def search_indices(self, queries: Array, top: int) -> tuple[Array, Array]:
        queries = self._gallery.preprocess_vectors(queries)
        results = self._cluster.map_shards(Gallery.search_indices, self._shards, queries, top)
        shard_indices, distances = zip(*results, strict=True)
        gallery_indices = [
            indices + rows.start for indices, rows in zip(shard_indices, self._row_slices, strict=True)
        ]
        return merge_results(gallery_indices, list(distances), top)


def _create_gallery(templates: Array, labels: Array, counts: Array, metric: str) -> Gallery:
    return Gallery.from_templates(templates, labels, counts, metric, 1)
