import pickle

import numpy as np
import pytest
from builds import build  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gaborpls import Gallery, InputError, reference
from gaborpls._utils.labels import compute_group_ranks, validate_labels
from gaborpls.matching import gallery as gallery_module
from gaborpls.matching.metrics import METRICS, resolve_metric


def make_gaussian_array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_gallery(templates, metric="cosine", **options):
    return Gallery(metric, **options).add(templates, np.arange(len(templates)))


def compute_expected_distances(queries, templates, metric):
    queries = np.asarray(queries, float)
    templates = np.asarray(templates, float)
    if metric == "whitened_cosine":
        eigenvalues, eigenvectors = np.linalg.eigh(np.cov(templates.T))
        whitening = eigenvectors / np.sqrt(eigenvalues + 0.1 * eigenvalues.sum() / min(templates.shape))
        return reference.distances(queries @ whitening, templates @ whitening, "cosine")
    return reference.distances(queries, templates, metric)


def assert_pruning_preserves_results(gallery, queries, top):
    """`distances` cannot prune any template, so it is a brute-force search with the same arithmetic."""
    distance_matrix = gallery.distances(queries)
    order = np.argsort(distance_matrix, kind="stable")[:, :top]
    labels_by_rank, distances = gallery.search(queries, top)
    assert_array_equal(labels_by_rank, order)
    assert_array_equal(distances, np.take_along_axis(distance_matrix, order, axis=1))


@pytest.fixture(params=["blas", "int8"])
def pruning_backend(request, monkeypatch):
    if request.param == "int8":
        monkeypatch.setattr(gallery_module, "MIN_QUANTIZED_TEMPLATES", 1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("build", "pruning_backend")
def test_search_equals_brute_force(metric, dtype):
    for template_count, width, query_count, n_jobs in (1100, 37, 14, 3), (530, 6, 140, 2), (9, 130, 2, 1):
        templates = make_gaussian_array(template_count, width).astype(dtype)
        queries = make_gaussian_array(query_count, width, seed=1).astype(dtype)
        distance_matrix = compute_expected_distances(queries, templates, metric)
        labels_by_rank, distances = make_gallery(templates, metric, n_jobs=n_jobs).search(queries, 4)
        assert_array_equal(labels_by_rank, np.argsort(distance_matrix)[:, :4])
        has_rounding_error = metric == "whitened_cosine" and dtype == np.float32
        assert_allclose(
            distances, np.sort(distance_matrix)[:, :4], rtol=0, atol=1e-5 if has_rounding_error else 1e-11
        )


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_large_gallery_results_are_equal_before_and_after_quantization(metric):
    templates = make_gaussian_array(gallery_module.MIN_QUANTIZED_TEMPLATES + 5, 24).astype(np.float32)
    query = make_gaussian_array(1, 24, seed=1)
    gallery = make_gallery(templates, metric)
    first_result = gallery.search(query)
    second_result = gallery.search(query)
    assert_array_equal(first_result, second_result)
    assert_array_equal(
        first_result[0], np.argsort(compute_expected_distances(query, templates, metric))[:, :5]
    )


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.usefixtures("pruning_backend")
def test_ties_keep_enrollment_order(metric, n_jobs):
    distinct_templates = make_gaussian_array(300, 20)
    labels_by_rank, _ = make_gallery(np.tile(distinct_templates, (6, 1)), metric, n_jobs=n_jobs).search(
        distinct_templates[:9], 4
    )
    assert_array_equal(labels_by_rank, np.arange(9)[:, None] + 300 * np.arange(4))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "exponent"), [(np.float32, 14), (np.float32, 36), (np.float64, 140)])
@pytest.mark.usefixtures("pruning_backend")
def test_search_is_exact_at_extreme_scales(metric, dtype, exponent):
    for factor in 10.0**exponent, 10.0**-exponent:
        templates = (factor * make_gaussian_array(600, 9)).astype(dtype)
        queries = (factor * make_gaussian_array(5, 9, seed=1)).astype(dtype)
        expected = np.argsort(compute_expected_distances(queries, templates, metric))[:, :3]
        assert_array_equal(make_gallery(templates, metric).search(queries, 3)[0], expected)
    row_scales = 10 ** np.random.default_rng(2).uniform(-exponent, exponent, (600, 1))
    mixed_scale_rows = (make_gaussian_array(600, 9) * row_scales).astype(dtype)
    assert_pruning_preserves_results(make_gallery(mixed_scale_rows[20:], metric), mixed_scale_rows[:20], 3)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("build", "pruning_backend")
