"""Accuracy on the public datasets in the directory GABORPLS_DATA. docs/accuracy.md defines the protocols."""

import os
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks import peers
from benchmarks.tools import format_table
from gaborpls import KernelPLSClassifier, Recognizer
from gaborpls._utils.executors import ThreadExecutor
from gaborpls._utils.labels import compute_group_ranks
from gaborpls.evaluation.papers.tables import Study
from gaborpls.evaluation.protocols import (
    Split,
    create_method,
    create_verification_split,
    random_splits,
    run_trial,
)
from gaborpls.features import registration
from gaborpls.features.batches import concatenate_batches
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.reading import read_image
from gaborpls.model.config import PRESETS, OperatingPoint, build_config
from gaborpls.pipeline.context import PipelineContext
from gaborpls.pipeline.inputs import ImageSequence
from gaborpls.pipeline.recognition import RecognitionPipeline
from gaborpls.preprocessing.alignment import align_face, resize_images
from gaborpls.subspace.solvers import Solver

DATA_DIRECTORY = Path(os.environ["GABORPLS_DATA"])
ARCHIVE_NAMES = {"YaleB": "yale-b.npz", "LFW": "lfw-crop.npz"}
DEFAULT_CONFIG = PRESETS["default"]
PAPER_CONFIG = PRESETS["paper"]


class Dataset(NamedTuple):
    images: np.ndarray
    class_indices: np.ndarray
    eyes: np.ndarray | None = None
    probe_images: np.ndarray | None = None  # replaces `images` in the probe role

    @property
    def class_sizes(self):
        """The size of each image's class."""
        return np.bincount(self.class_indices)[self.class_indices]

    def get_eyes(self, indices):
        return None if self.eyes is None else self.eyes[indices]


@cache
def _load_dataset(dataset_name):
    if dataset_name == "Unaligned ORL":
        return _load_dataset("ORL")._replace(eyes=None)
    if dataset_name == "Occluded ORL":
        dataset = _load_dataset("ORL")
        return dataset._replace(probe_images=_occlude_faces(dataset.images, dataset.eyes))
    if dataset_name == "ORL":
        paths, labels, eyes = zip(*list_labeled_images(DATA_DIRECTORY / "orl-eyes.csv"), strict=True)
        images = np.array([read_image(path) for path in paths])
        return Dataset(images, np.unique(labels, return_inverse=True)[1], np.array(eyes))
    archive = np.load(DATA_DIRECTORY / ARCHIVE_NAMES[dataset_name])
    return Dataset(archive["images"], np.unique(archive["labels"], return_inverse=True)[1])


def _occlude_faces(images, eyes):
    """Paint synthetic sunglasses, scarves and squares, in turn."""
    rng = np.random.default_rng(0)
    occluded = images.copy()
    for index, (image, (left_x, eye_y, right_x, _)) in enumerate(
        zip(occluded, eyes.astype(int), strict=True)
    ):
        if index % 3 == 0:
            image[eye_y - 9 : eye_y + 9, max(left_x - 12, 0) : right_x + 12] = rng.integers(5, 40)
        elif index % 3 == 1:
            scarf = image[eye_y + 24 :]
            scarf[:] = rng.integers(40, 200) + rng.integers(-25, 25, scarf.shape)
        else:
            top, left = rng.integers(15, 55, 2)
            image[top + 10 : top + 40, left : left + 30] = rng.integers(256)
    return occluded


def _parse_protocol(protocol):
    dataset_name, images_per_subject = protocol.split("-")
    return dataset_name, int(images_per_subject)


def _create_splits(protocol):
    dataset_name, images_per_subject = _parse_protocol(protocol)
    dataset = _load_dataset(dataset_name)
    if dataset_name.endswith("ORL"):
        return random_splits(dataset.class_indices, images_per_subject)
    if dataset_name == "YaleB":
        training_mask = np.load(DATA_DIRECTORY / ARCHIVE_NAMES["YaleB"])["light_angle"] == 0
        eligible_mask = True
    else:
        training_mask = compute_group_ranks(dataset.class_indices) < images_per_subject
        eligible_mask = dataset.class_sizes >= 4
    return [
        Split(np.flatnonzero(training_mask & eligible_mask), np.flatnonzero(~training_mask & eligible_mask))
    ]


@cache
def _extract_features(dataset_name, feature_extractor):
    images, _, eyes, _ = _load_dataset(dataset_name)
    extractor = BatchExtractor.create(feature_extractor, "none" if eyes is None else "eyes")
    return concatenate_batches(extractor.stream_images(images, eyes, ThreadExecutor()), len(images)).features


def _measure_rank1(config, protocol):
    dataset_name, _ = _parse_protocol(protocol)
    dataset = _load_dataset(dataset_name)
    splits = _create_splits(protocol)
    if config.extractor.registration or dataset.probe_images is not None:
        return 100 * np.mean([_score_split(config, dataset, split) for split in splits])
    features = _extract_features(dataset_name, config.extractor)  # the same for every split
    method = create_method(config)
    return 100 * np.mean(
        [run_trial(method, features, dataset.class_indices, split).cmc[0] for split in splits]
    )


