"""A gallery of subject templates with exact nearest-neighbor search."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.arrays import Array, compute_squared_norms
from gaborpls._utils.labels import cast_labels, compute_group_means, find_label_indices, validate_labels
from gaborpls._utils.lapack import run_decomposition
from gaborpls._utils.linalg import multiply_matrices
from gaborpls._utils.validation import check_choice, check_count, validate_matrix
from gaborpls.errors import InputError
from gaborpls.matching.metrics import METRICS
from gaborpls.matching.search import (
    MAX_QUANTIZED_WIDTH,
    SearchIndex,
    build_index,
    compute_paired_distances,
    search_index,
)

SHRINKAGE = 0.1  # fraction of the mean eigenvalue that is added to the covariance's diagonal before whitening
MIN_QUANTIZED_TEMPLATES = 8192  # in smaller galleries, BLAS prunes as fast as int8 codes do


@dataclass
class _TemplateBatch:
    """Immutable templates, which threads can share, with caches of the data derived from them."""

    templates: Array
    labels: Array
    counts: Array
    search_indexes: dict[tuple[str, bool], SearchIndex] = field(default_factory=dict)
    query_count: int = 0
    whitening: Array | None = None


class Gallery:
    """One template per subject, with exact nearest-neighbor search.

    A template is the mean of the subject's embeddings (equation 16).

    Parameters
    ----------
    metric : {"cosine", "l1", "l2", "whitened_cosine"}, default="cosine"
        Distance metric. "cosine" is one minus the cosine similarity, and "l2" is the squared Euclidean
        distance (equation 18). "whitened_cosine" first whitens by the templates' covariance, which is
        regularized by adding a tenth of its mean eigenvalue to the diagonal.
    n_jobs : int, default=None
        Number of threads. None uses OMP_NUM_THREADS, or else all available CPUs.

    Examples
    --------
    >>> gallery = Gallery("l2").add([[0.0, 0.0], [2.0, 0.0], [5.0, 5.0]], ["a", "a", "b"])
    >>> gallery.templates.tolist()
    [[1.0, 0.0], [5.0, 5.0]]
    >>> labels, distances = gallery.search([[1.0, 1.0]])
    >>> labels.tolist(), distances.tolist()
    ([['a', 'b']], [[1.0, 32.0]])
    """

    def __init__(self, metric: str = "cosine", *, n_jobs: int | None = None) -> None:
        check_choice("metric", metric, METRICS)
        self.metric = metric
        self.n_jobs = n_jobs
        self._batches: list[
            _TemplateBatch
        ] = []  # merged on the next read, so that many adds take linear time

    @classmethod
    def from_templates(
        cls, templates: Array, labels: Array, counts: Array, metric: str, n_jobs: int | None = None
    ) -> Self:
        """Create a gallery from existing templates, without copying or validating them.

        Parameters
        ----------
        templates : ndarray of shape (n_templates, n_features)
            Finite, C-ordered templates of float32 or float64.
        labels : ndarray of shape (n_templates,)
            Distinct subject labels.
        counts : ndarray of shape (n_templates,)
            Number of embeddings averaged in each template.
        metric : {"cosine", "l1", "l2", "whitened_cosine"}
            Distance metric.
        n_jobs : int, default=None
            Number of threads.

        Returns
        -------
        Gallery
            A gallery that shares memory with the arguments.
        """
        gallery = cls(metric, n_jobs=n_jobs)
        gallery._batches = [_TemplateBatch(templates, labels, counts)]
        return gallery

    def add(self, vectors: ArrayLike, labels: Any) -> Self:
        """Enroll embeddings, and update the templates of subjects that are already enrolled.

        Parameters
        ----------
        vectors : array-like of shape (n_embeddings, n_features)
            Embeddings. A read-only `numpy.memmap` with distinct labels is not copied if it is the
            gallery's only data.
        labels : array-like of shape (n_embeddings,)
            Subject labels, all text or all numbers. A single label may be a scalar.

        Returns
        -------
        Gallery
            This gallery.

        Examples
        --------
        >>> gallery = Gallery().add([[1.0, 0.0]], "a").add([[0.0, 1.0]], "a")
        >>> gallery.templates.tolist(), gallery.counts.tolist()
        ([[0.5, 0.5]], [2])
        """
        embeddings = self._validate_vectors(vectors, "vectors")
        labels = validate_labels(labels, len(embeddings)).copy()
        compute_squared_norms(embeddings, "vectors", self.n_jobs)  # rejects non-finite values
        if self._batches:
            labels = cast_labels(self._batches[0].labels, labels)
        is_read_only_memmap = isinstance(vectors, np.memmap) and not vectors.flags.writeable
        if not is_read_only_memmap:
            embeddings = embeddings.copy()
        batch = _TemplateBatch(embeddings, labels, np.ones(len(embeddings), np.int64))
        self._batches.append(batch if self._batches else _merge_batches([batch]))
        return self

    def remove(self, labels: Any) -> Self:
        """Remove subjects.

        Parameters
        ----------
        labels : array-like of shape (n_labels,) or scalar
            Labels of the subjects to remove.

        Returns
        -------
        Gallery
            This gallery.

        Raises
        ------
        InputError
            If a label is not enrolled. The gallery is then unchanged.

        Examples
        --------
        >>> Gallery().add([[1.0, 0.0], [0.0, 1.0]], ["a", "b"]).remove("a").labels.tolist()
        ['b']
        """
        batch = self._get_merged_batch()
        removed_indices = find_label_indices(batch.labels, validate_labels(labels))
        retained = np.delete(np.arange(len(batch.labels)), removed_indices)
        remainder = _TemplateBatch(batch.templates[retained], batch.labels[retained], batch.counts[retained])
        self._batches = [remainder] if len(retained) else []
        return self

    def __len__(self) -> int:
        return len(self.labels) if self._batches else 0

    @property
    def labels(self) -> Array:
        """Distinct subject labels in enrollment order, of shape (n_templates,)."""
        return self._get_merged_batch().labels

    @property
    def templates(self) -> Array:
        """Each subject's mean embedding, of shape (n_templates, n_features)."""
        return self._get_merged_batch().templates

    @property
    def counts(self) -> Array:
        """Number of embeddings averaged in each template, of shape (n_templates,)."""
        return self._get_merged_batch().counts

    @property
    def base_metric(self) -> str:
        """The metric that applies after `preprocess_vectors`: "cosine", "l1" or "l2"."""
        return self.metric.removeprefix("whitened_")

    def search(self, queries: ArrayLike, top: int = 5) -> tuple[Array, Array]:
        """Find the nearest templates to each query.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Probe embeddings.
        top : int, default=5
            Maximum number of candidates per query.

        Returns
        -------
        labels : ndarray of shape (n_queries, min(top, n_templates))
            Subject labels, nearest first. Equidistant templates are in enrollment order.
        distances : ndarray of shape (n_queries, min(top, n_templates))
            The corresponding distances.

        Examples
        --------
        >>> gallery = Gallery("l1").add([[0.0, 0.0], [4.0, 4.0]], ["a", "b"])
        >>> labels, distances = gallery.search([[3.0, 3.0]], top=1)
        >>> labels.tolist(), distances.tolist()
        ([['b']], [[2.0]])
        """
        neighbor_indices, distances = self.search_indices(queries, top)
        return self.labels[neighbor_indices], distances

    def search_indices(self, queries: ArrayLike, top: int = 5) -> tuple[Array, Array]:
        """Find the indices of the nearest templates to each query.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Probe embeddings.
        top : int, default=5
            Maximum number of candidates per query.

        Returns
        -------
        indices : ndarray of shape (n_queries, min(top, n_templates))
            Indices into `labels`, nearest first. Equidistant templates are in enrollment order.
        distances : ndarray of shape (n_queries, min(top, n_templates))
            The corresponding distances.
        """
        check_count("top", top)
        batch = self._get_merged_batch()
        embeddings = self._validate_vectors(queries, "queries")
        template_count, feature_count = batch.templates.shape
        batch.query_count += len(embeddings)
        quantized = (
            batch.query_count > 1  # quantizing costs several scans, which a single query does not amortize
            and template_count >= MIN_QUANTIZED_TEMPLATES
            and feature_count <= MAX_QUANTIZED_WIDTH
            and self.metric != "l1"
        )
        cache_key = (self.metric, quantized)
        if cache_key not in batch.search_indexes:
            batch.search_indexes[cache_key] = self._build_index(batch.templates, quantized, packed=True)
        template_index = batch.search_indexes[cache_key]
        query_index = self._build_index(embeddings, quantized)
        return search_index(
            query_index, template_index, self.base_metric, min(top, template_count), self.n_jobs
        )

    def distances(self, queries: ArrayLike) -> Array:
        """Compute the distance from every query to every template.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Probe embeddings.

        Returns
        -------
        ndarray of shape (n_queries, n_templates)
            Distances, with columns in the order of `labels`.

        Examples
        --------
        >>> Gallery("l2").add([[0.0], [3.0]], ["a", "b"]).distances([[2.0]]).tolist()
        [[4.0, 1.0]]
        """
        neighbor_indices, distances = self.search_indices(queries, len(self.labels))
        np.put_along_axis(distances, neighbor_indices, distances.copy(), axis=1)
        return distances

    def compute_distances_to(self, queries: ArrayLike, labels: Any) -> Array:
        """Compute the distance from each query to one subject's template.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features)
            Probe embeddings.
        labels : array-like of shape (n_queries,)
            The enrolled subject to compare each query with.

        Returns
        -------
        ndarray of shape (n_queries,)
            One distance per query.
        """
        embeddings = self._validate_vectors(queries, "queries")
        template_indices = find_label_indices(self.labels, validate_labels(labels, len(embeddings)))
        query_index = self._build_index(embeddings)
        template_index = self._build_index(self.templates[template_indices])
        return compute_paired_distances(query_index, template_index, self.base_metric)

    def preprocess_vectors(self, vectors: Array) -> Array:
        """Cast vectors to the templates' dtype, and whiten them if `metric` is "whitened_cosine".

        Parameters
        ----------
        vectors : ndarray of shape (n_vectors, n_features)
            C-ordered embeddings or templates.

        Returns
        -------
        ndarray of shape (n_vectors, n_features)
            Vectors to compare under `base_metric`. They may share memory with `vectors`.
        """
        batch = self._get_merged_batch()
        # A shard that was transferred between workers may be unaligned.
        vectors = vectors.astype(batch.templates.dtype, copy=not vectors.flags.aligned)
        if self.metric != "whitened_cosine":
            return vectors
        compute_squared_norms(vectors, "queries", self.n_jobs)  # rejects non-finite values
        if batch.whitening is None:
            batch.whitening = _compute_whitening(batch.templates, self.n_jobs)
        coordinates = multiply_matrices(vectors, batch.whitening.T, self.n_jobs)
        return np.asarray(vectors - multiply_matrices(coordinates, batch.whitening, self.n_jobs))

    def _get_merged_batch(self) -> _TemplateBatch:
        batches = self._batches
        if not batches:
            raise InputError("The gallery is empty; add subjects first")
        if len(batches) > 1:
            batches = [_merge_batches(batches)]
            self._batches = batches
        return batches[0]

    def _validate_vectors(self, vectors: ArrayLike, name: str) -> Array:
        matrix = validate_matrix(vectors, name)
        if self._batches:
            feature_count = self._batches[0].templates.shape[1]
            if matrix.shape[1] != feature_count:
                raise InputError(
                    f"The {name} have {matrix.shape[1]} columns, but the templates have {feature_count}"
                )
        return matrix.astype(np.float32) if matrix.dtype == np.int8 else matrix

    def _build_index(self, vectors: Array, quantized: bool = False, packed: bool = False) -> SearchIndex:
        vectors = self.preprocess_vectors(vectors)
        squared_norms = compute_squared_norms(vectors, "templates" if packed else "queries", self.n_jobs)
        return build_index(
            vectors, squared_norms, self.base_metric, quantized=quantized, packed=packed, n_jobs=self.n_jobs
        )


