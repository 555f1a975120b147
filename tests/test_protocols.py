import base64
import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gaborpls import InputError, reference
from gaborpls.evaluation import lausanne, protocols
from gaborpls.images.listing import ImageEntry
from gaborpls.images.synthetic import synthetic_faces

IMPOSTORS = {*lausanne.EVALUATION_IMPOSTORS, *lausanne.TEST_IMPOSTORS}
CLIENTS = [subject for subject in range(400) if subject not in IMPOSTORS][:200]
XM2VTS_PATHS = [
    f"{subject:03}/{subject:03}_{session}_{shot}.ppm"
    for subject in sorted(IMPOSTORS) + CLIENTS
    for session in range(1, 5)
    for shot in (1, 2)
]
imbalanced_labels = st.lists(st.integers(1, 7), max_size=9).map(
    lambda class_sizes: np.repeat(range(len(class_sizes) + 4), [*class_sizes, 5, 5, 5, 5])
)


def run_cli(*arguments, check=True):
    command = [sys.executable, "-m", "gaborpls", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=check)


def write_faces(output_directory, relative_paths, images_per_subject):
    faces, _ = synthetic_faces(len(relative_paths) // images_per_subject, images_per_subject, size=32)
    for relative_path, face in zip(relative_paths, faces, strict=True):
        path = output_directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(path)
    return output_directory


def compute_centroid_distances(training_features, class_indices, probe_features):
    centroids = [training_features[class_indices == index].mean(axis=0) for index in np.unique(class_indices)]
    return reference.distances(probe_features, np.array(centroids), "l2")


@given(imbalanced_labels, st.integers(1, 3), st.integers(0, 99))
def test_random_splits_partition_the_images_of_eligible_subjects(labels, images_per_subject, seed):
    eligible_indices = np.flatnonzero(np.bincount(labels)[labels] > images_per_subject)
    for train, test in protocols.random_splits(labels, images_per_subject, 3, seed):
        assert sorted([*train, *test]) == eligible_indices.tolist()
        assert set(np.unique(labels[train], return_counts=True)[1]) == {images_per_subject}
        assert set(labels[train]) == set(labels[test])


@given(imbalanced_labels, st.integers(1, 3), st.integers(0, 99))
def test_verification_subsets_have_disjoint_images_and_impostors(labels, images_per_subject, seed):
    split = protocols.create_verification_split(labels, images_per_subject, seed)
    assert len(set(np.concatenate(split))) == sum(map(len, split))
    clients, evaluation_subjects, test_subjects = (set(labels[indices]) for indices in split)
    assert evaluation_subjects & test_subjects == clients
    assert evaluation_subjects > clients
    assert test_subjects > clients


def test_verification_threshold_is_independent_of_test_set():
    labels = np.repeat(range(30), 7)
    rng = np.random.default_rng(0)
    features = rng.normal(size=(30, 5))[labels] + rng.normal(size=(210, 5))
    split = protocols.create_verification_split(labels, 3)
    original = protocols.run_verification(compute_centroid_distances, features, labels, split)
    features[split.test] += 100
    shifted = protocols.run_verification(compute_centroid_distances, features, labels, split)
    assert original.threshold == shifted.threshold
    assert original.compute_error_rates(original.test).frr < 1
    assert shifted.compute_error_rates(shifted.test).frr == 1


@pytest.mark.parametrize("configuration", ["lp1", "lp2"])
def test_lausanne_split_matches_published_lists(data, configuration):
    published = json.loads((data / "xm2vts-lausanne.json").read_text())
    shots_by_role = published[configuration.upper()]

    def list_stems(group, role):
        shots = shots_by_role[role]
        return {f"{subject:03}_{session}_{shot}" for subject in published[group] for session, shot in shots}

    groups = ("clients", "evaluation_impostors", "test_impostors")
    input_entries = [
        ImageEntry(stem) for group in groups for stem in sorted(list_stems(group, "impostor_test"))
    ]
    entries, split = lausanne.apply_lausanne_protocol(input_entries, configuration)
    train, evaluation, test = ({entries[index].path for index in indices} for indices in split)
    evaluation_impostor_stems = list_stems("evaluation_impostors", "impostor_evaluation")
    assert train == list_stems("clients", "client_training")
    assert evaluation == list_stems("clients", "client_evaluation") | evaluation_impostor_stems
    assert test == list_stems("clients", "client_test") | list_stems("test_impostors", "impostor_test")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (XM2VTS_PATHS[1:], "000_1_1 is missing"),
        (XM2VTS_PATHS[:-8], "199 were found"),
        ([*XM2VTS_PATHS, "0_1_1.png"], "same shot"),
    ],
)
def test_lausanne_rejects_missing_and_duplicate_images(paths, message):
    with pytest.raises(InputError, match=message):
        lausanne.apply_lausanne_protocol(map(ImageEntry, paths), "lp1")


def test_lausanne_trial_counts_match_protocol_on_synthetic_faces(tmp_path):
    write_faces(tmp_path, XM2VTS_PATHS, 8)
    for protocol, genuine_count in ("lp1", 600), ("lp2", 400):
        process = run_cli("evaluate", tmp_path, "--protocol", protocol, "--size", 32, "--json")
        result = json.loads(process.stdout)
        trial_counts = [
            result[subset][key]
            for subset in ("evaluation", "test")
            for key in ("client_claims", "impostor_claims")
        ]
        assert trial_counts == [genuine_count, 40_000, 400, 112_000]
        assert result["test"]["hter"] < 0.1


def test_reproduce_writes_html_report_and_csv_tables(tmp_path):
    paths = [f"{subject}/{index}.png" for subject in range(8) for index in range(4)]
    input_directory = write_faces(tmp_path / "<b>x", paths, 4)
    report_path = tmp_path / "report.html"
    run_cli("reproduce", input_directory, "-o", report_path, "--repeats", 1, "--size", 32)
    html = report_path.read_text("utf-8")
    assert "&lt;b&gt;x" in html
    assert "<b>x" not in html
    urls = re.findall(r'(?:src|href)="([^"]*)"', html)
    images = [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]
    assert [image[1:4] for image in images] == [b"PNG"] * 5
    assert html.count("<table>") == len(list(tmp_path.glob("report-*.csv"))) == 8
    rows = csv.DictReader((tmp_path / "report-table6.csv").read_text().splitlines())
    cells = {(row["row"], row["column"]): (row["ours"], row["paper"]) for row in rows}
    assert cells["Gabor LDA", "1"] == ("", "")
    measured, published = cells["Gabor KPLS", "3"]
    assert float(measured) > 70
    assert published == "97.7"

    report_path.write_text("unrelated content")
    assert run_cli("reproduce", input_directory, "-o", report_path, check=False).returncode == 2
    assert report_path.read_text() == "unrelated content"


def test_run_trial_rejects_distances_of_wrong_shape():
    features = np.eye(8)
    labels = np.arange(8) // 4
    (split,) = protocols.random_splits(labels, 2, repeats=1)
    with pytest.raises(InputError, match=r"\(4, 2\), not \(4, 4\)"):
        protocols.run_trial(lambda train, _, probes: probes @ train.T, features, labels, split)
