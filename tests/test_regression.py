import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer, load_diabetes, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gaborpls import InputError, KernelPLS, KernelPLSCV, gram, reference
from gaborpls._utils import memory
from gaborpls.subspace import projection
from gaborpls.subspace.kernels import KERNELS

VARIANTS = "direct", "rkhs"


def make_gaussian_array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_regression_data(sample_count=60, feature_count=8, response_count=3):
    """Return synthetic X and Y whose columns have different means and variances."""
    X = make_gaussian_array(sample_count, feature_count) * np.linspace(1, 4, feature_count) + np.arange(
        feature_count
    )
    Y = X @ make_gaussian_array(feature_count, response_count, seed=1) + 3 * make_gaussian_array(
        sample_count, response_count, seed=2
    )
    return X, Y * np.arange(1, response_count + 1) + 5


def make_sklearn_pls(component_count, scale):
    return PLSRegression(component_count, scale=scale, tol=1e-26, max_iter=20_000)


@parametrize_with_checks([KernelPLS(), KernelPLSCV(), KernelPLS(kernel="precomputed")])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(60, 8, 3), (20, 45, 4), (15, 15, 1)], ids=["tall", "wide", "square"])
@pytest.mark.parametrize("scale", [False, True])
def test_linear_rkhs_matches_sklearn_pls(shape, scale):
    X, Y = make_regression_data(*shape)
    X_test = make_gaussian_array(7, X.shape[1], seed=3)
    model = KernelPLS(5, "linear", "rkhs", scale=scale).fit(X, Y)
    sklearn_model = make_sklearn_pls(5, scale).fit(X, Y)
    assert_allclose(model.predict(X_test), sklearn_model.predict(X_test), rtol=0, atol=1e-6)
    assert_allclose(model.coef_, sklearn_model.coef_, rtol=0, atol=1e-6)
    assert_allclose(
        X_test @ model.coef_.T + model.intercept_, sklearn_model.predict(X_test), rtol=0, atol=1e-6
    )

    # Unlike PLSRegression, KernelPLS has unit-norm scores and loadings in the original units.
    signed_norms = np.sum(model.x_scores_ * sklearn_model.x_scores_, axis=0)
    x_scale, y_scale = (M.std(axis=0, ddof=1)[:, None] if scale else 1 for M in (X, Y))
    assert_allclose(model.x_scores_.T @ model.x_scores_, np.eye(5), atol=1e-9)
    assert_allclose(model.x_scores_ * signed_norms, sklearn_model.x_scores_, atol=1e-6)
    assert_allclose(model.transform(X_test) * signed_norms, sklearn_model.transform(X_test), atol=1e-6)
    assert_allclose(model.x_loadings_ / signed_norms / x_scale, sklearn_model.x_loadings_, atol=1e-6)
    assert_allclose(model.y_loadings_ / signed_norms / y_scale, sklearn_model.y_loadings_, atol=1e-6)
    y_score_scales = np.sign(signed_norms) * np.linalg.norm(sklearn_model.y_loadings_, axis=0)
    assert_allclose(model.y_scores_, sklearn_model.y_scores_ * y_score_scales, atol=1e-6)

    x_explained = signed_norms**2 * np.sum(sklearn_model.x_loadings_**2, axis=0)
    y_explained = signed_norms**2 * np.sum(sklearn_model.y_loadings_**2, axis=0)
    x_total = np.sum(((X - X.mean(axis=0)).T / x_scale) ** 2)
    y_total = np.sum(((Y - Y.mean(axis=0)).T / y_scale) ** 2)
    assert_allclose(model.x_variance_ratio_, x_explained / x_total, atol=1e-8)
    assert_allclose(model.y_variance_ratio_, y_explained / y_total, atol=1e-8)
    expected_vip = np.sqrt(X.shape[1] * sklearn_model.x_weights_**2 @ y_explained / y_explained.sum())
    assert_allclose(model.vip_, expected_vip, atol=1e-6)


