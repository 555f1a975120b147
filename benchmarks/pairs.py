"""View 2 of LFW, on the photographs in the directory GABORPLS_DATA."""

from benchmarks.photographs import DATA_DIRECTORY, DETECTOR_PATH
from benchmarks.tools import format_table
from gaborpls.cli.context import BatchObserver, open_context
from gaborpls.evaluation.pair_files import list_pair_images, read_pairs
from gaborpls.evaluation.pairs import evaluate_pairs, extract_pair_dataset
from gaborpls.model.config import PRESETS


def report_accuracy() -> str:
    lfw_directory = DATA_DIRECTORY / "lfw"
    entries = list_pair_images(lfw_directory)
    pairs = read_pairs(lfw_directory / "pairs.txt", entries)
    rows = []
    with open_context(BatchObserver(), detect=True, detector=DETECTOR_PATH) as context:
        dataset = extract_pair_dataset(PRESETS["default"].extractor, entries, pairs, context)
        for name, is_supervised in ("Unsupervised", False), ("Unrestricted", True):
            summary = evaluate_pairs(dataset, is_supervised, context)
            rates = [f"{100 * summary[key]:.2f}" for key in ("accuracy", "standard_error")]
            rows.append([name, *rates, summary["failed_pairs"]])
    return format_table(["View 2", "Accuracy, %", "Standard error", "Pairs without a face"], rows)
