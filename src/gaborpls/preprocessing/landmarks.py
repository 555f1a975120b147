"""The geometry of a detected face.

Points are complex numbers x + iy with pixel centers at integers, so that a similarity transform is
`scale * point + shift`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

# YuNet's mean refined landmarks on ORL, in a frame with the eye centers at -0.5 and 0.5.
_CANONICAL_LANDMARKS = np.array([-0.512 - 0.025j, 0.512 - 0.025j, 0.547j, -0.428 + 1.011j, 0.428 + 1.011j])
_CANONICAL_EYES = np.array([-0.5, 0.5])

type Points = NDArray[np.complex128]


class Detection(NamedTuple):
    """One output of the network. `size` is the width + i height of the upright face."""

    landmarks: Points
    center: complex
    size: complex
    score: float

    @property
    def side(self) -> float:
        """The longer side of the box."""
        return max(self.size.real, self.size.imag)

    def apply_similarity(self, scale: complex, shift: complex) -> Detection:
        return Detection(
            scale * self.landmarks + shift, scale * self.center + shift, abs(scale) * self.size, self.score
        )

    def contains_point(self, point: complex, rotation: complex = 1) -> bool:
        """`rotation` is the direction of the face's x axis."""
        offset = (point - self.center) / rotation
        return abs(offset.real) < self.size.real / 2 and abs(offset.imag) < self.size.imag / 2


def estimate_eyes(landmarks: ArrayLike) -> NDArray[np.float64]:
    """Return left x, left y, right x and right y of the canonical face fitted to all five landmarks."""
    x, y = np.asarray(landmarks, np.float64).T
    scale, shift = fit_similarity(x + 1j * y)
    return convert_to_coordinates(scale * _CANONICAL_EYES + shift).ravel()


def fit_similarity(landmarks: Points) -> tuple[complex, complex]:
    """Return the least-squares scale and shift that map the canonical face to `landmarks`."""
    centered = _CANONICAL_LANDMARKS - _CANONICAL_LANDMARKS.mean()
    scale = np.vdot(centered, landmarks) / np.vdot(centered, centered)
    return complex(scale), complex(landmarks.mean() - scale * _CANONICAL_LANDMARKS.mean())


def convert_to_coordinates(points: NDArray[np.inexact]) -> NDArray[np.float64]:
    return np.column_stack([points.real, points.imag])