@pytest.mark.parametrize("component_count", [5, 15, 30])
def test_ill_scaled_features_match_sklearn_pls(component_count):
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelPLS(component_count, "linear", "rkhs").fit(X, y)
    assert model.n_components_ == component_count
    assert_allclose(
        model.predict(X), make_sklearn_pls(component_count, False).fit(X, y).predict(X), rtol=0, atol=1e-6
    )


def test_rkhs_matches_sklearn_pls_in_the_feature_space():
    X = make_gaussian_array(40, 4)
    Y = make_gaussian_array(40, 2, seed=1)
    quadratic_features = (X[:, :, None] * X[:, None]).reshape(40, -1)
    expected = (
        make_sklearn_pls(4, False).fit(quadratic_features[:30], Y[:30]).predict(quadratic_features[30:])
    )
    assert_allclose(KernelPLS(4, "poly", "rkhs").fit(X[:30], Y[:30]).predict(X[30:]), expected, atol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS)
def test_full_rank_components_reconstruct_the_kernel(variant):
    X = make_gaussian_array(12, 5)
    Y = make_gaussian_array(12, 11, seed=1)
    model = KernelPLS(11, "rbf", variant, sigma=2).fit(X, Y)
    assert model.x_variance_ratio_.sum() == pytest.approx(1)
    assert model.y_variance_ratio_.sum() == pytest.approx(1)
    K = reference.centre(reference.gram(X, kernel="rbf", sigma=2))
    assert_allclose(model.x_scores_ @ model.x_loadings_.T, K, atol=1e-9)
    assert not any(hasattr(model, name) for name in ("coef_", "intercept_", "vip_"))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_collinear_columns_stop_at_one_component(variant, dtype):
    X = np.array([[1, 2], [2, 4], [3, 6], [4, 8]], dtype)
    model = KernelPLS(2, "linear", variant).fit(X, [1, 2, 3, 4])
    assert model.n_components_ == 1
    assert_allclose(model.predict([[5, 10]]), [5], rtol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("component_count", [3, "auto"])
@pytest.mark.parametrize("feature_count", [4, 30])
def test_constant_data_predicts_the_mean(kernel, component_count, feature_count):
    X = make_gaussian_array(21, feature_count)
    y = make_gaussian_array(21, seed=1)
    constant_y_model = KernelPLS(component_count, kernel, scale=True).fit(X, np.full(21, 0.1))
    constant_x_model = KernelPLS(component_count, kernel, scale=True).fit(np.full_like(X, 0.1), y)
    assert constant_y_model.n_components_ == constant_x_model.n_components_ == 0
    assert_allclose(constant_y_model.predict(X), 0.1)
    assert_allclose(constant_x_model.predict(X), y.mean())


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("feature_count", [6, 40])
def test_predictions_are_invariant_to_input_scale(kernel, variant, feature_count):
    X = make_gaussian_array(30, feature_count)
    Y = make_gaussian_array(30, 2, seed=1)
    expected = KernelPLS(4, kernel, variant).fit(X, Y).predict(X)
    for dtype, factor in (np.float64, 1e60), (np.float64, 1e-60), (np.float32, 1e12), (np.float32, 1e-12):
        samples = (factor * X).astype(dtype)
        predicted = KernelPLS(4, kernel, variant).fit(samples, Y / factor).predict(samples)
        assert_allclose(predicted * factor, expected, atol=1e-3 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize("feature_count", [6, 40])
@pytest.mark.parametrize("scale", [False, True])
def test_linear_kernel_is_invariant_to_translation(feature_count, scale):
    X = np.round(8 * make_gaussian_array(30, feature_count)).astype(np.float32)
    Y = make_gaussian_array(30, 2, seed=1)
    unshifted, shifted = (KernelPLS(4, "linear", "rkhs", scale=scale).fit(X + shift, Y) for shift in (0, 1e5))
    assert_allclose(shifted.predict(X + 1e5), unshifted.predict(X), atol=2e-3)
    assert_allclose(shifted.x_loadings_, unshifted.x_loadings_, atol=0.05)


@pytest.mark.parametrize("degree", [3, 12])
def test_poly_fits_high_dimensional_float32_data(degree):
    X = make_gaussian_array(12, 20_480).astype(np.float32)
    y = make_gaussian_array(12, seed=1)
    assert_allclose(KernelPLS(11, "poly", degree=degree).fit(X, y).predict(X), y, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"orthonormalize": True}, {"variant": "rkhs", "ridge": 0.1}])
