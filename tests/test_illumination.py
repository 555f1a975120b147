import numpy as np
import pytest
from builds import build  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from scipy.stats import rankdata

from gaborpls import reference
from gaborpls._utils.filtering import build_gaussian_matrix
from gaborpls.preprocessing.illumination import ILLUMINATIONS, normalize_illumination

parametrize_methods = pytest.mark.parametrize("method", ILLUMINATIONS)


@pytest.fixture
def crops():
    return np.random.default_rng(0).integers(60, 256, (3, 33, 33)).astype(np.float32)


@parametrize_methods
@pytest.mark.usefixtures("build")
def test_each_crop_is_standardized_independently(crops, method):
    normalized = normalize_illumination(crops, method)
    assert normalized.dtype == np.float32
    assert_allclose(normalized, reference.standardise(normalized), atol=1e-5)
    assert_allclose(normalize_illumination(crops[1:2], method)[0], normalized[1], atol=1e-5)


@parametrize_methods
@pytest.mark.parametrize("factor", [1 / 255, 257, 1e-30, 1e30])
def test_normalization_is_scale_invariant(crops, method, factor):
    assert_allclose(
        normalize_illumination(crops * factor, method), normalize_illumination(crops, method), atol=1e-3
    )


@parametrize_methods
def test_normalization_ignores_memory_layout_and_preserves_input(crops, method):
    original = crops.copy()
    for layout_variant in np.asfortranarray(crops), crops.mT.copy().mT, crops[::-1].copy()[::-1], crops:
        assert_allclose(
            normalize_illumination(layout_variant, method),
            normalize_illumination(original, method),
            atol=1e-4,
        )
        assert_array_equal(layout_variant, original)


@parametrize_methods
@pytest.mark.parametrize("level", [0, 0.1, 255, -3])
def test_constant_crop_gives_zeros(crops, method, level):
    crops[1] = level
    assert normalize_illumination(crops, method).any(axis=(1, 2)).tolist() == [True, False, True]


@parametrize_methods
def test_negative_and_mostly_black_crops_stay_finite(crops, method):
    crops[0] -= 500
    crops[1, 1:] = 0
    assert_allclose(normalize_illumination(crops, method).std(axis=(1, 2)), 1, rtol=1e-4)


def test_method_none_only_standardizes(crops):
    assert_allclose(normalize_illumination(crops, "none"), reference.standardise(crops), atol=1e-5)


def test_histogram_equalization_matches_ranks(crops):
    ranks = rankdata(crops.reshape(3, -1), "max", axis=1).reshape(crops.shape)
    assert_allclose(normalize_illumination(crops, "histogram"), reference.standardise(ranks), atol=1e-5)


@pytest.mark.parametrize("method", ["tan-triggs", "local-contrast"])
def test_horizontal_illumination_gradient_is_removed(crops, method):
    shaded = crops * np.geomspace(0.1, 1, 33, dtype=np.float32)
    assert np.mean(normalize_illumination(shaded, "none") * normalize_illumination(crops, "none")) < 0.6
    assert np.mean(normalize_illumination(shaded, method) * normalize_illumination(crops, method)) > 0.9


def test_gaussian_matrix_matches_scipy_and_has_unit_row_sums():
    matrix = build_gaussian_matrix(30, 2)
    assert_allclose(matrix[8:-8], gaussian_filter1d(np.eye(30), 2)[8:-8], atol=1e-7)
    assert_allclose(matrix.sum(axis=1), 1, rtol=1e-6)
    assert_allclose(build_gaussian_matrix(31, 2, 3), build_gaussian_matrix(31, 2)[::3], atol=1e-7)
