"""The time to identify real crops and photographs, from the directory GABORPLS_DATA."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from PIL import Image

from benchmarks.photographs import DATA_DIRECTORY, DETECTOR_PATH, load_manifest
from benchmarks.tools import format_duration, format_table, measure_interleaved, measure_subprocess
from gaborpls import Recognizer
from gaborpls.evaluation.benchmark import describe_machine
from gaborpls.preprocessing.yunet import YuNet

_IDENTIFY_CROPS = """
import sys, time
import numpy as np
from gaborpls import Recognizer
images = np.load(sys.argv[1])["images"]
recognizer = Recognizer().fit(images[-90:], np.arange(90) // 3)
recognizer.identify(images[:200]).known
start_time = time.perf_counter()
recognizer.identify(images[:4000]).known
print(time.perf_counter() - start_time)
"""


def _measure_crops():
    """Return the seconds of this code and of the release that is installed in GABORPLS_BASELINE."""
    environments = {}, {"PYTHONPATH": os.environ["GABORPLS_BASELINE"]}
    times = []
    for environment in environments * 3:
        with patch.dict(os.environ, environment):
            times.append(float(measure_subprocess(_IDENTIFY_CROPS, DATA_DIRECTORY / "lfw-crop.npz").stdout))
    return min(times[::2]), min(times[1::2])


def _measure_photographs(recognizer, paths, network_size):
    """Return the seconds per file of `identify`, and of decoding plus one YuNet pass at `network_size`."""
    network = YuNet(DETECTOR_PATH)

    def decode_and_detect():
        for path in paths:
            image = Image.open(path).convert("RGB")
            if image.size != network_size:
                image = image.resize(network_size, Image.Resampling.BILINEAR, reducing_gap=1)
            assert network.run_network(np.asarray(image))

    timings = measure_interleaved(
        lambda: [recognizer.identify([path]).known for path in paths], decode_and_detect
    )
    return [timing.seconds / len(paths) for timing in timings]


def report_speed():
    seconds, baseline_seconds = _measure_crops()
    rows = [["4,000 LFW crops against 30 subjects", "Release 0.1.0", seconds, baseline_seconds, 0.5]]

    gallery_paths, gallery_labels = load_manifest("gallery.csv")
    recognizer = Recognizer(detector=DETECTOR_PATH, n_jobs=1).fit(gallery_paths[:90], gallery_labels[:90])
    probe_paths = load_manifest("probes.csv")[0][::20]
    cv2.setNumThreads(1)
    small_times = _measure_photographs(recognizer, probe_paths, (250, 250))
    rows.append(["A photograph of 250 x 250", "Decoding, and YuNet at that size", *small_times, 2])
    with tempfile.TemporaryDirectory() as directory:
        large_paths = [Path(directory) / f"{index}.jpg" for index in range(3)]
        for path, source in zip(
            large_paths, sorted(DATA_DIRECTORY.glob("caltech/subjects/*/*"))[::40], strict=False
        ):
            Image.open(source).resize((4240, 2830), Image.Resampling.BICUBIC).save(path, quality=92)
        large_times = _measure_photographs(recognizer, large_paths, (256, 171))
    rows.append(["A portrait enlarged to 12 megapixels", "Decoding, and YuNet at 256 x 171", *large_times, 2])
    cv2.setNumThreads(-1)

    cells = [
        [
            name,
            baseline,
            format_duration(seconds),
            format_duration(baseline_seconds),
            f"{seconds / baseline_seconds:.2f}",
            f"{goal}" + ", **missed**" * (seconds > goal * baseline_seconds),
        ]
        for name, baseline, seconds, baseline_seconds, goal in rows
    ]
    header = ["Identifying", "Baseline", "Time", "Baseline's time", "Ratio", "Goal, at most"]
    return f"{describe_machine()}.\n\n{format_table(header, cells, text_columns=2)}"
