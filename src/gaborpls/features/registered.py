"""Runs registration and the descriptor on batches of square source crops."""

from functools import lru_cache

import numpy as np

from gaborpls._native import faces as native
from gaborpls._utils.arrays import Array
from gaborpls.features import registration
from gaborpls.features.descriptor import DescriptorPlan, count_features, normalize_chroma
from gaborpls.features.multirate import build_grid, compute_axis
from gaborpls.features.registration import MeanFace, average_summaries, center_warps, get_registration_plan
from gaborpls.features.workspaces import WorkspacePool

# A summary is stored in a feature vector, but weighs too little to affect a match.
SUMMARY_WEIGHT = 0.15
BOX_OVERSAMPLING = 64 / 61  # the common crops of 64 pixels are then sources as they are


def compute_box_pixels(size: int) -> int:
    """Return the side of the face's box in a source crop, for a registered crop of `size` pixels."""
    return round(size * BOX_OVERSAMPLING)


class RegisteredPlan:
    """For sources of `source_size` pixels with the face's box at their center. Create one with `get_registered_plan`.

    With a `mirror_weight` of None, the plan has no descriptor.
    """

    def __init__(self, size: int, source_size: int, mirror_weight: float | None) -> None:
        self._size = size
        self._scale = compute_box_pixels(size) / 2
        registration_plan = get_registration_plan(size)
        descriptor_plan = None if mirror_weight is None else DescriptorPlan(size, mirror_weight)
        self._workspaces = WorkspacePool(
            lambda: native.Workspace(registration_plan, descriptor_plan, source_size)
        )

    def fit_mean_face(self, crops: Array, n_jobs: int | None) -> MeanFace:
        """Alternate between averaging the maps and registering each face to that average."""
        warps = _allocate_warps(crops)
        mean_map = np.zeros((registration.MAP_SIZE, registration.MAP_SIZE, native.CHANNEL_COUNT))
        for training_round in (0, 0.0), *registration.TRAINING_SCHEDULE:
            mean_face = MeanFace.from_map(mean_map, (training_round,))
            mean_map = average_summaries(self._refine_warps(crops, mean_face, warps, n_jobs))
            center_warps(warps)
        return MeanFace.from_map(mean_map)

    def register_crops(self, crops: Array, mean_face: MeanFace, n_jobs: int | None) -> tuple[Array, Array]:
        """Return the registered crops, (n, size, size), and their summaries."""
        warps = _allocate_warps(crops)
        summaries = self._refine_warps(crops, mean_face, warps, n_jobs)
        registered = np.empty((len(crops), self._size, self._size), np.float32)
        native.warp_crops(crops, self._scale, build_grid(compute_axis(self._size)), warps, registered)
        return registered, summaries

    def extract_features(
        self, crops: Array, chroma: Array | None, mean_face: MeanFace, n_jobs: int | None
    ) -> Array:
        """Return int8 rows: the descriptor of each registered face, and then its summary."""
        features = np.zeros((len(crops), count_features(self._size) + registration.SUMMARY_LENGTH), np.int8)
        if chroma is not None:
            chroma = normalize_chroma(chroma, box_pixels=self._scale)
        with self._workspaces.acquire(len(crops), n_jobs) as workspaces:
            native.extract_features(
                crops,
                chroma,
                self._scale,
                mean_face,
                SUMMARY_WEIGHT,
                _allocate_warps(crops),
                features,
                workspaces,
            )
        return features

    def _refine_warps(self, crops: Array, mean_face: MeanFace, warps: Array, n_jobs: int | None) -> Array:
        summaries = np.zeros((len(crops), registration.SUMMARY_LENGTH), np.float32)
        with self._workspaces.acquire(len(crops), n_jobs) as workspaces:
            native.register_faces(crops, self._scale, mean_face, warps, summaries, workspaces)
        return summaries


get_registered_plan = lru_cache(maxsize=8)(RegisteredPlan)


def _allocate_warps(crops: Array) -> Array:
    return np.zeros((len(crops), registration.PARAMETER_COUNT), np.float32)
