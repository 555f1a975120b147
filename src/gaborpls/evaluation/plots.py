"""Plots of metrics and Gabor filters. Each function draws on matplotlib axes and returns them.

To compare methods, call a curve function once per method with the same `ax` and a different `label`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaborpls.errors import InputError, import_extra
from gaborpls.evaluation import metrics
from gaborpls.evaluation.metrics.curves import compute_normal_deviates

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CURVE_POINTS = 2000
_DET_TICK_PERCENTAGES = np.array([0.001, 0.01, 0.1, 1, 5, 10, 20, 40, 60])
_LABEL_PREFIX = "\N{ZERO WIDTH SPACE}"


def plot_roc(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    distances: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the verification rate against the FAR, in percent, with a logarithmic FAR axis.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    label : str, default=None
        Legend entry, displayed as literal text. None adds no entry.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = Figure().subplots()
    >>> ax = plot_roc(genuine=[4, 7, 8], impostor=[1, 2, 6], label="PCA", ax=ax)
    >>> ax = plot_roc(genuine=[5, 7, 9], impostor=[1, 2, 3], label="LDA", ax=ax)
    >>> [line.get_label() for line in ax.lines]
    ['PCA', 'LDA']
    """
    curve = metrics.roc(genuine=genuine, impostor=impostor, points=_MAX_CURVE_POINTS, distances=distances)
    ax = _draw_curve(ax, 100 * curve.far, 100 * (1 - curve.frr), label, legend_location="lower right")
    ax.set(xscale="log", xlabel="False acceptance rate (%)", ylabel="Verification rate (%)")
    ax.xaxis.set_major_formatter("{x:g}")
    return ax


