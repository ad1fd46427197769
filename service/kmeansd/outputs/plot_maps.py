"""Draws what makes a plot of places a map: true proportions, a graticule, a scale bar and the clusters' territories."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from kmeansd.outputs.maps import GridLine, Map
from kmeansd.outputs.wording import rounded
from kmeansd_kernels.arrays import Floats

_LINE, _LABEL = "#d3d9e3", "#5d6878"
_LABEL_PIXELS = np.array([56, 16])  # A label's width and height, which keep it clear of others and the edges.
_SCALE_BAR_SHARE = 0.2  # of the map's width, at most


def draw_base(axes: Axes, chart: Map) -> None:
    """Widen the axes' limits until a km is as long in both directions, and replace their grid with a graticule."""
    limits = np.array([axes.get_xlim(), axes.get_ylim()])
    if chart.is_world:
        edge = chart.trace_edge()
        limits = 1.02 * np.column_stack([edge.min(axis=0), edge.max(axis=0)])
        axes.add_collection(PolyCollection([edge], facecolors="none", edgecolors=_LABEL, linewidths=0.8), autolim=False)
        axes.spines[:].set_visible(False)
    km_per_pixel = (np.ptp(limits, axis=1) / axes.bbox.size).max()
    middle, half = limits.mean(axis=1), km_per_pixel * axes.bbox.size / 2
    low, high = middle - half, middle + half
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[], xlabel="", ylabel="")
    lines = list(chart.trace_graticule(float(np.hypot(*(np.abs(middle) + half)))))
    graticule = LineCollection([each.points for each in lines], colors=_LINE, linewidths=0.7, zorder=0)
    axes.add_collection(graticule, autolim=False)
    _label_lines(axes, lines, low, high, _LABEL_PIXELS * km_per_pixel)
    if not chart.is_world:  # No one scale holds across the world.
        _draw_scale_bar(axes, high[0] - low[0])


def _label_lines(axes: Axes, lines: list[GridLine], low: Floats, high: Floats, size: Floats) -> None:
    """Label each line where it comes into view, unless another label is there."""
    taken = np.empty((0, 2))
    for points, label, is_meridian in lines:
        shown = points[((points >= low) & (points <= high - size)).all(axis=1)]
        if len(shown) and not (np.abs(taken - shown[0]) < size).all(axis=1).any():
            taken = np.vstack([taken, shown[0]])
            shift = (3, 2) if is_meridian else (2, 3)
            axes.annotate(label, tuple(shown[0]), shift, textcoords="offset pixels", size=8.5, color=_LABEL, zorder=1.5)


def _draw_scale_bar(axes: Axes, width_km: float) -> None:
    length = MaxNLocator(round(1 / _SCALE_BAR_SHARE) * 2, steps=[1, 2, 5, 10]).tick_values(0, width_km)[1]
    text, start = f"{rounded(length)} km" if length >= 1 else f"{rounded(1000 * length)} m", 1 - length / width_km
    axes.plot([start, 1], [-0.03, -0.03], color=_LABEL, linewidth=2, transform=axes.transAxes, clip_on=False)
    axes.text(start - 0.01, -0.03, text, size=9, color=_LABEL, ha="right", va="center", transform=axes.transAxes)


def draw_territories(axes: Axes, territories: Iterable[tuple[int, Floats]], colors: list[str]) -> None:
    clusters, outlines = zip(*territories, strict=True)
    own = [colors[cluster] for cluster in clusters]
    shapes = PolyCollection(outlines, facecolors=to_rgba_array(own, 0.1), edgecolors=own, linewidths=1.1, zorder=0.5)
    axes.add_collection(shapes, autolim=False)
