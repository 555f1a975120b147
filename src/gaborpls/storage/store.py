"""The embedding store: a directory of immutable shards, and a manifest that lists the current ones.

A shard is named by the checksum of its three files. They are written before any manifest lists them, so an
interrupted run leaves the previous store intact, and the next run reuses its shards.
"""

import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from gaborpls._utils.arrays import Array
from gaborpls.errors import InputError
from gaborpls.storage.atomic import (
    check_replaceable,
    commit_output,
    is_empty_directory,
    lock_output,
    write_atomically,
)
from gaborpls.storage.tensors import PARSE_ERRORS, check_version

FORMAT = "gaborpls-store"
VERSION = 2
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 2**26
MAX_FAILURE_BYTES = 2**24  # Listing every failure could exceed MAX_MANIFEST_BYTES.

_SHARD_SUFFIXES = ("features.npy", "vectors.npy", "rows.json")  # The last file marks a shard as complete.
_SHARD_FILE_PATTERN = re.compile(
    r"\.?(?P<name>[0-9a-f]{32})\.(features\.npy|vectors\.npy|rows\.json)(?P<partial>\.partial)?"
)
_FILE_SIGNATURE = f'{{"format":"{FORMAT}"'.encode()


class Row(NamedTuple):
    """One face. `key` identifies the state of the file and of the model that it was computed from.

    `face` is the index within the image. `confidence` is None without detection, and in a version-1 shard.
    """

    path: str
    label: str | None
    box: list[int] | None
    key: int
    face: int = 0
    confidence: float | None = None
    is_dominant: bool = True


@dataclass(frozen=True)
class Shard:
    features: Array
    embeddings: Array
    rows: list[Row]


def is_store(directory: Path) -> bool:
    if not (directory / MANIFEST).is_file():
        return False
    with (directory / MANIFEST).open("rb") as file:
        prefix_without_whitespace = b"".join(file.read(200).split())
    return prefix_without_whitespace.startswith(_FILE_SIGNATURE)


@dataclass(frozen=True)
class Store:
    """An embedding store.

    `origin` identifies the source and model of the rows. `names` lists the shards, and is None until the
    first run has finished.
    """

    directory: Path
    origin: dict[str, Any]
    names: list[str] | None

    @classmethod
    def open(cls, directory: Path) -> Self:
        path = directory / MANIFEST
        if not is_store(directory):
            raise InputError(f"{directory} is not a store. Make one with embed.")
        with _wrap_corruption_errors(path, "Delete the store, and run embed again."):
            if path.stat().st_size > MAX_MANIFEST_BYTES:
                raise ValueError(f"it has over {MAX_MANIFEST_BYTES:,} bytes")
            manifest = json.loads(path.read_bytes())
            check_version(directory, str(manifest["version"]), VERSION)
            names = manifest["shards"]
            if names is not None and not all(re.fullmatch("[0-9a-f]{32}", name) for name in names):
                raise ValueError("invalid shard name")
            return cls(directory, dict(manifest["origin"]), names)

    @classmethod
    def create(cls, directory: Path, origin: dict[str, Any]) -> Self:
        """Open the store in `directory`, creating it if necessary."""
        check_replaceable(directory, "a store", lambda path: is_empty_directory(path) or is_store(path))
        directory.mkdir(0o700, exist_ok=True)
        if not is_store(directory):
            with lock_output(directory / MANIFEST) as temporary_path:
                if not is_store(directory):  # Another process may have created it.
                    temporary_path.write_text(_format_manifest(origin, None, []))
                    commit_output(temporary_path, directory / MANIFEST)
        return cls.open(directory)

    def iter_shards(self) -> Iterator[Shard]:
        if self.names is None:
            raise InputError(f"{self.directory} is unfinished. Run the same embed command again.")
        return map(self.read_shard, self.names)

    def read_shard(self, name: str) -> Shard:
        with _wrap_corruption_errors(self.directory / name, "Run embed again."):
            parts = [(self.directory / f"{name}.{part}").read_bytes() for part in _SHARD_SUFFIXES]
            if _compute_shard_name(parts) != name:
                raise ValueError("checksum mismatch")
            features = _decode_matrix(parts[0])
            embeddings = _decode_matrix(parts[1])
            rows = json.loads(parts[2])
            if not len(features) == len(embeddings) == len(rows) > 0:
                raise ValueError("row counts differ or are zero")
            if embeddings.dtype != np.float32:
                raise ValueError(f"embeddings have dtype {embeddings.dtype}")
            return Shard(features, embeddings, _upgrade_rows([_parse_row(*row) for row in rows]))

    def write_shard(self, shard: Shard) -> str:
        parts = [
            _encode_matrix(shard.features),
            _encode_matrix(shard.embeddings),
            json.dumps(shard.rows).encode(),
        ]
        name = _compute_shard_name(parts)
        for part, data in zip(_SHARD_SUFFIXES, parts, strict=True):
            with write_atomically(self.directory / f"{name}.{part}") as temporary_path:
                temporary_path.write_bytes(data)
        return name

    def list_shard_names(self) -> list[str]:
        """List the manifest's shards, then those of interrupted runs, oldest first."""
        files = sorted(self.directory.glob("*.rows.json"), key=lambda path: path.stat().st_mtime_ns)
        names_on_disk = [
            match["name"] for path in files if (match := _SHARD_FILE_PATTERN.fullmatch(path.name))
        ]
        return list(dict.fromkeys((self.names or []) + names_on_disk))

    @contextmanager
    def rewrite_manifest(self, origin: dict[str, Any]) -> Iterator[tuple[list[str], list[str]]]:
        """Yield lists for shard names and failures. On exit, commit them and delete unlisted shards."""
        names: list[str] = []
        failures: list[str] = []
        with lock_output(self.directory / MANIFEST) as temporary_path:
            yield names, failures
            temporary_path.write_text(_format_manifest(origin, names, failures))
            commit_output(temporary_path, self.directory / MANIFEST)
            current_names = set(names)
            for path in self.directory.iterdir():
                match = _SHARD_FILE_PATTERN.fullmatch(path.name)
                if match and match["partial"]:
                    shutil.rmtree(path)
                elif match and match["name"] not in current_names:
                    path.unlink()