def test_search_is_exact_when_rows_differ_by_less_than_the_bound_error(metric, dtype):
    rows = (make_gaussian_array(1, 40) + 1e-5 * make_gaussian_array(700, 40, seed=1)).astype(dtype)
    assert_pruning_preserves_results(make_gallery(rows[10:], metric), rows[:10], 3)


@given(
    rows=arrays(
        np.float32, st.tuples(st.integers(4, 80), st.integers(1, 9)), elements=st.floats(-8, 8, width=32)
    ),
    metric=st.sampled_from(METRICS),
    top=st.integers(1, 6),
    min_quantized_templates=st.sampled_from([1, 1000]),
)
def test_pruning_preserves_results_for_arbitrary_rows(rows, metric, top, min_quantized_templates):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gallery_module, "MIN_QUANTIZED_TEMPLATES", min_quantized_templates)
        assert_pruning_preserves_results(make_gallery(rows[2:], metric), rows[:3], top)


@pytest.mark.parametrize("width", [65_536, 70_000])
@pytest.mark.usefixtures("pruning_backend")
def test_wide_rows_do_not_overflow_quantized_products(width):
    rows = np.ones((4, width), np.float32)
    rows[0] = -1
    rows[1, ::2] = -1
    rows[2, ::9] = -1
    assert_array_equal(make_gallery(rows).search(rows[[0, 3]], 2)[0], [[0, 1], [3, 2]])


def test_zero_vector_has_cosine_distance_one():
    assert_array_equal(make_gallery([[0, 0], [1, 0]]).distances([[0, 0], [2, 0]]), [[1, 1], [1, 0]])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.usefixtures("pruning_backend")
def test_read_only_memory_map_is_searched_without_copying(tmp_path, metric):
    templates = make_gaussian_array(100, 8).astype(np.float32)
    np.save(tmp_path / "templates.npy", templates)
    memory_map = np.load(tmp_path / "templates.npy", "r")
    gallery = make_gallery(memory_map, metric)
    expected = make_gallery(templates, metric).search(templates)
    assert np.shares_memory(gallery.templates, memory_map)
    for queries in memory_map, np.asfortranarray(templates), templates[::-1].copy()[::-1]:
        assert_array_equal(gallery.search(queries), expected)
    assert len(gallery.add(templates[:1], [0]).remove([1])) == 99


@pytest.mark.parametrize("metric", METRICS)
def test_pairwise_and_paired_distances_equal_brute_force(metric):
    templates = make_gaussian_array(6, 10)
    queries = make_gaussian_array(3, 10, seed=1)
    gallery = Gallery(metric).add(templates, list("fedcba"))
    distance_matrix = compute_expected_distances(queries, templates, metric)
    assert_allclose(gallery.distances(queries), distance_matrix)
    assert_allclose(gallery.compute_distances_to(queries, list("aaf")), distance_matrix[[0, 1, 2], [5, 5, 0]])
    assert gallery.search(queries, top=50)[0].shape == (3, 6)


def test_reference_distances_equal_scipy():
    X = make_gaussian_array(3, 5)
    Z = make_gaussian_array(4, 5, seed=1)
    for metric, scipy_metric in ("l1", "cityblock"), ("l2", "sqeuclidean"), ("cosine", "cosine"):
        assert_allclose(reference.distances(X, Z, metric), cdist(X, Z, scipy_metric))


