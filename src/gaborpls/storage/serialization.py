"""Serialization of a model to and from a file. docs/formats.md describes the format."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.labels import MAX_LABEL_LENGTH
from gaborpls._utils.validation import check_choice, check_count, check_number
from gaborpls.errors import InputError
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.gabor_config import GaborConfig
from gaborpls.matching.thresholds import RATES, Thresholds
from gaborpls.model.config import OperatingPoint
from gaborpls.model.model import Model
from gaborpls.model.strategies import STRATEGIES, FittedProjection
from gaborpls.preprocessing.cropping import ALIGNMENTS
from gaborpls.storage import schema, tensors

MAX_BANK_BINS = 2**24  # the default preset has about half as many at the largest size

_CHARACTER_DTYPES: dict[str, np.dtype[Any]] = {"U": np.dtype("<u4"), "S": np.dtype("u1")}


class SavedModel(NamedTuple):
    model: Model
    operating_point: OperatingPoint
    checksum: str


def encode_description(model: Model, operating_point: OperatingPoint) -> schema.JsonObject:
    fitted = model.fitted_projection
    return {
        "settings": schema.encode_config(model.config),
        "alignment": model.alignment,
        "strategy": fitted.strategy,
        "kernel": schema.encode_kernel(fitted.kernel),
        "n_components": int(fitted.n_components),
        "offset": fitted.offset,
        "rates": schema.encode_operating_point(operating_point),
    }


def save_model(
    path: Path,
    model: Model,
    operating_point: OperatingPoint,
    n_jobs: int | None,
    expected_checksum: str | None = None,
) -> str:
    """Return the new checksum. With `expected_checksum`, an existing file that differs is a `ConflictError`."""
    fitted = model.fitted_projection
    thresholds = model.get_thresholds(n_jobs)
    arrays = {
        "features": model.features,
        "classes": model.class_indices,
        "people": _encode_labels(model.subject_labels),
        "templates": model.templates,
        "support": fitted.support_indices,
        "mean": fitted.mean,
        "weights": fitted.weights,
        "learned_people": fitted.training_subject_mask,
        "thresholds": np.array([thresholds.identification, thresholds.verification]),
    }
    return tensors.write_tensor_file(
        path, encode_description(model, operating_point), arrays, expected_checksum
    )


def load_model(path: Path) -> SavedModel:
    contents = tensors.read_tensor_file(path)
    try:
        operating_point = schema.decode_operating_point(contents.description["rates"])
        model = _decode_model(contents.description, contents.tensors)
    except tensors.PARSE_ERRORS as error:
        raise InputError(
            f"{path} is corrupt: its contents are inconsistent ({error}). Train again."
        ) from error
    return SavedModel(model, operating_point, contents.checksum)


def _decode_model(description: Any, arrays: dict[str, Array]) -> Model:
    """Native code does not check shapes, types or indices, so all of them are checked here."""
    config = schema.decode_config(description["settings"])
    check_choice("alignment", description["alignment"], ALIGNMENTS)
    if _estimate_bank_bins(config.extractor.bank, config.extractor.size) > MAX_BANK_BINS:
        raise ValueError(f"the filter bank exceeds {MAX_BANK_BINS:,} frequency bins")
    fitted = _decode_projection(description, arrays)
    has_valid_gain = fitted.kernel.gain == 1 or (
        fitted.kernel.name == "poly" and type(fitted.kernel.gain) is float
    )
    if config.kernel.gain != 1 or not has_valid_gain:
        raise ValueError("only a fitted poly kernel may have a gain")
    subject_labels = _decode_labels(arrays["people"])
    _check_tensor_types(arrays, config.extractor, len(subject_labels), fitted.is_unprojected)
    _check_tensor_values(arrays, len(subject_labels))
    return Model(
        config,
        description["alignment"],
        arrays["features"],
        arrays["classes"],
        subject_labels,
        fitted,
        arrays["templates"],
        Thresholds(*arrays["thresholds"]),
    )


def _decode_projection(description: Any, arrays: dict[str, Array]) -> FittedProjection:
    check_choice("strategy", description["strategy"], STRATEGIES)
    check_count("n_components", description["n_components"], 0)
    check_number("offset", description["offset"], 0, 1)
    return FittedProjection(
        strategy=description["strategy"],
        kernel=schema.decode_kernel(description["kernel"]),
        support_indices=arrays["support"],
        mean=arrays["mean"],
        weights=arrays["weights"],
        n_components=description["n_components"],
        training_subject_mask=arrays["learned_people"],
        offset=float(description["offset"]),
    )


def _check_tensor_types(
    arrays: dict[str, Array], extractor: FeatureExtractor, subject_count: int, is_unprojected: bool
) -> None:
    image_count = len(arrays["features"])
    support_count = len(arrays["support"])
    _, width = arrays["templates"].shape
    expected = {
        "features": (extractor.dtype, (image_count, extractor.n_features)),
        "classes": (np.int64, (image_count,)),
        "templates": (np.float32, (subject_count, extractor.n_features if is_unprojected else max(width, 1))),
        "support": (np.int64, (0 if is_unprojected else max(support_count, 1),)),
        "mean": (np.float32, (extractor.n_features if is_unprojected else support_count,)),
        "weights": (np.float32, (0, 0) if is_unprojected else (support_count, width)),
        "learned_people": (np.bool_, (subject_count,)),
        "thresholds": (np.float64, (2, len(RATES))),
    }
    for name, (dtype, shape) in expected.items():
        if arrays[name].dtype != dtype or arrays[name].shape != shape:
            raise ValueError(f"tensor {name} has dtype {arrays[name].dtype} and shape {arrays[name].shape}")


def _check_tensor_values(arrays: dict[str, Array], subject_count: int) -> None:
    for name in "thresholds", "mean":
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"tensor {name} is not finite")
    class_indices = arrays["classes"]
    in_range = len(class_indices) and class_indices.min() >= 0 and class_indices.max() == subject_count - 1
    if not in_range or not np.bincount(class_indices).all():
        raise ValueError(f"tensor classes does not index each of {subject_count} subjects")
    support_indices = arrays["support"]
    is_increasing = (np.diff(support_indices, prepend=-1, append=len(class_indices)) > 0).all()
    if not is_increasing or not arrays["learned_people"][class_indices[support_indices]].all():
        raise ValueError("tensor support does not index training images in increasing order")


def _estimate_bank_bins(bank: GaborConfig, size: int) -> float:
    """A few bytes of JSON can specify filters whose spatial and frequency support takes gigabytes."""
    side = (size + bank.support_radius) * bank.f_max / min(bank.gamma, bank.eta)
    return bank.n_scales * bank.n_orientations * side**2


def _encode_labels(labels: Array) -> Array:
    """Text is stored as one row of character codes per label. Numbers are stored unchanged."""
    if labels.dtype.kind not in _CHARACTER_DTYPES:
        return labels
    trimmed = np.array(labels.tolist())  # the width must not reveal the length of a removed label
    codes = trimmed.view(_CHARACTER_DTYPES[labels.dtype.kind]).reshape(len(labels), -1)
    _check_character_codes(codes)
    return codes


def _decode_labels(tensor: Array) -> Array:
    labels = np.array(tensor)
    if labels.ndim == 2:
        kind = {dtype: kind for kind, dtype in _CHARACTER_DTYPES.items()}[labels.dtype]
        _check_character_codes(labels)
        labels = labels.view(f"{kind}{labels.shape[1]}")[:, 0]
    if labels.ndim != 1 or not (labels[1:] > labels[:-1]).all():
        raise ValueError("the labels are not sorted and unique")
    return labels


def _check_character_codes(codes: Array) -> None:
    """Surrogates are invalid, except those that escape the undecodable bytes of a directory name."""
    if codes.shape[1] > MAX_LABEL_LENGTH:
        raise InputError(f"A label has more than {MAX_LABEL_LENGTH} characters; shorten it")
    high_codes = codes[codes >= np.int64(0xD800)].astype(np.int64)
    is_surrogate = high_codes < 0xE000
    is_escaped_byte = (high_codes >= 0xDC80) & (high_codes <= 0xDCFF)
    if ((high_codes > 0x10FFFF) | (is_surrogate & ~is_escaped_byte)).any():
        raise InputError("A label is not valid Unicode; change it")
