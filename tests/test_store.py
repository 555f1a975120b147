import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from fixtures.commands import make_face_image, read_file_tree, save_image, truncate_file, write_face_images
from numpy.testing import assert_allclose

from gaborpls import InputError, Recognizer
from gaborpls.pipeline import embedding
from gaborpls.storage import store
from gaborpls.storage.store import Store

pytest_plugins = ["fixtures.commands"]

VERSION_1_DIRECTORY = Path(__file__).parent / "fixtures" / "version-1"
EMBED_COMMAND = "embed model faces -o store"


def list_stored_paths():
    return sorted(
        os.path.relpath(row.path) for shard in Store.open(Path("store")).iter_shards() for row in shard.rows
    )


def assert_store_matches_images(gaborpls, input_directory="faces", model="model", tolerance=1e-4):
    """Assert that the store and `input_directory` give equal results, with no extra rows or files."""
    store_rows, image_rows = (
        {
            os.path.relpath(row["path"]): row
            for row in gaborpls("identify", model, probes, exit_code=None).rows
        }
        for probes in ("store", input_directory)
    )
    assert list_stored_paths() == sorted(image_rows)
    for path, row in image_rows.items():
        assert store_rows[path]["label"] == row["label"]
        assert float(store_rows[path]["distance"]) == pytest.approx(float(row["distance"]), abs=tolerance)
    assert len(list(Path("store").iterdir())) == 1 + 3 * len(Store.open(Path("store")).names)


def test_version_1_store_reproduces_recorded_results(gaborpls):
    (shard,) = Store.open(VERSION_1_DIRECTORY / "default.store").iter_shards()
    assert [row[:3] for row in shard.rows] == [
        (f"/faces/probe-{index}.png", label, None) for index, label in enumerate(["José", "김", "new"])
    ]
    shutil.copy(VERSION_1_DIRECTORY / "default.model", "model")
    assert_allclose(
        shard.embeddings, Recognizer.load("model").embed(sorted(VERSION_1_DIRECTORY.glob("*.png"))), atol=2e-3
    )
    expected = json.loads((VERSION_1_DIRECTORY / "answers.json").read_text())["default"]
    result = gaborpls("identify model --top 2", VERSION_1_DIRECTORY / "default.store")
    assert result.get_column("label") == np.ravel(expected["labels"]).tolist()
    assert_allclose(
        np.array(result.get_column("distance"), float), np.ravel(expected["distances"]), atol=1e-4
    )
    assert (
        "9 subjects, from 19 images" in gaborpls("enroll model", VERSION_1_DIRECTORY / "default.store").stderr
    )


def test_repeated_embed_reuses_all_rows(gaborpls):
    assert "30 computed and 0 kept" in gaborpls(EMBED_COMMAND).stderr
    original_files = read_file_tree("store")
    assert (
        "0 computed and 30 kept" in gaborpls("embed model probes/../faces -o", Path("store").resolve()).stderr
    )
    assert read_file_tree("store") == original_files
    assert_store_matches_images(gaborpls)


def test_embed_synchronizes_added_modified_and_deleted_files(gaborpls):
    gaborpls(EMBED_COMMAND)
    deleted_features = next(Store.open(Path("store")).iter_shards()).features[3].tobytes()
    shutil.rmtree("faces/p1")
    write_face_images("faces", [15], [0])
    save_image(make_face_image(9, 7), "faces/p0/0.png")
    assert "2 computed and 26 kept" in gaborpls(EMBED_COMMAND).stderr
    assert_store_matches_images(gaborpls)
    assert not any(deleted_features in data or b"/p1/" in data for data in read_file_tree("store").values())


def test_embed_recomputes_modified_file_with_same_size_and_mtime(gaborpls):
    save_image(make_face_image(0), path := Path("faces/p0/a.bmp"))
    gaborpls(EMBED_COMMAND)
    original_stat = path.stat()
    while path.stat().st_ctime_ns == original_stat.st_ctime_ns:  # ctime resolution can be one second
        save_image(make_face_image(5), path)
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert "1 computed" in gaborpls(EMBED_COMMAND).stderr
    assert_store_matches_images(gaborpls)


