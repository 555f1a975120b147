"""Each stage against its peers, on synthetic faces. Each comparison also checks that the outputs agree."""

import math
from dataclasses import asdict
from functools import cache, partial
from importlib.metadata import version
from typing import NamedTuple

import faiss
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from benchmarks import peers
from benchmarks.tools import (
    PICTURES_DIRECTORY,
    assert_close,
    format_duration,
    format_table,
    measure_interleaved,
    measure_subprocess,
)
from gaborpls import GaborBank, Gallery, KernelPLS, KernelPLSCV, Recognizer, gram, reference
from gaborpls._native import simd
from gaborpls.evaluation.benchmark import describe_machine, generate_workload
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.features.gabor_plan import get_plan
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import PRESETS

RNG = np.random.default_rng(0)
PACKAGES = (
    "numpy",
    "scipy",
    "pyfftw",
    "scikit-learn",
    "ikpls",
    "faiss-cpu",
    "opencv-contrib-python-headless",
)
GABOR_SHAPES = (
    (48, 48),
    (64, 64),
    (75, 53),
    (96, 96),
    (112, 92),
    (101, 131),
    (150, 150),
    (200, 160),
    (256, 256),
)
_PEAK_MEMORY_SCRIPT = """
from gaborpls import Recognizer
from gaborpls.evaluation.benchmark import generate_workload
gallery_images, labels, probe_images, n_components = generate_workload(200)
Recognizer("paper", size=128, n_components=n_components).fit(gallery_images, labels).identify(probe_images).known
"""


class Comparison(NamedTuple):
    workload: str
    peer: str
    seconds: float
    peer_seconds: float
    target_speedup: float | None = None

    @property
    def speedup(self):
        return self.peer_seconds / self.seconds


def report_environment():
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return f"{describe_machine()}. Against {versions}."


def report_ratios():
    comparisons = [
        *_compare_gabor(),
        *_compare_gram(),
        *_compare_pls(),
        *_compare_search(),
        *_compare_pipeline(),
    ]
    names = [f"{comparison.workload}  vs  {comparison.peer}" for comparison in comparisons]
    speedups = [comparison.speedup for comparison in comparisons]
    figure = Figure((8, 0.3 * len(comparisons) + 0.8), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(names, speedups, color="#3b75af")
    ax.bar_label(bars, [f"{speedup:.3g}x" for speedup in speedups], padding=3, fontsize=8)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlim=(0.3, 2000), xlabel="Speedup")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="y", labelsize=8)
    ax.invert_yaxis()
    figure.savefig(PICTURES_DIRECTORY / "speed.png", dpi=110)
    return _format_comparisons(comparisons)


def _format_comparisons(comparisons):
    rows = []
    for comparison in comparisons:
        goal = ""
        if comparison.target_speedup is not None:
            goal = f"{comparison.target_speedup:g}x"
            if comparison.speedup < comparison.target_speedup:
                goal += ", **missed**"
        durations = map(format_duration, (comparison.seconds, comparison.peer_seconds))
        rows.append((comparison.workload, comparison.peer, *durations, f"{comparison.speedup:.3g}x", goal))
    return format_table(["Workload", "Peer", "gaborpls time", "Peer time", "Speedup", "Goal"], rows, 2)


def _generate_images(shape, image_count=200):
    height, width = shape
    faces, _ = synthetic_faces(image_count, 1, size=max(shape))
    return reference.standardise(faces[:, :height, :width].astype(np.float32))


def _measure_gabor(shape, *extra_peer_functions):
    """Return the seconds per image of gaborpls, NumPy, SciPy and each of `extra_peer_functions`."""
    images = _generate_images(shape)
    peer_images = images[:8]  # the peers are too slow for all of them
    peer_functions = (
        partial(reference.gabor_features, spectra=reference.gabor_spectra(shape)),
        peers.ScipyGabor(shape).extract_paper_features,
        *extra_peer_functions,
    )
    timing, *peer_timings = measure_interleaved(
        lambda: GaborBank().transform(images),
        *(partial(function, peer_images) for function in peer_functions),
    )
    for peer_timing in peer_timings:
        assert_close(timing.result[: len(peer_images)], peer_timing.result, 2e-3)
    return timing.seconds / len(images), *(seconds / len(peer_images) for seconds, _ in peer_timings)


