"""Identification and verification protocols on feature vectors, for any method.

A method is a function `(training_features, class_indices, probe_features) -> distances`, where `distances`
has shape (n_probes, n_classes) and class indices start at 0. It receives no probe labels, so it cannot tune
a parameter on the test set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gaborpls._utils.arrays import Array
from gaborpls._utils.executors import ThreadExecutor
from gaborpls._utils.labels import compute_group_ranks, validate_labels
from gaborpls._utils.validation import check_count
from gaborpls.errors import InputError
from gaborpls.evaluation import metrics
from gaborpls.model.config import RecognitionConfig
from gaborpls.model.model import Model

type Method = Callable[[Array, Array, Array], Array]
IMPOSTOR_FRACTION = 0.2  # of the subjects, in each of the evaluation and test sets
# Subset indices, in the order of the fields of `VerificationSplit`.
TRAINING_SET, EVALUATION_SET, TEST_SET = range(3)


class Split(NamedTuple):
    """Row indices of the training images and of the probes."""

    train: Array
    test: Array


class VerificationSplit(NamedTuple):
    """Row indices of the three subsets. The subjects of `train` are clients, and all others are impostors."""

    train: Array
    evaluation: Array
    test: Array

    @classmethod
    def from_subset_indices(cls, subset_indices: Array) -> Self:
        """Group the rows by subset index. A row with a negative index belongs to no subset."""
        subsets = (TRAINING_SET, EVALUATION_SET, TEST_SET)
        return cls(*(np.flatnonzero(subset_indices == subset) for subset in subsets))


class VerificationScores(NamedTuple):
    """Distances of the genuine and impostor trials."""

    genuine: Array
    impostor: Array

    @property
    def keywords(self) -> dict[str, Any]:
        """Keyword arguments for the functions of `metrics` and `plots`."""
        return {"genuine": self.genuine, "impostor": self.impostor, "distances": True}


@dataclass(frozen=True)
class Trial:
    """The result of one split.

    `distances` has shape (n_probes, n_subjects). `truth` is the column of each probe's subject, or -1 for a
    non-mated probe.
    """

    distances: Array
    truth: Array

    @property
    def cmc(self) -> Array:
        """The identification rate at each rank, of shape (n_subjects,)."""
        return metrics.cmc(scores=self.distances, truth=self.truth, distances=True)

    def split_scores(self, nonmated_only: bool = False) -> VerificationScores:
        """Compare each probe with every subject. With `nonmated_only`, mated probes give no impostor trials."""
        genuine_mask = self.truth[:, None] == np.arange(self.distances.shape[1])
        impostor_mask = self.truth < 0 if nonmated_only else ~genuine_mask
        return VerificationScores(self.distances[genuine_mask], self.distances[impostor_mask].ravel())


@dataclass(frozen=True)
class VerificationResult:
    """Scores of the evaluation and test sets."""

    evaluation: VerificationScores
    test: VerificationScores

    @property
    def threshold(self) -> float:
        """The EER threshold of the evaluation set."""
        return metrics.threshold_at_eer(**self.evaluation.keywords)

    def compute_error_rates(self, scores: VerificationScores) -> metrics.ErrorRates:
        return metrics.error_rates(**scores.keywords, threshold=self.threshold)


def create_method(config: RecognitionConfig, n_jobs: int | None = None) -> Method:
    """Return the training and matching that `Recognizer` applies to extracted features under `config`."""

    def compute_distances(training_features: Array, class_indices: Array, probe_features: Array) -> Array:
        model = Model.train(config, "none", training_features, class_indices, ThreadExecutor(n_jobs))
        probe_embeddings = model.projection(probe_features, n_jobs)
        return model.get_gallery(n_jobs).distances(probe_embeddings)

    return compute_distances


def random_splits(labels: ArrayLike, per_person: int, repeats: int = 20, seed: int = 0) -> list[Split]:
    """Split each subject's images at random into training images and probes.

    Subjects with at most `per_person` images are excluded.

    Parameters
    ----------
    labels : array-like of shape (n_images,)
        Subject label of each image.
    per_person : int
        Number of training images per subject. The subject's other images are probes.
    repeats : int, default=20
        Number of splits, from 1 to 10,000.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    list of Split
        Named tuples of ascending row indices: `train`, of shape (n_subjects * per_person,), and `test`, of
        shape (n_probes,).

    Raises
    ------
    InputError
        If fewer than two subjects have more than `per_person` images.

    Examples
    --------
    >>> from gaborpls.evaluation.protocols import random_splits
    >>> splits = random_splits(["a", "a", "a", "b", "b", "b"], per_person=1, repeats=5)
    >>> len(splits), splits[0].train.shape, splits[0].test.shape
    (5, (2,), (4,))
    """
    check_count("repeats", repeats, 1, 10_000)
    class_indices, eligible_classes = _find_eligible_classes(labels, per_person, min_probes=1, min_subjects=2)
    eligible_rows = eligible_classes[class_indices]
    rng = np.random.default_rng(seed)
    splits = []
    for _ in range(repeats):
        training_mask = _draw_within_class_ranks(class_indices, rng) < per_person
        train = np.flatnonzero(eligible_rows & training_mask)
        test = np.flatnonzero(eligible_rows & ~training_mask)
        splits.append(Split(train, test))
    return splits


def create_verification_split(labels: ArrayLike, per_person: int, seed: int = 0) -> VerificationSplit:
    """Draw clients and two disjoint groups of impostors. Clients' probes alternate between the two sets."""
    class_indices, eligible_classes = _find_eligible_classes(labels, per_person, min_probes=2, min_subjects=4)
    rng = np.random.default_rng(seed)
    probe_ranks = _draw_within_class_ranks(class_indices, rng) - per_person
    subset_indices = np.where(probe_ranks % 2 == 0, EVALUATION_SET, TEST_SET)
    subset_indices[probe_ranks < 0] = TRAINING_SET

    shuffled_classes = rng.permutation(np.flatnonzero(eligible_classes))
    impostor_count = max(round(IMPOSTOR_FRACTION * len(shuffled_classes)), 1)
    evaluation_impostors = shuffled_classes[:impostor_count]
    test_impostors = shuffled_classes[impostor_count : 2 * impostor_count]
    subset_indices[np.isin(class_indices, evaluation_impostors)] = EVALUATION_SET
    subset_indices[np.isin(class_indices, test_impostors)] = TEST_SET
    subset_indices[~eligible_classes[class_indices]] = -1
    return VerificationSplit.from_subset_indices(subset_indices)


