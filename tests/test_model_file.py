import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from gaborpls import InputError, Recognizer
from gaborpls.features.extractor import MAX_SIZE
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.model.config import PRESETS
from gaborpls.storage import serialization, tensors

pytest_plugins = ["fixtures.commands"]

VERSION_1_DIRECTORY = Path(__file__).parent / "fixtures" / "version-1"
VERSION_DIRECTORIES = sorted(VERSION_1_DIRECTORY.parent.glob("version-*"))
PROBE_PATHS = sorted(VERSION_1_DIRECTORY.glob("probe-*.png"))


@pytest.fixture
def model_path(tmp_path):
    return Path(shutil.copy(VERSION_1_DIRECTORY / "default.model", tmp_path / "model"))


def rewrite_header(path, mutate):
    """Apply `mutate` to the safetensors header, and recompute the checksum."""
    data = path.read_bytes()
    body_offset = 8 + int.from_bytes(data[:8], "little")
    mutate(header := json.loads(data[8:body_offset]))
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[body_offset:])
    with path.open("r+b") as file:
        checksum, byte_offset = tensors._compute_checksum(file)
        file.seek(byte_offset)
        file.write(checksum.encode())


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("directory", VERSION_DIRECTORIES, ids=lambda path: path.name)
def test_model_of_each_version_reproduces_recorded_results(directory, preset):
    recognizer = Recognizer.load(directory / f"{preset}.model")
    expected = json.loads((directory / "answers.json").read_text())[preset]
    result = recognizer.identify(sorted(directory.glob("probe-*.png")), top=2)
    assert recognizer.classes_.tolist() == ["007", "7", "José", "NA", "ann", "bo", "cy", "김"]
    assert (recognizer.preset, recognizer.false_alarm) == (preset, 0.05)
    assert (result.labels.tolist(), result.known.tolist()) == (expected["labels"], expected["known"])
    assert_allclose(result.distances, expected["distances"], atol=2e-3)


@pytest.mark.parametrize("directory", VERSION_DIRECTORIES, ids=lambda path: path.name)
def test_store_of_each_version_reproduces_recorded_results(gaborpls, directory):
    expected = json.loads((directory / "answers.json").read_text())["default"]
    result = gaborpls("identify --top 2", directory / "default.model", directory / "default.store")
    assert result.get_column("label") == np.ravel(expected["labels"]).tolist()
    assert_allclose(
        np.array(result.get_column("distance"), float), np.ravel(expected["distances"]), atol=1e-4
    )


@pytest.mark.parametrize(("preset", "size"), [("default", 25), ("paper", 16)])
def test_new_model_without_registration_writes_the_version_1_json(preset, size, tmp_path, monkeypatch):
    extractor = replace(PRESETS["default"].extractor, box=(1.1, 1.6, 1.1), mirror=0.6, registration=False)
    released_preset = replace(PRESETS["default"], extractor=extractor, typical_distance=0.4)
    monkeypatch.setitem(PRESETS, "default", released_preset)
    images, labels = synthetic_faces(8, 2, size=32)
    Recognizer(preset, size=size, false_alarm=0.05).fit(images, labels).save(tmp_path / "model")
    actual = tensors.read_tensor_file(tmp_path / "model").description
    expected = tensors.read_tensor_file(VERSION_1_DIRECTORY / f"{preset}.model").description
    assert json.dumps(actual) == json.dumps(expected)  # key order included


def test_new_store_writes_the_version_1_origin(gaborpls):
    gaborpls("embed", VERSION_1_DIRECTORY / "default.model", "probes", "-o", "store")
    actual = json.loads(Path("store/manifest.json").read_text())["origin"]
    expected = json.loads((VERSION_1_DIRECTORY / "default.store" / "manifest.json").read_text())["origin"]
    # Key order included, because the origin seeds the row hashes.
    assert json.dumps(actual | {"source": "/faces"}) == json.dumps(expected)


def test_version_1_model_supports_enroll_and_remove(model_path):
    Recognizer.load(model_path).enroll(PROBE_PATHS[2:], ["new"]).remove(["ann"]).save(model_path)
    assert Recognizer.load(model_path).predict(PROBE_PATHS).tolist() == ["José", "김", "new"]


def test_resaved_model_is_lossless_and_readable_by_safetensors(model_path, tmp_path):
    Recognizer.load(model_path).save(tmp_path / "copy")
    original = tensors.read_tensor_file(model_path)
    resaved_tensors = load_file(tmp_path / "copy")
    assert tensors.read_tensor_file(tmp_path / "copy").description == original.description
    assert resaved_tensors.keys() == original.tensors.keys()
    for name, array in original.tensors.items():
        assert_array_equal(resaved_tensors[name], array, strict=True)


def test_tensors_round_trip_in_any_memory_layout(tmp_path):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = {"fortran": np.asfortranarray(matrix), "reversed": matrix[::-1, ::2]}
    tensors.write_tensor_file(tmp_path / "model", None, arrays)
    for name, array in arrays.items():
        assert_array_equal(tensors.read_tensor_file(tmp_path / "model").tensors[name], array)