def _compare_gabor():
    seconds, numpy_seconds, scipy_seconds, opencv_seconds = _measure_gabor(
        (128, 128), peers.OpenCvGabor().extract_paper_features
    )
    workload = "Gabor, an image of 128x128"
    yield Comparison(workload, "NumPy float64", seconds, numpy_seconds, 150)
    yield Comparison(workload, "scipy.fft float32", seconds, scipy_seconds, 30)
    yield Comparison(workload, "OpenCV filter2D", seconds, opencv_seconds, 150)

    extractor = PRESETS["default"].extractor
    images = _generate_images((extractor.size, extractor.size))
    peer_images = images[:50]
    bank = GaborBank(**asdict(extractor.bank))
    peer = peers.ScipyGabor(images.shape[1:], extractor.bank)
    timing, peer_timing = measure_interleaved(
        lambda: bank.transform(images), lambda: peer.extract_pooled_features(peer_images)
    )
    assert_close(timing.result[: len(peer_images)], peer_timing.result, 2e-3)
    seconds = timing.seconds / len(images)
    scipy_seconds = peer_timing.seconds / len(peer_images)
    yield Comparison("Pooled Gabor features, an image", "scipy.fft float32", seconds, scipy_seconds, 5)


def report_gabor_sizes():
    rows = []
    for height, width in GABOR_SHAPES:
        seconds, *peer_seconds = _measure_gabor((height, width))
        speedups = (f"{baseline / seconds:.0f}x" for baseline in peer_seconds)
        rows.append((f"{height} x {width}", format_duration(seconds), *speedups))
    return format_table(["Image", "gaborpls", "Against NumPy float64", "Against scipy.fft float32"], rows)


@cache
def _generate_features():
    return GaborBank().transform(_generate_images((64, 64), 4000))


def _quantize_rows(X):
    return np.rint(X * (127 / np.abs(X).max(axis=1, keepdims=True))).astype(np.int8)


def _compare_gram():
    X = _generate_features()
    codes = _quantize_rows(X)
    workload = "Gram, 4,000 x 5,120"
    kernels = "poly", "rbf", "fppm"
    functions = [partial(gram, X, kernel=kernel, sigma=100) for kernel in kernels]
    blas_timing, sklearn_timing, *timings = measure_interleaved(
        lambda: X @ X.T, lambda: rbf_kernel(X, gamma=0.5e-4), *functions, rounds=6
    )
    for kernel, (seconds, K) in zip(kernels, timings, strict=True):
        assert_close(K[:50], reference.gram(X[:50], X, kernel, sigma=100), 1e-4)
        yield Comparison(f"{workload}, {kernel}", "bare X @ X.T", seconds, blas_timing.seconds, 0.9)
    rbf_timing = timings[kernels.index("rbf")]
    assert_close(rbf_timing.result, sklearn_timing.result, 1e-4)
    yield Comparison(f"{workload}, rbf", "scikit-learn", rbf_timing.seconds, sklearn_timing.seconds, 2)

    # Skips the scalar fallback, and ends on the fastest instruction set, which stays selected.
    for instruction_set in reversed(simd.AVAILABLE[:-1]):
        simd.set_instruction_set(instruction_set)
        (blas_seconds, _), (seconds, K) = measure_interleaved(
            lambda: X @ X.T, lambda: gram(codes, kernel="linear")
        )
        assert_close(K[:50], reference.gram(codes[:50], codes, "linear"), 1e-7)
        target = 2 if instruction_set == "avx512" else None
        yield Comparison(f"{workload}, int8 {instruction_set}", "bare X @ X.T", seconds, blas_seconds, target)


def _generate_pls_data(class_count):
    faces, labels = synthetic_faces(class_count, 3)
    features = GaborBank().transform(reference.standardise(faces))
    return reference.gram(features), reference.indicators(labels)


def _predict_with_ikpls(K_centered, Y, n_components, algorithm):
    """Return only the predictions, because the fitted model occupies gigabytes."""
    return peers.fit_ikpls(K_centered, Y, n_components, algorithm).predict(
        K_centered, n_components=n_components
    )


