import pickle

import numpy as np
import pytest
from builds import build  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.signal import convolve2d, fftconvolve
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from gaborpls import GaborBank, InputError, KernelPLSClassifier, reference
from gaborpls._utils.filtering import build_gaussian_matrix
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.gabor_config import GaborConfig

TOLERANCE = 2e-3


def make_gaussian_array(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def compute_reference_responses(image, bank, convolve=fftconvolve):
    """Equation 3 in float64, with filters that are not truncated within the image."""
    height, width = image.shape
    y, x = np.mgrid[1 - height : height, 1 - width : width]
    frequencies = bank.f_max / np.sqrt(2) ** np.arange(bank.n_scales)
    angles = np.arange(bank.n_orientations) * np.pi / bank.n_orientations
    filters = [
        reference.gabor_filter(x, y, frequency, angle, bank.gamma, bank.eta)
        for frequency in frequencies
        for angle in angles
    ]
    responses = [convolve(kernel, image.astype(float), "valid") for kernel in filters]
    return np.reshape(responses, (bank.n_scales, bank.n_orientations, height, width))


def compute_reference_magnitudes(image, bank, strides):
    row_stride, column_stride = strides
    magnitudes = np.abs(compute_reference_responses(image, bank))
    return magnitudes[..., row_stride // 2 :: row_stride, column_stride // 2 :: column_stride]


def assert_features_equal_convolution(image, bank, strides):
    expected = reference.standardise(compute_reference_magnitudes(image, bank, strides)).ravel()
    assert_allclose(bank.transform(image[None])[0], expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("shape", "downsample", "strides"),
    [
        ((64, 64), 32, (4, 8)),
        ((65, 47), 64, (8, 8)),
        ((31, 90), 7, (1, 7)),
        ((33, 29), 1, (1, 1)),
        ((50, 41), (5, 3), (5, 3)),
        ((45, 37), [2, 6], (2, 6)),
        ((1, 60), (1, 2), (1, 2)),
        ((60, 1), (3, 1), (3, 1)),
    ],
)
@pytest.mark.usefixtures("build")
def test_features_equal_convolution(shape, downsample, strides):
    assert_features_equal_convolution(
        make_gaussian_array(*shape), GaborBank(3, 5, downsample=downsample), strides
    )


@pytest.mark.parametrize(
    ("f_max", "gamma", "eta"), [(0.25, 1, 2.5), (0.3, 2, 0.7), (0.5, 0.5, 0.5), (0.5, 0.4, 1), (0.1, 3, 3)]
)
def test_features_equal_convolution_for_any_envelope(f_max, gamma, eta):
    assert_features_equal_convolution(
        make_gaussian_array(45, 52), GaborBank(2, 6, f_max, gamma, eta, (2, 3)), (2, 3)
    )


@given(
    shape=st.tuples(st.integers(24, 70), st.integers(24, 70)),
    strides=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    f_max=st.floats(0.15, 0.5),
    gamma=st.floats(0.5, 2),
    eta=st.floats(0.5, 2),
)
def test_features_equal_convolution_for_random_parameters(shape, strides, f_max, gamma, eta):
    assert_features_equal_convolution(
        make_gaussian_array(*shape), GaborBank(2, 3, f_max, gamma, eta, strides), strides
    )


@pytest.mark.parametrize("size", [(64, 64), (92, 112), (128, 128)])
@pytest.mark.parametrize("standardized", [True, False])
def test_features_equal_convolution_on_an_orl_image(data, size, standardized):
    with Image.open(data / "orl" / "s1" / "1.pgm") as file:
        face = np.asarray(file.resize(size))
    assert_features_equal_convolution(
        reference.standardise(face) if standardized else face, GaborBank(), (4, 8)
    )


def test_reference_features_equal_convolution():
    image = make_gaussian_array(64, 72)
    expected = reference.standardise(compute_reference_magnitudes(image, GaborBank(), (4, 8))).ravel()
    assert_allclose(reference.gabor_features(image[None])[0], expected, rtol=0, atol=TOLERANCE)


def test_default_bank_gives_20480_features_for_128_pixel_images():
    features = GaborBank().fit_transform(make_gaussian_array(2, 128, 128))
    assert (features.shape, features.dtype) == ((2, 20_480), np.float32)


@pytest.mark.usefixtures("build")
def test_responses_equal_direct_convolution():
    image = make_gaussian_array(17, 22)
    bank = GaborBank(2, 3, gamma=1, eta=1.7, pool=2, inhibition=True)
    expected = compute_reference_responses(image, bank, convolve2d)
    assert_allclose(bank.responses(image), expected, rtol=0, atol=1e-3 * np.abs(expected).max())


def test_filters_match_equation_1():
    bank = GaborBank(3, 4, gamma=1, eta=2)
    y, x = np.mgrid[-9:10, -9:10]
    assert_allclose(bank.filters(9)[2, 1], reference.gabor_filter(x, y, 0.125, np.pi / 4, 1, 2), atol=1e-15)
    coarsest_magnitudes = np.abs(bank.filters()[-1])
    assert coarsest_magnitudes[:, [0, -1]].max() < 1e-3 * coarsest_magnitudes.max()


@pytest.mark.parametrize(
    "options",
    [
        {"compression": 0.5},
        {"compression": 0.7},
        {"pool": 2},
        {"pool": (1, 3)},
        {"pool": (40, 2)},
        {"inhibition": True},
        {"standardize": "scale"},
        {"compression": 0.5, "pool": (2, 4), "inhibition": True, "standardize": "scale"},
    ],
)
@pytest.mark.usefixtures("build")
def test_inhibition_compression_pooling_and_standardization_match_numpy(options):
    image = make_gaussian_array(41, 37)
    bank = GaborBank(3, 4, 0.33, 0.8, 0.8, (2, 2), **options)
    magnitudes = compute_reference_magnitudes(image, bank, (2, 2))
    if bank.inhibition:
        norms = np.sqrt((magnitudes**2).sum(axis=(0, 1)))
        magnitudes /= np.sqrt(norms + norms.mean() / 10)
    magnitudes **= bank.compression
    row_pooling, column_pooling = (
        build_gaussian_matrix(n, 0.35 * step, step) if step > 1 else np.eye(n)
        for n, step in zip(magnitudes.shape[2:], np.broadcast_to(bank.pool, 2).tolist(), strict=True)
    )
    pooled = row_pooling @ magnitudes @ column_pooling.T
    groups = pooled.reshape(3 if bank.standardize == "scale" else 12, 1, -1)
    assert_allclose(bank.transform([image])[0], reference.standardise(groups).ravel(), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("factor", [1 / 255, 1e-25, 1e25])
def test_features_are_invariant_to_intensity_scale(factor):
    images = np.random.default_rng(0).integers(0, 256, (2, 40, 40), np.uint8)
    assert_allclose(GaborBank().transform(images * factor), GaborBank().transform(images), atol=1e-3)


@pytest.mark.parametrize("inhibition", [False, True])
@pytest.mark.usefixtures("build")
def test_constant_images_give_finite_features(inhibition):
    bank = GaborBank(compression=0.7, inhibition=inhibition)
    zero_features, constant_features = bank.transform([np.zeros((32, 32)), np.full((32, 32), 7)])
    assert not zero_features.any()
    assert np.isfinite(constant_features).all()


def test_single_sample_grid_gives_zero_features():
    assert_array_equal(GaborBank().transform(make_gaussian_array(1, 4, 8)), np.zeros((1, 40)))


def test_features_are_identical_across_layouts_batch_sizes_and_thread_counts(tmp_path):
    images = make_gaussian_array(5, 30, 34).astype(np.float32)
    bank = GaborBank(n_jobs=2)
    expected = np.vstack([GaborBank(n_jobs=1).transform(image[None]) for image in images])
    np.save(tmp_path / "images.npy", images)
    memory_mapped = np.load(tmp_path / "images.npy", "r")
    negative_strides = images[::-1, ::-1].copy()[::-1, ::-1]
    for variant in (
        memory_mapped,
        negative_strides,
        np.asfortranarray(images),
        images.astype(">f4"),
        list(images),
        images,
    ):
        assert_array_equal(bank.transform(variant), expected)
        assert_array_equal(variant, memory_mapped)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"f_max": 0.6}, "cycles per pixel"),
        ({"n_scales": 0}, "n_scales"),
        ({"n_scales": 30}, "fewer scales"),
        ({"gamma": np.nan}, "gamma"),
        ({"downsample": (2, 0)}, "downsample"),
        ({"downsample": 2.5}, "downsample"),
        ({"downsample": (50, 50)}, "no sample"),
        ({"pool": (1, 2, 3)}, "pool"),
        ({"standardize": "all"}, "standardize"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        GaborBank(**parameters).fit_transform(make_gaussian_array(1, 20, 20))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (make_gaussian_array(0, 20, 20), "one or more"),
        (make_gaussian_array(20, 20), r"\(n_images, height, width\)"),
        (make_gaussian_array(1, 20, 20) * 1j, "complex"),
        ([make_gaussian_array(20, 20), make_gaussian_array(20, 21)], "differ in size"),
        ([make_gaussian_array(20, 20), np.full((20, 20), np.nan)], "Row 1 .* NaN"),
        ([make_gaussian_array(20, 20), np.full((20, 20), np.inf)], "Row 1 .* infinity"),
        ([make_gaussian_array(20, 20), np.full((20, 20), 1e37)], "Row 1 .* too large"),
    ],
)
def test_invalid_images_are_rejected(images, message):
    with pytest.raises(InputError, match=message):
        GaborBank().transform(images)