def plot_det(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    distances: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the FRR against the FAR, on normal deviate axes labeled in percent.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    label : str, default=None
        Legend entry, displayed as literal text. None adds no entry.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curve = metrics.det(genuine=genuine, impostor=impostor, points=_MAX_CURVE_POINTS, distances=distances)
    has_previous_curves = ax is not None and len(ax.lines) > 0
    ax = _draw_curve(ax, curve.far, curve.frr, label, legend_location="upper right")
    tick_positions = compute_normal_deviates(_DET_TICK_PERCENTAGES / 100)
    tick_labels = [f"{percentage:g}" for percentage in _DET_TICK_PERCENTAGES]
    for axis, set_limits, scores in (ax.xaxis, ax.set_xlim, impostor), (ax.yaxis, ax.set_ylim, genuine):
        # The axis includes the smallest rate that the scores resolve, and the range of previous curves.
        minimum_rate = np.clip(0.5 / np.size(scores), 1e-5, 0.01)
        lower_limit = float(compute_normal_deviates(minimum_rate))
        if has_previous_curves:
            lower_limit = min(lower_limit, axis.get_view_interval()[0])
        axis.set_ticks(tick_positions, tick_labels)
        set_limits(lower_limit, tick_positions[-1])
    ax.set(xlabel="False acceptance rate (%)", ylabel="False rejection rate (%)")
    return ax


def plot_epc(
    *,
    genuine: ArrayLike,
    impostor: ArrayLike,
    test_genuine: ArrayLike,
    test_impostor: ArrayLike,
    distances: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the test HTER, in percent, against the weight of the FAR in the threshold criterion.

    Parameters
    ----------
    genuine : array-like of shape (n_genuine,)
        Scores of genuine trials in the evaluation set.
    impostor : array-like of shape (n_impostor,)
        Scores of impostor trials in the evaluation set.
    test_genuine : array-like of shape (n_test_genuine,)
        Scores of genuine trials in the test set.
    test_impostor : array-like of shape (n_test_impostor,)
        Scores of impostor trials in the test set.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    label : str, default=None
        Legend entry, displayed as literal text. None adds no entry.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    curve = metrics.epc(
        genuine=genuine,
        impostor=impostor,
        test_genuine=test_genuine,
        test_impostor=test_impostor,
        distances=distances,
    )
    ax = _draw_curve(ax, curve.weights, 100 * curve.hter, label, legend_location="upper center")
    ax.set(xlim=(0, 1), xlabel="Weight of false acceptances", ylabel="Test HTER (%)")
    return ax


def plot_cmc(
    *,
    scores: ArrayLike,
    truth: ArrayLike,
    distances: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the identification rate, in percent, against the rank on a logarithmic axis.

    Parameters
    ----------
    scores : array-like of shape (n_probes, n_subjects)
        Score of each probe against each gallery subject.
    truth : array-like of int of shape (n_probes,)
        Column of each probe's subject in `scores`. Every probe must be mated.
    distances : bool, default=False
        If True, the scores are distances (lower is more similar) instead of similarities.
    label : str, default=None
        Legend entry, displayed as literal text. None adds no entry.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = plot_cmc(scores=[[9, 2, 1], [7, 5, 3]], truth=[0, 1], ax=Figure().subplots())
    >>> ax.lines[0].get_ydata().tolist()
    [50.0, 100.0, 100.0]
    """
    rates = metrics.cmc(scores=scores, truth=truth, distances=distances)
    log_spaced_ranks = np.geomspace(1, len(rates), _MAX_CURVE_POINTS)
    ranks = np.unique(log_spaced_ranks.round().astype(int))
    ax = _draw_curve(ax, ranks, 100 * rates[ranks - 1], label, legend_location="lower right")
    ax.set(xscale="log", xlabel="Rank", ylabel="Identification rate (%)")
    tick_multiples = (1, 2, 5) if ax.get_xlim()[1] < 5000 else (1,)
    ticker = import_extra("matplotlib.ticker", "plot")
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=tick_multiples))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")
    return ax


def plot_filters(filters: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the real parts of a filter bank, with one row per scale and one column per orientation.

    Parameters
    ----------
    filters : array-like of shape (n_scales, n_orientations, height, width)
        Filters, as returned by `GaborBank.filters`. Each real part is scaled to a peak magnitude of 1.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    return _draw_tile_grid(ax, np.real(filters), "filters", cmap="RdBu_r", vmin=-1)


def plot_responses(responses: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Plot the response magnitudes of one image, with one row per scale and one column per orientation.

    Parameters
    ----------
    responses : array-like of shape (n_scales, n_orientations, height, width)
        Responses, as returned by `GaborBank.responses`. Each is scaled to a peak magnitude of 1.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.
    """
    return _draw_tile_grid(ax, np.abs(np.asarray(responses)), "responses", cmap="gray", vmin=0)


def _get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plot")
    new_axes: Axes = pyplot.subplots(layout="constrained")[1]
    return new_axes


def _draw_curve(ax: Axes | None, x: ArrayLike, y: ArrayLike, label: str | None, legend_location: Any) -> Axes:
    ax = _get_or_create_axes(ax)
    (line,) = ax.plot(x, y)
    ax.grid(True, alpha=0.3)
    if label is not None:
        # A legend omits labels that start with an underscore, unless they are prefixed.
        prefix = _LABEL_PREFIX if str(label).startswith("_") else ""
        line.set_label(prefix + str(label))
        for entry in ax.legend(loc=legend_location).get_texts():
            entry.set(text=entry.get_text().removeprefix(_LABEL_PREFIX), parse_math=False, usetex=False)
    return ax


def _draw_tile_grid(ax: Axes | None, tiles: NDArray[Any], name: str, cmap: str, vmin: float) -> Axes:
    if tiles.ndim != 4 or tiles.size == 0:
        raise InputError(
            f"{name} must be a non-empty array of shape (scales, orientations, height, width); "
            f"got shape {tiles.shape}"
        )
    scale_count, orientation_count = tiles.shape[:2]
    peaks = np.abs(tiles).max(axis=(2, 3), keepdims=True)
    normalized_tiles = tiles / np.where(peaks > 0, peaks, 1)
    padding = 1 + max(tiles.shape[2:]) // 50
    pad_widths = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    padded_tiles = np.pad(normalized_tiles, pad_widths, constant_values=np.nan)
    height, width = padded_tiles.shape[2:]
    grid = padded_tiles.swapaxes(1, 2).reshape(scale_count * height, orientation_count * width)
    # Each tile spans one data unit, so that the ticks are indices.
    extent = (-0.5, orientation_count - 0.5, scale_count - 0.5, -0.5)
    ax = _get_or_create_axes(ax)
    ax.imshow(grid, cmap=cmap, vmin=vmin, vmax=1, extent=extent, aspect=height / width)
    ax.set(xticks=range(orientation_count), yticks=range(scale_count), xlabel="Orientation", ylabel="Scale")
    ax.set_frame_on(False)
    ax.tick_params(length=0)
    return ax
