"""Timing, peak memory and Markdown tables for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gaborpls.evaluation.benchmark import measure_minimum_time
from gaborpls.images.synthetic import synthetic_faces

PICTURES_DIRECTORY = Path(__file__).parent.parent / "docs" / "pictures"
# getrusage's peak is inherited from the parent process, but VmHWM is not.
_PEAK_MEMORY_HOOK = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
"""


class Timing(NamedTuple):
    seconds: float
    result: Any


class ProcessMeasurement(NamedTuple):
    seconds: float
    peak_megabytes: float
    stdout: str


def measure_interleaved(*functions: Callable[[], Any], rounds: int = 3) -> list[Timing]:
    """Time the functions in round-robin order, so that transient load affects each equally."""
    timings = [Timing(*measure_minimum_time(function, time_budget_seconds=1)) for function in functions]
    for _ in range(rounds - 1):
        for index, function in enumerate(functions):
            best_seconds, result = timings[index]
            if best_seconds < 10:
                seconds = measure_minimum_time(function, time_budget_seconds=1)[0]
                timings[index] = Timing(min(best_seconds, seconds), result)
    return timings


def assert_close(actual: Any, expected: Any, tolerance: float) -> None:
    """`tolerance` is relative to the maximum magnitude in `expected`."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def measure_subprocess(code: str, *arguments: object) -> ProcessMeasurement:
    """Run Python `code` in a new interpreter."""
    command = [sys.executable, "-c", _PEAK_MEMORY_HOOK + code, *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if process.returncode:
        raise RuntimeError(process.stderr)
    peak_kibibytes = int(process.stderr.split()[-1])
    return ProcessMeasurement(seconds, peak_kibibytes * 1024 / 1e6, process.stdout)


def measure_command(*arguments: object) -> ProcessMeasurement:
    return measure_subprocess("from gaborpls.cli import main; main()", *arguments)


def write_jpegs(
    output_directory: Path, subject_count: int, images_per_subject: int, first_subject: int = 0
) -> Path:
    for subject in range(first_subject, first_subject + subject_count):
        subject_directory = output_directory / f"p{subject}"
        subject_directory.mkdir(parents=True)
        faces, _ = synthetic_faces(1, images_per_subject, first_person=subject)
        for index, face in enumerate(faces):
            Image.fromarray(face).save(subject_directory / f"{index}.jpg", quality=90)
    os.sync()  # keeps the write-back out of the next measurement
    return output_directory


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    alignment_row = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, alignment_row, *rows])
