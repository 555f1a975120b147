"""The Dask executor, on a real cluster of worker processes, bound to loopback."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

from gaborpls import Recognizer
from gaborpls._utils.executors import DaskExecutor
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import PRESETS

GALLERY_IMAGES, GALLERY_LABELS = synthetic_faces(220, 2)
PROBE_IMAGES = synthetic_faces(240, 1, first_image=2)[0]


@pytest.fixture(scope="module")
def client():
    environment = dict(os.environ)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        os.environ.clear()  # starting a cluster sets OMP_NUM_THREADS here too
        os.environ.update(environment)
        yield client


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("metric", ["cosine", "l1", "whitened_cosine"])
def test_features_nystrom_statistics_and_search_match_local_results(client, metric):
    initial_count = count_executed_tasks(client)
    local = Recognizer(size=32, memory=0.005, metric=metric).fit(GALLERY_IMAGES, GALLERY_LABELS)
    remote = Recognizer(size=32, memory=0.005, metric=metric, client=client).fit(
        GALLERY_IMAGES, GALLERY_LABELS
    )
    fitted_count = count_executed_tasks(client)
    assert fitted_count >= initial_count + 2  # features and sufficient statistics
    assert remote.model_.fitted_projection.strategy == "landmarks"
    np.testing.assert_array_equal(remote.model_.features, local.model_.features)
    expected = local.identify(PROBE_IMAGES, 150)
    actual = remote.identify(PROBE_IMAGES, 150)
    np.testing.assert_array_equal(actual.labels[:, 0], expected.labels[:, 0])
    np.testing.assert_allclose(actual.distances, expected.distances, rtol=1e-3)
    assert count_executed_tasks(client) >= fitted_count + 5  # features, and two shards built and searched


def test_shared_value_is_sent_to_each_worker_once(client):
    def record_first_chunk(shared, chunk, n_jobs):
        return os.getpid(), shared.setdefault("first chunk", chunk)

    first_chunks = set(DaskExecutor(client).map(record_first_chunk, {}, range(60)))
    assert len(first_chunks) == len(dict(first_chunks))
    assert os.getpid() not in dict(first_chunks)
    plugin_names = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not any("gaborpls" in name for names in plugin_names.values() for name in names)


def test_commands_run_tasks_on_the_scheduler(client, tmp_path):
    for index, (face, label) in enumerate(zip(GALLERY_IMAGES[:40], GALLERY_LABELS, strict=False)):
        (tmp_path / "faces" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(face).save(tmp_path / "faces" / str(label) / f"{index}.png")

    def run_command(*arguments):
        command = [sys.executable, "-m", "gaborpls", *arguments]
        initial_count = count_executed_tasks(client)
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        assert (count_executed_tasks(client) > initial_count) == ("--scheduler" in arguments)
        return [line.split(",")[2::2] for line in output.splitlines()]

    scheduler_options = "--scheduler", client.scheduler.address
    run_command("train", "faces", "-o", "model", *scheduler_options)
    run_command("embed", "model", "faces", "-o", "store", *scheduler_options)
    expected = [["label", "known"], *([str(label), "true"] for label in GALLERY_LABELS[:40])]
    assert (
        run_command("identify", "model", "faces", *scheduler_options)
        == run_command("identify", "model", "store")
        == expected
    )


def test_extraction_completes_after_a_worker_is_killed(client):
    images = np.tile(PROBE_IMAGES, (50, 1, 1))
    extractor = BatchExtractor.create(PRESETS["paper"].extractor, "none")
    worker_pid = min(client.run(os.getpid).values())
    expected = extractor.extractor(PROBE_IMAGES.astype(np.float32), None)
    batch_count = 0
    for batch in extractor.stream_images(images, None, DaskExecutor(client)):
        if not batch_count:
            os.kill(worker_pid, signal.SIGKILL)
        np.testing.assert_array_equal(batch.features, expected[batch.image_indices % len(PROBE_IMAGES)])
        batch_count += 1
    assert batch_count > 10
    assert batch.image_indices[-1] == len(images) - 1
    assert worker_pid not in client.run(os.getpid).values()


def test_arrays_stay_aligned_in_transfer(client):
    def echo_chunk(shared, chunk, n_jobs):
        return chunk, [array.flags.aligned for array in (*shared, *chunk)]

    arrays = [np.ones(100)]
    chunks = [[np.ones(3000 + 7 * index)] for index in range(8)] + [arrays]
    for returned, aligned in DaskExecutor(client).map(echo_chunk, arrays, chunks):
        assert all(aligned)
        assert all(array.flags.aligned for array in returned)
