"""Finding faces at any size and quarter turn, with few passes of the network.

The search runs from coarse to fine, so a portrait needs one small pass. Points are as in `landmarks`, and a
rotation is the direction of the face's x axis in the image.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaborpls.images.reading import convert_to_luma
from gaborpls.preprocessing.landmarks import Detection, convert_to_coordinates
from gaborpls.preprocessing.pyramid import ImagePyramid
from gaborpls.preprocessing.refinement import refine_faces
from gaborpls.preprocessing.yunet import DEFAULT_PROPOSAL_SCORE, YuNet

# A face's size is the longer side of its box.
MIN_FACE_SIZE_LIMIT = 10  # pixels
DEFAULT_MIN_FACE_SIZE = 24  # pixels
DEFAULT_MIN_FACE_FRACTION = 1 / 80  # of the image's longer side
MIN_SCORE = 0.8

# On LFW, Caltech and Yale, 95% of upright faces score above this, and nearly all turned ones below it.
_UPRIGHT_SCORE = 0.915
_UPRIGHT_BONUS = 0.01
_MIN_FINE_PROPOSAL_SCORE = 0.25  # A face near the detectable size can score under 0.5 until it is enlarged.
_MAX_FIRST_PROPOSALS = 3  # per fine pass, since the best proposal may be false
_ROTATIONS: tuple[complex, ...] = (1, -1, 1j, -1j)

# In pixels of the network's input.
_COARSEST_SIDE = 160
_MIN_LEVEL_SIDE = 32
_DETECTABLE_SIZE = 16
_PRECISE_SIZE = 56  # Smaller faces are measured again, on a standard crop.
_CROP_SIDE = 128
_CROP_FACE_SIZE = 76
_MAX_TILE_SIDE = 1536
_TILE_OVERLAP = 128  # A larger face is found at a coarser level.

# Finer levels are skipped once a face is this many times the smallest size that the current level detects.
_EARLY_STOP_RATIO = 3
_HALF_DOMINANCE_RADIUS = 0.5  # of half the image's diagonal
_AMBIGUITY_RATIO = 0.8
_MIN_COMPETING_RATIO = 0.5  # of the highest dominance; allows for the error of a proposal's box


class DetectedFace(NamedTuple):
    """A face, in the pixels of the image after its EXIF orientation."""

    box: tuple[int, int, int, int]
    """x, y, width and height, clipped to the image."""
    landmarks: NDArray[np.float64]
    """(5, 2) x and y: the eyes, the tip of the nose and the corners of the mouth, each pair left first."""
    score: float
    dominance: float
    """The face's size, reduced with its distance from the image's center."""


def find_faces(
    network: YuNet,
    image: ImagePyramid,
    min_face_size: int | None = None,
    dominant_only: bool = False,
    refine_landmarks: bool = False,
) -> list[DetectedFace]:
    """Detect the faces in `image`, largest first. All are assumed to have the same quarter turn.

    Unless `min_face_size` is given, faces under a third of the size of the largest may be omitted. With
    `dominant_only`, so may any face that cannot affect `select_dominant_faces`.
    """
    search = _Search(network, image, min_face_size)
    if not (first := search.find_first_face()):
        return []
    face, rotation = first
    faces = search.find_all_faces(face, rotation, dominant_only)
    if refine_landmarks:
        faces = refine_faces(network, convert_to_luma(image.get_level(1)[0]), faces, rotation)
    detected_faces = [_build_detected_face(face, rotation, image) for face in faces]
    return sorted(detected_faces, key=lambda face: (-face.box[2] * face.box[3], face.box))


def select_dominant_faces(faces: Sequence[DetectedFace]) -> list[int]:
    """Return the index of the dominant face, or several indices if their size and centrality are similar."""
    threshold = _AMBIGUITY_RATIO * max(face.dominance for face in faces)
    return [index for index, face in enumerate(faces) if face.dominance >= threshold]


class _Search:
    """The search of one image. A scale is the number of source pixels per pixel of the network's input."""

    def __init__(self, network: YuNet, image: ImagePyramid, min_face_size: int | None) -> None:
        self._network = network
        self._image = image
        self._is_exhaustive = min_face_size is not None
        self._min_face_size = min_face_size or max(
            DEFAULT_MIN_FACE_SIZE, DEFAULT_MIN_FACE_FRACTION * max(image.size)
        )
        self._scales = _compute_scales(image.size, self._min_face_size)
        self._proposals: dict[tuple[float, complex], list[Detection]] = {}

    def find_first_face(self) -> tuple[Detection, complex] | None:
        """Return one face and its rotation. The network accepts an inverted face, but with a lower score."""
        if min(self._image.size) < MIN_FACE_SIZE_LIMIT:
            return None
        for hypotheses in self._generate_hypotheses():
            candidates = []
            for proposal, scale, rotation in hypotheses:
                if face := self._confirm_face(proposal, scale, rotation):
                    if face.score >= _UPRIGHT_SCORE:
                        return face, rotation
                    candidates.append((face, rotation))
            if candidates:
                return max(candidates, key=lambda pair: pair[0].score + _UPRIGHT_BONUS * (pair[1] == 1))
        return None

    def find_all_faces(
        self, first_face: Detection, rotation: complex, dominant_only: bool
    ) -> list[Detection]:
        faces = [first_face]

        def is_duplicate(face: Detection) -> bool:
            return any(other.contains_point(face.center, rotation) for other in faces)

        for scale in self._scales:
            for proposal in self._propose_faces(scale, rotation):
                highest_dominance = max(_compute_dominance(face, self._image) for face in faces)
                can_compete = (
                    _compute_dominance(proposal, self._image) >= _MIN_COMPETING_RATIO * highest_dominance
                )
                if is_duplicate(proposal) or (dominant_only and not can_compete):
                    continue
                face = self._confirm_face(proposal, scale, rotation)
                if face and face.side >= self._min_face_size and not is_duplicate(face):
                    faces.append(face)
            has_large_face = max(face.side for face in faces) >= _EARLY_STOP_RATIO * _DETECTABLE_SIZE * scale
            if has_large_face and (dominant_only or not self._is_exhaustive):
                break
        return [face for face in faces if face.side >= self._min_face_size]

    def _generate_hypotheses(self) -> Iterator[Iterable[tuple[Detection, float, complex]]]:
        """Yield groups of competing proposals with their scales and rotations, the cheap and likely first."""
        coarsest, *finer = self._scales
        yield (
            (proposal, coarsest, rotation)
            for rotation in _ROTATIONS
            for proposal in self._propose_faces(coarsest, rotation)[:1]
        )
        # A face that fills the frame may be detected only with the border that a standard crop adds.
        frame = Detection(np.zeros(5, complex), self._image.center, (1 + 1j) * min(self._image.size), 0)
        yield [(frame, coarsest, rotation) for rotation in _ROTATIONS]
        for scale, rotation in [*product(finer, _ROTATIONS[:1]), *product(finer, _ROTATIONS[1:])]:
            for proposal in self._propose_faces(scale, rotation)[:_MAX_FIRST_PROPOSALS]:
                yield [(proposal, scale, rotation * turn) for turn in _ROTATIONS]

    def _propose_faces(self, scale: float, rotation: complex) -> list[Detection]:
        """Return the detections of one level by descending score. Tiles bound the network's memory."""
        if (scale, rotation) not in self._proposals:
            extent = complex(*self._image.size) / rotation / scale
            width, column_centers = _split_axis(abs(extent.real))
            height, row_centers = _split_axis(abs(extent.imag))
            min_score = DEFAULT_PROPOSAL_SCORE if scale == self._scales[0] else _MIN_FINE_PROPOSAL_SCORE
            proposals = []
            for x, y in product(column_centers, row_centers):
                center = self._image.center + scale * rotation * complex(x, y)
                proposals += self._detect_in_view(center, scale * rotation, (width, height), min_score)
            self._proposals[scale, rotation] = sorted(proposals, key=lambda proposal: -proposal.score)
        return self._proposals[scale, rotation]

    def _confirm_face(self, proposal: Detection, scale: float, rotation: complex) -> Detection | None:
        """Detect a small or doubtful face again on a standard crop, where its score and landmarks are reliable."""
        if proposal.score >= _UPRIGHT_SCORE and proposal.side >= _PRECISE_SIZE * scale:
            return proposal
        crop_scale = rotation * proposal.side / _CROP_FACE_SIZE
        for face in self._detect_in_view(proposal.center, crop_scale, (_CROP_SIDE, _CROP_SIDE), MIN_SCORE):
            if face.contains_point(proposal.center, rotation):
                return face
        return None

    def _detect_in_view(
        self, center: complex, scale: complex, size: tuple[int, int], min_score: float
    ) -> list[Detection]:
        shift = center - scale * (complex(*size) - (1 + 1j)) / 2
        view = self._image.sample_view(scale, shift, size)
        return [
            detection.apply_similarity(scale, shift)
            for detection in self._network.run_network(view, min_score)
        ]