@given(
    st.lists(st.lists(st.sampled_from(["b", "a", "007", "7", "José"]), min_size=1), min_size=1), st.booleans()
)
def test_templates_are_subject_means_for_any_batching(batches, search_between):
    labels = np.concatenate(batches)
    vectors = make_gaussian_array(len(labels), 3)
    gallery = Gallery()
    start = 0
    for batch in batches:
        gallery.add(vectors[start : start + len(batch)], batch)
        start += len(batch)
        if search_between:
            gallery.search(vectors[:1])
    subjects = list(dict.fromkeys(labels))
    assert gallery.labels.tolist() == subjects
    assert gallery.counts.tolist() == [np.sum(labels == subject) for subject in subjects]
    assert_allclose(gallery.templates, [vectors[labels == subject].mean(axis=0) for subject in subjects])


@pytest.mark.parametrize("metric", METRICS)
def test_removed_subjects_do_not_affect_search(metric):
    rows = make_gaussian_array(5, 4)
    gallery = make_gallery(rows, metric)
    gallery.search(rows)
    assert_array_equal(gallery.remove([4, 3, 3]).search(rows), make_gallery(rows[:3], metric).search(rows))
    with pytest.raises(InputError, match="No subject is enrolled as 9"):
        gallery.remove([0, 9])
    assert len(gallery.remove([])) == 3
    assert len(gallery.remove([0, 1, 2])) == 0
    with pytest.raises(InputError, match="empty"):
        gallery.search(rows)
    assert gallery.add([[1, 2]], "new").search([[1, 2]])[0].tolist() == [["new"]]


def test_gallery_copies_its_input_and_can_be_pickled():
    rows = np.eye(3)
    labels = np.array([5, 6, 7], np.uint8)
    gallery = Gallery().add(rows, labels)
    rows[:] = 0
    labels[:] = 0
    gallery.search(np.eye(3))
    labels_by_rank, _ = pickle.loads(pickle.dumps(gallery)).search(np.eye(3), 1)
    assert_array_equal(labels_by_rank, np.uint8([[5], [6], [7]]), strict=True)


def test_mixed_signed_and_unsigned_labels_remain_integers():
    gallery = Gallery().add([[1, 0]], np.uint64([2**60 + 1])).add([[0, 1]], [2**60 + 2])
    assert gallery.labels.tolist() == [2**60 + 1, 2**60 + 2]
    assert gallery.remove([2**60 + 2]).labels.tolist() == [2**60 + 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda gallery: gallery.add([[1, 2], [np.nan, 0]], [3, 4]), "Row 1 of vectors"),
        (lambda gallery: gallery.add([[1, 2, 3]], [3]), "3 columns"),
        (lambda gallery: gallery.add([[1, 2]], [3, 4]), "2 labels for 1 rows"),
        (lambda gallery: gallery.add([[1, 2]], ["3"]), "whole numbers, but these are text"),
        (lambda gallery: gallery.search([[1, 2], [np.inf, 0]]), "Row 1 of queries"),
        (lambda gallery: gallery.search([[-1.3e154, 0]]), "too large"),
        (lambda gallery: gallery.search(np.empty((0, 2))), "at least one row"),
        (lambda gallery: gallery.search([[1, 2]], top=0), "top"),
    ],
)
@pytest.mark.parametrize("metric", ["l2", "whitened_cosine"])
def test_invalid_input_is_rejected_without_changing_the_gallery(call, message, metric):
    gallery = make_gallery(np.eye(2), metric)
    with pytest.raises(InputError, match=message):
        call(gallery)
    assert_array_equal(gallery.templates, np.eye(2))


@pytest.mark.parametrize("labels", [["a", 1], ["a", None], [1, None], [1.0, np.nan], [[1], [2]], ["x" * 501]])
def test_invalid_labels_are_rejected(labels):
    with pytest.raises(InputError, match=r"[Ll]abel"):
        validate_labels(labels)


@pytest.mark.parametrize(
    ("metric", "expected"), [("cosine", "l2"), ("whitened_cosine", "l2"), ("l1", "l1"), ("l2", "l2")]
)
def test_only_cosine_metrics_in_one_dimension_resolve_to_l2(metric, expected):
    assert resolve_metric(metric, is_one_dimensional=True) == expected
    assert resolve_metric(metric, is_one_dimensional=False) == metric


def test_group_ranks_count_earlier_rows_of_the_same_group():
    assert compute_group_ranks(np.array([2, 0, 2, 2, 0, 1])).tolist() == [0, 0, 1, 2, 1, 0]
