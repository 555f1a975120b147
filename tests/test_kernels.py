import numpy as np
import pytest
from builds import build  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.preprocessing import KernelCenterer, normalize

from gaborpls import InputError, centre, gram, reference
from gaborpls._utils.linalg import multiply_matrices
from gaborpls.subspace.kernels import KERNELS, Kernel


def make_gaussian_array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_int8_array(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def compute_exact_dot_products(X, Z):
    return (X.astype(np.float64) @ Z.T.astype(np.float64)).astype(np.float32)


def assert_close(actual, expected, tolerance):
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-5)])
@pytest.mark.usefixtures("build")
def test_gram_matches_reference(kernel, dtype, tolerance):
    shapes = [(1, 1, 1), (1, 70, 9), (70, 1, 9), (33, 5, 1), (420, 401, 13), (19, 35, 8200)]
    for x_row_count, z_row_count, feature_count in shapes:
        X = make_gaussian_array(x_row_count, feature_count).astype(dtype)
        Z = make_gaussian_array(z_row_count, feature_count, seed=1).astype(dtype)
        parameters = {"kernel": kernel, "power": 0.8, "degree": 3, "sigma": feature_count**0.5}
        symmetric = gram(X, **parameters)
        rectangular = gram(X, Z, **parameters)
        assert symmetric.dtype == rectangular.dtype == dtype
        assert_array_equal(symmetric, symmetric.T)
        assert_close(symmetric, reference.gram(X, **parameters), tolerance)
        assert_close(rectangular, reference.gram(X, Z, **parameters), tolerance)


@pytest.mark.usefixtures("build")
def test_fppm_and_rbf_are_accurate_over_the_float64_range():
    values = np.concatenate([10 ** np.linspace(-150, 150, 999), [0, -1, -1e-9, -1e40]])[:, None]
    for power in 0.001, 0.5, 0.9, 1:
        assert_allclose(gram(values, [[1]], power=power), np.sign(values) * abs(values) ** power, rtol=1e-12)
    distances = np.linspace(0, 45, 999)[:, None]
    assert_allclose(gram(distances, [[0]], "rbf"), np.exp(-(distances**2) / 2), rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("feature_count", [1, 3, 4, 63, 513, 1026])
@pytest.mark.usefixtures("build")
def test_int8_sums_are_exact(feature_count):
    for x_row_count, z_row_count in (1, 1), (7, 65), (131, 3), (530, 64):
        X = make_int8_array(x_row_count, feature_count)
        Z = make_int8_array(z_row_count, feature_count, seed=1)
        assert_array_equal(gram(X, kernel="linear"), compute_exact_dot_products(X, X), strict=True)
        assert_array_equal(gram(X, Z, "linear"), compute_exact_dot_products(X, Z), strict=True)


@pytest.mark.parametrize("value", [-66, -65, -64, 63, 64, 65])
@pytest.mark.usefixtures("build")
def test_int8_sums_are_exact_at_the_7_bit_boundary(value):
    X = make_int8_array(13, 1030) // 2
    Z = np.full((3, 1030), 127, np.int8)
    for row, start in (0, 0), (5, 510), (7, 1026), (12, 1028):  # adjacent products share a 16-bit sum
        X[row, start : start + 2] = value
    assert_array_equal(gram(X, Z, "linear"), compute_exact_dot_products(X, Z))


@pytest.mark.parametrize("feature_count", [65_536, 65_537, 200_003])
@pytest.mark.usefixtures("build")
def test_wide_int8_sums_do_not_overflow(feature_count):
    X = make_int8_array(7, feature_count)
    X[0] = -128
    X[1] = 127
    X[2, ::2] = -127
    X[2, 1::2] = 127
    assert_array_equal(gram(X, kernel="linear"), compute_exact_dot_products(X, X))
    assert_array_equal(gram(X[:3], X, "linear"), compute_exact_dot_products(X[:3], X))
    assert_allclose(np.diag(Kernel("linear", unit_rows=True)(X, None)), 1, rtol=1e-6)


@given(st.integers(1, 70).flatmap(lambda feature_count: arrays(np.int8, (9, feature_count))))
def test_int8_sums_are_exact_for_arbitrary_values(X):
    assert_array_equal(gram(X[:2], X[2:], "linear"), compute_exact_dot_products(X[:2], X[2:]))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_kernel_matches_reference_with_and_without_l2_normalization(kernel, dtype):
    X = make_int8_array(40, 50).astype(dtype)
    X[3] = 0
    assert_close(gram(X, kernel=kernel, sigma=500), reference.gram(X, kernel=kernel, sigma=500), 1e-5)
    expected = reference.gram(normalize(X.astype(float)), kernel=kernel)
    assert_close(Kernel(kernel, unit_rows=True)(X, None), expected, 1e-5)


def test_gram_promotes_mixed_and_unsupported_dtypes():
    X = make_int8_array(4, 6)
    assert gram(X, X.astype(np.float32)).dtype == np.float32
    assert gram(X.astype(np.float32), X.astype(np.float64)).dtype == np.float64
    assert_array_equal(gram(np.full((1, 2), 255, np.uint8), kernel="linear"), [[130_050.0]], strict=True)


@pytest.mark.usefixtures("build")
def test_rbf_is_accurate_for_close_rows_with_a_large_offset():
    assert gram(np.float32([[10_000], [10_001]]), kernel="rbf")[0, 1] == pytest.approx(0.6065, abs=1e-4)
    for offsets in [1e4], [1e4, -1e4]:  # no translation centers both of two clusters
        X = (make_gaussian_array(40, 5) + np.resize(offsets, (40, 1))).astype(np.float32)
        assert_allclose(gram(X, kernel="rbf"), np.exp(-cdist(X, X, "sqeuclidean") / 2), atol=1e-5)


def test_float32_poly_is_accurate_or_raises_on_overflow():
    X = make_gaussian_array(4, 20_480).astype(np.float32)
    assert_close(gram(X, kernel="poly", degree=5), reference.gram(X, kernel="poly", degree=5), 1e-4)
    with pytest.raises(InputError, match="overflow float32"):
        gram(X, kernel="poly", degree=10)


def test_gram_is_independent_of_memory_layout(tmp_path):
    X = make_gaussian_array(30, 20)
    np.save(tmp_path / "rows.npy", X)
    memory_mapped = np.load(tmp_path / "rows.npy", "r")
    unaligned = np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape)
    for array_like in (
        memory_mapped,
        unaligned,
        X[::-1].copy()[::-1],
        np.asfortranarray(X),
        X.astype(">f8"),
        X.tolist(),
    ):
        assert_array_equal(gram(array_like), gram(X))
        assert_array_equal(array_like, memory_mapped)


