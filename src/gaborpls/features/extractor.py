"""From aligned crops to feature vectors."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gaborpls._utils.arrays import Array, quantize_rows
from gaborpls._utils.chunking import ceil_divide
from gaborpls._utils.validation import check_choice, check_count, check_number
from gaborpls.features import descriptor
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.features.gabor_plan import get_plan
from gaborpls.features.registered import (
    SUMMARY_WEIGHT,
    RegisteredPlan,
    compute_box_pixels,
    get_registered_plan,
)
from gaborpls.features.registration import SUMMARY_LENGTH, MeanFace, average_summaries
from gaborpls.preprocessing.illumination import ILLUMINATIONS, normalize_illumination

MAX_SIZE = 1024
MAX_FEATURES = 2**22
SOURCE_MARGIN = 0.25  # of the box's side, around a face that is aligned before its registration
MAX_AVERAGED_SUMMARIES = 1024


@dataclass(frozen=True)
class FeatureExtractor:
    """Illumination normalization, filtering and weighting of crops. The defaults are the paper's.

    `box` is the extent of the crop above, below and to each side of the eyes, in eye distances. Each scale
    has `scale_weight` times the weight of the next finer one, and the top row 1 + `top_weight` times that of
    the middle row. A mirrored copy is added with the weight `mirror`. `int8` quantizes each feature vector,
    which preserves only its direction.

    With `registration`, faces are registered to a mean face, and each vector ends with the face's summary. Gabor
    features of the local contrast then come from the multi-rate descriptor, which has its own bank and weights.
    """

    size: int = 64
    box: tuple[float, float, float] = (0.6, 1.75, 0.9)
    illumination: str = "none"
    features: str = "gabor"
    bank: GaborConfig = field(default_factory=GaborConfig)
    scale_weight: float = 1.0
    top_weight: float = 0.0
    mirror: float = 0.0
    int8: bool = False
    registration: bool = False

    def __post_init__(self) -> None:
        check_count("size", self.size, 8, MAX_SIZE)
        check_choice("illumination", self.illumination, ILLUMINATIONS)
        check_choice("features", self.features, ("gabor", "pixels"))
        above, below, side = self.box
        object.__setattr__(self, "box", (above, below, side))
        for extent in self.box:
            check_number("box", extent, 0.1, 10)
        check_number("scale_weight", self.scale_weight, 0.1, 10)
        check_number("top_weight", self.top_weight, -1, 1)
        check_number("mirror", self.mirror, 0, 1)
        check_count("The number of features", self.n_features, 1, MAX_FEATURES)

    @property
    def is_multirate(self) -> bool:
        return (
            self.registration
            and self.int8
            and self.features == "gabor"
            and self.illumination == "local-contrast"
        )

    @property
    def n_features(self) -> int:
        if self.is_multirate:
            return descriptor.count_features(self.size) + SUMMARY_LENGTH
        shape = self.size, self.size
        count = int(np.prod(self.bank.get_feature_shape(shape) if self.features == "gabor" else shape))
        return count + SUMMARY_LENGTH * self.registration

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(np.int8 if self.int8 else np.float32)

    @cached_property
    def _weights(self) -> Array:
        feature_shape = self.bank.get_feature_shape((self.size, self.size))
        scale_count, _, row_count, _ = feature_shape
        scale_weights = self.scale_weight ** np.arange(scale_count)
        row_weights = 1 + self.top_weight * (1 - (2 * np.arange(row_count) + 1) / row_count)
        weights = np.outer(scale_weights, row_weights)[:, None, :, None]
        return np.broadcast_to(weights, feature_shape).astype(np.float32).ravel()

    @cached_property
    def _mirror_order(self) -> Array:
        return self.bank.compute_mirror_order((self.size, self.size))

    def get_source_geometry(self, is_whole_image: bool) -> tuple[int, tuple[float, float, float]]:
        """Return the size and the box of the crops that this takes. Registration needs a margin to move in."""
        if not self.registration:
            return self.size, self.box
        box_pixels = compute_box_pixels(self.size)
        margin_pixels = 0 if is_whole_image else round(SOURCE_MARGIN * box_pixels)
        margin = margin_pixels / box_pixels
        above, below, side = self.box
        vertical_margin = margin * (above + below)
        return box_pixels + 2 * margin_pixels, (
            above + vertical_margin,
            below + vertical_margin,
            side * (1 + 2 * margin),
        )

    def fit_mean_face(self, crops: Array, n_jobs: int | None) -> MeanFace:
        return self._get_registered_plan(crops).fit_mean_face(crops, n_jobs)

    def restore_mean_face(self, features: Array, class_indices: Array) -> MeanFace | None:
        """Average the summaries in a gallery's features, with the same weight for each subject."""
        if not self.registration:
            return None
        rows = slice(None, None, ceil_divide(len(features), MAX_AVERAGED_SUMMARIES))
        _, groups, counts = np.unique(class_indices[rows], return_inverse=True, return_counts=True)
        return MeanFace.from_map(average_summaries(features[rows, -SUMMARY_LENGTH:], 1 / counts[groups]))

    def register_crops(self, crops: Array, mean_face: MeanFace, n_jobs: int | None) -> Array:
        return self._get_registered_plan(crops).register_crops(crops, mean_face, n_jobs)[0]

    def __call__(
        self, crops: Array, n_jobs: int | None, mean_face: MeanFace | None = None, chroma: Array | None = None
    ) -> Array:
        """Return one feature vector per float32 crop. A constant crop gives a zero vector.

        `mean_face` is given exactly if there is `registration`.
        """
        if mean_face is None:
            features = self._describe_crops(crops, n_jobs)
        elif self.is_multirate:
            return self._get_registered_plan(crops).extract_features(crops, chroma, mean_face, n_jobs)
        else:
            crops, summaries = self._get_registered_plan(crops).register_crops(crops, mean_face, n_jobs)
            features = np.hstack([self._describe_crops(crops, n_jobs), SUMMARY_WEIGHT * summaries])
        return quantize_rows(features, 1)[0] if self.int8 else features

    def _get_registered_plan(self, crops: Array) -> RegisteredPlan:
        return get_registered_plan(self.size, crops.shape[1], self.mirror if self.is_multirate else None)

    def _describe_crops(self, crops: Array, n_jobs: int | None) -> Array:
        pixels = normalize_illumination(crops, self.illumination)
        mirror_weight = np.float32(self.mirror)
        if self.features == "pixels":
            mirrored: Array = mirror_weight * pixels[..., ::-1]
            mirrored += pixels
            return mirrored.reshape(len(pixels), -1)
        features = get_plan(self.bank, (self.size, self.size)).compute_features(pixels, n_jobs)
        if self.scale_weight != 1 or self.top_weight:
            features *= self._weights
        if self.mirror:
            features += mirror_weight * features.take(self._mirror_order, axis=1, mode="clip")
        return features
