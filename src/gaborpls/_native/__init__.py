"""The Cython extensions, built from `_ext`. They do not validate input: callers validate and allocate."""

import os

from gaborpls._native import simd

if _instruction_set := os.environ.get("GABORPLS_SIMD"):
    simd.set_instruction_set(_instruction_set)
