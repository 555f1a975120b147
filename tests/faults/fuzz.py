"""Fuzz the model, store or manifest reader, and run commands on each input that it accepts.

    python tests/faults/fuzz.py model --seconds 600
    python tests/faults/fuzz.py model --first 1234 --cases 1 --keep found

Most cases recompute the checksum to reach the validation after it. Each runs in a child process, with
limits on memory and time, and may only succeed or raise InputError. A case's number seeds its mutations.
"""

import argparse
import io
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from gaborpls import Recognizer
from gaborpls.cli.embed import embed
from gaborpls.cli.enroll import enroll
from gaborpls.cli.identify import identify
from gaborpls.cli.info import info
from gaborpls.cli.remove import remove
from gaborpls.cli.train import train
from gaborpls.cli.verify import verify
from gaborpls.errors import InputError
from gaborpls.images.listing import iter_dataset
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.storage import serialization, store, tensors

MEMORY_LIMIT_BYTES = 2**31
CPU_TIMEOUT_SECONDS = 10
WALL_TIMEOUT_SECONDS = 300
ACCEPTED = 0
FAULT = 1
REJECTED = 2
CASE_DIRECTORY = Path("case")
MODEL_PATH = Path("case/model")
PROBE_PATH = Path("faces/0/0.png")

NUMERIC_VALUES = [
    0,
    1,
    -1,
    2,
    3,
    8,
    32,
    1024,
    65536,
    2**31,
    2**63,
    2**64,
    10**400,
    0.001,
    0.1,
    0.5,
    10.0,
    100.0,
]
NUMERIC_VALUES += [1e-300, 1e300, 1e-40, 3e38, float("nan"), float("inf")]
STRING_VALUES = (
    "auto pixels gabor none eyes histogram tan-triggs rbf poly fppm linear features exact subset landmarks"
)
STRING_VALUES += " l1 l2 whitened_cosine lda pca pcr pls direct rkhs filter scale F32 F8 I64 U8 BOOL"
MALFORMED_VALUES = [
    None,
    True,
    False,
    "",
    "\ud800",
    "\0",
    "../x",
    "x" * 5000,
    [],
    {},
    [1],
    [2, 2],
    [[1], 2],
    {"a": 1},
]
DTYPES = ["?", "i1", "u1", "<u4", "<i4", "<i8", "<u8", "<f2", "<f4", "<f8"]
BYTE_TOKENS = [
    *(bytes([b]) for b in b",;\t\"'\n\r\0\\/(){}[]-.e9L \xff"),
    b"\xef\xbb\xbf",
    b"..",
    b"nan",
    b"1e38",
]
BYTE_TOKENS += [b"path", b"label", b"left_x", b"1,234", "é김".encode(), b"9" * 400, b"[" * 3000, b"-" * 3000]


def mutate_bytes(rng, data, max_offset=None):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(min(len(data), max_offset or len(data)) + 1)
        token = rng.choice(BYTE_TOKENS)
        span = rng.choice([1, 2, 8, 60])
        match rng.choice(["flip", "flip", "insert", "insert", "overwrite", "delete", "repeat", "truncate"]):
            case "flip" if offset < len(data):
                data[offset] ^= 1 << rng.randrange(8)
            case "insert":
                data[offset:offset] = token
            case "overwrite":
                data[offset : offset + len(token)] = token
            case "delete":
                del data[offset : offset + span]
            case "repeat":
                data[offset:offset] = data[offset : offset + span] * rng.choice([1, 10, 3000])
            case "truncate":
                del data[offset:]
    return bytes(data)


