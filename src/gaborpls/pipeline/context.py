"""The run-time options of the pipeline, which a model file does not store."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from gaborpls._utils.executors import ChunkExecutor, ThreadExecutor
from gaborpls._utils.validation import check_count
from gaborpls.errors import InputError
from gaborpls.preprocessing.detection import MIN_FACE_SIZE_LIMIT

type ProgressCallback = Callable[[int], None]


class Observer:
    """Receives progress and per-image failures. This default ignores progress and raises on a failure."""

    def track_stage(self, name: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
        """Return a context that spans a stage, and yields a callback for the count of newly finished items."""
        return nullcontext(lambda _: None)

    def report_failure(self, message: str) -> None:
        """Handle an image that cannot be used. If this returns, the image is skipped."""
        raise InputError(message)


@dataclass(frozen=True)
class PipelineContext:
    """With `labels_are_text`, labels are parsed into the model's label type instead of having to match it.

    If `detect` is None, the training images decide it for a new model, and the model for later images.
    """

    executor: ChunkExecutor = field(default_factory=ThreadExecutor)
    observer: Observer = field(default_factory=Observer)
    detect: bool | None = None
    detector_path: str | Path | None = None
    labels_are_text: bool = False
    min_face_size: int | None = None

    def __post_init__(self) -> None:
        if self.detect not in (None, True, False):
            raise InputError(f"detect must be None, True or False, not {self.detect!r}")
        if self.min_face_size is not None:
            check_count("min_face_size", self.min_face_size, MIN_FACE_SIZE_LIMIT)
