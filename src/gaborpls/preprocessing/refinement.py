"""Precise facial landmarks, for the models that do not register faces.

YuNet's landmarks drift with a face's size and tilt, so each face is measured again on upright crops of one
standard size. Saved models depend on every constant here, including those of the initial proposals.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gaborpls.images.reading import PixelArray
from gaborpls.preprocessing.landmarks import Detection, Points, fit_similarity
from gaborpls.preprocessing.yunet import YuNet

_MAX_PROPOSAL_SIDE = 1024
_MAX_FACE_SIDE = 256  # YuNet was trained on faces of about 10 to 300 pixels.
_BORDER_PIXELS = 32
_CROP_SIDE = 256
_CROP_EYE_DISTANCE = 80
# Landmarks also shift with a face's position on YuNet's grid, so the last round averages over two offsets.
_REFINEMENT_OFFSETS = ((0j,), (-8 - 8j, 8 + 8j))
_MIRRORED_ORDER = [1, 0, 2, 4, 3]


def refine_faces(
    network: YuNet, grayscale: PixelArray, faces: list[Detection], rotation: complex
) -> list[Detection]:
    """Refine the landmarks and boxes of `faces`, whose x axes have the direction `rotation`. Scores are kept."""
    upright = np.rot90(grayscale, round(np.angle(rotation) / (np.pi / 2)))
    image = Image.fromarray(np.ascontiguousarray(_rescale_to_uint8(upright)))
    shift = (complex(*grayscale.shape[::-1]) - (1 + 1j) - rotation * (complex(*image.size) - (1 + 1j))) / 2
    proposals = sorted(_propose_faces(network, image), key=lambda proposal: -proposal.score)
    refined_faces = []
    for face in faces:
        face = face.apply_similarity(1 / rotation, -shift / rotation)
        matches = (
            proposal
            for proposal in proposals
            if face.contains_point(proposal.center) and 0.5 < proposal.side / face.side < 2
        )
        refined = _refine_face(network, image, next(matches, face)) or face
        refined_faces.append(refined._replace(score=face.score).apply_similarity(rotation, shift))
    return refined_faces


def _propose_faces(network: YuNet, image: Image.Image) -> Iterator[Detection]:
    """Search an image pyramid, down to the level at which a face that fills the image is detectable."""
    side = min(max(image.size), _MAX_PROPOSAL_SIDE)
    while True:
        scale = max(image.size) / side
        width, height = (max(1, round(length / scale)) for length in image.size)
        downscaled = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
        for detection in network.run_network(np.asarray(ImageOps.expand(downscaled, _BORDER_PIXELS))):
            yield detection.apply_similarity(scale, (1 + 1j) * (scale * (0.5 - _BORDER_PIXELS) - 0.5))
        if min(downscaled.size) <= _MAX_FACE_SIDE:
            return
        side //= 3


def _refine_face(network: YuNet, image: Image.Image, face: Detection) -> Detection | None:
    """Measure a face on standard crops, each round centered on the result of the last."""
    for offsets in _REFINEMENT_OFFSETS:
        detections = [
            detection
            for offset in offsets
            for detection in _detect_in_crops(network, image, face.landmarks, offset)
        ]
        if len(detections) < len(offsets):
            return None
        face = Detection(*(np.mean(values, axis=0) for values in zip(*detections, strict=True)))
    return face


def _detect_in_crops(
    network: YuNet, image: Image.Image, landmarks: Points, offset: complex
) -> Iterator[Detection]:
    """Detect the face in an upright crop, `offset` pixels from its center, and in the mirrored crop."""
    target_point = (1 + 1j) * (_CROP_SIDE - 1) / 2 + offset
    scale = fit_similarity(landmarks)[0] / _CROP_EYE_DISTANCE
    shift = landmarks.mean() - scale * target_point
    crop = _extract_standard_crop(image, scale, shift)
    for detections in (
        network.run_network(np.asarray(crop)),
        map(_flip_horizontally, network.run_network(np.asarray(ImageOps.mirror(crop)))),
    ):
        if best := next(
            (detection for detection in detections if detection.contains_point(target_point)), None
        ):
            yield best.apply_similarity(scale, shift)


def _flip_horizontally(face: Detection) -> Detection:
    landmarks = _CROP_SIDE - 1 - face.landmarks[_MIRRORED_ORDER].conj()
    return face._replace(landmarks=landmarks, center=_CROP_SIDE - 1 - face.center.conjugate())


def _rescale_to_uint8(grayscale: PixelArray) -> NDArray[np.uint8]:
    """Rescale to 0..255, so that the detections do not depend on the scale of the pixels."""
    minimum = float(grayscale.min())
    maximum = float(grayscale.max())
    rescaled = np.subtract(grayscale, minimum, dtype=np.float32)
    rescaled *= 255 / (maximum - minimum or 1)
    rescaled += 0.499  # Not a half, where rounding error would decide ties.
    return rescaled.astype(np.uint8)


def _extract_standard_crop(image: Image.Image, scale: complex, shift: complex) -> Image.Image:
    """Return the crop whose pixel p shows the image at `scale * p + shift`."""
    # Pillow's transform does not filter, so sample finely and average. Its pixel centers are at halves.
    oversampling = min(int(abs(scale)) + 1, 8)
    step = scale / oversampling
    origin = shift + (1 - scale) * (0.5 + 0.5j)
    matrix = (step.real, -step.imag, origin.real, step.imag, step.real, origin.imag)
    side = _CROP_SIDE * oversampling
    oversampled = image.transform((side, side), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return oversampled.reduce(oversampling)