def _compute_scales(size: tuple[int, int], min_face_size: float) -> list[float]:
    """Return scales about a factor of 2 apart, from the coarsest to one that detects `min_face_size`."""
    coarsest = max(min(math.sqrt(math.prod(size)) / _COARSEST_SIDE, min(size) / _MIN_LEVEL_SIDE), 1)
    ratio = min_face_size / _DETECTABLE_SIZE / coarsest
    step_count = math.ceil(-math.log2(ratio) - 0.25)
    return [coarsest, *(coarsest * ratio ** (step / step_count) for step in range(1, step_count + 1))]


def _split_axis(length: float) -> tuple[int, list[float]]:
    """Return the length of overlapping tiles that cover `length`, and their centers relative to its center."""
    tile_count = max(math.ceil((length - _TILE_OVERLAP) / (_MAX_TILE_SIDE - _TILE_OVERLAP)), 1)
    stride = (length - _TILE_OVERLAP) / tile_count
    centers = [stride * (index - (tile_count - 1) / 2) for index in range(tile_count)]
    return round(stride + _TILE_OVERLAP), centers


def _compute_dominance(face: Detection, image: ImagePyramid) -> float:
    radius = abs(face.center - image.center) / (math.hypot(*image.size) / 2)
    return math.sqrt(abs(face.size.real * face.size.imag)) / (1 + (radius / _HALF_DOMINANCE_RADIUS) ** 2)


def _build_detected_face(face: Detection, rotation: complex, image: ImagePyramid) -> DetectedFace:
    corners = np.sort(
        convert_to_coordinates(face.center + rotation * face.size * np.array([-0.5, 0.5])), axis=0
    )
    left, top, right, bottom = corners.round().clip(0, image.size).astype(int).ravel().tolist()
    box = left, top, right - left, bottom - top
    return DetectedFace(
        box, convert_to_coordinates(face.landmarks), float(face.score), _compute_dominance(face, image)
    )
