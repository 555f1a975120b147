"""The manual's illustration, drawn from synthetic faces."""

from matplotlib.figure import Figure

from benchmarks.tools import PICTURES_DIRECTORY
from gaborpls import GaborBank
from gaborpls.evaluation.plots import plot_filters, plot_responses
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.preprocessing.illumination import normalize_illumination


def report_pipeline():
    faces = synthetic_faces(1, 1, first_person=3)[0].astype("float32")
    bank = GaborBank()
    figure = Figure((10, 2.6), layout="constrained")
    axes = figure.subplots(1, 4, width_ratios=[1, 1, 1.7, 1.7])
    for ax, images in zip(axes[:2], (faces, normalize_illumination(faces, "local-contrast")), strict=True):
        ax.imshow(images[0], cmap="gray")
        ax.set_axis_off()
    plot_filters(bank.filters(32), ax=axes[2])
    plot_responses(bank.responses(normalize_illumination(faces, "none")[0]), ax=axes[3])
    titles = "A synthetic face", "Its local contrast", "The paper's filters", "The face's response magnitudes"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=10)
    figure.savefig(PICTURES_DIRECTORY / "pipeline.png", dpi=100)
    return "![A synthetic face, its local contrast, the filter bank and its responses](pictures/pipeline.png)"
