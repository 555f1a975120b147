"""The papers' tables, computed on any labeled dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls.evaluation.papers.published import PUBLISHED
from gaborpls.evaluation.protocols import (
    Trial,
    VerificationResult,
    VerificationSplit,
    create_method,
    random_splits,
    run_trial,
    run_verification,
)
from gaborpls.model.config import RecognitionConfig, build_config
from gaborpls.subspace.kernels import Kernel

METRIC_TITLES = {"l1": "L1", "l2": "L2", "cosine": "Cosine"}
RATE_NAMES = ("FAR", "FRR", "TER")
FIRST_PAPER_METHODS = ("pca", "lda", "kpca", "gda", "kpls")
# Training set sizes in the first paper, to which its component counts refer.
XM2VTS_TRAINING_SIZE = 600
ORL_TRAINING_SIZE = 120
BEST_COUNT_INDEX = 2  # Tables 2 and 5 use the third component count of Tables 1 and 4

type Row = list[float | None]


@dataclass(frozen=True)
class Table:
    """Values are percentages, or None where a method does not apply. `index_name` heads the row names."""

    name: str
    title: str
    note: str
    index_name: str
    columns: list[str]
    rows: dict[str, Row]

    def iter_rows(self) -> Iterator[tuple[str, list[tuple[float | None, float | None]]]]:
        """Yield each row's name and its (measured, published) pairs."""
        for (row_name, measured), published in zip(self.rows.items(), PUBLISHED[self.name], strict=True):
            yield row_name, list(zip(measured, published, strict=False))


