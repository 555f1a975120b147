"""Configuration objects to and from the JSON of the file formats.

Every key is spelled out here, so that renaming a field cannot change a file. The key order is part of the
store format too, because the extractor's JSON seeds the row hashes.
"""

from typing import Any

from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.model.config import OVERRIDE_NAMES, OperatingPoint, RecognitionConfig
from gaborpls.subspace.kernels import Kernel
from gaborpls.subspace.solvers import Solver

type JsonObject = dict[str, Any]


def encode_config(config: RecognitionConfig) -> JsonObject:
    return {
        "describer": encode_extractor(config.extractor),
        "kernel": encode_kernel(config.kernel),
        "solver": _encode_solver(config.solver),
        "metric": config.metric,
        "memory": config.memory,
        "typical_distance": config.typical_distance,
        "choices": config.overrides,
    }


def decode_config(fields: JsonObject) -> RecognitionConfig:
    return RecognitionConfig(
        extractor=_decode_extractor(fields["describer"]),
        kernel=decode_kernel(fields["kernel"]),
        solver=_decode_solver(fields["solver"]),
        metric=fields["metric"],
        memory=fields["memory"],
        typical_distance=fields["typical_distance"],
        overrides={name: fields["choices"][name] for name in OVERRIDE_NAMES if name in fields["choices"]},
    )


def encode_extractor(extractor: FeatureExtractor) -> JsonObject:
    """Without registration this is the JSON of version 1, so that such a model keeps its stores."""
    fields = {
        "size": extractor.size,
        "box": list(extractor.box),
        "illumination": extractor.illumination,
        "features": extractor.features,
        "bank": _encode_bank(extractor.bank),
        "scale_weight": extractor.scale_weight,
        "top_weight": extractor.top_weight,
        "mirror": extractor.mirror,
        "int8": extractor.int8,
    }
    return fields | {"registration": True} if extractor.registration else fields


def _decode_extractor(fields: JsonObject) -> FeatureExtractor:
    return FeatureExtractor(
        size=fields["size"],
        box=fields["box"],
        illumination=fields["illumination"],
        features=fields["features"],
        bank=_decode_bank(fields["bank"]),
        scale_weight=fields["scale_weight"],
        top_weight=fields["top_weight"],
        mirror=fields["mirror"],
        int8=_get_boolean(fields, "int8"),
        registration="registration" in fields and _get_boolean(fields, "registration"),
    )


def _encode_bank(bank: GaborConfig) -> JsonObject:
    return {
        "n_scales": bank.n_scales,
        "n_orientations": bank.n_orientations,
        "f_max": bank.f_max,
        "gamma": bank.gamma,
        "eta": bank.eta,
        "downsample": _encode_steps(bank.downsample),
        "compression": bank.compression,
        "pool": _encode_steps(bank.pool),
        "inhibition": bank.inhibition,
        "standardize": bank.standardize,
    }


def _encode_steps(steps: int | tuple[int, int]) -> int | list[int]:
    return list(steps) if isinstance(steps, tuple) else steps


def _decode_bank(fields: JsonObject) -> GaborConfig:
    return GaborConfig(
        n_scales=fields["n_scales"],
        n_orientations=fields["n_orientations"],
        f_max=fields["f_max"],
        gamma=fields["gamma"],
        eta=fields["eta"],
        downsample=fields["downsample"],
        compression=fields["compression"],
        pool=fields["pool"],
        inhibition=_get_boolean(fields, "inhibition"),
        standardize=fields["standardize"],
    )


def encode_kernel(kernel: Kernel) -> JsonObject:
    return {
        "name": kernel.name,
        "power": kernel.power,
        "degree": kernel.degree,
        "sigma": kernel.sigma,
        "gain": kernel.gain,
        "unit_rows": kernel.unit_rows,
    }


def decode_kernel(fields: JsonObject) -> Kernel:
    return Kernel(
        name=fields["name"],
        power=fields["power"],
        degree=fields["degree"],
        sigma=fields["sigma"],
        gain=fields["gain"],
        unit_rows=_get_boolean(fields, "unit_rows"),
    )


def _encode_solver(solver: Solver) -> JsonObject:
    return {
        "family": solver.family,
        "n_components": solver.n_components,
        "variant": solver.variant,
        "orthonormalize": solver.orthonormalize,
        "ridge": solver.ridge,
    }


def _decode_solver(fields: JsonObject) -> Solver:
    return Solver(
        family=fields["family"],
        n_components=fields["n_components"],
        variant=fields["variant"],
        orthonormalize=_get_boolean(fields, "orthonormalize"),
        ridge=fields["ridge"],
    )


def encode_operating_point(operating_point: OperatingPoint) -> JsonObject:
    return {"false_alarm": float(operating_point.false_alarm), "far": float(operating_point.far)}


def decode_operating_point(fields: JsonObject) -> OperatingPoint:
    return OperatingPoint(fields["false_alarm"], fields["far"])


def _get_boolean(fields: JsonObject, key: str) -> bool:
    value = fields[key]
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false; got {value!r}")
    return value