def _compare_pls():
    for class_count, target in (200, 5), (600, 20):
        K, Y = _generate_pls_data(class_count)
        n_components = class_count * 5 // 4
        K_centered = reference.centre(K)
        (seconds, model), *peer_timings = measure_interleaved(
            partial(KernelPLS(n_components, "precomputed").fit, K, Y),
            *(partial(_predict_with_ikpls, K_centered, Y, n_components, algorithm) for algorithm in (1, 2)),
        )
        assert_close(model.predict(K), peer_timings[0].result, 1e-6)
        peer_seconds = min(timing.seconds for timing in peer_timings)
        workload = f"PLS fit, {len(K):,} rows, {class_count} classes"
        yield Comparison(workload, "ikpls", seconds, peer_seconds, target)

    X = RNG.normal(size=(500, 300))
    y = np.sin(X[:, :3]).sum(axis=1)
    grid_search = GridSearchCV(KernelPLS(), {"n_components": range(1, 21)}, scoring="neg_mean_squared_error")
    (seconds, model), (peer_seconds, _) = measure_interleaved(
        lambda: KernelPLSCV(20).fit(X, y), lambda: grid_search.fit(X, y)
    )
    assert_close(model.mse_path_.mean(axis=1), -grid_search.cv_results_["mean_test_score"], 1e-6)
    yield Comparison("KernelPLSCV, 20 counts, 500 x 300", "GridSearchCV", seconds, peer_seconds, 10)


@cache
def _generate_search_data():
    templates = RNG.standard_normal((1_000_000, 200), np.float32)
    queries = RNG.standard_normal((1000, 200), np.float32)
    faiss.normalize_L2(templates)
    return Gallery().add(templates, np.arange(len(templates))), queries


def _compare_search():
    gallery, queries = _generate_search_data()
    index = faiss.IndexFlatIP(200)
    index.add(gallery.templates)
    for query_batch in queries[:1], queries:
        timing, peer_timing = measure_interleaved(
            partial(gallery.search, query_batch), partial(index.search, query_batch, 5)
        )
        labels, _ = timing.result
        _, expected_labels = peer_timing.result
        np.testing.assert_array_equal(labels, expected_labels)
        workload = f"Search of 1,000,000 x 200, {len(query_batch):,} at once"
        yield Comparison(workload, "faiss IndexFlatIP", timing.seconds, peer_timing.seconds, 3)


def _compare_pipeline():
    gallery_images, labels, probe_images, n_components = generate_workload(200)
    recognizer = Recognizer("paper", size=128, n_components=n_components)
    timing, reference_timing, peer_timing = measure_interleaved(
        lambda: recognizer.fit(gallery_images, labels).predict(probe_images),
        lambda: reference.identify(gallery_images, labels, probe_images, n_components)[0],
        lambda: peers.identify_probes(gallery_images, labels, probe_images, n_components),
    )
    assert np.mean(timing.result == reference_timing.result) > 0.995
    assert np.mean(timing.result == peer_timing.result) > 0.97
    workload = "End to end at XM2VTS size"
    yield Comparison(workload, "gaborpls.reference", timing.seconds, reference_timing.seconds, 75)
    yield Comparison(workload, "SciPy, BLAS and ikpls", timing.seconds, peer_timing.seconds, 15)


def report_peak_memory():
    megabytes = measure_subprocess(_PEAK_MEMORY_SCRIPT).peak_megabytes
    return f"That run peaks at {megabytes:.0f} MB, with the interpreter, the images and the calibration."