def test_embed_records_and_retries_unreadable_files(gaborpls):
    gaborpls(EMBED_COMMAND)
    truncate_file("faces/p1/1.png")
    assert "faces/p1/1.png" in gaborpls(EMBED_COMMAND, exit_code=1).stderr
    (failure,) = json.loads(Path("store/manifest.json").read_text())["failures"]
    assert "faces/p1/1.png" in failure
    assert_store_matches_images(gaborpls)
    write_face_images("faces", [1], [1])
    assert "1 computed and 29 kept. 0 failed" in gaborpls(EMBED_COMMAND).stderr


def test_manifest_stays_within_size_limit_with_many_failures(gaborpls, monkeypatch):
    monkeypatch.setattr(store, "MAX_MANIFEST_BYTES", 4000)
    monkeypatch.setattr(store, "MAX_FAILURE_BYTES", 1000)
    Path("list.csv").write_text("path\nfaces/p0/0.png\n" + "".join(f"{index}.png\n" for index in range(99)))
    assert gaborpls("embed model list.csv -o store", exit_code=1).stderr.count("no such file") == 99
    assert list_stored_paths() == ["faces/p0/0.png"]


def test_embed_resumes_after_interrupt(gaborpls, assert_cli_error, monkeypatch):
    write_face_images("faces", range(30, 65))
    monkeypatch.setattr(embedding, "SHARD_VALUES", 2**18)
    original_write = Store.write_shard

    def write_then_interrupt(self, shard):
        original_write(self, shard)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Store, "write_shard", write_then_interrupt)
        gaborpls(EMBED_COMMAND, exit_code=130)
    assert "unfinished" in assert_cli_error("identify model store")
    assert "unfinished" in assert_cli_error("enroll model store")
    assert "71 computed and 64 kept" in gaborpls(EMBED_COMMAND).stderr
    assert_store_matches_images(gaborpls)


def test_enrolling_store_matches_enrolling_source_images(gaborpls):
    shutil.copy("model", "twin")
    gaborpls("embed model newcomers -o store")
    gaborpls("enroll twin newcomers")
    shutil.move("newcomers", "moved")
    gaborpls("enroll model store")
    assert gaborpls("identify model moved --top 3").stdout == gaborpls("identify twin moved --top 3").stdout


def test_enroll_rejects_unlabeled_store(gaborpls, assert_cli_error):
    gaborpls("embed model faces/p0 -o store")
    assert "no label" in assert_cli_error("enroll model store")


@pytest.mark.parametrize(("preset", "tolerance"), [("paper", 1e-4), ("default", 0.05)])
def test_identify_reprojects_store_after_model_update(gaborpls, preset, tolerance):
    """With the default preset, the stored features were registered to the mean face before the update."""
    gaborpls("train faces -o model --preset", preset)
    gaborpls(EMBED_COMMAND)
    gaborpls("enroll model newcomers")
    gaborpls("remove model p0 p1")
    assert_store_matches_images(gaborpls, tolerance=tolerance)


def test_store_with_incompatible_features_is_rejected_until_rebuilt(gaborpls, assert_cli_error):
    gaborpls(EMBED_COMMAND)
    gaborpls("train faces -o paper --preset paper")
    assert "other features" in assert_cli_error("identify paper store")
    assert "other features" in assert_cli_error("enroll paper store")
    assert "30 computed" in gaborpls("embed paper faces -o store").stderr
    assert_store_matches_images(gaborpls, model="paper")


def test_embed_rejects_store_of_different_source(gaborpls, assert_cli_error):
    gaborpls(EMBED_COMMAND)
    assert "is the store of" in assert_cli_error("embed model probes -o store")


def test_identify_preserves_order_of_store_and_image_arguments(gaborpls):
    gaborpls("embed model probes -o store")
    assert gaborpls("identify model faces/p7/0.png store faces/p5/0.png").get_column("label") == [
        f"p{index}" for index in (7, 0, 1, 2, 5)
    ]


