"""The align, metrics, evaluate, demo and bench commands."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fixtures.commands import read_file_tree, truncate_file
from PIL import Image

from gaborpls.images.synthetic import synthetic_faces

pytest_plugins = ["fixtures.commands"]


def parse_strict_json(result):
    return json.loads(result.stdout, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_align_writes_crops_and_contact_sheet(gaborpls):
    truncate_file("faces/p4/1.png")
    result = gaborpls("align faces -o crops --preset paper --size 32", exit_code=1)
    assert "faces/p4/1.png" in result.stderr
    assert "crops holds 29 crops" in result.stderr
    with Image.open("crops/p5/0-16.png") as crop, Image.open("faces/p5/0.png") as source:
        assert np.corrcoef(np.ravel(crop), np.ravel(source.resize((32, 32))))[0, 1] > 0.99
    with Image.open("crops/contact-sheet-1.png") as contact_sheet:
        assert contact_sheet.width > 20 * 32


def test_align_numbers_contact_sheets_from_one_after_consecutive_failures(gaborpls):
    Path("list.csv").write_text("path\n" + "".join(f"gone{i}.png\n" for i in range(25)) + "faces/p0/0.png\n")
    assert "contact-sheet-1.png" in gaborpls("align list.csv -o crops --size 256", exit_code=1).stderr
    assert sorted(path.name for path in Path("crops").glob("*.png")) == [
        "contact-sheet-1.png",
        "rejected-1.png",
        "rejected-2.png",
    ]


def test_align_replaces_previous_crops_and_preserves_other_files(gaborpls):
    gaborpls("align faces -o crops")
    Path("crops/p0/mine.txt").write_text("keep")
    gaborpls("align newcomers -o crops")
    assert sorted(path.name for path in Path("crops").glob("p*")) == ["p0", "p20", "p21"]
    assert read_file_tree("crops/p0") == {Path("crops/p0/mine.txt"): b"keep"}


def test_align_rejects_output_directory_that_overlaps_input(gaborpls, assert_cli_error):
    gaborpls("align probes -o crops")
    Path("crops.csv").write_text("path\ncrops/p0/3-1.png\n")
    assert "inside crops" in assert_cli_error("align crops.csv -o crops")
    assert "overlap" in assert_cli_error("align crops -o crops")
    assert "overlap" in assert_cli_error("align faces -o faces/crops")


def test_align_creates_distinct_directories_for_unsafe_labels(gaborpls):
    labels = ["../out", "/etc", "..", "a/b", "x" * 400 + "1", "x" * 400 + "2"]
    Path("odd.csv").write_text("path,label\n" + "".join(f"faces/p0/0.png,{label}\n" for label in labels))
    gaborpls("align odd.csv -o crops")
    assert len({path.parent for path in Path("crops").glob("*/*.png")}) == len(labels)


@pytest.fixture
def score_files(gaborpls):
    Path("genuine").write_text("0.9\n0.8\n0.7\n0.35\n")
    Path("impostor").write_text("0.1\n0.2\n0.3\n0.4\n")


def test_metrics_reports_eer_and_auc_for_either_polarity(gaborpls, score_files):
    metrics = parse_strict_json(gaborpls("metrics genuine impostor --json"))
    assert (metrics["eer"], metrics["auc"]) == (0.25, 15 / 16)
    assert "25.00% at threshold" in gaborpls("metrics genuine impostor").stdout
    assert parse_strict_json(gaborpls("metrics impostor genuine --json --distances"))["auc"] == 15 / 16
    assert "Warning" in gaborpls("metrics impostor genuine --far 0.5").stderr


def test_metrics_reports_chance_level_for_constant_scores(gaborpls):
    Path("same").write_text("1\n1\n1\n")
    metrics = parse_strict_json(gaborpls("metrics same same --json"))
    assert (metrics["eer"], metrics["auc"]) == (0.5, 0.5)


def test_metrics_warns_when_labeled_file_has_too_few_impostor_scores(gaborpls):
    Path("both").write_text("1 0.8\n1 0.9\n-1 0.1\n-1 0.2\n")
    result = gaborpls("metrics both --far 1e-4 --json")
    assert [operating_point["rate"] for operating_point in parse_strict_json(result)["verification"]] == [1]
    assert "impostor" in result.stderr


def test_metrics_errors_name_invalid_input(gaborpls, assert_cli_error, score_files):
    Path("gaps").write_text("0.9\nnan\n0.8\n")
    assert "gaps, line 2" in assert_cli_error("metrics gaps impostor")
    assert parse_strict_json(gaborpls("metrics gaps impostor --drop-nan --json"))["auc"] == 1
    assert "nowhere" in assert_cli_error("metrics genuine nowhere")
    assert "line 1 is not a label and a score" in assert_cli_error("metrics genuine")
    assert "from 0 to 1" in assert_cli_error("metrics genuine impostor --far 2")


def test_evaluate_is_deterministic_and_exported_scores_reproduce_eer(gaborpls):
    command = "evaluate faces --train-per-class 1 --repeats 1 --json --scores scores"
    metrics = parse_strict_json(gaborpls(command))
    assert metrics == parse_strict_json(gaborpls(command))
    assert (metrics["preset"], metrics["people"], metrics["probes"]) == ("default", 10, 20)
    assert 0.5 <= metrics["rank1"] <= 1
    recomputed_metrics = parse_strict_json(gaborpls("metrics scores/genuine.txt scores/impostor.txt --json"))
    assert recomputed_metrics["eer"] == pytest.approx(metrics["eer"])


def test_evaluate_uses_paper_preset_when_method_is_given(gaborpls):
    output = gaborpls("evaluate faces --method lda --features pixels --train-per-class 2 --repeats 2").stdout
    assert output.startswith("lda on pixels features, preset paper")
    assert "Rank 1" in output


def test_evaluate_verification_protocol_reports_ter_and_hter(gaborpls):
    command = "evaluate faces --protocol verification --train-per-class 1"
    metrics = parse_strict_json(gaborpls(command, "--json"))["test"]
    assert metrics["ter"] == pytest.approx(metrics["far"] + metrics["frr"])
    assert "HTER" in gaborpls(command).stdout


def test_evaluate_reports_excluded_images_and_rejects_invalid_options(gaborpls, assert_cli_error):
    shutil.copytree("probes/p0", "faces/lonely")
    assert "Excluded 1 image" in gaborpls("evaluate faces --train-per-class 2 --repeats 1").stderr
    assert "image" in assert_cli_error("evaluate faces --train-per-class 3")
    assert "identification, verification" in assert_cli_error("evaluate faces --protocol best")


def parse_demo_rates(result):
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith(("default", "paper"))]
    return {row[0]: float(row[1].rstrip("%")) for row in rows}


@pytest.mark.parametrize("command", ["demo", "demo faces"])
def test_demo_runs_both_presets_and_writes_no_files(gaborpls, command):
    original_files = read_file_tree(".")
    rates = parse_demo_rates(gaborpls(command))
    assert rates.keys() == {"default", "paper"}
    assert rates["default"] > 80
    assert read_file_tree(".") == original_files


def test_demo_rejects_dataset_with_one_image_per_subject(assert_cli_error):
    assert "image" in assert_cli_error("demo probes")


def test_demo_olivetti_uses_fetched_dataset_and_reports_download_failure(
    gaborpls, assert_cli_error, monkeypatch
):
    def raise_network_error(**_):
        raise OSError("no network")

    images, labels = synthetic_faces(10, 4)
    dataset = SimpleNamespace(images=images / np.float32(255), target=labels)
    monkeypatch.setattr("sklearn.datasets.fetch_olivetti_faces", lambda **_: dataset)
    assert parse_demo_rates(gaborpls("demo olivetti"))["default"] > 80
    monkeypatch.setattr("sklearn.datasets.fetch_olivetti_faces", raise_network_error)
    assert "no network" in assert_cli_error("demo olivetti")


def test_bench_reports_agreement_with_reference(gaborpls):
    assert "The results agree" in gaborpls("bench --people 6 -j 1").stdout


def test_bench_fails_when_result_differs_from_reference(gaborpls, monkeypatch):
    benchmark_result = SimpleNamespace(name="Gram", seconds=1, reference=2, difference=np.nan, tolerance=1e-4)
    monkeypatch.setattr("gaborpls.evaluation.benchmark.run_benchmarks", lambda *_: [benchmark_result])
    assert "disagree for: Gram" in gaborpls("bench", exit_code=1).stderr