def _score_split(config, dataset, split):
    """Run the whole pipeline, so that the mean face also comes from the split's gallery alone."""
    train, test = split
    probe_images = dataset.images if dataset.probe_images is None else dataset.probe_images
    gallery = ImageSequence(dataset.images[train], dataset.get_eyes(train))
    probes = ImageSequence(probe_images[test], dataset.get_eyes(test))
    context = PipelineContext()
    pipeline = RecognitionPipeline.train(
        config, gallery, dataset.class_indices[train], OperatingPoint(), context
    )
    return pipeline.score(probes, dataset.class_indices[test])


def _measure_row(row_name, config, protocols):
    return [row_name, *(f"{_measure_rank1(config, protocol):.1f}" for protocol in protocols)]


def report_presets():
    protocols = "ORL-1", "Unaligned ORL-1", "ORL-3", "YaleB-1", "LFW-3"
    rows = [
        _measure_row("**default**", DEFAULT_CONFIG, protocols),
        _measure_row("paper", PAPER_CONFIG, protocols),
    ]
    for peer in peers.OPENCV_RECOGNIZERS:
        rows.append([peer, *(_measure_opencv_cell(peer, protocol) for protocol in protocols)])
    return format_table(["", *protocols], rows)


def _measure_opencv_cell(peer, protocol):
    dataset_name, images_per_subject = _parse_protocol(protocol)
    if "Fisher" in peer and images_per_subject == 1:
        return "n/a"
    images, class_indices, eyes, _ = _load_dataset(dataset_name)
    if eyes is not None:
        box = PAPER_CONFIG.extractor.box
        images = np.array([align_face(*pair, box, 64) for pair in zip(images, eyes, strict=True)])
    crops = np.rint(resize_images(images, 64)).astype(np.uint8)
    correct_masks = []
    for train, test in _create_splits(protocol):
        predictions = peers.predict_with_opencv(peer, crops[train], class_indices[train], crops[test])
        correct_masks.append(predictions == class_indices[test])
    return f"{100 * np.mean(correct_masks):.1f}"


def report_ablation():
    default_extractor = DEFAULT_CONFIG.extractor
    protocols = "ORL-1", "Occluded ORL-1", "YaleB-1", "LFW-3"

    def measure_extractor(row_name, **changes):
        return _measure_row(
            row_name, replace(DEFAULT_CONFIG, extractor=replace(default_extractor, **changes)), protocols
        )

    rows = [_measure_row("**The default**", DEFAULT_CONFIG, protocols)]
    no_iterations = ((0, 0.0),)
    with patch.multiple(registration, PROBE_SCHEDULE=no_iterations, TRAINING_SCHEDULE=no_iterations):
        rows.append(_measure_row("Without registration", DEFAULT_CONFIG, protocols))
    rows.append(measure_extractor("Without the mirrored copy", mirror=0))
    rows.append(
        measure_extractor("With `tan-triggs`, and so the single-rate bank", illumination="tan-triggs")
    )
    rows.append(measure_extractor("Without registration, and with the single-rate bank", registration=False))
    return format_table(["", *protocols], rows)


def report_automatic_count():
    rows = []
    for protocol in "ORL-1", "ORL-3", "LFW-3":
        training_size = len(_create_splits(protocol)[0].train)
        full_rank = training_size - 1
        rates = {}
        for n_components in np.unique(np.linspace(training_size / 10, full_rank, 19).astype(int)).tolist():
            solver = Solver("pls", n_components, orthonormalize=True)
            rates[n_components] = _measure_rank1(replace(PAPER_CONFIG, solver=solver), protocol)
        best_count = max(rates, key=rates.get)
        automatic_rate = _measure_rank1(PAPER_CONFIG, protocol)
        best_cell = f"{rates[best_count]:.1f} at {best_count}"
        rows.append([protocol, f"{automatic_rate:.1f}", best_cell, f"{rates[full_rank]:.1f}"])
    return format_table(["", "Automatic", "The best of 19 fixed counts", "Full rank"], rows)


def _measure_open_set_cells(dataset, splits):
    """Each of `splits` holds the indices of the training images, the mated probes and the non-mated probes."""
    images, class_indices, *_ = dataset
    rates = []
    for train, mated, nonmated in splits:
        recognizer = Recognizer().fit(images[train], class_indices[train], dataset.get_eyes(train))
        mated_result = recognizer.identify(images[mated], 1, dataset.get_eyes(mated))
        nonmated_result = recognizer.identify(images[nonmated], 1, dataset.get_eyes(nonmated))
        identified_mask = mated_result.known & (mated_result.labels[:, 0] == class_indices[mated])
        embeddings = recognizer.embed(images[nonmated], dataset.get_eyes(nonmated))
        impostor_distances = recognizer.model_.get_gallery(None).distances(embeddings)
        threshold = recognizer.model_.get_thresholds(None).get_verification_threshold(recognizer.far)
        far = np.mean(impostor_distances < threshold)
        rates.append((nonmated_result.known.mean(), identified_mask.mean(), far))
    mean_fpir, mean_dir, mean_far = 100 * np.mean(rates, axis=0)
    max_fpir = 100 * max(fpir for fpir, _, _ in rates)
    return f"{mean_fpir:.1f}", f"{max_fpir:.1f}", f"{mean_dir:.1f}", f"{mean_far:.2f}"