def report_hardware():
    """Compare each stage with the peak throughput of plain BLAS calls."""
    X = _generate_features()
    codes = _quantize_rows(X)
    images = _generate_images((128, 128), 400)
    gallery, queries = _generate_search_data()
    K, Y = _generate_pls_data(200)

    square_matrix = X[:, :4000].copy()
    long_vector = gallery.templates.ravel().view(np.float64)[:-1]
    (matmul_seconds, _), (read_seconds, _) = measure_interleaved(
        lambda: square_matrix @ square_matrix, lambda: long_vector @ long_vector
    )
    float32_rate = 2 * 4000**3 / matmul_seconds
    int8_rate = float32_rate * {"avx512": 4, "avx2": 2, "plain": 1}[simd.get_instruction_set()]
    bandwidth = long_vector.nbytes / read_seconds
    peak_rates = {"float32": float32_rate, "int8": int8_rate, "memory": bandwidth}

    plan = get_plan(GaborConfig(), (128, 128))
    grid_size = math.prod(plan.grid)
    period_size = math.prod(plan.period)
    forward_flops = 2.5 * period_size * math.log2(period_size)
    inverse_flops = 40 * 5 * grid_size * math.log2(grid_size)
    gabor_flops = forward_flops + 48 * len(plan.fold_tables.terms) + inverse_flops

    def search_gallery(query_batch, n_jobs):
        gallery.n_jobs = n_jobs
        return gallery.search(query_batch)

    # Each stage's function of n_jobs, its limiting resource, and its cost in operations or bytes.
    stages = {
        "Gabor, 128x128": (
            lambda n_jobs: GaborBank(n_jobs=n_jobs).transform(images),
            "float32",
            gabor_flops * len(images),
        ),
        "Gram, float32": (lambda n_jobs: gram(X, n_jobs=n_jobs), "float32", len(X) * X.size),
        "Gram, int8": (lambda n_jobs: gram(codes, kernel="linear", n_jobs=n_jobs), "int8", len(X) * X.size),
        "PLS, 200 classes": (
            lambda n_jobs: KernelPLS(250, "precomputed", n_jobs=n_jobs).fit(K, Y),
            "memory",
            250 * 2 * (K.nbytes + Y.nbytes),
        ),
        "Search, 1,000 at once": (partial(search_gallery, queries), "int8", 2000 * gallery.templates.size),
        "Search, 1": (partial(search_gallery, queries[:1]), "memory", len(gallery) * 216),
    }
    rows = []
    for name, (function, resource, cost) in stages.items():
        (serial_seconds, _), (parallel_seconds, _) = measure_interleaved(
            partial(function, 1), partial(function, None), rounds=5
        )
        peak_fraction = cost / peak_rates[resource] / parallel_seconds
        rows.append((name, resource, f"{peak_fraction:.0%}", f"{serial_seconds / parallel_seconds:.2f}x"))
    table = format_table(["Stage", "Limit", "Fraction of peak", "Two threads / one"], rows, 2)
    return (
        f"The peaks were {float32_rate / 1e9:.0f} GFLOP/s in float32, {int8_rate / 1e9:.0f} GOP/s in int8, "
        f"and {bandwidth / 1e9:.0f} GB/s.\n\n{table}"
    )


def report_small_calls():
    faces, labels = synthetic_faces(10, 3)
    image = faces[:1].astype(np.float32)
    spectra = reference.gabor_spectra((64, 64))
    features = _generate_features()[:30]
    X = RNG.normal(size=(30, 50))
    Y = reference.indicators(labels)
    K = gram(X)
    gallery = Gallery().add(X, np.arange(30))
    functions_by_workload = {
        "Gabor, one 64x64 image": (
            lambda: GaborBank().transform(image),
            lambda: reference.gabor_features(image, spectra=spectra),
        ),
        "Gram, 30 x 50": (lambda: gram(X), lambda: reference.gram(X)),
        "Gram, 30 x 5,120": (lambda: gram(features), lambda: reference.gram(features)),
        "PLS fit, 30 rows, 12 components": (
            lambda: KernelPLS(12, "precomputed").fit(K, Y),
            lambda: reference.kernel_pls(reference.centre(K), Y, 12),
        ),
        "Search of 30 x 50": (lambda: gallery.search(X[:1]), lambda: reference.distances(X[:1], X).argsort()),
        "Train on 30 images, identify 1": (
            lambda: Recognizer("paper").fit(faces, labels).predict(faces[:1]),
            lambda: reference.identify(faces, labels, faces[:1], 12),
        ),
    }
    comparisons = []
    for workload, functions in functions_by_workload.items():
        timing, peer_timing = measure_interleaved(*functions)
        comparisons.append(Comparison(workload, "gaborpls.reference", timing.seconds, peer_timing.seconds, 1))
    return _format_comparisons(comparisons)
