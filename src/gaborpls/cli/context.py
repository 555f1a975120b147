"""The pipeline context of a command: its executor, and an observer that prints to the terminal."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from gaborpls._utils.cluster import connect_client
from gaborpls._utils.executors import create_executor
from gaborpls.cli.terminal import print_diagnostic, show_progress
from gaborpls.errors import InputError
from gaborpls.pipeline.context import Observer, PipelineContext, ProgressCallback


class ProgressObserver(Observer):
    """Shows progress bars, and raises on a failure."""

    def track_stage(self, name: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
        return show_progress(name, total)


class SkipBadObserver(ProgressObserver):
    """For the commands that have --skip-bad."""

    def __init__(self, skip_bad: bool) -> None:
        self._skip_bad = skip_bad

    def report_failure(self, message: str) -> None:
        if not self._skip_bad:
            raise InputError(f"{message} To continue without it, add --skip-bad.")
        print_diagnostic(f"Skipped: {message}")


class BatchObserver(Observer):
    """For the commands that report each failure, continue, and exit with 1."""

    def __init__(self, has_progress_bar: bool = True) -> None:
        self._has_progress_bar = has_progress_bar
        self.failure_count = 0

    def track_stage(self, name: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
        return show_progress(name, total, self._has_progress_bar)

    def report_failure(self, message: str) -> None:
        self.failure_count += 1
        print_diagnostic(f"Error: {message}")


@contextmanager
def open_context(
    observer: Observer,
    jobs: int | None = None,
    scheduler: str | None = None,
    detect: bool | None = None,
    detector: Path | None = None,
    min_face_size: int | None = None,
) -> Iterator[PipelineContext]:
    """Yield the context for a command's options, and close its connection to `scheduler` afterward."""
    with nullcontext() if scheduler is None else connect_client(scheduler) as client:
        yield PipelineContext(
            create_executor(jobs, client),
            observer,
            detect,
            detector,
            labels_are_text=True,
            min_face_size=min_face_size,
        )