def test_loaded_model_remains_usable_after_file_is_replaced(model_path):
    recognizer = Recognizer.load(model_path)
    Recognizer.load(model_path).remove(["José"]).save(model_path)
    assert recognizer.predict(PROBE_PATHS[:1]) == ["José"]
    with pytest.raises(InputError, match="changed since it was loaded"):
        recognizer.save(model_path)


def test_load_rejects_truncation_and_bit_flips(model_path):
    data = model_path.read_bytes()
    for byte_offset in [*range(24), *range(24, 2100, 5), *range(2100, len(data), 499), len(data) - 1]:
        model_path.write_bytes(data[:byte_offset])
        with pytest.raises(InputError, match="truncated"):
            serialization.load_model(model_path)
        model_path.write_bytes(
            data[:byte_offset] + bytes([data[byte_offset] ^ 1 << byte_offset % 8]) + data[byte_offset + 1 :]
        )
        with pytest.raises(InputError, match=r"corrupt|truncated"):
            serialization.load_model(model_path)


@pytest.mark.parametrize(
    ("corrupt_bytes", "expected_message"),
    [
        (lambda data: data[:-100], "is truncated"),
        (lambda data: data[:-100] + bytes([data[-100] ^ 4]) + data[-99:], "checksum does not match"),
        (lambda data: data + b"\0", "checksum does not match"),
        (lambda data: data.replace(b'"version":"2"', b'"version":"3"'), "newer gaborpls"),
    ],
)
def test_commands_report_corruption_type_and_train_overwrites_corrupt_model(
    gaborpls, assert_cli_error, corrupt_bytes, expected_message
):
    Path("model").write_bytes(corrupt_bytes(Path("model").read_bytes()))
    for command in "info model", "identify model probes", "remove model p0", "embed model faces -o store":
        assert expected_message in assert_cli_error(command)
    gaborpls("train faces -o model")
    gaborpls("info model")


@pytest.mark.parametrize(
    "entry",
    [
        {"data_offsets": []},
        {"data_offsets": "x"},
        {"data_offsets": [0, 2**70]},
        {"shape": [2**40, 2**40]},
        {"dtype": "F8"},
        {"dtype": "F32"},
    ],
)
def test_load_rejects_invalid_header_with_valid_checksum(model_path, entry):
    rewrite_header(model_path, lambda header: header["features"].update(entry))
    with pytest.raises(InputError, match=r"corrupt|truncated"):
        serialization.load_model(model_path)


@pytest.mark.parametrize(
    ("name", "mutate"),
    [
        ("features", lambda array: array[:, 1:]),
        ("features", lambda array: array.astype(np.float32)),
        ("classes", lambda array: array - 1),
        ("classes", lambda array: array * 2**40),
        ("support", lambda array: array + 1),
        ("support", lambda array: array[::-1]),
        ("weights", lambda array: array.T),
        ("templates", lambda array: array[1:]),
        ("mean", lambda array: array * np.nan),
        ("thresholds", lambda array: array + np.inf),
        ("people", lambda array: array[[0] * len(array)]),
        ("people", lambda array: array + 0x110000),
        ("people", lambda array: array + 0xD800),
        ("learned_people", lambda array: ~array),
    ],
)
def test_load_rejects_invalid_tensors_with_valid_checksum(model_path, name, mutate):
    original = tensors.read_tensor_file(model_path)
    tensors.write_tensor_file(
        model_path, original.description, original.tensors | {name: mutate(original.tensors[name])}
    )
    with pytest.raises(InputError, match="are inconsistent"):
        serialization.load_model(model_path)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("alignment", "upside down"),
        ("strategy", "features"),
        ("kernel.degree", 10**9),
        ("kernel.gain", 2**31),
        ("settings.kernel.gain", 3e38),
        ("settings.describer.bank.inhibition", [2, 2]),
        ("rates.far", None),
        ("settings", []),
        ("settings.memory", 10**400),
        ("settings.describer.size", 10**6),
        ("settings.describer.bank.n_orientations", 10**6),
        ("settings.describer.bank.gamma", 40),
    ],
    ids=lambda value: str(value)[:40],
)
def test_load_rejects_invalid_fields_with_valid_checksum(model_path, field, value):
    original = tensors.read_tensor_file(model_path)
    *parents, key = field.split(".")
    container = original.description
    for parent in parents:
        container = container[parent]
    container[key] = value
    tensors.write_tensor_file(model_path, original.description, original.tensors)
    with pytest.raises(InputError, match="are inconsistent"):
        serialization.load_model(model_path)


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_presets_are_within_filter_bank_limit_at_maximum_size(preset):
    assert serialization._estimate_bank_bins(preset.extractor.bank, MAX_SIZE) <= serialization.MAX_BANK_BINS


@pytest.mark.filterwarnings("ignore:A gallery of")
@pytest.mark.parametrize("label", ["x" * 501, "\ud800"], ids=["long", "surrogate"])
def test_save_rejects_unloadable_label_and_preserves_file(model_path, label):
    original_bytes = model_path.read_bytes()
    with pytest.raises(InputError, match="label"):
        Recognizer(size=17).fit(synthetic_faces(2, 1)[0], np.array(["a", label])).save(model_path)
    assert model_path.read_bytes() == original_bytes
