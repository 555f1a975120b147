"""The presets, the configuration that results from overriding one, and the operating point."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaborpls._utils.validation import check_choice, check_number
from gaborpls.errors import InputError
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.matching.metrics import METRICS, resolve_metric
from gaborpls.matching.thresholds import check_rate
from gaborpls.subspace.kernels import Kernel
from gaborpls.subspace.solvers import METHODS, Solver


@dataclass(frozen=True)
class RecognitionConfig:
    """Every parameter of a fit. A model file stores them all, so it does not depend on the presets."""

    extractor: FeatureExtractor
    kernel: Kernel
    solver: Solver
    metric: str = "cosine"
    memory: float = 4.0  # GB
    typical_distance: float = 0.2  # lower bound on the median non-mated feature distance; see calibration
    overrides: dict[str, Any] = field(default_factory=dict)  # the arguments of `build_config`

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)
        check_number("memory", self.memory, 1e-4, 1e6, ", in GB")
        check_number("typical_distance", self.typical_distance, 0, 2)

    @property
    def method(self) -> str:
        return str(self.overrides.get("method", "kpls"))


PRESETS = {
    "default": RecognitionConfig(
        FeatureExtractor(
            size=61,  # the sampling grids are symmetric, as the mirrored copy requires, and fit an FFT of 64
            box=(0.9, 1.5, 1.0),
            illumination="local-contrast",
            bank=GaborConfig(6, 8, 0.33, 0.8, 0.8, (2, 2), 0.5, (2, 4), inhibition=True, standardize="scale"),
            scale_weight=0.9,
            top_weight=0.25,
            mirror=0.7,
            int8=True,
            registration=True,
        ),
        Kernel("linear", unit_rows=True),
        Solver(variant="rkhs", ridge=0.3),
        typical_distance=0.55,
    ),
    "paper": RecognitionConfig(
        FeatureExtractor(), Kernel("fppm", power=0.9), Solver(orthonormalize=True), typical_distance=0.6
    ),
}
OVERRIDE_NAMES = (
    "preset",
    "method",
    "features",
    "size",
    "illumination",
    "kernel",
    "n_components",
    "metric",
    "memory",
    "mirror",
    "ridge",
)
DEFAULT_FPIR = 0.01
DEFAULT_FAR = 0.001


def build_config(
    preset: str = "default", method: str | None = None, features: str | None = None, **parameters: Any
) -> RecognitionConfig:
    """Return `preset` with each of the `OVERRIDE_NAMES` that is not None applied to it."""
    check_choice("preset", preset, PRESETS)
    arguments = {"preset": preset, "method": method, "features": features} | parameters
    # NumPy scalars, which a grid search passes, are not JSON-serializable.
    overrides = {
        name: np.asarray(arguments[name]).tolist()
        for name in sorted(arguments, key=OVERRIDE_NAMES.index)
        if arguments[name] is not None
    }

    def apply_overrides[T: (RecognitionConfig, FeatureExtractor, Solver)](target: T, *names: str) -> T:
        return replace(target, **{name: overrides[name] for name in names if name in overrides})

    method = "kpls" if method is None else method
    check_choice("method", method, METHODS)
    family, is_linear = METHODS[method]
    config = PRESETS[preset]
    if method == "kpls":
        kernel_name = overrides.get("kernel", config.kernel.name)
        solver = config.solver
    else:
        kernel_name = overrides.get("kernel", "linear" if is_linear else "fppm")
        solver = Solver(family, variant="rkhs")
    if is_linear and kernel_name != "linear":
        raise InputError(
            f"method={method!r} is linear; for kernel={kernel_name!r}, use kpca, gda, kpcr or kpls"
        )
    if overrides.get("ridge") and family != "pls":
        raise InputError(
            f"method={method!r} takes no ridge; for ridge={overrides['ridge']!r}, use pls or kpls"
        )
    if overrides.keys() & {"features", "illumination", "mirror"}:
        config = replace(config, typical_distance=RecognitionConfig.typical_distance)
    config = apply_overrides(config, "metric", "memory")
    extractor = apply_overrides(config.extractor, "features", "size", "illumination", "mirror")
    if extractor.registration and extractor.size < config.extractor.size:
        # Smaller crops have less detail, so different subjects are nearer to each other.
        scale = (extractor.size / config.extractor.size) ** 0.5
        config = replace(config, typical_distance=scale * config.typical_distance)
    return replace(
        config,
        extractor=extractor,
        kernel=replace(config.kernel, name=kernel_name),
        solver=apply_overrides(solver, "n_components", "ridge"),
        metric=resolve_metric(config.metric, overrides.get("n_components") == 1),
        overrides=overrides,
    )


@dataclass(frozen=True)
class OperatingPoint:
    """The target FPIR of identification (`false_alarm`) and the target FAR of verification (`far`)."""

    false_alarm: float = DEFAULT_FPIR
    far: float = DEFAULT_FAR

    def __post_init__(self) -> None:
        check_rate("false_alarm", self.false_alarm)
        check_rate("far", self.far)

    def override_rates(self, false_alarm: float | None = None, far: float | None = None) -> OperatingPoint:
        """Return a copy with each rate that is not None replaced."""
        return OperatingPoint(
            self.false_alarm if false_alarm is None else false_alarm, self.far if far is None else far
        )