def test_pipeline_with_bank_supports_clone_and_pickle():
    images = make_gaussian_array(6, 24, 24)
    labels = list("aabbcc")
    model = clone(make_pipeline(GaborBank(downsample=(2, 2)), KernelPLSClassifier())).fit(images, labels)
    assert pickle.loads(pickle.dumps(model)).predict(images).tolist() == labels


def test_mirror_adds_the_weighted_features_of_the_flipped_crop():
    crops = make_gaussian_array(2, 33, 33).astype(np.float32)
    bank = GaborConfig(3, 4, downsample=(2, 2), pool=(2, 3))
    for features in "gabor", "pixels":
        unmirrored, mirrored = (
            FeatureExtractor(33, features=features, bank=bank, mirror=weight) for weight in (0, 0.5)
        )
        expected = unmirrored(crops, 1) + unmirrored(crops[..., ::-1], 1) / 2
        assert_allclose(mirrored(crops, 1), expected, atol=TOLERANCE)


def test_extractor_applies_scale_and_row_weights():
    crops = make_gaussian_array(1, 16, 16).astype(np.float32)
    ratio = FeatureExtractor(16, scale_weight=0.5, top_weight=0.4)(crops, 1) / FeatureExtractor(16)(crops, 1)
    expected = np.outer(0.5 ** np.arange(5), [1.3, 1.1, 0.9, 0.7])
    assert_allclose(ratio.reshape(5, 8, 4, 2)[:, 3, :, 1], expected, rtol=1e-5)


@pytest.mark.usefixtures("build")
def test_int8_features_equal_rounded_float_features():
    crops = np.float32([make_gaussian_array(32, 32), np.ones((32, 32))])
    float_features, _ = FeatureExtractor(32)(crops, 1)
    codes, constant_codes = FeatureExtractor(32, int8=True)(crops, 1)
    assert codes.dtype == np.int8
    assert_allclose(codes, 127 * float_features / np.abs(float_features).max(), rtol=0, atol=0.5001)
    assert not constant_codes.any()