@dataclass(frozen=True)
class Study:
    """The papers' experiments on one dataset.

    `features` maps "gabor" and "pixels" to features of the same images. `images_per_subject` is the number of
    training images in Tables 4 and 5.
    """

    features: dict[str, Array]
    labels: Array
    verification_split: VerificationSplit
    images_per_subject: int
    repeats: int
    seed: int = 0
    n_jobs: int | None = None

    def run_trials(self, config: RecognitionConfig, images_per_subject: int) -> Iterator[Trial]:
        features = self.features[config.extractor.features]
        method = create_method(config, self.n_jobs)
        splits = random_splits(self.labels, images_per_subject, self.repeats, self.seed)
        return (run_trial(method, features, self.labels, split) for split in splits)

    def run_verification(self, config: RecognitionConfig) -> VerificationResult:
        features = self.features[config.extractor.features]
        method = create_method(config, self.n_jobs)
        return run_verification(method, features, self.labels, self.verification_split)

    def compute_tables(self) -> Iterator[Table]:
        yield from self._compute_verification_tables()
        yield from self._compute_tuning_tables()
        yield self._compare_methods("table6", "Table 6. Methods", FIRST_PAPER_METHODS, 9, "cosine")
        for name, title, methods in (
            ("second-table1", "Table 1. Linear methods", ("pca", "lda", "pcr", "pls")),
            ("second-table2", "Table 2. Kernel methods", ("kpca", "gda", "kpcr", "kpls")),
        ):
            yield self._compare_methods(name, title, methods, 5, "whitened_cosine")

    def _measure_rank1(self, config: RecognitionConfig, images_per_subject: int) -> float | None:
        if config.solver.family == "lda" and images_per_subject == 1:
            return None
        return 100 * float(np.mean([trial.cmc[0] for trial in self.run_trials(config, images_per_subject)]))

    def _measure_error_rates(self, config: RecognitionConfig, on_test_set: bool = True) -> Row:
        training_labels = self.labels[self.verification_split.train]
        if config.solver.family == "lda" and len(np.unique(training_labels)) == len(training_labels):
            return [None] * len(RATE_NAMES)
        result = self.run_verification(config)
        rates = result.compute_error_rates(result.test if on_test_set else result.evaluation)
        return [100 * rates.far, 100 * rates.frr, 100 * rates.ter]

    def _compute_verification_tables(self) -> Iterator[Table]:
        size_ratio = len(self.verification_split.train) / XM2VTS_TRAINING_SIZE
        component_counts = _scale_component_counts((50, 150, 250, 350), size_ratio)
        kernels = _create_kernels(sigma=200)
        rows: dict[str, Row] = {}
        for row_name, n_components in component_counts.items():
            configs = [_build_kpls_config(n_components, "l2", kernel) for kernel in kernels.values()]
            rates_by_kernel = [self._measure_error_rates(config, on_test_set=False) for config in configs]
            for rate_index, rate_name in enumerate(RATE_NAMES):
                rows[f"{row_name}, {rate_name}"] = [rates[rate_index] for rates in rates_by_kernel]
        note = (
            "Errors on the evaluation set; L2. Counts are scaled to the training set, "
            f"from the paper's {XM2VTS_TRAINING_SIZE}."
        )
        yield Table("table1", "Table 1. Kernels and components", note, "Components", list(kernels), rows)

        note = "Errors on the test set, at the evaluation set's threshold."
        n_components = list(component_counts.values())[BEST_COUNT_INDEX]
        rows = {
            title: self._measure_error_rates(_build_kpls_config(n_components, metric))
            for metric, title in METRIC_TITLES.items()
        }
        yield Table("table2", "Table 2. Distances", note, "Distance", list(RATE_NAMES), rows)

        rows = _measure_methods(FIRST_PAPER_METHODS, self._measure_error_rates)
        yield Table("table3", "Table 3. Methods", note, "Method", list(RATE_NAMES), rows)

    def _compute_tuning_tables(self) -> Iterator[Table]:
        (split,) = random_splits(self.labels, self.images_per_subject, repeats=1)
        component_counts = _scale_component_counts((30, 50, 70, 90), len(split.train) / ORL_TRAINING_SIZE)
        kernels = _create_kernels(sigma=1000)
        note = (
            f"Rank-one rate with {self.images_per_subject} training image(s) per subject, "
            f"mean of {self.repeats} random splits"
        )
        rows: dict[str, Row] = {}
        for row_name, n_components in component_counts.items():
            configs = [_build_kpls_config(n_components, "l2", kernel) for kernel in kernels.values()]
            rows[row_name] = [self._measure_rank1(config, self.images_per_subject) for config in configs]
        columns = list(kernels)
        yield Table("table4", "Table 4. Kernels and components", f"{note}; L2.", "Components", columns, rows)

        row_name, n_components = list(component_counts.items())[BEST_COUNT_INDEX]
        configs = [_build_kpls_config(n_components, metric) for metric in METRIC_TITLES]
        rows = {row_name: [self._measure_rank1(config, self.images_per_subject) for config in configs]}
        columns = list(METRIC_TITLES.values())
        yield Table("table5", "Table 5. Distances", f"{note}; fppm.", "Components", columns, rows)

    def _compare_methods(
        self, name: str, title: str, methods: tuple[str, ...], max_training_images: int, metric: str
    ) -> Table:
        # Stop before half of the subjects have no probe.
        median_class_size = int(np.median(np.unique(self.labels, return_counts=True)[1]))
        available_images = max(median_class_size - 1, self.images_per_subject)
        image_counts = range(1, min(max_training_images, available_images) + 1)

        def measure_row(config: RecognitionConfig) -> Row:
            return [self._measure_rank1(replace(config, metric=metric), count) for count in image_counts]

        note = (
            f"Rank-one rate by training images per subject, mean of {self.repeats} random splits; "
            f"{metric.replace('_', ' ')}."
        )
        columns = [str(count) for count in image_counts]
        return Table(name, title, note, "Method", columns, _measure_methods(methods, measure_row))


def format_method_name(method: str, features: str) -> str:
    prefix = "Gabor " if features == "gabor" else ""
    return prefix + method.upper()


def _measure_methods(
    methods: tuple[str, ...], measure_row: Callable[[RecognitionConfig], Row]
) -> dict[str, Row]:
    rows = {}
    for features in "pixels", "gabor":
        for method in methods:
            config = build_config("paper", method=method, features=features)
            rows[format_method_name(method, features)] = measure_row(config)
    return rows


def _build_kpls_config(n_components: int, metric: str, kernel: Kernel | None = None) -> RecognitionConfig:
    config = build_config("paper", method="kpls", n_components=n_components, metric=metric)
    return replace(config, kernel=kernel or config.kernel)


def _create_kernels(sigma: float) -> dict[str, Kernel]:
    polynomial_kernels = {f"poly {degree}": Kernel("poly", degree=degree) for degree in (1, 2, 3)}
    return polynomial_kernels | {"rbf": Kernel("rbf", sigma=sigma), "fppm": Kernel("fppm")}


def _scale_component_counts(published_counts: tuple[int, ...], size_ratio: float) -> dict[str, int]:
    """Map each row name to a published component count scaled by `size_ratio`."""
    component_counts = {}
    for published in published_counts:
        scaled = max(round(published * size_ratio), 2)
        row_name = str(scaled) if scaled == published else f"{scaled} (for {published})"
        component_counts[row_name] = scaled
    return component_counts
