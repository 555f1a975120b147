from typing import Any

from numpy.typing import NDArray

class GramTask:
    def __init__(
        self,
        tiles: NDArray[Any],
        is_symmetric: bool,
        kernel_name: str,
        kernel_parameter: float,
        scales: tuple[NDArray[Any], NDArray[Any]] | None,
        squared_norms: tuple[NDArray[Any], NDArray[Any]] | None,
        n_threads: int,
    ) -> None: ...

def multiply_floats(task: GramTask, X: NDArray[Any], Z: NDArray[Any], out: NDArray[Any]) -> None: ...
def multiply_int8(task: GramTask, X: NDArray[Any], Z: NDArray[Any], out: NDArray[Any]) -> None: ...
