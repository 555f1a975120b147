import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.stats import norm

from gaborpls.errors import InputError
from gaborpls.evaluation import plots

SCORES = {"genuine": [2, 4], "impostor": [1, 3]}


@pytest.fixture
def ax():
    return Figure().subplots()


def test_roc_and_det_draw_the_operating_points(ax):
    assert plots.plot_roc(**SCORES, ax=ax) is ax
    assert ax.lines[0].get_xydata().tolist() == [[100, 100], [50, 100], [50, 50], [0, 50], [0, 0]]
    det_axes = plots.plot_det(genuine=[2, 4, 5, 6], impostor=[0, 1, 3], ax=Figure().subplots())
    assert det_axes.lines[0].get_xydata()[3] == pytest.approx(norm.ppf([1 / 3, 1 / 4]))
    tick_positions = {tick.get_text(): tick.get_position()[0] for tick in det_axes.get_xticklabels()}
    assert tick_positions["10"] == pytest.approx(norm.ppf(0.1))


def test_epc_and_cmc_draw_percentages(ax):
    plots.plot_epc(genuine=[3], impostor=[1], test_genuine=[1, 3], test_impostor=[0], ax=ax)
    assert ax.lines[0].get_xydata()[50].tolist() == [0.5, 25]
    cmc_axes = plots.plot_cmc(
        scores=[[1, 2, 3], [1, 2, 3]], truth=[0, 2], distances=True, ax=Figure().subplots()
    )
    assert cmc_axes.lines[0].get_xydata().tolist() == [[1, 50], [2, 50], [3, 100]]


@pytest.mark.parametrize("plot", [plots.plot_roc, plots.plot_det])
def test_large_curve_is_subsampled_and_keeps_its_axis_limit(ax, plot):
    scores = np.random.default_rng(0).normal(size=200_000)
    plot(genuine=scores + 2, impostor=scores, ax=ax)
    lower_limit = ax.get_xlim()[0]
    plot(**SCORES, ax=ax)
    assert 500 < len(ax.lines[0].get_xdata()) <= 2000
    assert ax.get_xlim()[0] == lower_limit


def test_labels_are_rendered_as_literal_text(ax):
    labels = ["_first", r"$\nonsense$", "<b>x</b>"]
    for label in [*labels, None]:
        plots.plot_roc(**SCORES, label=label, ax=ax)
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels


def test_axes_are_created_when_ax_is_none():
    pyplot.switch_backend("agg")
    ax = plots.plot_roc(**SCORES)
    pyplot.close(ax.figure)
    assert len(ax.lines) == 1


@pytest.mark.parametrize(
    ("plot", "expected_tile"), [(plots.plot_filters, [-1, 0.5]), (plots.plot_responses, [1, 0.3])]
)
def test_tile_grid_has_one_row_per_scale_and_one_column_per_orientation(ax, plot, expected_tile):
    tiles = np.zeros((2, 3, 1, 2), complex)
    tiles[1, 2] = -6 + 8j, 3
    grid = plot(tiles, ax=ax).images[0].get_array()
    np.testing.assert_allclose(grid.compressed().reshape(2, 6), [[0] * 6, [0] * 4 + expected_tile])
    with pytest.raises(InputError, match="scales, orientations"):
        plot(tiles[0], ax=ax)
