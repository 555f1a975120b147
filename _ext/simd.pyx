"""Selects the instruction set of the SIMD loops."""
from loops cimport SimdDispatchTable

cdef extern from "loops.h":
    const SimdDispatchTable dispatch_table_plain
    const SimdDispatchTable *DISPATCH_TABLE_AVX2
    const SimdDispatchTable *DISPATCH_TABLE_AVX512

_table_addresses = {
    "avx512": <size_t> DISPATCH_TABLE_AVX512,
    "avx2": <size_t> DISPATCH_TABLE_AVX2,
    "plain": <size_t> &dispatch_table_plain,
}
AVAILABLE = tuple(name for name, table_address in _table_addresses.items() if table_address)
_instruction_set = AVAILABLE[0]


def get_instruction_set():
    return _instruction_set


def set_instruction_set(name):
    global _instruction_set
    if name not in AVAILABLE:
        raise ValueError(f"This processor runs the instruction sets {', '.join(AVAILABLE)}; got {name!r}")
    _instruction_set = name


def address():
    """The address of the selected dispatch table. `get_dispatch_table` in loops.pxd calls this by name."""
    return _table_addresses[_instruction_set]