def _generate_open_set_splits(class_indices, subject_count, images_per_subject):
    rng = np.random.default_rng(1)
    for train, test in random_splits(class_indices, images_per_subject):
        enrolled_classes = rng.permutation(class_indices.max() + 1) < subject_count
        enrolled_mask = enrolled_classes[class_indices]
        yield train[enrolled_mask[train]], test[enrolled_mask[test]], np.flatnonzero(~enrolled_mask)


def report_open_set():
    rows = []
    orl = _load_dataset("ORL")
    gallery_shapes = (1, 3), (2, 3), (5, 3), (6, 3), (10, 3), (15, 1), (25, 1), (25, 3)
    with warnings.catch_warnings(action="ignore"):
        for subject_count, images_per_subject in gallery_shapes:
            splits = _generate_open_set_splits(orl.class_indices, subject_count, images_per_subject)
            rows.append(
                (f"ORL, {subject_count} x {images_per_subject}", *_measure_open_set_cells(orl, splits))
            )
    lfw = _load_dataset("LFW")
    nonmated = np.flatnonzero(lfw.class_sizes == 1)
    for images_per_subject in 1, 3:
        splits = [(train, test, nonmated) for train, test in _create_splits(f"LFW-{images_per_subject}")]
        rows.append((f"LFW, 310 x {images_per_subject}", *_measure_open_set_cells(lfw, splits)))
    return format_table(["Subjects x images", "FPIR", "FPIR of the worst gallery", "DIR", "FAR"], rows)


def report_landmarks():
    """The probes are the last image of each LFW subject who has at least two."""
    dataset = _load_dataset("LFW")
    images, class_indices, *_ = dataset
    test = (compute_group_ranks(class_indices) == dataset.class_sizes - 1) & (dataset.class_sizes > 1)
    train = ~test
    mean_face = Recognizer().fit(images[train][:900], class_indices[train][:900]).model_.mean_face
    features = DEFAULT_CONFIG.extractor(images.astype(np.float32), None, mean_face).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    classifier = KernelPLSClassifier(kernel="linear", ridge=DEFAULT_CONFIG.solver.ridge)
    exact_rank1 = classifier.fit(features[train], class_indices[train]).score(
        features[test], class_indices[test]
    )
    rows = [("an exact fit, for comparison", f"{train.sum():,}", f"{100 * exact_rank1:.1f}")]

    def add_row(row_name, recognizer):
        rank1 = recognizer.score(images[test], class_indices[test])
        rows.append(
            (row_name, f"{len(recognizer.model_.fitted_projection.support_indices):,}", f"{100 * rank1:.1f}")
        )

    for memory in 4, 0.2, 0.1:
        recognizer = Recognizer(memory=memory).fit(images[train], class_indices[train])
        add_row(f"{recognizer.model_.fitted_projection.strategy}, `memory={memory}`", recognizer)

    initial_mask = train & (class_indices % 2 == 0)
    remaining_mask = train & ~initial_mask
    recognizer = Recognizer(memory=0.18).fit(images[initial_mask], class_indices[initial_mask])
    assert recognizer.model_.fitted_projection.strategy == "landmarks"
    recognizer.enroll(images[remaining_mask], class_indices[remaining_mask])
    add_row("landmarks from half the subjects, and the rest enrolled", recognizer)
    title = f"{class_indices.max() + 1:,} subjects, {train.sum():,} images, {test.sum():,} probes"
    return format_table([title, "Kernel columns", "Rank 1"], rows)


def report_papers():
    features = {
        feature_type: _extract_features("ORL", build_config("paper", features=feature_type).extractor)
        for feature_type in ("gabor", "pixels")
    }
    class_indices = _load_dataset("ORL").class_indices
    split = create_verification_split(class_indices, 3)
    study = Study(features, class_indices, split, images_per_subject=3, repeats=20)

    def format_cell(measured, published):
        return "n/a" if measured is None else f"{measured:.1f} ({published:g})"

    sections = []
    for table in study.compute_tables():
        if table.name in ("table1", "table2", "table3"):  # their published results are for XM2VTS
            continue
        rows = [[name, *(format_cell(*cell) for cell in cells[:5])] for name, cells in table.iter_rows()]
        paper = "Second" if "second" in table.name else "First"
        sections.append(f"**{paper} paper, {table.title}.** {table.note}")
        sections.append(format_table([table.index_name, *table.columns[:5]], rows))
    return "\n\n".join(sections)
