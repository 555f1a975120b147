"""A fixture that runs a test with each SIMD instruction set that this processor supports."""

import pytest

from gaborpls._native import simd


@pytest.fixture(params=simd.AVAILABLE)
def build(request):
    previous_instruction_set = simd.get_instruction_set()
    simd.set_instruction_set(request.param)
    yield request.param
    simd.set_instruction_set(previous_instruction_set)