def _compute_whitening(templates: Array, n_jobs: int | None) -> Array:
    """Return the W for which I - W'W is proportional to the inverse square root of the shrunk covariance."""
    centered = templates - templates.mean(axis=0, dtype=np.float64)
    compute_svd = partial(np.linalg.svd, full_matrices=False)
    _, singular_values, right_vectors = run_decomposition(compute_svd, centered, n_jobs)
    eigenvalues = singular_values**2
    regularization = SHRINKAGE * np.mean(eigenvalues) or 1.0
    attenuation = 1 - np.sqrt(regularization / (eigenvalues + regularization))
    return np.asarray(np.sqrt(attenuation)[:, None] * right_vectors, templates.dtype)


def _merge_batches(batches: list[_TemplateBatch]) -> _TemplateBatch:
    """Concatenate the batches, and average the templates that share a label."""
    labels = np.concatenate([batch.labels for batch in batches])
    counts = np.concatenate([batch.counts for batch in batches])
    template_arrays = [batch.templates for batch in batches]
    templates = template_arrays[0] if len(batches) == 1 else np.concatenate(template_arrays)
    _, first_indices, sorted_label_indices = np.unique(labels, return_index=True, return_inverse=True)
    if len(first_indices) == len(labels):
        return _TemplateBatch(templates, labels, counts)
    enrollment_ranks = np.argsort(np.argsort(first_indices))
    subject_indices = enrollment_ranks[sorted_label_indices]
    return _TemplateBatch(
        templates=compute_group_means(templates, subject_indices, counts),
        labels=labels[np.sort(first_indices)],
        counts=np.bincount(subject_indices, counts).astype(np.int64),
    )
