"""Renders a study as one self-contained HTML page, and its tables as CSV."""

import base64
import csv
import io
from collections.abc import Callable
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from gaborpls._utils.arrays import Array
from gaborpls._utils.escaping import escape_control_characters
from gaborpls.errors import import_extra
from gaborpls.estimators.gabor import GaborBank
from gaborpls.evaluation import plots
from gaborpls.evaluation.papers.tables import Study, Table, format_method_name
from gaborpls.model.config import build_config

PAGE_SIGNATURE = b"<!doctype html><!-- gaborpls report -->"
CSV_HEADER = "table,row,column,ours,paper"
_PLOTTED_METHODS = (("pca", "pixels"), ("kpls", "pixels"), ("pca", "gabor"), ("kpls", "gabor"))


def format_table_csv(table: Table) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(CSV_HEADER.split(","))
    for row_name, cells in table.iter_rows():
        for column_name, (measured, published) in zip(table.columns, cells, strict=True):
            rounded = None if measured is None else round(measured, 2)
            writer.writerow([table.name, row_name, column_name, rounded, published])
    return buffer.getvalue()


def render_page(study: Study, tables: list[Table], face: Array, source: str, alignment: str) -> str:
    """Render the HTML page. `face` is one aligned crop; `source` and `alignment` describe the dataset."""
    bank = GaborBank()
    training_labels = study.labels[study.verification_split.train]
    template = Template(files(__package__).joinpath("report.html").read_text("utf-8"))
    return template.substitute(
        {table.name.replace("-", "_"): _render_table(table) for table in tables},
        source=escape(escape_control_characters(source)),
        alignment=escape(alignment),
        image_count=f"{len(study.labels):,}",
        subject_count=f"{len(np.unique(study.labels)):,}",
        size=len(face),
        client_count=len(np.unique(training_labels)),
        training_count=len(training_labels),
        filters=_render_figure(
            "The real parts of the 40 filters", lambda ax: plots.plot_filters(bank.filters(32), ax=ax)
        ),
        responses=_render_figure(
            "The magnitudes of one face's responses",
            lambda ax: plots.plot_responses(bank.responses(face - face.mean()), ax=ax),
        ),
        **_render_curves(study),
    )


def _render_curves(study: Study) -> dict[str, str]:
    verification_arguments = {}
    cmc_arguments = {}
    for method, features in _PLOTTED_METHODS:
        name = format_method_name(method, features)
        config = build_config("paper", method=method, features=features)
        verification_arguments[name] = study.run_verification(config).test.keywords
        trial = next(study.run_trials(config, study.images_per_subject))
        cmc_arguments[name] = {"scores": trial.distances, "truth": trial.truth, "distances": True}

    cmc_caption = f"CMC of one split with {study.images_per_subject} training image(s) per subject"
    return {
        "roc": _render_comparison("ROC on the test set", plots.plot_roc, verification_arguments),
        "det": _render_comparison("DET on the test set", plots.plot_det, verification_arguments),
        "cmc": _render_comparison(cmc_caption, plots.plot_cmc, cmc_arguments),
    }


def _render_comparison(
    caption: str, plot_curve: Callable[..., Any], arguments_by_method: dict[str, dict[str, Any]]
) -> str:
    def draw_curves(ax: Any) -> None:
        for name, arguments in arguments_by_method.items():
            plot_curve(**arguments, label=name, ax=ax)

    return _render_figure(caption, draw_curves)


def _render_figure(caption: str, draw_axes: Callable[[Any], object]) -> str:
    figure = import_extra("matplotlib.figure", "plot").Figure((5.2, 3.7), layout="constrained")
    draw_axes(figure.subplots())
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160)
    data_url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    caption = escape(caption)
    return f'<figure><img src="{data_url}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'


def _render_table(table: Table) -> str:
    decimals = 2 if table.name in ("table1", "table2", "table3") else 1

    def format_value(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.{decimals}f}"

    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in [table.index_name, *table.columns])
    body = ""
    for row_name, cells in table.iter_rows():
        body += f'<tr><th scope="row">{escape(row_name)}</th>'
        for measured, published in cells:
            body += f"<td>{format_value(measured)} <small>{format_value(published)}</small></td>"
        body += "</tr>\n"
    return (
        f'<h3>{escape(table.title)}</h3><p class="note">{escape(table.note)}</p>\n'
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>'
    )
