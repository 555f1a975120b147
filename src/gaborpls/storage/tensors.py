"""A safetensors file with a kind, a format version, a JSON description, and a checksum of every byte."""

import json
import mmap
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from safetensors import SafetensorError
from safetensors.numpy import save_file

from gaborpls._utils.arrays import Array
from gaborpls.errors import InputError
from gaborpls.storage.atomic import check_replaceable, write_atomically

FORMAT = "gaborpls-model"
VERSION = 2
MAX_HEADER_BYTES = 2**20
# The exceptions raised by parsing or indexing JSON that has an unexpected structure.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

_FILE_SIGNATURE = b'{"__metadata__"'
_FORMAT_MARKER = f'"{FORMAT}"'.encode()
_CHECKSUM_PATTERN = re.compile(rb'"checksum":\s*"([0-9a-f]{32})"')
_CHECKSUM_PLACEHOLDER = "0" * 32  # Replaces the checksum while the file is hashed.
_LENGTH_PREFIX_BYTES = 8
# From safetensors dtype names to NumPy's, such as "F32" to "<f4".
_DTYPES = {f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)}
_DTYPES["BOOL"] = "?"


@dataclass(frozen=True)
class TensorFile:
    description: Any
    tensors: dict[str, Array]
    checksum: str


class ConflictError(InputError):
    """Another process modified the file after it was loaded."""


def check_version(path: Path, version: object, max_version: int) -> None:
    supported_versions = [str(supported) for supported in range(1, max_version + 1)]
    if version not in supported_versions:
        raise InputError(
            f"{path} has format version {version!r}, and this release reads up to {max_version}. "
            "If a newer gaborpls wrote it, upgrade; otherwise it is corrupt."
        )


def check_model_path(path: Path) -> None:
    """Raise InputError if `path` exists and is not an empty file or a model file, valid or corrupt."""

    def is_model(path: Path) -> bool:
        if not path.is_file():
            return False
        # The format's name is not enough: an archive of models contains it too.
        prefix = _read_prefix(path)
        has_signature = prefix.startswith(_FILE_SIGNATURE, _LENGTH_PREFIX_BYTES)
        return not prefix or (has_signature and _FORMAT_MARKER in prefix)

    check_replaceable(path, "a model", is_model)


def write_tensor_file(
    path: Path, description: Any, tensors: dict[str, Array], expected_checksum: str | None = None
) -> str:
    """Write the file atomically and return its checksum.

    If `expected_checksum` is given and the existing file has a different checksum, raise ConflictError.
    """
    metadata = {"format": FORMAT, "version": str(VERSION), "checksum": _CHECKSUM_PLACEHOLDER}
    metadata["description"] = json.dumps(description)
    check_model_path(path)
    with write_atomically(path) as temporary_path:
        if expected_checksum and path.exists() and expected_checksum.encode() not in _read_prefix(path):
            raise ConflictError(f"{path} has changed since it was loaded. Load it again and retry.")
        try:
            # safetensors ignores strides, so arrays must be C-contiguous.
            contiguous_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
            save_file(contiguous_tensors, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        with temporary_path.open("r+b") as file:
            checksum, byte_offset = _compute_checksum(file)
            file.seek(byte_offset)
            file.write(checksum.encode())
    return checksum


def read_tensor_file(path: Path) -> TensorFile:
    """Read and validate the file. The tensors are read-only memory maps."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # `is_file` would hide a PermissionError.
            raise FileNotFoundError
        with path.open("rb") as file:
            return _read_contents(path, file)
    except FileNotFoundError:
        raise InputError(
            f"There is no model file at {path}. Check the path, or make one with train."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except InputError:
        raise
    except PARSE_ERRORS as error:
        raise InputError(f"{path} is corrupt: its header is malformed. Restore it or train again.") from error


def _read_contents(path: Path, file: BinaryIO) -> TensorFile:
    # safetensors would copy the tensors, and reopens the path, which another writer may have replaced.
    prefix = file.read(MAX_HEADER_BYTES + _LENGTH_PREFIX_BYTES)
    file_size = file.seek(0, os.SEEK_END)
    if _FORMAT_MARKER not in prefix and not _CHECKSUM_PATTERN.search(prefix):
        raise InputError(f"{path} is not a gaborpls model, or is truncated. Make one with train.")
    truncation_error = InputError(f"{path} is truncated. Copy it again, or train again.")
    header_size = int.from_bytes(prefix[:_LENGTH_PREFIX_BYTES], "little")
    data_offset = _LENGTH_PREFIX_BYTES + header_size
    if file_size < data_offset <= MAX_HEADER_BYTES:
        raise truncation_error
    header = json.loads(prefix[_LENGTH_PREFIX_BYTES:data_offset])
    metadata = header.pop("__metadata__")
    check_version(path, metadata["version"], VERSION)
    data_size = max(entry["data_offsets"][1] for entry in header.values())
    if file_size < data_offset + data_size:
        raise truncation_error
    actual_checksum, _ = _compute_checksum(file)
    if actual_checksum != metadata["checksum"]:
        raise InputError(f"{path} is corrupt: its checksum does not match. Restore it or train again.")

    memory_map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    data = np.frombuffer(memory_map, np.uint8, offset=data_offset)
    tensors = {}
    for name, entry in header.items():
        start_offset, end_offset = entry["data_offsets"]
        tensor = data[start_offset:end_offset].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        tensors[name] = np.require(tensor, requirements="A")
    return TensorFile(json.loads(metadata["description"]), tensors, metadata["checksum"])


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_HEADER_BYTES)


def _compute_checksum(file: BinaryIO) -> tuple[str, int]:
    """Return the XXH3-128 of the file with its checksum field zeroed, and the byte offset of that field."""
    file.seek(0)
    prefix = file.read(MAX_HEADER_BYTES)
    match = _CHECKSUM_PATTERN.search(prefix)
    if not match:
        raise ValueError("no checksum")
    digest = xxhash.xxh3_128(
        prefix[: match.start(1)] + _CHECKSUM_PLACEHOLDER.encode() + prefix[match.end(1) :]
    )
    while block := file.read(2**18):
        digest.update(block)
    return digest.hexdigest(), match.start(1)
