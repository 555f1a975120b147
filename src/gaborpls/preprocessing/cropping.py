"""From a source image to its face crops, with the alignment that a model was trained with."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls.errors import GaborplsWarning, InputError
from gaborpls.images.reading import ImageSource, convert_to_luma, read_image
from gaborpls.preprocessing.alignment import (
    align_face,
    build_sampling_grid,
    check_eyes,
    extract_region,
    resize_images,
    sample_crop,
)
from gaborpls.preprocessing.chroma import compute_chroma
from gaborpls.preprocessing.detection import find_faces, select_dominant_faces
from gaborpls.preprocessing.landmarks import estimate_eyes
from gaborpls.preprocessing.pyramid import ImagePyramid
from gaborpls.preprocessing.yunet import YuNet

type Box = tuple[int, int, int, int]
NO_BOX = (-1, -1, -1, -1)
# A face's index in its image, largest first; the detector's score; and whether it stands for the image.
DETECTION_DTYPE = np.dtype([("face", np.int64), ("confidence", np.float64), ("is_dominant", bool)])
NO_DETECTION = (0, np.nan, True)
SMALL_IMAGE_BYTES = 2**14
ALIGNMENTS = {
    "none": "whole images, resized",
    "eyes": "by given eye positions",
    "detect": "by detected landmarks",
}
_UNUSED_EYES_MESSAGE = (
    "The model was trained on whole images, so the eye positions are not used. "
    "Give crops like the training images."
)


class ImageInput(NamedTuple):
    """An image, its index in the input, and its eye positions if they are given."""

    source: ImageSource
    image_index: int
    eyes: Any = None

    @property
    def name(self) -> str:
        if isinstance(self.source, str | os.PathLike):
            return os.fspath(self.source)
        return f"image {self.image_index}"

    @property
    def is_small(self) -> bool:
        if not isinstance(self.source, str | os.PathLike):
            return getattr(self.source, "nbytes", 0) < SMALL_IMAGE_BYTES
        path = Path(self.source)
        return path.is_file() and path.stat().st_size < SMALL_IMAGE_BYTES

    def make_absolute(self) -> ImageInput:
        if isinstance(self.source, str | os.PathLike):
            return self._replace(source=str(Path(self.source).absolute()))
        return self


class CropBatch(NamedTuple):
    """One row per face, as in `FeatureBatch`.

    `chroma` has shape (n, 2, size // 2, size // 2) and covers the same region as `pixels`. It is zero for a
    grayscale image, and None if it was not requested or no image has color.
    """

    pixels: Array
    image_indices: Array
    boxes: Array
    failures: list[tuple[int, str]]
    chroma: Array | None = None
    detections: Array | None = None


class _Crop(NamedTuple):
    pixels: Array
    chroma: Array | None
    box: Box = NO_BOX
    detection: tuple[int, float, bool] = NO_DETECTION


def select_alignment(has_eyes: bool, detect: bool) -> str:
    """Return the key in `ALIGNMENTS` for a new model."""
    if detect:
        return "detect"
    return "eyes" if has_eyes else "none"


@dataclass(frozen=True)
class Cropper:
    """Reads and aligns faces. With `single_face`, only the dominant face of each image is cropped.

    `refine_landmarks` costs six or more extra passes of the detector, which registration makes unnecessary.
    """

    alignment: str
    size: int
    box: tuple[float, float, float]
    detector: YuNet | None = None
    single_face: bool = True
    chroma: bool = False
    refine_landmarks: bool = True
    min_face_size: int | None = None

    def crop_images(self, images: Sequence[ImageInput]) -> CropBatch:
        crops: list[_Crop] = []
        image_indices = []
        failures = []
        for image in images:
            try:
                image_crops = self._crop_image(image)
            except InputError as error:
                failures.append((image.image_index, str(error)))
                continue
            crops += image_crops
            image_indices += [image.image_index] * len(image_crops)
        chroma = None
        if any(crop.chroma is not None for crop in crops):
            zeros = np.zeros((2, self.size // 2, self.size // 2), np.float32)
            chroma = np.array([zeros if crop.chroma is None else crop.chroma for crop in crops], np.float32)
        return CropBatch(
            np.array([crop.pixels for crop in crops], np.float32).reshape(-1, self.size, self.size),
            np.array(image_indices, np.int64),
            np.array([crop.box for crop in crops], np.int64).reshape(-1, 4),
            failures,
            chroma,
            np.array([crop.detection for crop in crops], DETECTION_DTYPE) if self.detector else None,
        )

    def _crop_image(self, image: ImageInput) -> list[_Crop]:
        if self.detector and image.eyes is None:
            return self._crop_detected_faces(self.detector, image)
        pixels = read_image(image.source, image.name, self.chroma)
        with _wrap_input_errors(image):
            if image.eyes is not None:
                check_eyes(pixels, image.eyes)
            elif self.alignment != "none":
                raise InputError(
                    "the model aligns faces by their eyes; give the eye positions, or use --detect (detect=True)"
                )
        if self.alignment == "eyes":
            return [self._align_crop(pixels, image.eyes)]
        if self.detector:
            return self._crop_detected_faces(self.detector, image)
        if image.eyes is not None:
            warnings.warn(_UNUSED_EYES_MESSAGE, GaborplsWarning, stacklevel=2)
        return [self._resize_crop(pixels)]

    def _crop_detected_faces(self, detector: YuNet, image: ImageInput) -> list[_Crop]:
        pyramid = ImagePyramid(image.source, image.name, allow_reduced_decoding=not self.refine_landmarks)
        faces = find_faces(detector, pyramid, self.min_face_size, self.single_face, self.refine_landmarks)
        with _wrap_input_errors(image):
            if not faces:
                raise InputError(
                    "no face was detected; use a clearer photograph, or a smaller --min-face-size"
                )
            dominant_indices = select_dominant_faces(faces)
            if self.single_face and len(dominant_indices) > 1:
                raise InputError(
                    f"{len(dominant_indices)} faces of similar size and centrality were detected; "
                    "crop the image to one"
                )
        crops = []
        for index in dominant_indices if self.single_face else range(len(faces)):
            face = faces[index]
            eyes = estimate_eyes(face.landmarks)
            if self.refine_landmarks:  # Such models were trained on crops of the full-resolution image.
                crop = self._align_crop(pyramid.get_level(1)[0], eyes)
            else:
                crop = self._resize_crop(pyramid.sample_face(eyes, self.box, self.size))
            crops.append(
                crop._replace(box=face.box, detection=(index, face.score, dominant_indices == [index]))
            )
        return crops

    def _resize_crop(self, pixels: Array) -> _Crop:
        chroma = None
        if self.chroma and pixels.ndim == 3:
            chroma = compute_chroma(resize_images(_split_channels(pixels), self.size // 2))
        return _Crop(resize_images(convert_to_luma(pixels), self.size), chroma)

    def _align_crop(self, pixels: Array, eyes: Array) -> _Crop:
        if pixels.ndim == 2:
            return _Crop(align_face(pixels, eyes, self.box, self.size), None)
        region, grid = extract_region(pixels, build_sampling_grid(eyes, self.box, self.size))
        chroma = None
        if self.chroma:
            channels = [sample_crop(channel, grid, self.size // 2) for channel in _split_channels(region)]
            chroma = compute_chroma(np.array(channels))
        return _Crop(sample_crop(convert_to_luma(region), grid, self.size), chroma)


@contextmanager
def _wrap_input_errors(image: ImageInput) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {image.name}: {error}.") from error


def _split_channels(pixels: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(pixels, 2, 0))
