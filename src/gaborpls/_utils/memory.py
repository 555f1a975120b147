"""The memory limit, and rejection of operations that exceed it."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from gaborpls.errors import InputError

MAX_MEMORY_FRACTION = 0.8


@cache
def get_memory_limit() -> int:
    """Return the smaller of the physical memory and the cgroup limit, in bytes."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limit


def require_memory(byte_count: float, operation: str, hint: str) -> None:
    """Reject an operation that would exhaust memory, before it allocates anything."""
    if byte_count > MAX_MEMORY_FRACTION * get_memory_limit():
        raise InputError(
            f"{operation} needs {byte_count / 1e9:,.1f} GB of memory, and this machine has "
            f"{get_memory_limit() / 1e9:,.1f} GB. {hint}"
        )
