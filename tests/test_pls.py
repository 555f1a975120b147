"""The PLS solver against independent implementations, on its dense and eigenbasis code paths."""

import numpy as np
import pytest
from builds import build  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from ikpls.numpy import PLS
from numpy.testing import assert_allclose, assert_array_equal

from gaborpls import KernelPLS, KernelPLSClassifier, reference
from gaborpls._utils.threads import serial_blas
from gaborpls.subspace import pls


def make_gaussian_array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_regression_data(sample_count, response_count, feature_count=50):
    """Return synthetic training samples, their responses, and test samples."""
    X = make_gaussian_array(sample_count + 10, feature_count)
    return (
        X[:sample_count],
        np.tanh(X[:sample_count] @ make_gaussian_array(feature_count, response_count, seed=1)),
        X[sample_count:],
    )


def make_classification_data(class_count, samples_per_class, feature_count=60):
    """Return synthetic training samples, their class indicators, and test samples."""
    labels = np.arange(class_count * samples_per_class + 10) % class_count
    X = make_gaussian_array(class_count, feature_count)[labels] + make_gaussian_array(
        len(labels), feature_count, seed=1
    )
    return X[:-10], reference.indicators(labels[:-10]), X[-10:]


def compute_centered_kernels(X, X_test, **kernel):
    K = reference.gram(X, **kernel)
    return reference.centre(K), reference.centre(reference.gram(X_test, X, **kernel), K)


def assert_matches_ikpls(X, Y, X_test, component_count, **kernel):
    K, K_test = compute_centered_kernels(X, X_test, **kernel)
    reference_model = PLS(algorithm=1, center_X=False, scale_X=False, scale_Y=False)
    reference_model.fit(K, Y, component_count)
    model = KernelPLS(component_count, n_jobs=2, **kernel).fit(X, Y)
    assert model.n_components_ == component_count
    assert_allclose(
        model.predict(X_test), reference_model.predict(K_test, component_count), rtol=0, atol=1e-6
    )
    return model


def assert_matches_reference(X, Y, X_test, component_count, orthonormalize):
    K, K_test = compute_centered_kernels(X, X_test)
    expected = K_test @ reference.kernel_pls(K, Y, component_count, orthonormalize) + Y.mean(axis=0)
    model = KernelPLS(component_count, orthonormalize=orthonormalize).fit(X, Y)
    assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-6)


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with serial_blas:  # threading slows the references' many small matrix products
        yield


@pytest.fixture(params=["dense", "eigenbasis"])
def code_path(request, monkeypatch):
    """The eigenbasis is used for component counts above a fifth of the sample count, as in these tests."""
    if request.param == "eigenbasis":
        monkeypatch.setattr(pls, "MAX_CACHED_ORDER", 0)


@pytest.mark.parametrize(
    ("sample_count", "response_count", "component_count"),
    [(61, 1, 14), (83, 7, 30), (90, 40, 50), (30, 75, 20)],
)
@pytest.mark.usefixtures("code_path", "build")
def test_direct_pls_matches_ikpls(sample_count, response_count, component_count):
    assert_matches_ikpls(*make_regression_data(sample_count, response_count), component_count)


@pytest.mark.parametrize("response_count", [160, 161, 210])
@pytest.mark.usefixtures("code_path")
def test_response_counts_near_the_lanczos_step_limit_match_ikpls(response_count):
    assert_matches_ikpls(*make_regression_data(240, response_count), 60)


@pytest.mark.parametrize("kernel", [{"kernel": "rbf", "sigma": 7}, {"kernel": "poly"}, {"kernel": "linear"}])
@pytest.mark.usefixtures("code_path")
def test_other_kernels_match_ikpls(kernel):
    assert_matches_ikpls(*make_regression_data(70, 5), 20, **kernel)