def test_staged_predict_matches_separate_fits(options):
    X, Y = make_regression_data()
    stages = list(KernelPLS(6, scale=True, **options).fit(X, Y).staged_predict(X[:5]))
    separate = [
        KernelPLS(component_count, scale=True, **options).fit(X, Y).predict(X[:5])
        for component_count in range(1, 7)
    ]
    assert_allclose(stages, separate, atol=1e-7)


@pytest.mark.parametrize("variant", VARIANTS)
def test_precomputed_kernel_matches_builtin_kernel(variant):
    X, Y = make_regression_data()
    expected = cross_val_predict(KernelPLS(4, variant=variant), X, Y)
    assert_allclose(cross_val_predict(KernelPLS(4, "precomputed", variant), gram(X), Y), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "feature_count"),
    [
        ({}, 8),
        ({"kernel": "rbf", "sigma": 9, "variant": "rkhs"}, 8),
        ({"kernel": "linear", "variant": "rkhs"}, 8),
        ({"kernel": "linear", "orthonormalize": True}, 70),
        ({"kernel": "linear", "ridge": 0.2}, 50),
    ],
)
def test_cross_validation_matches_grid_search(options, feature_count):
    X, Y = make_regression_data(feature_count=feature_count)
    folds = KFold(3, shuffle=True, random_state=0)
    parameter_grid = {"n_components": range(1, 8)}
    grid = GridSearchCV(KernelPLS(**options), parameter_grid, cv=folds, scoring="neg_mean_squared_error").fit(
        X, Y
    )
    model = KernelPLSCV(7, cv=folds, **options).fit(X, Y)
    expected_scores = [grid.cv_results_[f"split{i}_test_score"] for i in range(3)]
    assert_allclose(-model.mse_path_.T, expected_scores, rtol=1e-6)
    assert model.n_components_ == grid.best_params_["n_components"]
    assert_allclose(model.predict(X), grid.predict(X))


def test_cv_accepts_groups_and_boolean_masks():
    X, Y = make_regression_data()
    groups = np.arange(60) % 3
    grouped = KernelPLSCV(4, cv=GroupKFold(3)).fit(X, Y, groups)
    masked = KernelPLSCV(4, cv=[(groups != group, groups == group) for group in range(3)]).fit(X, Y)
    assert_allclose(np.sort(masked.mse_path_), np.sort(grouped.mse_path_))


def test_auto_component_count_reaches_baseline_scores():
    X, y = load_diabetes(return_X_y=True)
    minimum_score = LinearRegression().fit(X[:300], y[:300]).score(X[300:], y[300:]) - 0.04
    for kernel in "linear", "fppm", "rbf":
        assert KernelPLS(kernel=kernel).fit(X[:300], y[:300]).score(X[300:], y[300:]) > minimum_score
    X, y = make_friedman1(400, 5, noise=0.5, random_state=0)
    assert KernelPLS(kernel="rbf").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


def test_pipeline_supports_grid_search_and_pickling():
    X, Y = make_regression_data()
    pipeline = make_pipeline(StandardScaler(), KernelPLS(6))
    grid = GridSearchCV(pipeline, {"kernelpls__kernel": ["poly", "linear"]}, cv=3).fit(X, Y)
    assert grid.best_params_ == {"kernelpls__kernel": "linear"}
    assert_array_equal(pickle.loads(pickle.dumps(grid)).predict(X), grid.predict(X))


