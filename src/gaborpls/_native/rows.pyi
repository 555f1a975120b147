from typing import Any

from numpy.typing import NDArray

PANEL_ROWS: int

def compute_squared_norms(X: NDArray[Any], out: NDArray[Any], n_threads: int) -> None: ...
def standardize(X: NDArray[Any]) -> None: ...
def quantize(
    X: NDArray[Any],
    max_code: int,
    codes: NDArray[Any],
    steps: NDArray[Any],
    quantization_errors: NDArray[Any],
    n_threads: int,
) -> None: ...
def accumulate_group_sums(
    X: NDArray[Any], group_indices: NDArray[Any], weights: NDArray[Any], sums: NDArray[Any]
) -> None: ...
def count_at_least(x: NDArray[Any], sign: float, threshold: float, n_threads: int) -> float: ...
def pack_panels(codes: NDArray[Any], panels: NDArray[Any], n_threads: int) -> None: ...
