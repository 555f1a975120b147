from collections.abc import Callable
from typing import Any

from numpy.typing import DTypeLike, NDArray

class Deflation:
    @property
    def count(self) -> int: ...
    @property
    def needs_restart(self) -> bool: ...
    def __init__(
        self,
        K: NDArray[Any],
        kernel_power: int,
        tolerances: tuple[float, float],
        scores: NDArray[Any],
        duals: NDArray[Any],
        y_updates: NDArray[Any],
        m_updates: NDArray[Any],
        n_threads: int,
        allocate: Callable[[tuple[int, int], DTypeLike], NDArray[Any]],
    ) -> None: ...
    def run(
        self,
        Y: NDArray[Any],
        m_diagonal: NDArray[Any],
        restart_eigenvalue: float,
        max_count: int,
        rescale: bool,
    ) -> bool: ...