@pytest.mark.parametrize("kernel", ["fppm", "linear"])
def test_fit_is_independent_of_memory_layout_and_copies_the_samples(tmp_path, kernel):
    X, Y = make_regression_data()
    np.save(tmp_path / "rows.npy", X)
    memory_mapped = np.load(tmp_path / "rows.npy", "r")
    expected = KernelPLS(3, kernel).fit(X, Y).predict(X)
    for samples in memory_mapped, np.asfortranarray(X), X[::-1].copy()[::-1], X:
        model = KernelPLS(3, kernel).fit(samples, np.asfortranarray(Y))
        assert_allclose(model.predict(samples), expected, rtol=1e-12)
        assert_array_equal(samples, memory_mapped)
    X[:] = 0
    assert_allclose(model.predict(memory_mapped), expected, rtol=1e-12)


def test_predict_processes_samples_in_blocks(monkeypatch):
    X, Y = make_regression_data()
    model = KernelPLS(3).fit(X, Y)
    expected = model.predict(X)
    block_sizes = []
    original_generate_row_slices = projection.generate_row_slices
    original_compute_kernel_rows = projection.Projection.compute_kernel_rows

    def record_block_size(self, samples, n_jobs=None):
        block_sizes.append(len(samples))
        return original_compute_kernel_rows(self, samples, n_jobs)

    monkeypatch.setattr(
        projection,
        "generate_row_slices",
        lambda row_count, row_size: original_generate_row_slices(row_count, row_size, 10 * len(X)),
    )
    monkeypatch.setattr(projection.Projection, "compute_kernel_rows", record_block_size)
    assert_allclose(model.predict(X), expected)
    assert sum(block_sizes) == len(X)
    assert max(block_sizes) <= 10


@pytest.mark.parametrize("model", [KernelPLS(kernel="linear"), KernelPLS(4, "linear", "rkhs", True)])
def test_linear_kernel_memory_is_linear_in_sample_count(model):
    X, Y = make_regression_data(80_000)
    tracemalloc.start()
    try:
        score = model.fit(X, Y).score(X, Y)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * X.nbytes
    assert score > 0.7


def test_fit_above_the_memory_limit_reports_the_required_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 16e9)
    with pytest.raises(InputError, match=r"80,000 rows needs [\d.]+ GB"):
        KernelPLS().fit(*make_regression_data(80_000))


@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf])
def test_nonfinite_input_error_names_the_row(nonfinite_value):
    X, Y = make_regression_data()
    nonfinite_X, nonfinite_Y = make_regression_data()
    nonfinite_X[7, 1] = nonfinite_Y[9, 2] = nonfinite_value
    with pytest.raises(InputError, match="Row 7 of X"):
        KernelPLS().fit(nonfinite_X, Y)
    with pytest.raises(InputError, match="Row 7 of X"):
        KernelPLS(2).fit(X, Y).predict(nonfinite_X)
    for targets in nonfinite_Y, nonfinite_Y.astype(object):
        with pytest.raises(InputError, match="Row 9 of y"):
            KernelPLS().fit(X, targets)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (KernelPLS(0), make_gaussian_array(6, 2), "n_components"),
        (KernelPLS(2.5), make_gaussian_array(6, 2), "n_components"),
        (KernelPLS(variant="dual"), make_gaussian_array(6, 2), "variant"),
        (KernelPLS(ridge=-1), make_gaussian_array(6, 2), "ridge"),
        (KernelPLSCV(0), make_gaussian_array(6, 2), "max_components"),
        (KernelPLS(kernel="precomputed"), make_gaussian_array(6, 2), "square"),
        (KernelPLS(kernel="precomputed"), make_gaussian_array(6, 6), "symmetric"),
        (KernelPLS(kernel="precomputed", scale=True), np.eye(6), "cannot be scaled"),
        (KernelPLS(kernel="linear"), np.float32(1e25 * make_gaussian_array(6, 9)), "overflow"),
        (KernelPLS(), make_gaussian_array(0, 2), "0 sample"),
    ],
)
def test_fit_rejects_invalid_input(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.arange(len(X)))
