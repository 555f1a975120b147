"""Registration and the multi-rate descriptor, from the native loops to the commands."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builds import build  # noqa: F401
from fixtures.commands import make_face_image, save_image, truncate_file
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, signal

from gaborpls import GaborplsWarning, Recognizer
from gaborpls._utils.executors import ThreadExecutor
from gaborpls.evaluation.protocols import create_method, random_splits
from gaborpls.features import descriptor
from gaborpls.features.batches import concatenate_batches
from gaborpls.features.registration import SUMMARY_LENGTH, MeanFace
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import PRESETS
from gaborpls.preprocessing.illumination import ILLUMINATIONS
from gaborpls.storage.tensors import read_tensor_file

pytest_plugins = ["fixtures.commands"]

VERSION_1_DIRECTORY = Path(__file__).parent / "fixtures" / "version-1"
EXTRACTOR = PRESETS["default"].extractor
GALLERY_IMAGES, GALLERY_LABELS = synthetic_faces(12, 3)
PROBE_IMAGES, PROBE_LABELS = synthetic_faces(12, 1, first_image=3)
SIZES = [8, 25, 32, 61, 128]
use_each_build = pytest.mark.usefixtures("build")
allow_build_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def make_sources(count, extractor=EXTRACTOR):
    source_size, _ = extractor.get_source_geometry(is_whole_image=True)
    return synthetic_faces(count, 1, size=source_size, first_person=100)[0].astype(np.float32)


def disable_iterations(mean_face):
    return MeanFace.from_map(mean_face.map, ((0, 0.0),))


def compute_cosines(first_rows, second_rows):
    first_rows = np.asarray(first_rows, float)
    second_rows = np.asarray(second_rows, float)
    norms = np.linalg.norm(first_rows, axis=-1) * np.linalg.norm(second_rows, axis=-1)
    return np.vecdot(first_rows, second_rows) / norms


@pytest.fixture(scope="module")
def mean_face():
    return EXTRACTOR.fit_mean_face(make_sources(40), 1)


def transform_image(image, shift, degrees, scale):
    """Rotate and scale `image` about its center, and shift it by (rows, columns)."""
    angle = np.radians(degrees)
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / scale
    center = (np.array(image.shape) - 1) / 2
    return ndimage.affine_transform(image, matrix, center - matrix @ (center + shift), mode="nearest")


@use_each_build
@pytest.mark.parametrize("is_whole_image", [True, False])
@pytest.mark.parametrize(
    ("shift", "degrees", "scale"),
    [
        ((3, 0), 0, 1),
        ((0, -4), 0, 1),
        ((0, 0), 10, 1),
        ((0, 0), 0, 1.12),
        ((0, 0), 0, 0.9),
        ((-2, 2), -7, 1.07),
    ],
)
def test_registration_undoes_similarity_transform(mean_face, is_whole_image, shift, degrees, scale):
    sources = make_sources(12)
    margin = (EXTRACTOR.get_source_geometry(is_whole_image)[0] - sources.shape[1]) // 2
    sources = np.pad(sources, [(0, 0), (margin, margin), (margin, margin)], "edge")
    transformed = np.array([transform_image(source, shift, degrees, scale) for source in sources])

    def measure_pixel_errors(target):
        expected = EXTRACTOR.register_crops(sources, target, 1)
        actual = EXTRACTOR.register_crops(transformed, target, 1)
        return (actual - expected)[:, 8:-8, 8:-8].std(axis=(1, 2))

    error_ratios = measure_pixel_errors(mean_face) / measure_pixel_errors(disable_iterations(mean_face))
    assert np.median(error_ratios) < 0.4
    assert error_ratios.max() < 0.6


def compute_centers(count):
    return np.linspace(-1, 1, 2 * count + 1)[1::2]


def compute_local_contrast(source, size):
    """Resample the source with a margin of two pixels, and apply the sigmoid of `compute_local_contrast`."""
    positions = (np.arange(-2, size + 2) + 0.5) * len(source) / size - 0.5
    coordinates = np.meshgrid(positions, positions, indexing="ij")
    crop = ndimage.map_coordinates(source.astype(float), coordinates, order=1, mode="nearest")
    excess = 12 * (crop - ndimage.gaussian_filter(crop, 0.8, radius=2))
    return (excess / (crop + 0.01 * crop.mean() + 0.6 * np.abs(excess)))[2:-2, 2:-2]


def compute_gabor_magnitudes(image, frequency, period):
    """Convolve in space, circularly over `period` pixels. Returns (orientation, row, column)."""
    radius = int(3 * max(descriptor.GAMMA, descriptor.ETA) / frequency)
    padded = np.pad(np.pad(image, (0, period - len(image))), radius, "wrap")
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1] * frequency
    magnitudes = []
    for angle in np.arange(8) * np.pi / 8:
        along = x * np.cos(angle) + y * np.sin(angle)
        across = y * np.cos(angle) - x * np.sin(angle)
        envelope = np.exp(-((along / descriptor.GAMMA) ** 2) - (across / descriptor.ETA) ** 2)
        kernel = envelope / envelope.sum() * np.exp(2j * np.pi * along)
        magnitudes.append(np.abs(signal.fftconvolve(padded, kernel, "valid"))[: len(image), : len(image)])
    return np.array(magnitudes)


def build_averaging_matrix(centers, positions, sigma):
    weights = np.exp(-(((centers[:, None] - positions) / sigma) ** 2) / 2)
    return weights / weights.sum(axis=1, keepdims=True)


def compute_reference_descriptor(source, size, mirror_weight):
    """Return the Gabor part of the descriptor of an unregistered face, in float64 and with no truncated filter."""
    period = descriptor.DescriptorPlan(size, mirror_weight).bank.fold_tables[0].period[0]
    contrast = compute_local_contrast(source, size)
    magnitudes = np.array(
        [compute_gabor_magnitudes(contrast, frequency, period) for frequency in descriptor.FREQUENCIES]
    )
    rate_scales = np.split(np.arange(len(magnitudes)), [descriptor.FINE_SCALE_COUNT])
    response_norms = np.sqrt(np.mean(magnitudes[rate_scales[0]] ** 2, axis=(0, 1)))
    compressed = np.sqrt(magnitudes / (response_norms + 0.1 * response_norms.mean()) ** 0.75)
    surround_sigma = descriptor.SURROUND_WIDTH * min(61 / size, 1)
    u_decay, v_decay = descriptor.WEIGHT_DECAY
    parts = []
    for scales, stride, cell_shape in zip(rate_scales, (2, 4), descriptor.CELL_PIXELS, strict=True):
        v, u = (compute_centers(max(round(size / pixels), 2)) for pixels in cell_shape)
        row_pooling, column_pooling = (
            build_averaging_matrix(
                axis, compute_centers(size)[::stride], 2 * descriptor.POOL_WIDTH / len(axis)
            )
            for axis in (v, u)
        )
        cells = row_pooling @ compressed[scales, :, ::stride, ::stride] @ column_pooling.T
        cells -= cells.mean(axis=(1, 2, 3), keepdims=True)
        cells /= cells.std(axis=(1, 2, 3), keepdims=True)
        row_surround, column_surround = (
            build_averaging_matrix(axis, axis, surround_sigma) for axis in (v, u)
        )
        cells -= descriptor.SURROUND_WEIGHT * row_surround @ cells @ column_surround.T
        cells /= np.mean(cells**2, axis=(0, 1)) ** 0.25
        cells *= np.exp(-u_decay * u**2 - v_decay * (v[:, None] - descriptor.WEIGHT_CENTER) ** 2)
        cells *= descriptor.SCALE_WEIGHT ** scales[:, None, None, None] / np.sqrt(len(v) * len(u))
        cells += mirror_weight * cells[:, -np.arange(8), :, ::-1]
        parts.append(np.moveaxis(cells, 1, -1).ravel())
    return np.concatenate(parts)


@use_each_build
@pytest.mark.parametrize("mirror", [0, EXTRACTOR.mirror])
@pytest.mark.parametrize("size", SIZES)
def test_descriptor_matches_reference_implementation(mean_face, size, mirror):
    extractor = replace(EXTRACTOR, size=size, mirror=mirror)
    sources = make_sources(2, extractor)
    expected = np.array([compute_reference_descriptor(source, size, mirror) for source in sources])
    features = extractor(sources, 1, disable_iterations(mean_face))
    assert features.shape == (2, extractor.n_features)
    assert compute_cosines(features[:, : expected.shape[1]], expected).min() > 0.995
    assert not features[:, expected.shape[1] : -SUMMARY_LENGTH].any()  # the chroma of a grayscale image


@use_each_build
@pytest.mark.parametrize("has_chroma", [False, True])
def test_mirrored_image_gives_mirrored_features(mean_face, has_chroma):
    extractor = replace(EXTRACTOR, mirror=0)
    sources = make_sources(8)
    chroma = np.random.default_rng(0).normal(0, 0.02, (8, 2, 32, 32)).astype(np.float32)
    features = extractor(sources, 1, mean_face, chroma if has_chroma else None)
    mirrored = extractor(sources[..., ::-1].copy(), 1, mean_face, chroma[..., ::-1] if has_chroma else None)
    mirror_order = descriptor.DescriptorPlan(extractor.size, 0).mirror_order
    assert compute_cosines(mirrored[:, mirror_order], features[:, :-SUMMARY_LENGTH]).min() > 0.995
    assert compute_cosines(mirrored[:, -SUMMARY_LENGTH:], features[:, -SUMMARY_LENGTH:]).min() > 0.98
    assert compute_cosines(mirrored, features).max() < 0.95


@use_each_build
@allow_build_fixture
@given(st.floats(-25, 35))
def test_features_are_invariant_to_pixel_scale(mean_face, exponent):
    sources = make_sources(3)
    actual = EXTRACTOR(sources * np.float32(10**exponent), 1, mean_face)
    assert_allclose(actual, EXTRACTOR(sources, 1, mean_face), atol=1)


@use_each_build
@allow_build_fixture
@given(st.floats(allow_nan=False, allow_infinity=False, width=32))
def test_constant_image_gives_zero_features(mean_face, intensity):
    sources = make_sources(3)
    sources[1] = intensity
    assert EXTRACTOR(sources, 1, mean_face).any(axis=1).tolist() == [True, False, True]


@use_each_build
def test_extreme_images_give_nonzero_features_and_finite_mean_face(mean_face):
    face = make_sources(1)[0]
    largest = np.finfo(np.float32).max
    impulse = np.zeros_like(face)
    impulse[30, 30] = 1
    checkerboard = np.indices(face.shape).sum(axis=0) % 2 * 2 - 1
    sources = np.array(
        [-face, face - 128, face / 256 * largest, largest * checkerboard, impulse, face + 1e12 * impulse],
        np.float32,
    )
    features = EXTRACTOR(sources, 1, mean_face)
    assert (np.abs(features.astype(int)).max(axis=1) == 127).all()
    for target in EXTRACTOR.fit_mean_face(sources, 1), EXTRACTOR.restore_mean_face(features, np.arange(6)):
        assert np.isfinite(target.map).all()
        assert np.isfinite(target.step_matrices).all()


def test_mean_face_ignores_constant_images():
    features = Recognizer().fit(GALLERY_IMAGES, GALLERY_LABELS).model_.features
    extended_features = np.vstack([features, np.zeros_like(features[:2])])
    actual = EXTRACTOR.restore_mean_face(extended_features, np.append(GALLERY_LABELS, [12, 13]))
    assert_allclose(actual.map, EXTRACTOR.restore_mean_face(features, GALLERY_LABELS).map, atol=1e-5)


@use_each_build
@allow_build_fixture
@given(st.lists(st.integers(0, 7), min_size=1, max_size=12), st.integers(1, 3))
def test_features_are_independent_of_batch_composition_and_n_jobs(mean_face, indices, n_jobs):
    sources = make_sources(8)
    sources[3] = 5
    assert_array_equal(
        EXTRACTOR(sources[indices], n_jobs, mean_face), EXTRACTOR(sources, 1, mean_face)[indices]
    )


def test_fit_is_independent_of_n_jobs():
    serial, parallel = (Recognizer(n_jobs=n_jobs).fit(GALLERY_IMAGES, GALLERY_LABELS) for n_jobs in (1, 3))
    assert_array_equal(parallel.model_.features, serial.model_.features)


@pytest.mark.parametrize(
    "parameters",
    [
        *({"size": size} for size in SIZES),
        *({"illumination": illumination} for illumination in ILLUMINATIONS),
        {"features": "pixels"},
    ],
    ids=str,
)
def test_each_configuration_registers_shifted_probes(parameters):
    recognizer = Recognizer(**parameters).fit(GALLERY_IMAGES, GALLERY_LABELS)
    model = recognizer.model_
    assert model.config.extractor.registration
    assert model.features.shape[1] == model.config.extractor.n_features
    assert recognizer.score(GALLERY_IMAGES, GALLERY_LABELS) == 1
    if parameters != {"size": 8}:  # the shift is then half a pixel
        shifted = ndimage.shift(PROBE_IMAGES, (0, 3, -3), mode="nearest")
        assert recognizer.score(shifted, PROBE_LABELS) > 0.9


def test_gallery_of_one_image_registers_probes():
    shifted = ndimage.shift(GALLERY_IMAGES[:1], (0, 3, -3), mode="nearest")
    with pytest.warns(GaborplsWarning, match="too small to calibrate"):
        recognizer = Recognizer().fit(GALLERY_IMAGES[:1], [0])
        mated_result = recognizer.identify(shifted)
        nonmated_result = recognizer.identify(PROBE_IMAGES[1:])
        assert mated_result.known.all()
        assert not nonmated_result.known.any()
    assert mated_result.distances.max() < nonmated_result.distances.min() / 3


def test_remove_erases_subject_from_mean_face_and_model_file(tmp_path):
    recognizer = Recognizer().fit(GALLERY_IMAGES, GALLERY_LABELS)
    original = recognizer.model_
    recognizer.remove([0]).save(tmp_path / "model")
    expected = EXTRACTOR.restore_mean_face(original.features[3:], GALLERY_LABELS[3:])
    assert_array_equal(Recognizer.load(tmp_path / "model").model_.mean_face.map, expected.map)
    assert not np.allclose(original.mean_face.map, expected.map, atol=1e-3)

    # The file equals that of a model whose only input is the retained features.
    recognizer.model_ = original.train(
        original.config, original.alignment, original.features[3:], GALLERY_LABELS[3:], ThreadExecutor()
    )
    recognizer.save(tmp_path / "retained")
    file_bytes = (tmp_path / "model").read_bytes()
    actual_file, expected_file = (read_tensor_file(tmp_path / name) for name in ("model", "retained"))
    assert actual_file.description == expected_file.description
    np.testing.assert_equal(actual_file.tensors, expected_file.tensors)
    is_in_file = [summary.tobytes() in file_bytes for summary in original.features[:, -SUMMARY_LENGTH:]]
    assert_array_equal(is_in_file, GALLERY_LABELS != 0)


def test_store_remains_usable_after_enroll_and_remove(gaborpls):
    gaborpls("embed model probes -o probe-store")
    gaborpls("embed model newcomers -o newcomer-store")
    gaborpls("remove model p5 p6 p7")
    gaborpls("enroll model newcomer-store")
    shutil.rmtree("probes")
    assert gaborpls("identify model probe-store").get_column("label") == ["p0", "p1", "p2"]
    assert gaborpls("identify model newcomers").get_column("label") == ["p20"] * 3 + ["p21"] * 3


def test_grayscale_probes_match_color_gallery():
    subject_tints = np.random.default_rng(0).uniform(0.75, 1, (12, 4, 4, 3))
    subject_tints = ndimage.zoom(subject_tints, (1, 16, 16, 1), order=1)
    color_gallery = (GALLERY_IMAGES[..., None] * subject_tints[GALLERY_LABELS]).astype(np.uint8)
    color_probes = (PROBE_IMAGES[..., None] * subject_tints).astype(np.uint8)
    recognizer = Recognizer().fit(color_gallery, GALLERY_LABELS)
    grayscale_probes = [np.array(Image.fromarray(probe).convert("L")) for probe in color_probes]
    grayscale_result = recognizer.identify(grayscale_probes, 1)
    assert_array_equal(grayscale_result.labels[:, 0], PROBE_LABELS)
    assert grayscale_result.known.mean() > 0.8
    assert recognizer.identify(color_probes, 1).distances.mean() < grayscale_result.distances.mean()


def test_version_1_model_keeps_its_features_and_store_after_enroll(gaborpls):
    shutil.copy(VERSION_1_DIRECTORY / "default.model", "model")
    original = read_tensor_file(Path("model"))
    gaborpls("enroll model newcomers")
    updated = read_tensor_file(Path("model"))
    assert updated.description["settings"] == original.description["settings"]
    assert_array_equal(updated.tensors["features"][:16], original.tensors["features"], strict=True)
    assert Recognizer.load("model").model_.mean_face is None
    store_result = gaborpls("identify model", VERSION_1_DIRECTORY / "default.store")
    file_result = gaborpls("identify model", *sorted(VERSION_1_DIRECTORY.glob("probe-*.png")))
    assert store_result.get_column("label")[:2] == ["José", "김"]
    assert_allclose(
        np.array(store_result.get_column("distance"), float),
        np.array(file_result.get_column("distance"), float),
        atol=2e-3,
    )


def test_align_writes_registered_crops_and_rejected_images(gaborpls):
    save_image(ndimage.shift(make_face_image(0), (3, -3), mode="nearest"), "faces/p0/1.png")
    truncate_file("faces/p4/1.png")
    gaborpls("align faces -o crops", exit_code=1)
    crops = np.array([read_image(f"crops/p0/{name}.png") for name in ("0-1", "1-2")])
    sources = np.array([read_image(f"faces/p0/{name}.png") for name in "01"])
    assert crops.shape[1:] == (EXTRACTOR.size, EXTRACTOR.size)
    assert np.corrcoef(sources[:, 8:-8, 8:-8].reshape(2, -1))[0, 1] < 0.8
    assert np.corrcoef(crops[:, 8:-8, 8:-8].reshape(2, -1))[0, 1] > 0.97
    assert sorted(path.name for path in Path("crops").glob("*.png")) == [
        "contact-sheet-1.png",
        "rejected-1.png",
    ]

    Path("faces/p4/1.png").unlink()
    gaborpls("align faces -o crops")
    assert not Path("crops/rejected-1.png").exists()


def occlude_images(images, eyes, occlusion):
    """Cover a part of each ORL image with a synthetic patch."""
    rng = np.random.default_rng(0)
    occluded = images.copy()
    for image, (left_x, left_y, right_x, right_y) in zip(occluded, eyes.astype(int), strict=True):
        eye_row = (left_y + right_y) // 2
        if occlusion == "sunglasses":
            image[eye_row - 8 : eye_row + 9, max(left_x - 14, 0) : right_x + 15] = 15
        elif occlusion == "scarf":
            image[eye_row + 26 :] = rng.integers(40, 200) + 25 * np.sin(np.arange(image.shape[1]) / 1.5)
        else:
            top, left = rng.integers(np.subtract(image.shape, 40))
            image[top : top + 40, left : left + 40] = np.kron(rng.integers(256, size=(8, 8)), np.ones((5, 5)))
    return occluded


def extract_features(batch_extractor, images, eyes):
    return concatenate_batches(
        batch_extractor.stream_images(images, eyes, ThreadExecutor()), len(images)
    ).features


@pytest.mark.parametrize("alignment", ["none", "eyes"])
@pytest.mark.parametrize("occlusion", ["sunglasses", "scarf", "square"])
def test_registration_loses_at_most_one_standard_error_on_occluded_orl_probes(data, occlusion, alignment):
    paths, labels, eyes = map(np.array, zip(*list_labeled_images(data / "orl-eyes.csv"), strict=True))
    images = np.array([read_image(path) for path in paths])
    occluded_images = occlude_images(images, eyes, occlusion)
    class_indices = np.unique(labels, return_inverse=True)[1]
    compute_distances = create_method(PRESETS["default"])
    rank1_rates = {"registered": [], "zero iterations": [], "no registration": []}
    for split in random_splits(labels, 1)[:3]:
        training_eyes, probe_eyes = (eyes[rows] if alignment == "eyes" else None for rows in split)
        model = Recognizer().fit(images[split.train], labels[split.train], eyes=training_eyes).model_
        batch_extractors = (
            BatchExtractor.create(EXTRACTOR, alignment, False, mean_face=model.mean_face),
            BatchExtractor.create(EXTRACTOR, alignment, False, mean_face=disable_iterations(model.mean_face)),
            BatchExtractor.create(replace(EXTRACTOR, registration=False), alignment, False),
        )
        for rates, batch_extractor in zip(rank1_rates.values(), batch_extractors, strict=True):
            distances = compute_distances(
                extract_features(batch_extractor, images[split.train], training_eyes),
                class_indices[split.train],
                extract_features(batch_extractor, occluded_images[split.test], probe_eyes),
            )
            rates.append(100 * np.mean(distances.argmin(axis=1) == class_indices[split.test]))
    mean_rates = {name: round(float(np.mean(rates)), 1) for name, rates in rank1_rates.items()}
    standard_error = 1.4  # points, of a rate near 70% on these 1,080 probes
    assert mean_rates["registered"] >= max(mean_rates.values()) - standard_error, mean_rates
