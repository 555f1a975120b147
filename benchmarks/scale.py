"""Large galleries, commands and Dask, on synthetic faces. Each job runs in a separate process."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from distributed import Client, LocalCluster
from matplotlib.figure import Figure

from benchmarks.tools import (
    PICTURES_DIRECTORY,
    format_duration,
    format_table,
    measure_command,
    measure_interleaved,
    measure_subprocess,
    write_jpegs,
)
from gaborpls import Recognizer
from gaborpls._utils.threads import get_thread_count
from gaborpls.images.reading import read_image
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.subspace.solvers import METHODS

_GROWTH_SCRIPT = """
import json, sys, time
import numpy as np
from gaborpls import Recognizer
from gaborpls.images.synthetic import synthetic_faces
subject_count, images_per_subject = map(int, sys.argv[1:])
gallery_images, labels = synthetic_faces(subject_count, images_per_subject)
probe_images, probe_labels = synthetic_faces(
    min(subject_count, 10_000), max(10_000 // subject_count, 1), first_image=images_per_subject
)
start_time = time.perf_counter()
recognizer = Recognizer().fit(gallery_images, labels)
fit_seconds = time.perf_counter() - start_time
start_time = time.perf_counter()
result = recognizer.identify(probe_images, 1)
result.known  # triggers the calibration
identify_seconds = time.perf_counter() - start_time
rank1 = np.mean(result.labels[:, 0] == probe_labels)
print(json.dumps([recognizer.model_.fitted_projection.strategy, fit_seconds, identify_seconds, rank1]))
"""


def report_growth():
    series = {
        "More subjects, one image each": [(count, 1) for count in (1000, 2000, 10_000, 30_000, 100_000)],
        "More images of 1,000 subjects": [(1000, count) for count in (3, 6, 30, 100)],
    }
    figure = Figure((8, 3), layout="constrained")
    time_axes, memory_axes = figure.subplots(1, 2, sharex=True)
    rows = []
    for name, gallery_shapes in series.items():
        points = []
        for subject_count, images_per_subject in gallery_shapes:
            measurement = measure_subprocess(_GROWTH_SCRIPT, subject_count, images_per_subject)
            strategy, fit_seconds, identify_seconds, rank1 = json.loads(measurement.stdout)
            peak_gigabytes = measurement.peak_megabytes / 1000
            points.append((subject_count * images_per_subject, fit_seconds, peak_gigabytes))
            rows.append(
                (
                    f"{subject_count:,} x {images_per_subject}",
                    strategy,
                    format_duration(fit_seconds),
                    format_duration(identify_seconds),
                    f"{peak_gigabytes:.2f} GB",
                    f"{rank1:.1%}",
                )
            )
        image_counts, seconds, gigabytes = np.transpose(points)
        time_axes.loglog(image_counts, seconds, "o-", label=name)
        memory_axes.semilogx(image_counts, gigabytes, "o-")
    time_axes.set(xlabel="Images", ylabel="Fit (s)")
    time_axes.legend(fontsize=8)
    memory_axes.set(xlabel="Images", ylabel="Peak memory (GB)", ylim=(0, 4))
    figure.savefig(PICTURES_DIRECTORY / "growth.png", dpi=110)
    header = ["Subjects x images", "Strategy", "Training", "Identifying 10,000", "Peak memory", "Rank 1"]
    picture = "![Time and memory against the number of images](pictures/growth.png)"
    return f"{picture}\n\n{format_table(header, rows, 2)}"


def report_embedding():
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        model_path = root / "model"
        input_directory = root / "inputs"
        store_directory = root / "store"
        measure_command("train", write_jpegs(root / "gallery", 100, 3), "-o", model_path)
        rows = []
        written_subjects = 0
        for file_count in 20_000, 200_000:
            subject_count = file_count // 100
            write_jpegs(input_directory, subject_count - written_subjects, 100, written_subjects)
            written_subjects = subject_count
            first_run = measure_command("embed", model_path, input_directory, "-o", store_directory)
            second_run = measure_command("embed", model_path, input_directory, "-o", store_directory)
            throughput = file_count / first_run.seconds
            peak_memory = f"{first_run.peak_megabytes:.0f} MB"
            rows.append(
                (f"{file_count:,}", f"{throughput:,.0f}", peak_memory, format_duration(second_run.seconds))
            )
            shutil.rmtree(store_directory)
        paths = sorted(input_directory.glob("p1?/*.jpg")) * 5
        recognizer = Recognizer.load(model_path)
        images = np.array([read_image(path) for path in paths])
        decode_timing, compute_timing = measure_interleaved(
            lambda: [read_image(path) for path in paths], lambda: recognizer.embed(images)
        )
    decode_rate = len(paths) / decode_timing.seconds
    compute_rate = len(paths) / compute_timing.seconds
    efficiency = throughput / min(decode_rate, compute_rate)
    max_throughput = 1 / (1 / compute_rate + 1 / (decode_rate * get_thread_count(None)))
    summary = (
        f"Decoding alone runs at {decode_rate:,.0f} files a second on one thread, and computing alone at "
        f"{compute_rate:,.0f} on all. The larger run reaches {efficiency:.0%} of the slower rate, "
        f"against a goal of 70%. The two share the cores, which allows {max_throughput:,.0f} at best."
    )
    header = ["JPEG files", "Files a second", "Peak memory", "A second run"]
    return f"{format_table(header, rows)}\n\n{summary}"


def report_dask():
    faces, labels = synthetic_faces(1000, 20)
    recognizer = Recognizer().fit(faces[:1000], labels[:1000])
    timings = {1: [], 2: []}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for n_workers in (1, 2) * 4:
        with (
            patch.dict(os.environ),  # a cluster sets OMP_NUM_THREADS=1, which would slow the later sections
            LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback) as cluster,
            Client(cluster) as client,
        ):
            recognizer.client = client
            recognizer.embed(faces[:4000])  # warm-up: the workers import the package
            timings[n_workers] += measure_interleaved(lambda: recognizer.embed(faces), rounds=1)
    serial = min(timings[1], key=lambda timing: timing.seconds)
    parallel = min(timings[2], key=lambda timing: timing.seconds)
    np.testing.assert_array_equal(serial.result, parallel.result)
    return (
        f"Embedding {len(faces):,} images takes {format_duration(serial.seconds)} on one Dask worker of one "
        f"thread and {format_duration(parallel.seconds)} on two: {serial.seconds / parallel.seconds:.2f}x, "
        "with identical results. The goal is 1.7x."
    )


def report_commands():
    cells_by_command = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        model_path = root / "model"
        modified_model_path = root / "modified"
        gallery_directory = write_jpegs(root / "gallery", 100, 3, first_subject=10_000)
        measure_command("train", gallery_directory, "-o", model_path)
        for subject_count, images_per_subject in (1, 1), (20, 5), (4000, 5):
            input_directory = write_jpegs(root / f"data{subject_count}", subject_count, images_per_subject)
            output_directory = root / f"out{subject_count}"
            output_directory.mkdir()
            arguments_by_command = {
                "train": (input_directory, "-o", output_directory / "model"),
                "identify": (model_path, input_directory),
                "enroll": (modified_model_path, input_directory),
                "remove": (modified_model_path, "p0"),
                "info": (output_directory / "model",),
                "verify": (output_directory / "model", "p0", input_directory / "p0" / "0.jpg"),
                "embed": (model_path, input_directory, "-o", output_directory / "store"),
                "align": (input_directory, "-o", output_directory / "crops"),
            }
            shutil.copy(model_path, modified_model_path)
            for command, arguments in arguments_by_command.items():
                run_count = 3 if command in ("identify", "info", "verify") else 1  # the others write files
                seconds = min(measure_command(command, *arguments).seconds for _ in range(run_count))
                cells_by_command.setdefault(command, []).append(format_duration(seconds))
    rows = [(f"`{command}`", *cells) for command, cells in cells_by_command.items()]
    table = format_table(["Command", "1 image", "100", "20,000"], rows)
    help_seconds = min(measure_command("--help").seconds for _ in range(3))
    return f"{table}\n\n`--help` takes {format_duration(help_seconds)}."


def report_methods():
    rows = []
    for method in METHODS:
        row = [method]
        for subject_count in 20, 400, 4000:
            faces, labels = synthetic_faces(subject_count, 5)
            start_time = time.perf_counter()
            Recognizer("paper", method=method).fit(faces, labels).predict(faces)
            row.append(format_duration(time.perf_counter() - start_time))
        rows.append(row)
    return format_table(["Method", "100 images", "2,000", "20,000"], rows)