def test_manifest_paths_resolve_through_symlinked_directory(gaborpls):
    Path("faces/lists").mkdir()
    Path("faces/lists/one.csv").write_text("path\n../p3/0.png\n")
    Path("lists").symlink_to("faces/lists")
    gaborpls("embed model lists/one.csv -o store")
    assert list_stored_paths() == ["faces/p3/0.png"]


def test_concurrent_store_creation_yields_one_origin(tmp_path):
    for attempt in range(20):
        with ThreadPoolExecutor(4) as executor:
            stores = executor.map(
                Store.create, [tmp_path / str(attempt)] * 4, [{"source": source} for source in "abcd"]
            )
            assert len({created_store.origin["source"] for created_store in stores}) == 1


@pytest.mark.parametrize("part", ["features.npy", "vectors.npy", "rows.json"])
@pytest.mark.parametrize("corrupt_file", [truncate_file, Path.unlink])
def test_corrupt_shard_is_rejected_until_embed_rebuilds_it(gaborpls, assert_cli_error, part, corrupt_file):
    gaborpls(EMBED_COMMAND)
    corrupt_file(next(Path("store").glob(f"*.{part}")))
    assert "Run embed again" in assert_cli_error("identify model store -o out.csv")
    gaborpls(EMBED_COMMAND)
    assert_store_matches_images(gaborpls)


@pytest.mark.parametrize(
    ("mutate", "expected_message"),
    [
        (lambda text: text[:-20], "Delete the store"),
        (lambda text: text.replace('"shards": [', '"shards": ["../model",'), "Delete the store"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer gaborpls"),
    ],
)
def test_invalid_store_manifest_is_rejected_with_hint(gaborpls, assert_cli_error, mutate, expected_message):
    gaborpls(EMBED_COMMAND)
    Path("store/manifest.json").write_text(mutate(Path("store/manifest.json").read_text()))
    assert expected_message in assert_cli_error("identify model store")
    assert expected_message in assert_cli_error(EMBED_COMMAND)


def rewrite_shard(mutate):
    """Apply `mutate` to the bytes of the only shard's three files, and recompute its checksum."""
    (shard_name,) = Store.open(Path("store")).names
    manifest = Path("store/manifest.json")
    parts = mutate(*(Path(f"store/{shard_name}.{part}").read_bytes() for part in store._SHARD_SUFFIXES))
    for part, data in zip(store._SHARD_SUFFIXES, parts, strict=True):
        Path(f"store/{store._compute_shard_name(parts)}.{part}").write_bytes(data)
    manifest.write_text(manifest.read_text().replace(shard_name, store._compute_shard_name(parts)))


def serialize_empty_array(dtype):
    return store._encode_matrix(np.empty((0, 4), dtype))


@pytest.mark.parametrize(
    "mutate",
    [
        lambda features, embeddings, rows: (features.replace(b"}", b"("), embeddings, rows),
        lambda features, embeddings, rows: (features.replace(b"|i1", b",i1"), embeddings, rows),
        lambda features, embeddings, rows: (features[:8] + b"\x28\x23" + b"-" * 9000, embeddings, rows),
        lambda features, embeddings, rows: (features.replace(b"(3, ", b"(9, "), embeddings, rows),
        lambda features, embeddings, rows: (features, features, rows),
        lambda features, embeddings, rows: (
            serialize_empty_array(np.int8),
            serialize_empty_array(np.float32),
            b"[]",
        ),
        lambda features, embeddings, rows: (features, embeddings, b"[" * 100_000),
        lambda features, embeddings, rows: (features, embeddings, rows.replace(b"null", b"[1, 2, 3]")),
        lambda features, embeddings, rows: (
            features,
            embeddings,
            rows.replace(b"null", b"[1, 2, 3, 99999999999999999999]"),
        ),
        lambda features, embeddings, rows: (features, embeddings, rows.replace(b".png", rb"\ud800")),
    ],
)
def test_malformed_shard_with_valid_checksum_is_rejected(gaborpls, mutate):
    gaborpls("embed model probes -o store")
    rewrite_shard(mutate)
    with pytest.raises(InputError, match="corrupt"):
        list(Store.open(Path("store")).iter_shards())