def test_kernel_above_max_cached_order_matches_ikpls():
    X, Y, X_test = make_classification_data(34, pls.MAX_CACHED_ORDER // 34 + 1, feature_count=400)
    dense = assert_matches_ikpls(X, Y, X_test, 20)
    # Late components amplify rounding error without bound, also in ikpls, so compare an early stage.
    stages = list(KernelPLS(len(X) // 5 + 1, n_jobs=1).fit(X, Y).staged_predict(X_test))
    assert_allclose(stages[19], dense.predict(X_test), rtol=0, atol=1e-7)


@pytest.mark.usefixtures("build")
def test_multithreaded_products_match_ikpls():
    assert_matches_ikpls(*make_regression_data(501, 210), 6)


@pytest.mark.usefixtures("code_path")
def test_clustered_eigenvalues_match_ikpls():
    """Clustered eigenvalues slow the convergence of Lanczos, which forces restarts."""
    basis = np.linalg.qr(np.c_[np.ones(400), make_gaussian_array(400, 399)]).Q[:, 1:]
    X = basis * np.sqrt(2 - np.linspace(0, 1, 399) ** 1.5)
    assert_matches_ikpls(X, np.eye(400), X[:10], 5, kernel="linear")


@pytest.mark.parametrize("orthonormalize", [False, True])
@pytest.mark.parametrize(
    ("make_data", "sizes", "component_count"),
    [
        (make_classification_data, (20, 3), 35),
        (make_classification_data, (20, 3), 45),  # beyond n_samples - n_classes, step 5 reduces the rank of Y
        (make_classification_data, (2, 9), 6),
        (make_classification_data, (45, 1), 30),
        (make_classification_data, (170, 2), 70),
        (make_regression_data, (40, 3), 15),
        (make_regression_data, (25, 60), 15),
    ],
)
@pytest.mark.usefixtures("code_path")
def test_pls_matches_reference_with_and_without_orthonormalization(
    make_data, sizes, component_count, orthonormalize
):
    assert_matches_reference(*make_data(*sizes), component_count, orthonormalize)


@given(
    sample_count=st.integers(8, 40),
    response_count=st.integers(1, 45),
    fraction=st.floats(0, 0.5),
    orthonormalize=st.booleans(),
)
def test_pls_matches_reference_for_arbitrary_shapes(sample_count, response_count, fraction, orthonormalize):
    assert_matches_reference(
        *make_regression_data(sample_count, response_count), 1 + int(fraction * sample_count), orthonormalize
    )


@pytest.mark.usefixtures("code_path")
def test_pls_equals_pcr_with_one_sample_per_class():
    X, Y, X_test = make_classification_data(40, 1)
    K, K_test = compute_centered_kernels(X, X_test)
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    expected = K_test @ (eigenvectors[:, -15:] / eigenvalues[-15:]) @ eigenvectors[:, -15:].T + 1 / 40
    assert_allclose(KernelPLS(15).fit(X, Y).predict(X_test), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("class_count", [4, 30, 162])
@pytest.mark.parametrize("variant", ["direct", "rkhs"])
@pytest.mark.parametrize("orthonormalize", [False, True])
@pytest.mark.usefixtures("code_path")
def test_repeated_eigenvalues_give_a_deterministic_exact_fit(class_count, variant, orthonormalize):
    X = np.eye(class_count)
    first, second = (
        KernelPLSClassifier(class_count - 1, variant=variant, orthonormalize=orthonormalize).fit(
            X, np.arange(class_count)
        )
        for _ in range(2)
    )
    assert_array_equal(first.transform(X), second.transform(X))
    assert_allclose(first.transform(X), X - 1 / class_count, atol=1e-9)
    assert_array_equal(first.predict(X), np.arange(class_count))


@pytest.mark.parametrize("variant", ["direct", "rkhs"])
@pytest.mark.parametrize("orthonormalize", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.usefixtures("code_path")
def test_component_count_is_limited_by_the_rank_of_duplicate_samples(variant, orthonormalize, dtype):
    for seed in range(10):
        X = np.tile(make_gaussian_array(12, 80, seed=seed), (3, 1)).astype(dtype)
        Y = make_gaussian_array(36, 4, seed=1)
        model = KernelPLS(35, "rbf", variant, orthonormalize).fit(X, Y)
        assert model.n_components_ == 11
        assert_allclose(model.predict(X[:12]), Y.reshape(3, 12, 4).mean(axis=0), atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "fppm", "linear"])
@pytest.mark.parametrize("sample_count", [40, 410])
def test_regularized_full_rank_pls_equals_ridge_regression_on_the_positive_spectrum(kernel, sample_count):
    X, Y, X_test = make_classification_data(10, sample_count // 10)
    K, K_test = compute_centered_kernels(X, X_test, kernel=kernel, sigma=9)
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    is_positive = eigenvalues > 1e-9
    shifted = eigenvalues[is_positive] + 0.3 * eigenvalues.mean()
    inverse = eigenvectors[:, is_positive] / shifted @ eigenvectors[:, is_positive].T
    for component_count in "auto", sample_count:
        model = KernelPLSClassifier(component_count, kernel, "rkhs", sigma=9, ridge=0.3).fit(
            X, Y.argmax(axis=1)
        )
        assert_allclose(model.transform(X_test), K_test @ inverse @ Y, rtol=0, atol=1e-6)
