"""Loading and running OpenCV's YuNet face detector."""

import hashlib
import os
import threading
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from gaborpls.errors import InputError, import_extra
from gaborpls.preprocessing.landmarks import Detection

REPOSITORY = "opencv/face_detection_yunet"
REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
MODEL_FILE = "face_detection_yunet_2023mar.onnx"
MODEL_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
MAX_MODEL_BYTES = 50_000_000
DEFAULT_PROPOSAL_SCORE = 0.5


class YuNet:
    """The network from `path`, else from the file that GABORPLS_DETECTOR names, else from OpenCV's repository.

    Without `allow_download`, only an earlier download is used. An instance is thread-safe, and its pickle
    includes the model.
    """

    def __init__(self, path: str | Path | None = None, allow_download: bool = True) -> None:
        cv2 = import_opencv()
        path = Path(path or os.environ.get("GABORPLS_DETECTOR") or _download_model(allow_download))
        hint = f"Give {MODEL_FILE} with --detector PATH."
        if not path.is_file() or not os.access(path, os.R_OK):
            raise InputError(f"Cannot read the face detector {path}. {hint}")
        if not 0 < path.stat().st_size <= MAX_MODEL_BYTES:
            raise InputError(f"{path} is the wrong size for a YuNet model. {hint}")
        self.__setstate__(path.read_bytes())
        try:
            self.run_network(np.zeros((64, 64), np.uint8))
        except cv2.error as error:
            raise InputError(f"{path} is corrupt or is not a YuNet model. {hint}") from error

    def __getstate__(self) -> bytes:
        return self._model

    def __setstate__(self, model: bytes) -> None:
        self._model = model
        self._local = threading.local()

    def run_network(
        self, pixels: NDArray[np.uint8], min_score: float = DEFAULT_PROPOSAL_SCORE
    ) -> list[Detection]:
        """Return the detections in a grayscale or RGB image, by descending score."""
        cv2 = import_opencv()
        size = pixels.shape[1], pixels.shape[0]
        if not hasattr(self._local, "network"):  # A network is stateful, so each thread has its own.
            model = np.frombuffer(self._model, np.uint8)
            empty_config = np.empty(0, np.uint8)
            self._local.network = cv2.FaceDetectorYN.create("onnx", model, empty_config, size)
        self._local.network.setInputSize(size)
        self._local.network.setScoreThreshold(min_score)
        conversion = cv2.COLOR_RGB2BGR if pixels.ndim == 3 else cv2.COLOR_GRAY2BGR
        _, rows = self._local.network.detect(cv2.cvtColor(pixels, conversion))
        detections = []
        for row in () if rows is None else rows.astype(np.float64):
            points = row[:14].view(np.complex128)
            detections.append(Detection(points[2:], points[0] + points[1] / 2, points[1], float(row[14])))
        return detections


@lru_cache(maxsize=1)  # loading takes longer than a detection
def load_detector(path: str | Path | None) -> YuNet:
    return YuNet(path)


def import_opencv() -> ModuleType:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")  # OpenCV 5 prints a needless warning for each network.
    return import_extra("cv2", "detect")


def _download_model(allow_download: bool) -> Path:
    hub = import_extra("huggingface_hub", "detect")
    hint = f"Fetch {MODEL_FILE} from https://huggingface.co/{REPOSITORY} and give it with --detector PATH."
    try:
        path = Path(
            hub.hf_hub_download(
                REPOSITORY, MODEL_FILE, revision=REVISION, local_files_only=not allow_download
            )
        )
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    except Exception as error:  # The hub's errors, and those of its HTTP client, share no base class.
        raise InputError(f"Cannot download the face detector ({type(error).__name__}). {hint}") from error
    if checksum != MODEL_SHA256:
        raise InputError(
            f"The downloaded face detector {path} has the SHA-256 {checksum}, not {MODEL_SHA256}. {hint}"
        )
    return path
