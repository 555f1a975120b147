"""Selects the fit strategy for a gallery's size, and fits the projection."""

import math
from dataclasses import dataclass

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.chunking import generate_row_slices
from gaborpls._utils.executors import ChunkExecutor
from gaborpls._utils.labels import sample_balanced_indices
from gaborpls._utils.memory import require_memory
from gaborpls.model.config import RecognitionConfig
from gaborpls.subspace import nystrom
from gaborpls.subspace.kernels import Kernel
from gaborpls.subspace.projection import L2Normalizer, Projection, Projector
from gaborpls.subspace.spectrum import GramSpectrum

STRATEGIES = {
    "features": "too few subjects to fit a projection, so feature vectors are matched directly",
    "exact": "on every image; enroll and remove refit",
    "subset": "on a sample of each subject's images; enroll and remove refit",
    "landmarks": "by Nyström approximation; enroll leaves the projection frozen",
}
MAX_UNPROJECTED_SUBJECTS = 5  # the cosine between so few responses cannot reject a non-mated probe
ZERO_OFFSET_SUBJECTS = 20  # the response offset decreases to zero at this subject count
MIN_NYSTROM_SUBJECTS = 200  # a projection fitted on fewer subjects is never frozen
MAX_EXACT_SUBJECTS = 2000  # the time of an exact fit is cubic in the subject and image counts
MAX_EXACT_IMAGES = 6000
MAX_LANDMARKS = 2048
MAX_TRAINING_SUBJECTS = 20_000
MAX_HELD_OUT_SUBJECTS = 1000


@dataclass(frozen=True)
class FittedProjection:
    """A projection of the kernel values against the feature rows at `support_indices`.

    `training_subject_mask` is true for the subjects that it was fitted on.
    """

    strategy: str
    kernel: Kernel
    support_indices: Array
    mean: Array
    weights: Array
    n_components: int
    training_subject_mask: Array
    offset: float = 0.0

    @property
    def is_unprojected(self) -> bool:
        """Whether the normalized feature vectors are matched directly."""
        return self.strategy == "features"

    @property
    def is_frozen(self) -> bool:
        """Whether enrollment keeps this projection instead of refitting it."""
        return self.strategy == "landmarks"

    def create_projection(self, features: Array) -> Projector:
        if self.is_unprojected:
            return L2Normalizer(len(self.mean))
        support = _select_rows(features, self.support_indices)
        return Projection(self.mean, self.weights, self.kernel, support, self.offset)


def select_strategy(config: RecognitionConfig, image_count: int, subject_count: int, exact_limit: int) -> str:
    """Return the key in `STRATEGIES` for a gallery, given that an exact fit can take `exact_limit` images."""
    if subject_count == 1 or (subject_count <= MAX_UNPROJECTED_SUBJECTS and "method" not in config.overrides):
        return "features"
    if image_count > exact_limit and subject_count >= MIN_NYSTROM_SUBJECTS:
        return "landmarks"
    return "exact" if image_count <= _compute_subset_size(exact_limit, subject_count) else "subset"


def fit_projection(
    config: RecognitionConfig, features: Array, class_indices: Array, executor: ChunkExecutor
) -> tuple[FittedProjection, Array]:
    """Return the projection and each subject's template."""
    config.solver.check_class_sizes(class_indices)
    subject_count = int(class_indices.max()) + 1
    all_subjects = np.ones(subject_count, bool)
    memory_budget_bytes = max(config.memory * 0.85e9 - features.nbytes, config.memory * 0.2e9)
    exact_limit = _compute_exact_limit(config, memory_budget_bytes, subject_count)
    strategy = select_strategy(config, len(features), subject_count, exact_limit)
    if strategy == "features":
        mean = np.zeros(features.shape[1], np.float32)
        weights = np.empty((0, 0), np.float32)
        fitted = FittedProjection(
            strategy, config.kernel, np.empty(0, np.int64), mean, weights, 0, all_subjects
        )
    elif strategy == "landmarks":
        fitted = _fit_nystrom(config, features, class_indices, memory_budget_bytes, executor)
    else:
        rows = sample_balanced_indices(class_indices, _compute_subset_size(exact_limit, subject_count))
        spectrum = create_gram_spectrum(config.kernel, _select_rows(features, rows), executor.n_jobs)
        weights, n_components = config.solver(spectrum, class_indices[rows])
        projection = spectrum.create_projection(weights)
        kernel = projection.kernel or config.kernel
        offset = compute_response_offset(config, subject_count)
        fitted = FittedProjection(
            strategy, kernel, rows, projection.mean, projection.weights, n_components, all_subjects, offset
        )
        if strategy == "exact":
            return fitted, (spectrum.compute_class_means(weights, class_indices) + offset).astype(np.float32)
    return fitted, compute_templates(
        fitted.create_projection(features), features, class_indices, executor.n_jobs
    )