def run_trial(method: Method, features: Array, labels: ArrayLike, split: Split) -> Trial:
    """Train a method on one split, and compute the distance from each probe to each training subject.

    Parameters
    ----------
    method : callable
        Called as ``method(training_features, class_indices, probe_features)``, and returns distances of
        shape (n_probes, n_subjects). Class indices start at 0 and follow the sorted training labels.
    features : ndarray of shape (n_images, n_features)
        Feature vector of each image.
    labels : array-like of shape (n_images,)
        Subject label of each image.
    split : Split
        Row indices of the training images and of the probes, as from `random_splits`.

    Returns
    -------
    Trial
        Has the attributes `distances`, of shape (n_probes, n_subjects); `truth`, of shape (n_probes,), the
        column of each probe's subject or -1 for a non-mated probe; and `cmc`, of shape (n_subjects,), the
        identification rate at each rank.

    Raises
    ------
    InputError
        If `method` returns an array of another shape.

    Examples
    --------
    >>> import numpy as np
    >>> from gaborpls.evaluation.protocols import random_splits, run_trial
    >>> def compute_distances(training_features, class_indices, probe_features):
    ...     templates = training_features[np.argsort(class_indices)]  # one image per subject
    ...     return np.abs(probe_features - templates.T)
    >>> features = np.array([[0.0], [1.0], [8.0], [9.0]])
    >>> labels = ["a", "a", "b", "b"]
    >>> split = random_splits(labels, per_person=1)[0]
    >>> run_trial(compute_distances, features, labels, split).cmc.tolist()
    [1.0, 1.0]
    """
    image_labels = validate_labels(labels, len(features))
    subject_labels, class_indices = np.unique(image_labels[split.train], return_inverse=True)
    probe_labels = image_labels[split.test]
    mated_mask = np.isin(probe_labels, subject_labels)
    truth = np.where(mated_mask, np.searchsorted(subject_labels, probe_labels), metrics.NONMATED_INDEX)

    features = np.asarray(features)
    distances = np.asarray(method(features[split.train], class_indices, features[split.test]))
    expected_shape = (len(probe_labels), len(subject_labels))
    if distances.shape != expected_shape:
        raise InputError(
            f"method must return distances of shape (n_probes, n_subjects) = {expected_shape}, "
            f"not {distances.shape}"
        )
    return Trial(distances, truth)


def run_verification(
    method: Method, features: Array, labels: ArrayLike, split: VerificationSplit
) -> VerificationResult:
    """Train once, and score both the evaluation set and the test set."""
    probe_indices = np.append(split.evaluation, split.test)
    trial = run_trial(method, features, labels, Split(split.train, probe_indices))
    boundary = len(split.evaluation)
    evaluation = Trial(trial.distances[:boundary], trial.truth[:boundary])
    test = Trial(trial.distances[boundary:], trial.truth[boundary:])
    return VerificationResult(
        evaluation.split_scores(nonmated_only=True), test.split_scores(nonmated_only=True)
    )


def _find_eligible_classes(
    labels: ArrayLike, per_person: int, min_probes: int, min_subjects: int
) -> tuple[Array, Array]:
    """Return each row's class index, and a mask of the classes with `per_person + min_probes` images or more."""
    check_count("per_person", per_person)
    _, class_indices, class_sizes = np.unique(
        validate_labels(labels), return_inverse=True, return_counts=True
    )
    min_images = per_person + min_probes
    eligible_classes = class_sizes >= min_images
    if eligible_classes.sum() < min_subjects:
        raise InputError(
            f"Training on {per_person} image(s) per subject requires {min_subjects} subjects with at least "
            f"{min_images} images; got {eligible_classes.sum()}. Add images, or train on fewer."
        )
    return class_indices, eligible_classes


def _draw_within_class_ranks(class_indices: Array, rng: np.random.Generator) -> Array:
    permutation = rng.permutation(len(class_indices))
    permuted_ranks = compute_group_ranks(class_indices[permutation])
    return np.asarray(permuted_ranks[np.argsort(permutation)])