@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nonfinite_input_error_names_the_row(nonfinite_value, dtype):
    X = make_gaussian_array(5, 40).astype(dtype)
    X[3, 37] = nonfinite_value
    with pytest.raises(InputError, match="Row 3 of X"):
        gram(X)
    with pytest.raises(InputError, match="Row 3 of Z"):
        gram(X[:2], X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": make_gaussian_array(0, 3)}, "at least one row"),
        ({"X": make_gaussian_array(3)}, "at least one row"),
        ({"X": [["a"]]}, "real numbers"),
        ({"X": [[1e200]]}, "too large"),
        ({"X": np.ones((3_000_000, 1), np.int8)}, "GB of memory"),
        ({"Z": make_gaussian_array(2, 4)}, "columns"),
        ({"kernel": "cubic"}, "kernel must be"),
        ({"power": 0}, "power"),
        ({"degree": 1.5}, "degree"),
        ({"sigma": 0}, "sigma"),
    ],
)
def test_gram_rejects_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        gram(**{"X": make_gaussian_array(2, 3)} | arguments)


def test_centre_matches_sklearn():
    K = gram(make_gaussian_array(20, 4))
    probe_kernel = gram(make_gaussian_array(7, 4, seed=1), make_gaussian_array(20, 4))
    for function in centre, reference.centre:
        assert_allclose(function(K), KernelCenterer().fit_transform(K), atol=1e-12)
        assert_allclose(
            function(probe_kernel, K), KernelCenterer().fit(K).transform(probe_kernel), atol=1e-12
        )


@pytest.mark.parametrize("shape", [(1, 400, 300), (400, 300, 1), (400, 1, 300), (17, 8300, 18), (50, 60, 70)])
def test_multiply_matrices_accepts_any_memory_layout(shape):
    A = make_gaussian_array(*shape[:2])
    B = make_gaussian_array(*shape[1:], seed=1)
    layouts = np.ascontiguousarray, np.asfortranarray, lambda M: M.repeat(2, axis=1)[:, ::2]
    for left in (layout(A) for layout in layouts):
        assert_close(multiply_matrices(left, left.T), A @ A.T, 1e-12)
        for layout in layouts:
            assert_close(multiply_matrices(left, layout(B)), A @ B, 1e-12)


@pytest.mark.parametrize("n_jobs", [1, 2, 3, 7])
def test_gram_computes_every_tile_for_any_thread_count(n_jobs):
    for X in make_int8_array(203, 40), make_int8_array(203, 40).astype(np.float32):
        assert_array_equal(gram(X, kernel="linear", n_jobs=n_jobs), compute_exact_dot_products(X, X))
        assert_array_equal(gram(X[:20], X, "linear", n_jobs=n_jobs), compute_exact_dot_products(X[:20], X))
