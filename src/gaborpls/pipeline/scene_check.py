"""Deciding from a sample of the training images whether they need face detection."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gaborpls.errors import InputError, MissingExtraError
from gaborpls.images.reading import read_reduced_image
from gaborpls.preprocessing.alignment import resize_images
from gaborpls.preprocessing.cropping import ImageInput
from gaborpls.preprocessing.detection import find_faces
from gaborpls.preprocessing.pyramid import ImagePyramid
from gaborpls.preprocessing.scenes import SAMPLE_SIZE_MARGIN, SIMILARITY_THRESHOLD, measure_crop_similarity
from gaborpls.preprocessing.yunet import YuNet, load_detector

SAMPLE_SIZE = 24
MAX_THUMBNAIL_SIDE = 128  # pixels

_RESIZED_SIDE = 64
_MIN_DECODED_SIDE = 256
_MIN_THUMBNAIL_SAMPLE_SIZE = 8
_MAX_CROP_ASPECT_RATIO = 1.2  # width to height; a face is no wider than it is high
_DETECTOR_SAMPLE_SIZE = 7
_MIN_CROP_COVERAGE = 0.4  # The face's box covers 0.48 or more of an ORL image, and up to 0.32 of a Yale one.


def requires_detection(sample: Sequence[ImageInput], detector_path: str | Path | None) -> bool:
    """Return whether the images are scenes, and not face crops. Raises if scenes cannot be processed.

    Images that resemble crops never cause a download, and never need the detect extra.
    """
    usable_images = []
    thumbnails = []
    sizes = []
    for image in sample:
        with suppress(InputError), np.errstate(all="ignore"):  # feature extraction reports the error
            pixels, _, size = read_reduced_image(image.source, image.name, False, _MIN_DECODED_SIDE)
            thumbnail = resize_images(pixels, _RESIZED_SIDE)
            if pixels.min() < pixels.max():
                usable_images.append(image)
                thumbnails.append(thumbnail / np.abs(thumbnail).max())
                sizes.append(size)
    if not usable_images:
        return False
    width, height = np.median(sizes, axis=0)
    excess_similarity = measure_crop_similarity(np.array(thumbnails)) - SIMILARITY_THRESHOLD
    margin = SAMPLE_SIZE_MARGIN / math.sqrt(len(thumbnails))
    if max(width, height) <= MAX_THUMBNAIL_SIDE:
        # Images this small are rarely scenes, so only a large sample and the detector can show that they are.
        if len(thumbnails) < _MIN_THUMBNAIL_SAMPLE_SIZE or excess_similarity > -2 * margin:
            return False
        are_probably_scenes = False
    elif width > _MAX_CROP_ASPECT_RATIO * height:
        are_probably_scenes = excess_similarity < SAMPLE_SIZE_MARGIN
    elif excess_similarity > margin:
        return False
    else:
        are_probably_scenes = excess_similarity < margin / 3
    try:
        detector = (
            load_detector(detector_path)
            if are_probably_scenes
            else YuNet(detector_path, allow_download=False)
        )
    except (InputError, MissingExtraError) as error:
        if not are_probably_scenes:
            return False
        raise InputError(
            "The images appear to be whole scenes, which need face detection. "
            f"If they are face crops, give --no-detect (detect=False). {error}"
        ) from error
    coverages = _measure_face_coverages(detector, usable_images)
    return bool(np.median(coverages) < _MIN_CROP_COVERAGE if coverages else are_probably_scenes)


def _measure_face_coverages(detector: YuNet, images: Sequence[ImageInput]) -> list[float]:
    """Return the fraction of the image that the largest face covers, for some images that have a face."""
    coverages = []
    for image in images[:: math.ceil(len(images) / _DETECTOR_SAMPLE_SIZE)]:
        pyramid = ImagePyramid(image.source, image.name)
        for face in find_faces(detector, pyramid, dominant_only=True)[:1]:
            coverages.append(math.prod(face.box[2:]) / math.prod(pyramid.size))
    return coverages
