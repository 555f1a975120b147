from typing import Any

from numpy.typing import NDArray

def sample_bilinear(
    image: NDArray[Any],
    origin: complex,
    column_step: complex,
    row_step: complex,
    out: NDArray[Any],
) -> None: ...
