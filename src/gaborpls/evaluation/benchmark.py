"""Benchmarks of each stage, and of the whole pipeline, against `gaborpls.reference` on synthetic faces."""

import platform
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaborpls import reference
from gaborpls._native import openmp, simd
from gaborpls._utils.arrays import Array
from gaborpls._utils.threads import get_blas_controller, get_thread_count
from gaborpls.estimators.classifiers import KernelPLSClassifier
from gaborpls.estimators.gabor import GaborBank
from gaborpls.estimators.recognizer import Recognizer
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.matching.gallery import Gallery
from gaborpls.subspace.kernels import gram

SIZE = 128  # image height and width, in pixels


class BenchmarkResult(NamedTuple):
    """Seconds for gaborpls and for the reference, and the maximum relative difference of the outputs."""

    name: str
    seconds: float
    reference: float
    difference: float
    tolerance: float


class Workload(NamedTuple):
    gallery_images: Array
    labels: Array
    probe_images: Array
    n_components: int


def measure_minimum_time(
    function: Callable[[], Any], max_runs: int = 7, time_budget_seconds: float = 2
) -> tuple[float, Any]:
    """Return the minimum duration and the result. No run starts after `time_budget_seconds` is exhausted."""
    time.sleep(0.15)  # the previous call's pool threads busy-wait briefly, and would occupy a core
    durations: list[float] = []
    while len(durations) < max_runs and sum(durations) < time_budget_seconds:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def describe_machine(n_jobs: int | None = None) -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    cpu_name = match[1] if match else platform.machine()
    openmp_note = "" if openmp.OPENMP else ", no OpenMP"
    blas_kernels = {
        f"{library['internal_api']} {library.get('architecture') or ''}"
        for library in get_blas_controller().info()
    }
    return (
        f"CPU {cpu_name}; {get_thread_count(n_jobs)} threads{openmp_note}; "
        f"BLAS {', '.join(sorted(blas_kernels))}; instruction set {simd.get_instruction_set()}"
    )


def generate_workload(subject_count: int) -> Workload:
    """Generate synthetic faces in the proportions of XM2VTS, whose size is `subject_count=200`."""
    gallery_images, labels = synthetic_faces(subject_count, 3, size=SIZE)
    probe_images, _ = synthetic_faces(subject_count, 9, size=SIZE, first_image=3)
    probe_count = subject_count * 44 // 5
    return Workload(gallery_images, labels, probe_images[:probe_count], n_components=subject_count * 5 // 4)


def run_benchmarks(subject_count: int, n_jobs: int | None = None) -> Iterator[BenchmarkResult]:
    gallery_images, labels, probe_images, n_components = generate_workload(subject_count)

    bank = GaborBank(n_jobs=n_jobs)
    images = reference.standardise(gallery_images[:100]).astype(np.float32)
    spectra = reference.gabor_spectra((SIZE, SIZE))
    yield _compare_with_reference(
        f"Gabor features of {len(images)} images",
        1e-3,
        lambda: bank.transform(images),
        lambda: reference.gabor_features(images, spectra=spectra),
    )

    X = bank.transform(reference.standardise(gallery_images))
    X_float64 = X.astype(np.float64)
    yield _compare_with_reference(
        f"fppm Gram, {len(X)} x {X.shape[1]:,}",
        1e-5,
        lambda: gram(X, n_jobs=n_jobs),
        lambda: reference.gram(X_float64),
    )

    K = reference.gram(X_float64)
    Y = reference.indicators(labels)
    classifier = KernelPLSClassifier(n_components, "precomputed", orthonormalize=True, n_jobs=n_jobs)
    yield _compare_with_reference(
        f"Kernel PLS, {n_components} components",
        1e-6,
        lambda: classifier.fit(K, labels).transform(K),
        lambda: reference.centre(K) @ reference.kernel_pls(reference.centre(K), Y, n_components, True),
    )

    rng = np.random.default_rng(0)
    templates = rng.normal(size=(50 * subject_count, 200))
    queries = rng.normal(size=(subject_count, 200))
    gallery = Gallery(n_jobs=n_jobs).add(templates, np.arange(len(templates)))
    yield _compare_with_reference(
        f"{len(queries)} searches of {len(templates):,}",
        1e-9,
        lambda: gallery.search(queries, 1)[1][:, 0],
        lambda: reference.distances(queries, templates).min(axis=1),
    )

    recognizer = Recognizer("paper", size=SIZE, n_components=n_components, n_jobs=n_jobs)
    yield _compare_with_reference(
        f"End to end: train on {len(gallery_images)}, identify {len(probe_images):,}",
        1e-2,
        lambda: recognizer.fit(gallery_images, labels).identify(probe_images, 1).distances[:, 0],
        lambda: reference.identify(gallery_images, labels, probe_images, n_components)[1].min(axis=1),
    )


def _compare_with_reference(
    name: str, tolerance: float, function: Callable[[], Any], reference_function: Callable[[], Any]
) -> BenchmarkResult:
    seconds, actual = measure_minimum_time(function)
    reference_seconds, expected = measure_minimum_time(reference_function)
    relative_difference = np.abs(actual - expected).max() / np.abs(expected).max()
    return BenchmarkResult(name, seconds, reference_seconds, float(relative_difference), tolerance)
