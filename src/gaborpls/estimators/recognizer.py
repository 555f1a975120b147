"""The recognition pipeline as a scikit-learn classifier."""

import os
import threading
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from gaborpls._utils.arrays import Array
from gaborpls._utils.executors import create_executor
from gaborpls.errors import InputError
from gaborpls.estimators.recognizer_docstrings import fill_docstring
from gaborpls.model.config import DEFAULT_FAR, DEFAULT_FPIR, OVERRIDE_NAMES, OperatingPoint, build_config
from gaborpls.model.model import Model
from gaborpls.pipeline.context import PipelineContext
from gaborpls.pipeline.decisions import Identification, Verification
from gaborpls.pipeline.inputs import ImageSequence
from gaborpls.pipeline.recognition import ModelUpdate, RecognitionPipeline

_MODEL_SWAP_LOCK = threading.Lock()


@fill_docstring
class Recognizer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Face identification and verification from a few images per subject.

    Each parameter from `method` to `metric` overrides that part of the preset, unless it is None. They take
    effect at `fit`, as do `preset` and `memory`. Probes are aligned as the training images were.

    Labels are all text or all numbers, and are returned as given. A text label also matches an enrolled
    label that differs only in its Unicode normalization.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    classes_ : ndarray of shape (n_subjects,)
        The enrolled labels, sorted.
    n_components_ : int
        Number of fitted components.
    model_ : Model
        The immutable trained model, which `fit`, `enroll` and `remove` replace.

    Examples
    --------
    >>> from gaborpls import Recognizer
    >>> from gaborpls.images.synthetic import synthetic_faces
    >>> recognizer = Recognizer().fit(*synthetic_faces(12, 3))
    >>> probes, _ = synthetic_faces(3, 1, first_image=3)
    >>> recognizer.predict(probes).tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        preset: str = "default",
        *,
        method: str | None = None,
        features: str | None = None,
        size: int | None = None,
        illumination: str | None = None,
        mirror: float | None = None,
        kernel: str | None = None,
        n_components: int | str | None = None,
        ridge: float | None = None,
        metric: str | None = None,
        detect: bool | None = None,
        detector: str | Path | None = None,
        min_face_size: int | None = None,
        false_alarm: float = DEFAULT_FPIR,
        far: float = DEFAULT_FAR,
        memory: float | None = None,
        n_jobs: int | None = None,
        client: Any = None,
    ) -> None:
        self.preset = preset
        self.method = method
        self.features = features
        self.size = size
        self.illumination = illumination
        self.mirror = mirror
        self.kernel = kernel
        self.n_components = n_components
        self.ridge = ridge
        self.metric = metric
        self.detect = detect
        self.detector = detector
        self.min_face_size = min_face_size
        self.false_alarm = false_alarm
        self.far = far
        self.memory = memory
        self.n_jobs = n_jobs
        self.client = client

    @fill_docstring
    def fit(self, images: Any, labels: Any, eyes: ArrayLike | None = None) -> Self:
        """Train a model on labeled images, replacing any previous model.

        Parameters
        ----------
        $images
        labels : array-like of shape (n_images,)
            The subject of each image.
        $eyes

        Returns
        -------
        Recognizer
            This recognizer.
        """
        config = build_config(
            preset=self.preset,
            method=self.method,
            features=self.features,
            size=self.size,
            illumination=self.illumination,
            kernel=self.kernel,
            n_components=self.n_components,
            metric=self.metric,
            memory=self.memory,
            mirror=self.mirror,
            ridge=self.ridge,
        )
        operating_point = OperatingPoint(self.false_alarm, self.far)
        self.model_ = RecognitionPipeline.train(
            config, ImageSequence(images, eyes), labels, operating_point, self._create_context()
        ).model
        self._file_checksums: dict[Path, str | None] = {}
        self.model_.warn_if_uncalibrated()
        return self

    @fill_docstring
    def enroll(self, images: Any, labels: Any, eyes: ArrayLike | None = None) -> Self:
        """Add subjects, or more images of enrolled subjects, with the model's own configuration.

        Parameters
        ----------
        $images
        labels : array-like of shape (n_images,)
            The subject of each image, of the same type as `classes_`.
        $eyes

        Returns
        -------
        Recognizer
            This recognizer.
        """
        return self._apply_update(
            self._create_pipeline().prepare_enrollment(ImageSequence(images, eyes), labels)
        )

    def remove(self, labels: Any) -> Self:
        """Remove subjects, and all data derived from them, from the model.

        Parameters
        ----------
        labels : label or array-like of shape (n_labels,)
            Enrolled labels. If one is not enrolled, the model is unchanged.

        Returns
        -------
        Recognizer
            This recognizer.
        """
        return self._apply_update(self._create_pipeline().prepare_removal(labels))

    @fill_docstring
    def predict(self, images: Any, eyes: ArrayLike | None = None) -> Array:
        """Find the nearest subject to each probe, without rejecting any (closed-set identification).

        Parameters
        ----------
        $probes
        $eyes

        Returns
        -------
        ndarray of shape (n_images,)
            The label of the nearest template.
        """
        return self._create_pipeline().predict(ImageSequence(images, eyes))

    @fill_docstring
    def identify(self, images: Any, top: int = 5, eyes: ArrayLike | None = None) -> Identification:
        """Rank the subjects for each face, and decide whether it is enrolled (open-set identification).

        Parameters
        ----------
        $probes
        top : int, default=5
            Maximum number of candidates per face.
        $eyes

        Returns
        -------
        Identification
            `labels` and `distances` of shape (n_faces, min(top, n_subjects)), and `known` of shape
            (n_faces,). With detection an image may have several faces, largest first, which `images`,
            `faces`, `boxes` and `confidences` describe.

        Examples
        --------
        >>> from gaborpls import Recognizer
        >>> from gaborpls.images.synthetic import synthetic_faces
        >>> recognizer = Recognizer().fit(*synthetic_faces(12, 3))
        >>> probes, _ = synthetic_faces(13, 1, first_image=3)
        >>> result = recognizer.identify(probes[[1, 12]], top=3)  # subject 12 is not enrolled
        >>> result.labels.shape, int(result.labels[0, 0])
        ((2, 3), 1)
        >>> result.known.tolist()
        [True, False]
        """
        return self._create_pipeline().identify(ImageSequence(images, eyes), top)

    @fill_docstring
    def verify(self, images: Any, claims: Any, eyes: ArrayLike | None = None) -> Verification:
        """Decide whether each probe shows the claimed subject.

        Parameters
        ----------
        $probes
        claims : label or array-like of shape (n_images,)
            The enrolled label that is claimed for each probe, or one label for all.
        $eyes

        Returns
        -------
        Verification
            `accepted` and `distances` of shape (n_images,), and the `threshold` for `far`.

        Examples
        --------
        >>> from gaborpls import Recognizer
        >>> from gaborpls.images.synthetic import synthetic_faces
        >>> recognizer = Recognizer().fit(*synthetic_faces(12, 3))
        >>> probes, _ = synthetic_faces(2, 1, first_image=3)
        >>> recognizer.verify(probes, claims=1).accepted.tolist()
        [False, True]
        """
        return self._create_pipeline().verify(ImageSequence(images, eyes), claims)

    @fill_docstring
    def embed(self, images: Any, eyes: ArrayLike | None = None) -> Array:
        """Compute the embeddings that are matched against the templates.

        Parameters
        ----------
        $images
        $eyes

        Returns
        -------
        ndarray of float32 of shape (n_images, n_dimensions)
            Embeddings, which are comparable only within one fit. `enroll` and `remove` may refit.
        """
        return self._create_pipeline().embed(ImageSequence(images, eyes))

    @fill_docstring
    def score(
        self, images: Any, labels: Any, eyes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the rank-1 identification rate.

        Parameters
        ----------
        $probes
        labels : array-like of shape (n_images,)
            The true subject of each probe.
        $eyes
        sample_weight : array-like of shape (n_images,), optional
            The weight of each probe.

        Returns
        -------
        float
            The weighted fraction of the probes whose nearest subject is correct.
        """
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return self._create_pipeline().score(ImageSequence(images, eyes), labels, weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its operating point to a file, atomically.

        Parameters
        ----------
        path : str or path-like
            The model file.

        Raises
        ------
        InputError
            If `path` exists and is not a model, or has changed since this recognizer loaded or saved it.
        """
        pipeline = self._create_pipeline()
        resolved_path = Path(path).resolve()
        checksum = pipeline.save(Path(path), self._file_checksums.get(resolved_path))
        # A new dictionary, because a shallow copy of this recognizer shares the existing one.
        self._file_checksums = self._file_checksums | {resolved_path: checksum}

    @classmethod
    def load(cls, path: str | os.PathLike[str], **parameters: Any) -> Self:
        """Memory-map a saved model.

        Parameters
        ----------
        path : str or path-like
            A file from `save` or from the train command.
        **parameters : dict
            Any of `detect`, `detector`, `min_face_size`, `false_alarm`, `far`, `n_jobs` and `client`.

        Returns
        -------
        Recognizer
            A fitted recognizer.
        """
        if fixed_names := sorted(parameters.keys() & OVERRIDE_NAMES):
            raise InputError(
                f"{fixed_names[0]} was fixed when the model was trained; to change it, fit a new one"
            )
        pipeline = RecognitionPipeline.load(Path(path), PipelineContext())
        saved_parameters: dict[str, Any] = pipeline.model.config.overrides | {
            "false_alarm": pipeline.operating_point.false_alarm,
            "far": pipeline.operating_point.far,
            "detect": True if pipeline.model.alignment == "detect" else None,
        }
        recognizer = cls(**saved_parameters | parameters)
        recognizer.model_ = pipeline.model
        recognizer._file_checksums = {Path(path).resolve(): pipeline.checksum}
        return recognizer

    @property
    def classes_(self) -> Array:
        """The enrolled labels, sorted.

        Returns
        -------
        ndarray of shape (n_subjects,)
            A copy of the labels.
        """
        return self._get_model().subject_labels.copy()

    @property
    def n_components_(self) -> int:
        """The number of fitted components.

        Returns
        -------
        int
            0 if the gallery is so small that feature vectors are matched directly.
        """
        return self._get_model().fitted_projection.n_components

    def _get_model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError("This Recognizer is not fitted; call fit, or Recognizer.load")
        return self.model_

    def _create_context(self) -> PipelineContext:
        executor = create_executor(self.n_jobs, self.client)
        return PipelineContext(
            executor, detect=self.detect, detector_path=self.detector, min_face_size=self.min_face_size
        )

    def _create_pipeline(self) -> RecognitionPipeline:
        """Built for each call, because `set_params` can change the operating point and the context."""
        operating_point = OperatingPoint(self.false_alarm, self.far)
        return RecognitionPipeline(self._get_model(), operating_point, self._create_context())

    def _apply_update(self, update: ModelUpdate) -> Self:
        """Compare and swap: if another thread replaces the model first, `update` is applied to that model."""
        while True:
            current_model = self.model_
            updated_model = update(current_model)
            with _MODEL_SWAP_LOCK:
                if self.model_ is current_model:
                    self.model_ = updated_model
                    break
        updated_model.warn_if_uncalibrated()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), client=None)  # a connection cannot be pickled
