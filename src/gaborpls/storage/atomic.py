"""Atomic file replacement under an exclusive lock."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gaborpls.errors import InputError


def check_replaceable(target: Path, kind: str, is_replaceable: Callable[[Path], bool]) -> None:
    """Raise InputError if `target` has no parent directory, or exists and fails `is_replaceable`."""
    if not target.resolve().parent.is_dir():
        raise InputError(
            f"The directory {target.parent} does not exist, or is not accessible. "
            "Create it, or check its permissions."
        )
    if target.exists() and not is_replaceable(target):
        raise InputError(f"{target} exists and is not {kind}, so it was not replaced. Choose another name.")


def create_signature_check(*signatures: bytes) -> Callable[[Path], bool]:
    """Return a predicate that accepts an empty file, or one that starts with any of `signatures`."""

    def has_signature(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            prefix = file.read(max(map(len, signatures)))
        return not prefix or prefix.startswith(signatures)

    return has_signature


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is a directory that is empty, apart from staging directories."""
    return path.is_dir() and all(child.name.endswith(".partial") for child in path.iterdir())


def prepare_output_directory(directory: Path, kind: str) -> Path:
    """Create or reuse a private directory for `kind` of output, and return the path of its marker file."""
    marker_path = directory / f".gaborpls-{kind}"
    check_replaceable(
        directory, f"a directory of {kind}", lambda path: marker_path.exists() or is_empty_directory(path)
    )
    directory.mkdir(0o700, exist_ok=True)
    marker_path.touch(0o600)
    return marker_path


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `target` unless the block raises."""
    with lock_output(target) as temporary_path:
        yield temporary_path
        commit_output(temporary_path, target)


@contextmanager
def lock_output(target: Path) -> Iterator[Path]:
    """Yield a private temporary path for `target`, and block other writers of `target` until exit."""
    resolved_target = target.resolve()
    staging_directory = resolved_target.with_name(f".{resolved_target.name[:80]}.partial")
    try:
        with _lock_staging_directory(staging_directory) as work_directory:
            yield work_directory / "draft"
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}. It is unchanged.") from error


def commit_output(temporary_path: Path, target: Path) -> None:
    """Rename `temporary_path` to `target`, durably.

    A new file has mode 0o600. A replaced file keeps its mode, owner and group.
    """
    target = target.resolve()
    _fsync_path(temporary_path)
    temporary_path.chmod(0o600)
    if target.exists():
        target_stat = target.stat()
        temporary_path.chmod(target_stat.st_mode & 0o777)
        # Changing the group requires membership of it, and changing the owner requires root.
        with suppress(OSError):
            os.chown(temporary_path, -1, target_stat.st_gid)
            os.chown(temporary_path, target_stat.st_uid, -1)
    temporary_path.replace(target)
    _fsync_path(target.parent)


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _lock_staging_directory(directory: Path) -> Iterator[Path]:
    """Lock the staging directory, and yield an empty private subdirectory of it.

    The name is deterministic, so the next writer deletes the files of a killed process.
    """
    lock_path = directory / "lock"
    while True:
        with suppress(FileExistsError):
            directory.mkdir(0o700)
        try:
            trusted_uids = (os.geteuid(), directory.parent.stat().st_uid)
            if directory.is_symlink() or directory.stat().st_uid not in trusted_uids:
                raise InputError(f"{directory} belongs to another user. Try again, or remove it.")
            lock_file = lock_path.open("a")
        except FileNotFoundError:  # The previous writer removed the directory.
            continue
        with lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not os.fstat(lock_file.fileno()).st_nlink:  # The previous writer unlinked the lock file.
                continue
            work_directory = directory / "work"
            try:
                shutil.rmtree(work_directory, ignore_errors=True)
                work_directory.mkdir()
                yield work_directory
            finally:
                shutil.rmtree(work_directory, ignore_errors=True)
                lock_path.unlink()
                with suppress(OSError):  # The next writer has already created its lock file.
                    directory.rmdir()
            return
