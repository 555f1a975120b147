"""Registration of faces to their mean, by inverse-compositional Lucas-Kanade on Gabor magnitude maps.

A warp has eight parameters: the six affine ones, and the displacement of a central bump, which stands for yaw and
pitch. A face's summary is the symmetric, low-frequency part of its registered map. Each feature vector ends with
its summary, so the mean face of any set of subjects can be averaged again without their images.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Self

import numpy as np

from gaborpls._native import faces as native
from gaborpls._utils.arrays import Array, compute_inverse_norms
from gaborpls._utils.filtering import build_gaussian_matrix
from gaborpls.features.multirate import BandMatrix, MultirateBank, build_grid, compute_mirror_order

MAP_SIZE = 24
SUMMARY_SIZE = 16
SUMMARY_LENGTH = SUMMARY_SIZE * SUMMARY_SIZE // 2 * native.CHANNEL_COUNT
SUMMARY_RMS = 0.85  # of a standardized map's symmetric, low-frequency part
PARAMETER_COUNT = 8
N_ORIENTATIONS = 4
FREQUENCIES = 0.3 / np.sqrt(2) ** np.arange(2)  # cycles per pixel, at two pixels per map sample
ENVELOPE_WIDTH = 0.55
REFERENCE_SIZE = 61  # larger crops are filtered at a multiple of the resolution, to avoid aliasing

RESIDUAL_LIMIT = 0.7  # standard deviations; shadows and occlusions count no more than this
STEP_LIMIT = 0.1
MASK_RADIUS = 1.08
SHAPE_RIDGE = 0.02  # of the translation's curvature, on stretch, shear and the bump
HIGH_PASS_SIGMA = 2.0  # map samples
# Each round's iteration count, and the fraction of the gradients' low frequencies that it ignores. Those widen the
# basin of convergence, but vary most between subjects.
PROBE_SCHEDULE = (6, 0.0), (4, 0.85)
TRAINING_SCHEDULE = (3, 0.0), (3, 0.0), (3, 0.0), (3, 0.7), (3, 0.7), (1, 0.7)
# The parameters whose mean over the training faces is held at zero. Symmetry fixes the others.
_SYMMETRIC_PARAMETERS = [1, 4, 6, 7]


class RegistrationPlan:
    """The tables for crops of `size` pixels. `_ext/faces.pyx` reads the attributes by name."""

    def __init__(self, size: int) -> None:
        factor = max(round(size / REFERENCE_SIZE), 1)
        stride = 2 * factor
        rates = [(stride, FREQUENCIES / factor)]
        self.bank = MultirateBank(
            (MAP_SIZE - 1) * stride + 1,
            rates,
            N_ORIENTATIONS,
            ENVELOPE_WIDTH,
            ENVELOPE_WIDTH,
            has_strong_inhibition=False,
        )
        self.map_grid = build_grid(self.bank.map_axes[0])
        self.map_scale = self.bank.size / (2 * stride)
        self.summary_filter = [BandMatrix(_build_summary_matrix())] * 2
        self.half_indices, self.mirror_order = _compute_half_indices()
        self.residual_limit = RESIDUAL_LIMIT
        self.step_limit = STEP_LIMIT


get_registration_plan = lru_cache(maxsize=4)(RegistrationPlan)


@cache
def _build_summary_matrix() -> Array:
    """Resample by truncating the cosine transform. The rows are orthonormal, so the transpose expands."""

    def build_cosine_basis(size: int) -> Array:
        basis = np.cos(np.outer(np.arange(SUMMARY_SIZE), np.arange(size) + 0.5) * np.pi / size)
        return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True))

    return np.asarray(build_cosine_basis(SUMMARY_SIZE).T @ build_cosine_basis(MAP_SIZE))


@cache
def _compute_half_indices() -> tuple[Array, Array]:
    """Return the indices of the left half of a summary's map, and those of their mirror images."""
    mirror_order = compute_mirror_order(1, SUMMARY_SIZE, SUMMARY_SIZE, len(FREQUENCIES), N_ORIENTATIONS)
    half_indices = np.flatnonzero(np.arange(len(mirror_order)) < mirror_order).astype(np.int32)
    return half_indices, mirror_order[half_indices]