def compute_response_offset(config: RecognitionConfig, subject_count: int) -> float:
    """Return the constant to add to every response, so that the cosine depends on the response's norm.

    With few subjects, the small responses of a non-mated probe often align with a template by chance.
    Responses sum to zero, so the constant is an orthogonal axis toward which small responses rotate.
    """
    if not (config.solver.is_full_rank and config.metric == "cosine"):
        return 0.0
    return max(1 - subject_count / ZERO_OFFSET_SUBJECTS, 0) / math.sqrt(subject_count)


def create_gram_spectrum(kernel: Kernel, features: Array, n_jobs: int | None) -> GramSpectrum:
    kernel = kernel.fit_parameters(features)
    return GramSpectrum(kernel(features, None, n_jobs), n_jobs, kernel, features)


def compute_templates(
    projection: Projector, features: Array, class_indices: Array, n_jobs: int | None
) -> Array:
    """Equation 16, evaluated in blocks of images."""
    class_sizes = np.bincount(class_indices)
    order = np.argsort(class_indices, kind="stable")
    templates = np.zeros((len(class_sizes), projection.width), np.float32)
    for block in generate_row_slices(len(order), features.shape[1], 2**24):
        rows = order[block]
        first_class = class_indices[rows[0]]
        group_indices = class_indices[rows] - first_class
        subjects = slice(first_class, first_class + group_indices[-1] + 1)
        means = projection.project_group_means(features[rows], group_indices, n_jobs)
        means *= (np.bincount(group_indices) / class_sizes[subjects]).astype(np.float32)[:, None]
        templates[subjects] += means
    return templates


def _select_rows(features: Array, sorted_indices: Array) -> Array:
    """Avoids a copy when every row is selected."""
    return features if len(sorted_indices) == len(features) else features[sorted_indices]


def _compute_subset_size(exact_limit: int, subject_count: int) -> int:
    return max(exact_limit, 2 * subject_count)


def _compute_exact_limit(config: RecognitionConfig, memory_budget_bytes: float, subject_count: int) -> int:
    """Return the maximum image count of an exact fit, given the memory budget and the limits on time."""
    if subject_count > MAX_EXACT_SUBJECTS:
        return 0
    # A fit, or a calibration fold, takes this many bytes per image pair, plus 32 per image and subject.
    pair_bytes = 32 if config.solver.is_full_rank and config.kernel.is_semidefinite else 56
    root = math.sqrt((16 * subject_count) ** 2 + pair_bytes * memory_budget_bytes)
    return min(int((root - 16 * subject_count) / pair_bytes), MAX_EXACT_IMAGES)


def _fit_nystrom(
    config: RecognitionConfig,
    features: Array,
    class_indices: Array,
    memory_budget_bytes: float,
    executor: ChunkExecutor,
) -> FittedProjection:
    subject_count = int(class_indices.max()) + 1
    # Held-out subjects are enrolled but not fitted on, so that calibration can use them as non-mated probes.
    held_out_count = min(subject_count // 10, MAX_HELD_OUT_SUBJECTS)
    training_count = min(subject_count - held_out_count, MAX_TRAINING_SUBJECTS)
    training_subject_mask = np.random.default_rng(0).permutation(subject_count) < training_count
    rows = np.flatnonzero(training_subject_mask[class_indices])
    # Each landmark is a column of the templates and of their int8 codes, and a row of several square matrices.
    # Accuracy drops quickly below MAX_LANDMARKS / 2, so the subject count never reduces the count further.
    template_limit = max(memory_budget_bytes / (7 * subject_count), MAX_LANDMARKS / 2)
    matrix_limit = max(math.sqrt(memory_budget_bytes / 100), 16)
    landmark_count = int(min(template_limit, matrix_limit, MAX_LANDMARKS))
    required_bytes = features.nbytes + 7 * landmark_count * subject_count
    require_memory(required_bytes, f"A gallery of {subject_count:,} subjects", "Split it.")
    support_indices = rows[sample_balanced_indices(class_indices[rows], landmark_count)]
    spectrum = create_gram_spectrum(config.kernel, features[support_indices], executor.n_jobs)
    kernel_map = spectrum.create_projection(np.empty((len(support_indices), 0)))

    rows = rows[np.argsort(class_indices[rows], kind="stable")]
    sorted_classes = class_indices[rows]
    # Chunks start at class boundaries.
    chunk_starts = np.unique(np.searchsorted(sorted_classes, sorted_classes[:: 2 * landmark_count]))
    chunks = ((features[chunk], class_indices[chunk]) for chunk in np.split(rows, chunk_starts[1:]))
    statistics = sum(
        executor.map(nystrom.gather_statistics, kernel_map, chunks), nystrom.SufficientStatistics()
    )
    weights = spectrum.create_projection(nystrom.solve_weights(spectrum, statistics, config.solver)).weights
    mean = (kernel_map.mean + statistics.total / statistics.count).astype(np.float32)
    kernel = kernel_map.kernel or config.kernel
    return FittedProjection(
        "landmarks", kernel, support_indices, mean, weights, weights.shape[1], training_subject_mask
    )
