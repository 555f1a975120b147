"""Validation of scalar parameters and of matrices."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np

from gaborpls.errors import InputError

if TYPE_CHECKING:  # `arrays` loads SciPy and the native modules
    from numpy.typing import ArrayLike

    from gaborpls._utils.arrays import Array


# `isinstance` tests the built-in types first, because tests for the abstract ones are slow.
def check_count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, (int, Integral))
        or not minimum <= int(value) <= maximum
    ):
        valid_range = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of at least {minimum}"
        raise InputError(f"{name} must be an integer {valid_range}, not {value!r}")


def check_number(name: str, value: object, minimum: float, maximum: float, unit: str = "") -> None:
    if not isinstance(value, (float, Real)) or not minimum <= float(value) <= maximum:
        raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}{unit}, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def validate_matrix(values: ArrayLike, name: str) -> Array:
    """Return a C-ordered matrix of int8, float32 or float64, which may share memory with `values`."""
    matrix = np.asarray(values)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{name} must be a matrix with at least one row and one column, but its shape is {matrix.shape}"
        )
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{name} must contain real numbers, not {matrix.dtype}")
    dtype = matrix.dtype.type if matrix.dtype.type in (np.float32, np.int8) else np.float64
    return np.array(matrix, dtype, order="C", copy=None if matrix.flags.aligned else True)