def average_summaries(summaries: Array, weights: Array | None = None) -> Array:
    """Return the mean map, as (row, column, channel). Summaries may have any scale, and zero ones are ignored."""
    rows = summaries.astype(np.float32)
    inverse_norms = compute_inverse_norms(np.einsum("ij,ij->i", rows, rows))
    row_weights = (inverse_norms > 0) * (1.0 if weights is None else weights)
    mean: Array = np.einsum("i,ij->j", row_weights * inverse_norms, rows) / (row_weights.sum() or 1)
    symmetric_map = np.empty(2 * SUMMARY_LENGTH)
    for indices in _compute_half_indices():
        symmetric_map[indices] = mean
    gain = SUMMARY_RMS * np.sqrt(SUMMARY_LENGTH) * MAP_SIZE / SUMMARY_SIZE
    return _filter_map(
        _build_summary_matrix().T, gain * symmetric_map.reshape(SUMMARY_SIZE, SUMMARY_SIZE, -1)
    )


def _filter_map(matrix: Array, face_map: Array) -> Array:
    """Apply `matrix` to both spatial axes of (row, column, channel)."""
    filtered_rows = np.tensordot(matrix, face_map, 1)
    return np.asarray(matrix @ filtered_rows)


@dataclass(frozen=True, eq=False)
class MeanFace:
    """The target of registration, with each round's fixed linear step. Native code reads the fields by name."""

    map: Array
    descent_images: Array
    step_matrices: Array
    iteration_counts: Array

    @classmethod
    def from_map(cls, mean_map: Array, schedule: tuple[tuple[int, float], ...] | None = None) -> Self:
        iteration_counts, high_pass_fractions = zip(*schedule or PROBE_SCHEDULE, strict=True)
        grid = get_registration_plan(REFERENCE_SIZE).map_grid
        rounds = [_compute_round(mean_map, grid, fraction) for fraction in high_pass_fractions]
        descent_images, step_matrices = zip(*rounds, strict=True)
        return cls(
            np.ascontiguousarray(mean_map, np.float32),
            np.array(descent_images, np.float32),
            np.array(step_matrices, np.float32),
            np.array(iteration_counts, np.int32),
        )


def _compute_round(mean_map: Array, grid: Array, high_pass_fraction: float) -> tuple[Array, Array]:
    """Return the weighted gradients (row, column, axis, channel), and the matrix of a Gauss-Newton step."""
    axis, column_bump, row_bump = grid.astype(np.float64)
    u, v = np.meshgrid(axis, axis)
    basis = np.array([np.ones_like(u), u, v, np.outer(row_bump, column_bump)]).reshape(4, -1)
    v_gradient, u_gradient = np.gradient(mean_map, axis[1] - axis[0], axis=(0, 1))
    gradients: Array = np.concatenate([u_gradient, v_gradient], axis=2)
    mask: Array = np.exp(-np.square((u**2 + v**2) / MASK_RADIUS**2))
    descent: Array = gradients * mask[..., None]
    descent -= high_pass_fraction * _filter_map(build_gaussian_matrix(MAP_SIZE, HIGH_PASS_SIGMA), descent)

    pair_shape = -1, 2, native.CHANNEL_COUNT
    structure_tensors = descent.reshape(pair_shape) @ gradients.reshape(pair_shape).mT
    basis_products = (basis[:, None] * basis).reshape(16, -1)
    hessian: Array = (basis_products @ structure_tensors.reshape(-1, 4)).reshape(4, 4, 2, 2)
    hessian = hessian.transpose(2, 0, 3, 1).reshape(PARAMETER_COUNT, PARAMETER_COUNT)

    identity = np.eye(PARAMETER_COUNT)
    stretch = (identity[1] - identity[6]) / 2
    shear = (identity[2] + identity[5]) / 2
    shape_modes = np.array([stretch, shear, identity[3], identity[7]])
    ridge = SHAPE_RIDGE * (hessian[0, 0] + hessian[4, 4]) / 2 * (shape_modes.T @ shape_modes)
    # The pseudoinverse leaves a direction unregistered if the mean map has no gradient along it.
    return descent, np.linalg.pinv(hessian + ridge, rtol=1e-4) @ np.hstack([identity, ridge])


def center_warps(warps: Array) -> None:
    """Hold the mean warp at zero, which anchors the mean face to the framing of the training crops."""
    warps[:, _SYMMETRIC_PARAMETERS] -= warps[:, _SYMMETRIC_PARAMETERS].sum(axis=0) / max(len(warps), 1)
