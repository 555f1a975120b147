"""Output of identifications as CSV or as a table, and of a model's size."""

import csv
import math
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import TextIO, cast

from gaborpls._utils.escaping import escape_control_characters, escape_formula
from gaborpls.cli.terminal import format_count, print_diagnostic, print_table
from gaborpls.model.model import Model
from gaborpls.pipeline.decisions import Identification
from gaborpls.pipeline.labels import format_labels

CSV_HEADER = "path,rank,label,distance,known"
type ResultWriter = Callable[[list[str], Identification], None]


def print_model_summary(model: Model, path: Path) -> None:
    model.warn_if_uncalibrated()
    subjects = format_count(len(model.subject_labels), "subject")
    images = format_count(len(model.class_indices), "image")
    print_diagnostic(f"{path} has {subjects}, from {images}.")


def create_csv_writer(file: TextIO, has_boxes: bool) -> ResultWriter:
    # A path that is not valid UTF-8 must be written as its original bytes, so that it still opens the file.
    cast(TextIOWrapper, file).reconfigure(encoding="utf-8", errors="surrogateescape")
    escape = escape_control_characters if file.isatty() else str
    lf_writer = csv.writer(file, lineterminator="\n")
    crlf_writer = csv.writer(file)  # csv quotes a carriage return only if it is part of the line terminator
    box_columns = ["x", "y", "width", "height", "face", "confidence"] if has_boxes else []
    lf_writer.writerow(CSV_HEADER.split(",") + box_columns)

    def write_result(paths: list[str], result: Identification) -> None:
        for path, labels, distances, known, box, face, confidence in _iterate_faces(paths, result):
            path = escape(path if escape_formula(path) == path else f"./{path}")
            box_cells: list[object] = [""] * len(box_columns)
            if has_boxes and box[0] >= 0:
                box_cells = [*box, face, "" if math.isnan(confidence) else f"{confidence:.3f}"]
            for rank, (label, distance) in enumerate(zip(labels, distances, strict=True), 1):
                row = [path, rank, escape(escape_formula(label)), f"{distance:.6g}", str(known).lower()]
                writer = crlf_writer if "\r" in path + label else lf_writer
                writer.writerow(row + box_cells)

    return write_result


def create_table_writer(has_boxes: bool) -> ResultWriter:
    def write_result(paths: list[str], result: Identification) -> None:
        rows = []
        for path, labels, distances, known, box, _, _ in _iterate_faces(paths, result):
            box_cells = [_format_box(*box)] if has_boxes else []
            candidates = [
                f"{label} {distance:.3g}" for label, distance in zip(labels, distances, strict=True)
            ]
            if known:
                rows.append([path, *box_cells, labels[0], f"{distances[0]:.3g}", ", ".join(candidates[1:])])
            else:
                rows.append([path, *box_cells, "(stranger)", "", ", ".join(candidates)])
        box_columns = ["Face"] if has_boxes else []
        candidates_column = "Not matched" if any(row[-1] for row in rows) else ""
        print_table(["Image", *box_columns, "Subject", "Distance", candidates_column], rows)

    return write_result


def _iterate_faces(
    paths: list[str], result: Identification
) -> Iterator[tuple[str, list[str], list[float], bool, list[int], int, float]]:
    columns = (
        format_labels(result.labels),
        result.distances,
        result.known,
        result.boxes,
        result.faces,
        result.confidences,
    )
    return zip(paths, *(column.tolist() for column in columns), strict=True)


def _format_box(x: int, y: int, width: int, height: int) -> str:
    return f"{width}x{height} at {x},{y}" if x >= 0 else ""
