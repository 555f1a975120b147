from typing import Any

from numpy.typing import NDArray

class Search:
    def __init__(
        self,
        metric: str,
        queries: object,
        templates: object,
        distances: NDArray[Any],
        neighbor_indices: NDArray[Any],
    ) -> None: ...
    def run(
        self, queries: NDArray[Any], templates: NDArray[Any], block_size: int, n_threads: int
    ) -> None: ...

def compute_bounds(
    metric: str,
    squared_norms: NDArray[Any],
    steps: NDArray[Any] | None,
    quantization_errors: NDArray[Any] | None,
    rounding_error: float,
    inverse_norms: NDArray[Any],
    bounds: NDArray[Any],
) -> None: ...
def compute_paired_distances(
    metric: str, X: NDArray[Any], Z: NDArray[Any], inverse_norm_products: NDArray[Any], out: NDArray[Any]
) -> None: ...