def iter_json_entries(value):
    """Yield every (container, key) pair of a JSON value, recursively."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iter_json_entries(value[key])


def mutate_json(rng, value):
    for _ in range(rng.choice([1, 1, 2, 3])):
        parent, key = rng.choice(list(iter_json_entries(value)) or [([0], 0)])
        same_type_values = STRING_VALUES.split() if isinstance(parent[key], str) else NUMERIC_VALUES
        parent[key] = json.loads(
            json.dumps(rng.choice(rng.choice([same_type_values, same_type_values, MALFORMED_VALUES])))
        )
        if rng.random() < 0.05:
            del parent[key]
    return value


def mutate_array(rng, array):
    array = np.array(array)
    with suppress(ValueError, OverflowError, IndexError):
        match rng.choice(["value", "value", "value", "fill", "type", "shape"]):
            case "value":
                array.flat[rng.randrange(array.size)] = rng.choice(
                    [*NUMERIC_VALUES, 0xD800, 0x110000, 200, -128]
                )
            case "fill":
                array[...] = rng.choice(NUMERIC_VALUES)
            case "type":
                return array.astype(rng.choice(DTYPES))
            case "shape":
                shapes = array[:0], array[1:], array[..., :0], array[..., 1:], array[None], array.T
                return rng.choice([*shapes, array.ravel(), array[::-1], np.concatenate([array, array])])
    return array


def fuzz_model(rng):
    source = rng.choice(sorted(Path().glob("*.model")))
    contents = tensors.read_tensor_file(source)
    data = source.read_bytes()
    body_offset = 8 + int.from_bytes(data[:8], "little")
    mutation = rng.choice(["bytes", "header", "fields", "fields", "fields", "tensors", "tensors"])
    if mutation == "fields":
        tensors.write_tensor_file(MODEL_PATH, mutate_json(rng, contents.description), contents.tensors)
    elif mutation == "tensors":
        names = rng.sample(sorted(contents.tensors), rng.choice([1, 1, 2]))
        changes = {name: mutate_array(rng, contents.tensors[name]) for name in names}
        tensors.write_tensor_file(MODEL_PATH, contents.description, contents.tensors | changes)
    else:
        if mutation == "header":
            header = json.dumps(mutate_json(rng, json.loads(data[8:body_offset]))).encode()
            MODEL_PATH.write_bytes(len(header).to_bytes(8, "little") + header + data[body_offset:])
        else:
            MODEL_PATH.write_bytes(mutate_bytes(rng, data, rng.choice([body_offset, None])))
        with MODEL_PATH.open("r+b") as file, suppress(ValueError):
            checksum, byte_offset = tensors._compute_checksum(file)
            file.seek(byte_offset)
            file.write(checksum.encode() * (rng.random() < 0.9))
    yield
    label = str(serialization.load_model(MODEL_PATH).model.subject_labels[0])
    yield lambda: info(MODEL_PATH)
    yield lambda: info(MODEL_PATH, as_json=True)
    yield lambda: identify(MODEL_PATH, [PROBE_PATH], top=3, table=rng.random() < 0.5)
    yield lambda: verify(MODEL_PATH, label, PROBE_PATH)
    yield lambda: Recognizer.load(MODEL_PATH).predict([PROBE_PATH])
    yield lambda: rng.choice(
        [lambda: remove(MODEL_PATH, [label]), lambda: enroll(MODEL_PATH, Path("two.csv"))]
    )()
    assert is_loadable(MODEL_PATH), "remove or enroll wrote an unloadable model"


def fuzz_store(rng):
    name = rng.choice(["default", "paper", "tiny"])
    store_directory = CASE_DIRECTORY / "store"
    shutil.copy(rng.choice([f"{name}.model"] * 3 + ["numbers.model"]), MODEL_PATH)
    shutil.copytree(f"{name}.store", store_directory)
    manifest = json.loads((store_directory / store.MANIFEST).read_bytes())
    files = [store_directory / f"{manifest['shards'][0]}.{part}" for part in store._SHARD_SUFFIXES]
    parts = [file.read_bytes() for file in files]
    part_index = rng.randrange(3)
    mutation = rng.choice(["file", "manifest", "bytes", "contents", "contents", "all rows"])
    if mutation == "bytes":
        parts[part_index] = mutate_bytes(rng, parts[part_index], rng.choice([128, None]))
    elif mutation == "contents" and part_index == 2:
        rows_with_boxes = [
            [path, label, [1, 2, 3, 4], *rest] for path, label, _, *rest in json.loads(parts[2])
        ]
        parts[2] = json.dumps(mutate_json(rng, rows_with_boxes)).encode()
    elif mutation == "contents":
        parts[part_index] = store._encode_matrix(mutate_array(rng, np.load(io.BytesIO(parts[part_index]))))
    elif mutation == "all rows":
        rows = rng.choices(range(len(json.loads(parts[2]))), k=rng.choice([0, 1, 2, 30]))
        parts[:2] = (store._encode_matrix(np.load(io.BytesIO(part))[rows]) for part in parts[:2])
        parts[2] = json.dumps([json.loads(parts[2])[row] for row in rows]).encode()
    manifest["shards"] = [shard := store._compute_shard_name(parts)]
    for file, part, data in zip(files, store._SHARD_SUFFIXES, parts, strict=True):
        file.unlink()
        (store_directory / f"{shard}.{part}").write_bytes(data)
    manifest = mutate_json(rng, manifest) if mutation == "manifest" else manifest
    (store_directory / store.MANIFEST).write_text(json.dumps(manifest))
    if mutation == "file":
        file = rng.choice(sorted(store_directory.iterdir()))
        file.write_bytes(mutate_bytes(rng, file.read_bytes()))
    yield
    yield lambda: identify(MODEL_PATH, [store_directory], top=3, table=rng.random() < 0.5)
    yield lambda: enroll(MODEL_PATH, store_directory)
    assert is_loadable(MODEL_PATH), "enroll wrote an unloadable model"
    yield lambda: embed(MODEL_PATH, Path("two.csv"), store_directory)


def fuzz_manifest(rng):
    rows = [["path", "label", "left_x", "left_y", "right_x", "right_y"]]
    rows += [[f"../faces/{index}/{index % 2}.png", f"p{index}", 10, 13.5, 22, 13] for index in range(7)]
    column_count = rng.choice([2, 6])
    rows = [row[:column_count] for row in rows]
    if mutate_cells := rng.random() < 0.5:
        rows = [row if isinstance(row, list) else [row] for row in mutate_json(rng, rows)]
    delimiter = rng.choice(",;\t")
    data = "\n".join(delimiter.join(map(str, row)) for row in rows).encode(errors="surrogatepass")
    (manifest := CASE_DIRECTORY / "faces.csv").write_bytes(data if mutate_cells else mutate_bytes(rng, data))
    yield
    if len(list(iter_dataset(manifest))) > 200:  # valid, but large enough to exceed the timeout
        return
    yield lambda: identify(Path(rng.choice(["default.model", "eyes.model"])), [manifest])
    yield lambda: train(manifest, MODEL_PATH, size=17, skip_bad=True)
    assert not MODEL_PATH.exists() or is_loadable(MODEL_PATH), "train wrote an unloadable model"


FUZZ_TARGETS = {"model": fuzz_model, "store": fuzz_store, "manifest": fuzz_manifest}


def is_loadable(path):
    with suppress(InputError):
        return bool(serialization.load_model(path))
    return False


def create_seed_corpus():
    images, integer_labels = synthetic_faces(220, 2, size=32)
    for index in range(14):
        Path(f"faces/{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(f"faces/{index // 2}/{index % 2}.png")
    Path("two.csv").write_text("path,label\nfaces/0/0.png,900\nfaces/1/0.png,901\n")
    string_labels = integer_labels.astype(str)
    eyes = np.tile([10, 13, 22, 13], (14, 1))
    Recognizer(size=17).fit(images[:14], string_labels[:14]).save("default.model")
    Recognizer(size=17).fit(images[:14], string_labels[:14], eyes).save("eyes.model")
    Recognizer(size=17).fit(images[2:18], integer_labels[2:18]).save("numbers.model")
    Recognizer(size=17).fit(images[:6], string_labels[:6].astype(bytes)).save("tiny.model")
    Recognizer("paper", size=16).fit(images[:14], string_labels[:14]).save("paper.model")
    Recognizer("paper", method="gda", features="pixels", size=8).fit(images[:14], string_labels[:14]).save(
        "gda.model"
    )
    Recognizer(size=9, memory=1e-3).fit(images, string_labels).save("landmarks.model")
    for name in "default", "paper", "tiny":
        with suppress(typer.Exit):
            embed(Path(f"{name}.model"), Path("two.csv"), Path(f"{name}.store"))
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())):  # each case inherits the imports and FFT plans
        for path in Path().glob("*.model"):
            info(path)


def run_steps(steps):
    """Run every step, even after one raises InputError, and return ACCEPTED or REJECTED."""
    outcome = ACCEPTED
    try:
        for step in steps:
            try:
                step()
            except typer.Exit:
                pass
            except InputError:
                outcome = REJECTED
    except InputError:
        return REJECTED
    return outcome


def run_cases(reader, case_numbers):
    """Return the outcomes up to the first fault, and that fault's description or None."""
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        try:
            mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + MEMORY_LIMIT_BYTES,) * 2)
            for case_number in case_numbers:
                sys.stdout = sys.stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
                shutil.rmtree(CASE_DIRECTORY, ignore_errors=True)
                CASE_DIRECTORY.mkdir()
                next(steps := FUZZ_TARGETS[reader](random.Random(case_number)))  # writes the case's files
                signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)
                signal.alarm(WALL_TIMEOUT_SECONDS)
                os.write(write_fd, bytes([run_steps(steps)]))
            os._exit(0)
        except BaseException:
            Path("fault.txt").write_text(traceback.format_exc(-3, chain=False), errors="backslashreplace")
        finally:
            os._exit(1)
    os.close(write_fd)
    with os.fdopen(read_fd, "rb") as pipe:
        outcomes = list(pipe.read())
    if exit_code := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
        fault = Path("fault.txt").read_text()[:1500] if exit_code > 0 else signal.strsignal(-exit_code)
        return [*outcomes, FAULT], fault
    return outcomes, None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reader", choices=FUZZ_TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=10**9, help="maximum number of cases")
    parser.add_argument(
        "--keep", type=lambda name: Path(name).resolve(), help="output directory for failing cases"
    )
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore")
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        create_seed_corpus()
        start_time = time.monotonic()
        elapsed_seconds = 0
        while elapsed_seconds < options.seconds and outcomes.total() < options.cases:
            case_numbers = range(options.first, options.first + options.cases)[outcomes.total() :][:50]
            batch_outcomes, fault = run_cases(options.reader, case_numbers)
            outcomes.update(batch_outcomes)
            elapsed_seconds = time.monotonic() - start_time
            if fault:
                print(f"Case {case_numbers[len(batch_outcomes) - 1]}: {fault}", flush=True)
            if fault and options.keep:
                shutil.copytree(
                    CASE_DIRECTORY, options.keep / f"{options.reader}-{case_numbers[len(batch_outcomes) - 1]}"
                )
    print(
        f"{options.reader}: {outcomes.total()} cases in {elapsed_seconds:.0f} s ({sum(os.times()[:4]):.0f} s of CPU): "
        f"{outcomes[ACCEPTED]} accepted, {outcomes[REJECTED]} rejected, {outcomes[FAULT]} faults"
    )
    return bool(outcomes[FAULT])


if __name__ == "__main__":
    sys.exit(main())
