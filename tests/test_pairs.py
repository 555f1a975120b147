"""Whitening, the pairs file and `evaluate --protocol pairs`, on synthetic data."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, save_image, truncate_file
from scipy.linalg import eigh
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from gaborpls.errors import InputError
from gaborpls.evaluation.pair_files import read_pairs
from gaborpls.evaluation.pairs import PairDataset, evaluate_pairs
from gaborpls.images.listing import ImageEntry
from gaborpls.pipeline.context import PipelineContext
from gaborpls.subspace import whitening

pytest_plugins = ["fixtures.commands"]

ENTRIES = [ImageEntry(f"s{i}/s{i}_{j:04}.png", f"s{i}") for i in range(14) for j in (1, 2)]
LINES = ["3\t4"]
for first in 0, 4, 8:
    LINES += [f"s{first + i}\t1\t2" for i in range(4)]
    LINES += [f"s{first + i}\t1\ts{first + (i + 1) % 4}\t2" for i in range(4)]


def make_features(class_indices, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, 20, (class_indices.max() + 1, 12))
    return (centers[class_indices] + rng.normal(0, np.arange(1, 13), (len(class_indices), 12))).astype(
        np.int8
    )


def write_pairs(lines, directory=Path()):
    (directory / "pairs.txt").write_text("\n".join(lines))
    return directory / "pairs.txt"


def write_dataset(directory, entries=ENTRIES):
    for index, entry in enumerate(entries):
        save_image(make_face_image(index // 2, index % 2), f"{directory}/{entry.path}")


@pytest.mark.parametrize("dtype", [np.int8, np.float64])
@pytest.mark.parametrize("max_components", [30, 1000])
@pytest.mark.parametrize("is_supervised", [False, True])
def test_whitening_matches_scipy_and_scikit_learn(dtype, max_components, is_supervised):
    class_indices = np.arange(90) // 3
    X = make_features(class_indices).astype(dtype)
    probes = make_features(np.arange(9), seed=1).astype(dtype)
    pca = PCA().fit(normalize(X))
    coordinates = pca.transform(normalize(X))
    total = np.cov(coordinates.T, ddof=0)
    if is_supervised:
        within = np.mean([np.cov(rows.T) for rows in coordinates.reshape(30, 3, 12)], axis=0)
        variances, axes = eigh(
            total, within + whitening.WITHIN_CLASS_RIDGE * np.trace(within) / 12 * np.eye(12)
        )
        axes *= np.sqrt(variances / (variances + whitening.HALF_WEIGHT_VARIANCE))
    else:
        axes = np.diag((np.diag(total) + whitening.TOTAL_RIDGE * np.trace(total) / 12) ** -0.5)
    expected = pca.transform(normalize(probes)) @ axes
    actual = whitening.fit_whitening(X, class_indices if is_supervised else None, max_components)(probes)
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=0.01)


def test_whitening_rejects_data_without_variance():
    with pytest.raises(InputError, match="all 4 are identical"):
        whitening.fit_whitening(np.ones((4, 3)))
    with pytest.raises(InputError, match="two different images"):
        whitening.fit_whitening(make_features(np.arange(5)), np.arange(5))


def test_read_pairs_accepts_bom_crlf_spaces_and_blank_lines(tmp_path):
    expected = read_pairs(write_pairs(LINES, tmp_path), ENTRIES)
    assert expected.shape == (3, 2, 4, 2)
    assert expected[1, :, 0].tolist() == [[8, 9], [8, 11]]
    (tmp_path / "saved.txt").write_bytes(" \r\n\r\n".join(LINES).replace("\t", "  ").encode("utf-8-sig"))
    np.testing.assert_array_equal(read_pairs(tmp_path / "saved.txt", ENTRIES), expected)


@pytest.mark.parametrize(
    ("index", "line", "message"),
    [
        (0, "12", "line 1: at least 3 folds"),
        (0, "s0 1 2", "line 1: expected the fold count"),
        (0, "3 5", "line 1: .* need 30 lines; got 24"),
        (2, "s1 1 x", "line 3: expected a genuine pair"),
        (5, "s1 1 2", "line 6: expected an impostor pair"),
        (5, "s1 1 s1 2", "line 6: an impostor pair needs two subjects"),
        (1, "s0 1 7", "line 2: .*s0_0007.jpg; found 0"),
    ],
)
def test_read_pairs_names_the_invalid_line(tmp_path, index, line, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_pairs([*LINES[:index], line, *LINES[index + 1 :]], tmp_path), ENTRIES)


@pytest.mark.parametrize("is_supervised", [False, True])
@pytest.mark.parametrize("fold", range(3))
def test_threshold_is_independent_of_the_test_subjects(tmp_path, is_supervised, fold):
    pairs = read_pairs(write_pairs(LINES, tmp_path), ENTRIES)
    class_indices = np.arange(28) // 2
    X = make_features(class_indices)
    dataset = PairDataset(whitening.COSINE_KERNEL(X, None), class_indices, pairs, class_indices[pairs])
    expected = evaluate_pairs(dataset, is_supervised, PipelineContext())["fold_thresholds"]
    X[pairs[fold]] = make_features(class_indices, seed=1)[pairs[fold]]
    dataset = replace(dataset, gram_matrix=whitening.COSINE_KERNEL(X, None))
    actual = evaluate_pairs(dataset, is_supervised, PipelineContext())["fold_thresholds"]
    assert np.isclose(actual, expected, rtol=0, atol=1e-6).tolist() == [i == fold for i in range(3)]


def test_evaluate_counts_pairs_with_an_unusable_image_as_errors(gaborpls):
    write_dataset("lfw/images")
    write_pairs(LINES)
    command = "evaluate lfw --protocol pairs --pairs pairs.txt --json"
    summary = json.loads(gaborpls(command).stdout)
    assert (summary["pairs"], summary["failed_pairs"], summary["registration"]) == (24, 0, True)
    assert summary["accuracy"] == pytest.approx(np.mean(summary["fold_accuracies"]))
    assert summary["accuracy"] > 0.6
    for subject in range(8, 12):
        truncate_file(f"lfw/images/s{subject}/s{subject}_0001.png")
    result = gaborpls(command)
    summary = json.loads(result.stdout)
    assert (summary["pairs"], summary["failed_pairs"], summary["fold_accuracies"][2]) == (24, 8, 0)
    assert "s8_0001.png" in result.stderr


def test_evaluate_omits_registration_if_every_subject_is_in_a_pair(gaborpls):
    write_dataset("lfw", ENTRIES[:24])
    write_pairs(LINES)
    result = gaborpls("evaluate lfw --protocol pairs --pairs pairs.txt --unsupervised")
    assert "not registered" in result.stderr
    assert "unsupervised" in result.stdout


def test_evaluate_rejects_options_of_another_protocol(assert_cli_error):
    assert "--pairs" in assert_cli_error("evaluate faces --protocol pairs")
    assert "--protocol pairs" in assert_cli_error("evaluate faces --unsupervised")
    assert "--method" in assert_cli_error("evaluate faces --protocol pairs --pairs p.txt --method lda")
