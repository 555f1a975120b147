from typing import Any

from numpy.typing import NDArray

CHANNEL_COUNT: int
MARGIN_PIXELS: int

class Workspace:
    def __init__(self, registration_plan: object, descriptor_plan: object, source_size: int) -> None: ...

def register_faces(
    crops: NDArray[Any],
    scale: float,
    mean_face: object,
    warps: NDArray[Any],
    summaries: NDArray[Any],
    workspaces: list[Workspace],
) -> None: ...
def extract_features(
    crops: NDArray[Any],
    chroma: NDArray[Any] | None,
    scale: float,
    mean_face: object,
    summary_weight: float,
    warps: NDArray[Any],
    out: NDArray[Any],
    workspaces: list[Workspace],
) -> None: ...
def warp_crops(
    crops: NDArray[Any], scale: float, grid: NDArray[Any], warps: NDArray[Any], out: NDArray[Any]
) -> None: ...
