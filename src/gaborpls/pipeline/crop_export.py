"""Writing the aligned crops of a data set as PNG files, with contact sheets."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from PIL import Image, ImageOps

from gaborpls._utils.escaping import escape_control_characters
from gaborpls.errors import InputError
from gaborpls.features.extractor import FeatureExtractor
from gaborpls.features.streaming import BatchExtractor
from gaborpls.images.contact_sheet import convert_to_image, draw_contact_sheet, encode_png
from gaborpls.images.listing import iter_dataset
from gaborpls.images.reading import read_image
from gaborpls.pipeline.context import PipelineContext
from gaborpls.pipeline.inputs import ListedImages, create_training_extractor
from gaborpls.preprocessing.cropping import ImageInput
from gaborpls.storage.atomic import prepare_output_directory

SHEET_PIXELS = 2**20
SHEET_SIZE_MULTIPLE = 20  # crops
MAX_NAME_LENGTH = 30
THUMBNAIL_SIZE = 128


class _RenderedChunk(NamedTuple):
    crop_files: dict[str, bytes]  # PNG data by relative path
    sheets: dict[str, bytes]  # PNG data by the start of the file name
    failures: list[tuple[int, str]]


def export_crops(
    extractor: FeatureExtractor,
    source: Path,
    pattern: str | None,
    output_directory: Path,
    context: PipelineContext,
) -> int:
    """Write the crops that training on `source` would use, replacing an earlier export. Returns their count."""
    resolved_output = output_directory.resolve()
    if source.resolve().is_relative_to(resolved_output) or resolved_output.is_relative_to(source.resolve()):
        raise InputError(f"{output_directory} and {source} overlap. Choose another output directory.")
    images = ListedImages(list(iter_dataset(source, pattern)))
    if any(os.path.realpath(entry.path).startswith(f"{resolved_output}{os.sep}") for entry in images.entries):
        raise InputError(f"{source} lists images inside {output_directory}. Choose another output directory.")
    labels = [label or "" for label in images.labels]
    batch_extractor = create_training_extractor(extractor, images, context, labels)
    index_path = prepare_output_directory(output_directory, "crops")
    _delete_previous_export(output_directory, index_path)

    sheet_size = max(SHEET_PIXELS // extractor.size**2 // SHEET_SIZE_MULTIPLE, 1) * SHEET_SIZE_MULTIPLE
    chunks = batched(images.generate_inputs(), sheet_size, strict=False)
    crop_count = 0
    sheet_counts = Counter[str]()
    with (
        index_path.open("w", buffering=1, encoding="utf-8") as index_file,
        context.observer.track_stage("Aligning", len(images)) as advance,
    ):

        def write_file(name: str, data: bytes) -> None:
            path = output_directory / name
            path.parent.mkdir(0o700, exist_ok=True)
            with path.open("xb") as file:
                print(name, file=index_file)
                path.chmod(0o600)
                file.write(data)

        for chunk in context.executor.map(_render_chunk, (batch_extractor, images), chunks):
            for name, data in chunk.crop_files.items():
                write_file(name, data)
            for prefix, data in chunk.sheets.items():
                sheet_counts[prefix] += 1
                write_file(f"{prefix}-{sheet_counts[prefix]}.png", data)
            for _, message in chunk.failures:
                context.observer.report_failure(message)
            crop_count += len(chunk.crop_files)
            advance(len(chunk.crop_files) + len(chunk.failures))
    return crop_count


def _delete_previous_export(output_directory: Path, index_path: Path) -> None:
    """Deletes only the files that the index lists."""
    for name in index_path.read_text("utf-8").splitlines():
        path = output_directory / name
        if path.resolve().is_relative_to(output_directory.resolve()):
            path.unlink(missing_ok=True)
            with suppress(OSError):  # the directory is not empty
                path.parent.rmdir()


def _render_chunk(
    shared: tuple[BatchExtractor, ListedImages], inputs: Sequence[ImageInput], n_jobs: int | None
) -> _RenderedChunk:
    batch_extractor, images = shared
    crops = batch_extractor.cropper.crop_images(inputs)
    pixels = crops.pixels
    if batch_extractor.mean_face is not None:
        pixels = batch_extractor.extractor.register_crops(pixels, batch_extractor.mean_face, n_jobs)
    crop_images = list(map(convert_to_image, pixels))
    captions = []
    crop_files = {}
    for index, crop_image in zip(crops.image_indices, crop_images, strict=True):
        entry = images.entries[index]
        stem = Path(entry.path).stem
        captions.append(escape_control_characters(entry.label or stem))
        directory_name = _escape_path_component(entry.label or "unlabelled")
        crop_files[f"{directory_name}/{_escape_path_component(stem)}-{index + 1}.png"] = encode_png(
            crop_image
        )
    sheets = {}
    if crop_images:
        sheets["contact-sheet"] = encode_png(draw_contact_sheet(crop_images, captions))
    if crops.failures:
        sheets["rejected"] = _draw_rejected_images(
            [images.entries[index].path for index, _ in crops.failures]
        )
    return _RenderedChunk(crop_files, sheets, crops.failures)


def _draw_rejected_images(paths: list[str]) -> bytes:
    """Return a contact sheet of whole images, with a black tile for each one that cannot be read."""
    thumbnails = []
    for path in paths:
        thumbnail = Image.new("L", (THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        with suppress(InputError):
            thumbnail = ImageOps.pad(convert_to_image(read_image(path).astype(np.float32)), thumbnail.size)
        thumbnails.append(thumbnail)
    captions = [escape_control_characters(Path(path).name) for path in paths]
    return encode_png(draw_contact_sheet(thumbnails, captions))


def _escape_path_component(text: str) -> str:
    """Return one safe path component for any text. A checksum distinguishes texts that are truncated."""
    characters = []
    for index, character in enumerate(text[:MAX_NAME_LENGTH]):
        is_safe = character.isalnum() or character in " _-'(),&+" or (character == "." and index > 0)
        characters.append(character if is_safe else f"%{ord(character):02X}")
    suffix = f"~{crc32(ascii(text).encode()):08x}" if len(text) > MAX_NAME_LENGTH else ""
    return "".join(characters) + suffix
