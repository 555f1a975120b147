import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from gaborpls import (
    GaborBank,
    GDAClassifier,
    InputError,
    KernelPCAClassifier,
    KernelPCRClassifier,
    KernelPLSClassifier,
    LDAClassifier,
    PCAClassifier,
    PCRClassifier,
    PLSClassifier,
    centre,
    gram,
    reference,
)

LINEAR_CLASSIFIERS = [PCAClassifier, LDAClassifier, PCRClassifier, PLSClassifier]
KERNEL_CLASSIFIERS = [KernelPCAClassifier, GDAClassifier, KernelPCRClassifier, KernelPLSClassifier]
CLASSIFIERS = LINEAR_CLASSIFIERS + KERNEL_CLASSIFIERS
parametrize_feature_count = pytest.mark.parametrize("feature_count", [12, 90], ids=["tall", "wide"])


def make_classification_data(class_count=6, samples_per_class=8, feature_count=12, noise_scale=1.0):
    """Return synthetic training samples, their labels, and test samples with the same labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(class_count * samples_per_class) % class_count
    class_means = rng.standard_normal((class_count, feature_count))
    noise = noise_scale * rng.standard_normal((2, len(labels), feature_count))
    X, X_test = class_means[labels] + noise
    return X, labels, X_test


def assert_close_up_to_signs(actual, expected):
    signs = np.sign(np.sum(actual * expected, axis=0))
    assert_allclose(actual * signs, expected, atol=1e-6)


@parametrize_with_checks([classifier_type() for classifier_type in CLASSIFIERS])
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@parametrize_feature_count
def test_pca_and_pcr_match_sklearn(feature_count):
    X, y, X_test = make_classification_data(feature_count=feature_count)
    pca = PCA(7, svd_solver="full").fit(X)
    Y = reference.indicators(y)
    assert_close_up_to_signs(PCAClassifier(7).fit(X, y).transform(X_test), pca.transform(X_test))
    expected = LinearRegression().fit(pca.transform(X), Y).predict(pca.transform(X_test)) - Y.mean(axis=0)
    assert_allclose(PCRClassifier(7).fit(X, y).transform(X_test), expected, atol=1e-6)


def test_kernel_pca_and_pcr_match_sklearn():
    X, y, X_test = make_classification_data()
    pca = KernelPCA(7, kernel="rbf", gamma=1 / 32, eigen_solver="dense").fit(X)
    Y = reference.indicators(y)
    assert_close_up_to_signs(
        KernelPCAClassifier(7, "rbf", sigma=4).fit(X, y).transform(X_test), pca.transform(X_test)
    )
    expected = LinearRegression().fit(pca.transform(X), Y).predict(pca.transform(X_test)) - Y.mean(axis=0)
    assert_allclose(KernelPCRClassifier(7, "rbf", sigma=4).fit(X, y).transform(X_test), expected, atol=1e-6)


@parametrize_feature_count
def test_pls_matches_sklearn(feature_count):
    X, y, X_test = make_classification_data(feature_count=feature_count)
    Y = reference.indicators(y)
    expected = PLSRegression(4, scale=False, tol=1e-26, max_iter=20_000).fit(X, Y).predict(X_test)
    assert_allclose(PLSClassifier(4).fit(X, y).transform(X_test) + Y.mean(axis=0), expected, atol=1e-6)


@pytest.mark.parametrize("load_dataset", [load_wine, load_iris])
def test_lda_matches_sklearn(load_dataset):
    X, y = load_dataset(return_X_y=True)
    model = LDAClassifier(metric="l2").fit(X, y)
    expected = LinearDiscriminantAnalysis().fit(X, y).transform(X)
    assert_close_up_to_signs(scale(model.transform(X)), scale(expected))
    assert_array_equal(model.predict(X), LinearDiscriminantAnalysis(priors=[1 / 3] * 3).fit(X, y).predict(X))


def test_gda_matches_lda_in_the_feature_space():
    X, y, _ = make_classification_data(feature_count=8)
    quadratic_features = (X[:, :, None] * X[:, None]).reshape(len(X), -1)
    expected = LDAClassifier().fit(quadratic_features, y).transform(quadratic_features)
    assert_close_up_to_signs(GDAClassifier(kernel="poly").fit(X, y).transform(X), expected)


def test_gabor_kpls_pipeline_matches_reference():
    X, y, X_test = make_classification_data(class_count=5, samples_per_class=3, feature_count=64 * 64)
    X = X.reshape(-1, 64, 64)
    X_test = X_test.reshape(-1, 64, 64)
    labels, distances = reference.identify(X, y, X_test, 8)
    model = make_pipeline(GaborBank(), KernelPLSClassifier(8, orthonormalize=True))
    model.fit(reference.standardise(X), y)
    assert_allclose(-model.decision_function(reference.standardise(X_test)), distances, atol=5e-3)
    assert_array_equal(model.predict(reference.standardise(X_test)), labels)


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
@pytest.mark.parametrize("load_dataset", [load_wine, load_digits])
def test_default_parameters_reach_baseline_accuracy(classifier_type, load_dataset):
    X, y = load_dataset(return_X_y=True)
    X = scale(X) if load_dataset is load_wine else X
    X, X_test, y, y_test = train_test_split(X[:700], y[:700], test_size=0.4, random_state=0)
    assert classifier_type().fit(X, y).score(X_test, y_test) > 0.87
    if classifier_type._family != "pca":
        baseline_score = LinearDiscriminantAnalysis().fit(X, y).score(X_test, y_test)
        assert classifier_type(metric="l2").fit(X, y).score(X_test, y_test) > baseline_score - 0.03


@pytest.mark.parametrize("classifier_type", [KernelPLSClassifier, KernelPCRClassifier])
@pytest.mark.parametrize("samples_per_class", [1, 3])
def test_auto_component_count_is_near_the_best_accuracy(classifier_type, samples_per_class):
    X, y, X_test = make_classification_data(
        class_count=100, samples_per_class=samples_per_class, feature_count=40, noise_scale=0.8
    )
    best_score = max(
        classifier_type(component_count).fit(X, y).score(X_test, y)
        for component_count in (10, 20, 40, 60, 100, 300)
    )
    assert classifier_type().fit(X, y).score(X_test, y) > 0.9 * best_score


def test_indefinite_kernel_gives_positive_components_and_finite_embeddings():
    X = np.array([[1.0, 0], [0, 1], [1, 1], [1, -1]])
    y = [0, 1, 2, 3]
    assert_allclose(np.linalg.eigvalsh(centre(gram(X))), [-0.046, 0, 0.433, 2.912], atol=1e-3)
    assert KernelPCAClassifier(4).fit(X, y).n_components_ == 2
    assert KernelPCRClassifier(4).fit(X, y).n_components_ == 2
    for variant in "direct", "rkhs":
        assert np.isfinite(KernelPLSClassifier(4, variant=variant).fit(X, y).transform(X)).all()


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
def test_one_sample_per_class_is_rejected_only_by_lda_and_gda(classifier_type):
    X, y, X_test = make_classification_data(
        class_count=10, samples_per_class=1, feature_count=50, noise_scale=0.3
    )
    if classifier_type._family == "lda":
        with pytest.raises(InputError, match="use kpls"):
            classifier_type().fit(X, y)
    else:
        assert_array_equal(classifier_type().fit(X, y).predict(X_test), y)


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
@pytest.mark.parametrize("metric", ["cosine", "whitened_cosine", "l1"])
def test_collinear_classes_are_separated(classifier_type, metric):
    y = np.arange(40) % 4
    X = np.outer(y + 1, [1, 2]) + 0.05 * np.random.default_rng(0).standard_normal((40, 2))
    assert classifier_type(1, metric=metric).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
def test_imbalanced_binary_classes_are_separated(classifier_type):
    y = np.arange(100) < 5
    X = np.random.default_rng(0).standard_normal((100, 4)) + 5 * y[:, None]
    model = classifier_type().fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert_array_equal(model.decision_function(X) > 0, y)


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
@parametrize_feature_count
def test_float32_and_pickling_preserve_predictions(classifier_type, feature_count):
    X, y, X_test = make_classification_data(feature_count=feature_count)
    y = np.array(list("fedcba"))[y]
    float64_model = classifier_type().fit(X, y)
    float32_model = pickle.loads(pickle.dumps(classifier_type().fit(np.float32(X), y)))
    assert_allclose(
        float32_model.decision_function(np.float32(X_test)),
        float64_model.decision_function(X_test),
        atol=1e-3,
    )
    assert_array_equal(float32_model.predict(X_test), float64_model.predict(X_test), strict=True)


@pytest.mark.parametrize("classifier_type", KERNEL_CLASSIFIERS)
def test_precomputed_kernel_matches_builtin_kernel(classifier_type):
    X, y, X_test = make_classification_data()
    responses = classifier_type(kernel="precomputed").fit(gram(X), y).transform(gram(X_test, X))
    assert_allclose(responses, classifier_type().fit(X, y).transform(X_test), atol=1e-9)


def test_pipeline_supports_grid_search_with_pandas_output():
    X, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), KernelPLSClassifier()).set_output(transform="pandas")
    grid = GridSearchCV(pipeline, {"kernelplsclassifier__n_components": np.array([1, 5])}, cv=3).fit(X, y)
    assert grid.best_params_ == {"kernelplsclassifier__n_components": 5}
    assert grid.best_score_ > 0.9


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
def test_fit_rejects_one_class_and_constant_samples(classifier_type):
    X, y, _ = make_classification_data()
    with pytest.raises(InputError, match="one class"):
        classifier_type().fit(X, 0 * y)
    with pytest.raises(InputError, match="all alike"):
        classifier_type().fit(np.full_like(X, 0.1), y)


@pytest.mark.parametrize("classifier_type", CLASSIFIERS)
def test_equal_class_means_give_finite_scores(classifier_type):
    X = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]] * 2)
    y = [0, 0, 1, 1] * 2
    assert np.isfinite(classifier_type().fit(X, y).decision_function(X)).all()
