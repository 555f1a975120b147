"""The pipeline that the commands and `Recognizer` share, on synthetic faces."""

import subprocess
import sys
import threading
import unicodedata
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, save_image

from gaborpls import GaborplsWarning, InputError, Recognizer
from gaborpls._utils.executors import ThreadExecutor, create_executor
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import OperatingPoint, build_config
from gaborpls.pipeline.context import Observer, PipelineContext
from gaborpls.pipeline.inputs import ImageSequence
from gaborpls.pipeline.labels import resolve_labels
from gaborpls.pipeline.recognition import RecognitionPipeline

pytest_plugins = ["fixtures.commands"]

COMPOSED = unicodedata.normalize("NFC", "José")
DECOMPOSED = unicodedata.normalize("NFD", "José")
OTHER_LABELS = list("abcdefg")
GALLERY_IMAGES, CLASS_INDICES = synthetic_faces(8, 2)
PROBE_IMAGE = make_face_image(0) ^ 1

parametrize_label_forms = pytest.mark.parametrize(
    ("stored", "typed"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)], ids=["stored NFC", "stored NFD"]
)


def fit_and_save(first_label):
    recognizer = Recognizer(size=32).fit(
        GALLERY_IMAGES, np.array([first_label, *OTHER_LABELS])[CLASS_INDICES]
    )
    recognizer.save("model")
    return Recognizer.load("model")


@parametrize_label_forms
def test_verify_and_score_match_either_unicode_form(gaborpls, stored, typed):
    recognizer = fit_and_save(stored)
    save_image(PROBE_IMAGE, "probe.png")
    result = recognizer.verify(["probe.png"], typed)
    assert result.accepted.tolist() == [True]
    assert result.distances == recognizer.verify(["probe.png"], stored).distances
    assert gaborpls("verify model", typed, "probe.png").stdout.startswith(
        f"accepted: distance {result.distances[0]:.4g},"
    )
    assert recognizer.score(["probe.png"], [typed]) == 1
    assert recognizer.predict(["probe.png"]).tolist() == [stored]
    assert gaborpls("identify model probe.png").get_column("label") == [stored]


@parametrize_label_forms
def test_remove_matches_either_unicode_form(gaborpls, stored, typed):
    assert fit_and_save(stored).remove(typed).classes_.tolist() == OTHER_LABELS
    gaborpls("remove model", typed)
    assert Recognizer.load("model").classes_.tolist() == OTHER_LABELS


@parametrize_label_forms
def test_enroll_adds_to_the_subject_in_either_unicode_form(gaborpls, stored, typed):
    python_result = fit_and_save(stored).enroll([PROBE_IMAGE], [typed])
    save_image(PROBE_IMAGE, f"extra/{typed}/0.png")
    gaborpls("enroll model extra")
    for recognizer in python_result, Recognizer.load("model"):
        assert recognizer.classes_.tolist() == [stored, *OTHER_LABELS]
        assert np.bincount(recognizer.model_.class_indices).tolist() == [3] + [2] * 7


def test_resolve_labels_prefers_exact_matches_and_keeps_new_labels():
    labels = np.array([DECOMPOSED, COMPOSED, unicodedata.normalize("NFD", "Zoë")])
    assert resolve_labels(np.array([DECOMPOSED, COMPOSED]), labels).tolist() == labels.tolist()


def test_pipeline_does_not_import_sklearn(tmp_path):
    script = """
import sys
from pathlib import Path
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import OperatingPoint, build_config
from gaborpls.pipeline import context, crop_export, inputs
from gaborpls.pipeline.recognition import RecognitionPipeline

pixels, labels = synthetic_faces(8, 2)
images = inputs.ImageSequence(pixels)
options = context.PipelineContext()
RecognitionPipeline.train(build_config(size=32), images, labels, OperatingPoint(), options).save(Path("model"))
print(RecognitionPipeline.load(Path("model"), options).identify(images, 1).known.all(), "sklearn" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["True", "False"], result.stderr


class RecordingObserver(Observer):
    def __init__(self):
        self.failures = []
        self.finished_count = 0

    @contextmanager
    def track_stage(self, name, total=None):
        steps = []
        yield steps.append
        self.finished_count += sum(steps)

    def report_failure(self, message):
        self.failures.append(message)


def test_observer_decides_whether_a_failed_image_raises(tmp_path):
    images = ImageSequence([*GALLERY_IMAGES, Path(tmp_path, "missing.png")])
    arguments = build_config(size=32), images, [*CLASS_INDICES, 99], OperatingPoint()
    with pytest.raises(InputError, match=r"missing\.png"):
        RecognitionPipeline.train(*arguments, PipelineContext())

    observer = RecordingObserver()
    with pytest.warns(GaborplsWarning, match="No usable image remains for 99"):
        pipeline = RecognitionPipeline.train(*arguments, PipelineContext(observer=observer))
    assert pipeline.model.subject_labels.tolist() == list(range(8))
    assert ["missing.png" in message for message in observer.failures] == [True]
    assert observer.finished_count == len(images)


def test_thread_executor_yields_in_order_with_bounded_read_ahead():
    chunks = count()
    results = ThreadExecutor(2).map(lambda shared, chunk, n_jobs: shared + chunk, 100, chunks)
    assert [next(results) for _ in range(10)] == list(range(100, 110))
    results.close()
    assert next(chunks) <= 15


def test_thread_executor_does_not_wait_for_running_chunks_after_an_interrupt():
    started = threading.Event()
    release = threading.Event()
    finished = threading.Event()

    def run_chunk(shared, chunk, n_jobs):
        if chunk == 0:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        release.wait(30)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        list(ThreadExecutor(2).map(run_chunk, None, range(2)))
    assert not finished.is_set()
    release.set()
    assert finished.wait(30)


def test_create_executor_rejects_an_address_as_client():
    with pytest.raises(InputError, match=r"distributed\.Client"):
        create_executor(client="scheduler")
