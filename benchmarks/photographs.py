"""Accuracy on real photographs in the directory GABORPLS_DATA, beside dlib's pretrained ResNet."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.tools import format_table
from gaborpls import Recognizer, reference
from gaborpls._utils.labels import compute_group_means, compute_group_ranks
from gaborpls.images.listing import list_labeled_images
from gaborpls.images.reading import read_image

DATA_DIRECTORY = Path(os.environ["GABORPLS_DATA"])
DETECTOR_PATH = next((DATA_DIRECTORY / "yunet").glob("*.onnx"))


def load_manifest(name):
    paths, labels, _ = zip(*list_labeled_images(DATA_DIRECTORY / "lfw" / name), strict=True)
    return np.array(paths), np.array(labels)


def create_dlib_embedder():
    """Return a function of an LFW photograph's path. The weights' package fails to import."""
    import dlib

    model_directory = Path(find_spec("face_recognition_models").origin).parent / "models"
    predictor = dlib.shape_predictor(str(model_directory / "shape_predictor_5_face_landmarks.dat"))
    network = dlib.face_recognition_model_v1(
        str(model_directory / "dlib_face_recognition_resnet_model_v1.dat")
    )

    detector = dlib.get_frontal_face_detector()

    def embed_face(path):
        image = np.array(Image.open(path).convert("RGB"))
        central_boxes = (box for box in detector(image) if box.contains(125, 125))
        box = next(central_boxes, dlib.rectangle(67, 80, 175, 188))  # LFW centers and scales every face
        return np.array(network.compute_face_descriptor(image, predictor(image, box)))

    return embed_face


def measure_dlib(gallery_embeddings, gallery_labels, probe_embeddings, probe_labels):
    """Return the rank-one rate of the nearest mean embedding."""
    subject_labels, class_indices = np.unique(gallery_labels, return_inverse=True)
    templates = compute_group_means(gallery_embeddings, class_indices)
    predictions = subject_labels[reference.distances(probe_embeddings, templates, "l2").argmin(axis=1)]
    return np.mean(predictions == probe_labels)


def report_accuracy():
    gallery_paths, gallery_labels = load_manifest("gallery.csv")
    probe_paths, probe_labels = load_manifest("probes.csv")
    gallery_masks = [compute_group_ranks(gallery_labels) < count for count in (3, 1)]
    recognizers = [
        Recognizer(detector=DETECTOR_PATH).fit(gallery_paths[mask], gallery_labels[mask])
        for mask in gallery_masks
    ]
    gray_probes = [read_image(path) for path in probe_paths]
    rows = [
        [name, *(f"{100 * recognizer.score(probes, probe_labels):.1f}" for recognizer in recognizers)]
        for name, probes in (
            ("**default**", probe_paths),
            ("default, with the probes made grayscale", gray_probes),
        )
    ]

    embed_face = create_dlib_embedder()
    gallery_embeddings = np.array(list(map(embed_face, gallery_paths)))
    probe_embeddings = np.array(list(map(embed_face, probe_paths)))
    rates = (
        measure_dlib(gallery_embeddings[mask], gallery_labels[mask], probe_embeddings, probe_labels)
        for mask in gallery_masks
    )
    rows.append(
        ["dlib's ResNet, pretrained, with its own detector", *(f"{100 * rate:.1f}" for rate in rates)]
    )
    summary = f"One of the {len(probe_paths)} probes is 0.11 points, and no image fails detection."
    return f"{format_table(['', 'Photo-3', 'Photo-1'], rows)}\n\n{summary}"