def _format_manifest(origin: dict[str, Any], names: list[str] | None, failures: list[str]) -> str:
    cumulative_sizes = accumulate(len(json.dumps(failure)) for failure in failures)
    retained_failures = [
        failure for failure, size in zip(failures, cumulative_sizes, strict=True) if size <= MAX_FAILURE_BYTES
    ]
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "origin": origin,
        "shards": names,
        "failures": retained_failures,
    }
    return json.dumps(fields, indent=1)


@contextmanager
def _wrap_corruption_errors(path: Path, hint: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, SyntaxError, TokenError, *PARSE_ERRORS) as error:  # a .npy header is Python source
        raise InputError(f"{path} is corrupt or missing ({error}). {hint}") from error


def _compute_shard_name(parts: list[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, parts)))


def _encode_matrix(matrix: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(matrix))
    return buffer.getvalue()


def _decode_matrix(data: bytes) -> Array:
    """Decode a .npy matrix. Unlike `np.load`, do not allocate the size that the header declares."""
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file, max_header_size=256)
    row_count, column_count = shape
    if fortran_order or dtype not in (np.int8, np.float32):
        raise ValueError(f"unsupported array: dtype={dtype}, fortran_order={fortran_order}")
    matrix = np.frombuffer(data, dtype, offset=file.tell()).reshape(row_count, column_count)
    return np.require(matrix, requirements="A")


def _upgrade_rows(rows: list[Row]) -> list[Row]:
    """Number the detected faces of version 1, which does not record which of several is dominant."""
    upgraded_rows = []
    for _, group in groupby(rows, lambda row: row.key):
        image_rows = list(group)
        for index, row in enumerate(image_rows):
            if row.box and row.confidence is None:
                row = row._replace(face=index, is_dominant=len(image_rows) == 1)
            upgraded_rows.append(row)
    return upgraded_rows


def _parse_row(
    path: object,
    label: object,
    box: Any,
    key: object,
    face: object = 0,
    confidence: object = None,
    is_dominant: object = True,
) -> Row:
    if not (isinstance(path, str) and isinstance(label, str | None)):
        raise ValueError("invalid row path or label")
    if not (isinstance(key, int) and 0 <= key < 2**64):
        raise ValueError("invalid row key")
    if box is not None and not _is_valid_box(box):
        raise ValueError("invalid bounding box")
    if not (isinstance(face, int) and 0 <= face < 2**31 and isinstance(is_dominant, bool)):
        raise ValueError("invalid face index or dominance")
    if not (confidence is None or (isinstance(confidence, float) and 0 <= confidence <= 1)):
        raise ValueError("invalid confidence")
    # Reject unencodable text on reading, before any output is printed.
    (path + (label or "")).encode("utf-8", "surrogateescape")
    return Row(path, label, box, key, face, confidence, is_dominant)


def _is_valid_box(box: Any) -> bool:
    return len(box) == 4 and all(type(value) is int and 0 <= value < 2**31 for value in box)
