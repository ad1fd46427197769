"""Draws the parts that the plot and its steps share, without pyplot, so no figure is kept and no window opens.

Matplotlib keeps fonts for each thread, so figures can be drawn at once. It holds the GIL while it paints, and cannot be
cancelled, so what one call paints is bounded.
"""

from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Affine2D
from PIL import Image

from kmeansd.outputs.wording import rounded
from kmeansd.schema.result import Projection
from kmeansd_kernels.arrays import Floats, Numbers

INK, MUTED, RULE = "#1d2430", "#5d6878", "#e3e7ee"
_DPI = 100
_MAX_NUMBERED = 30
_WIDE_SCRIPT_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
_MAX_CENTERS = 10_000
_MAX_PATH_PIXELS, _CORNER_PIXELS = 400_000, 10  # enough to blacken the plane; about 0.1 s to paint

rcParams["text.hinting"] = "no_hinting"  # Hinting takes a third of the time for text.

_ROUNDS = 20  # Each paints a share of every colour, so that none covers another.
_MIN_DOTS_PER_CALL = 10
# Each colour costs a call, so more than this many are rounded to a few shades a channel.
_MAX_EXACT_COLORS, _SHADES = 256, 8


def create_figure(width: int, height: int) -> Figure:
    figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white")
    FigureCanvasAgg(figure)
    return figure


def copy_canvas(figure: Figure) -> Image.Image:
    """Copy the figure as it was last drawn."""
    canvas: Any = figure.canvas
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def style_text(text: str, size: float, color: str = INK) -> dict[str, Any]:
    """Return Matplotlib's text properties, with $ starting no formula, and ? for a letter that no font has."""
    families, letters = _load_fonts()
    drawable = "".join(each if ord(each) in letters else "?" for each in text)
    return {"text": drawable, "fontsize": size, "color": color, "fontfamily": families, "parse_math": False}


def write_at(figure: Figure, x: float, y: float, text: str, size: float, color: str = INK, **style: Any) -> Artist:
    """Write text at a position in pixels from the top left."""
    written = figure.text(x / figure.bbox.width, 1 - y / figure.bbox.height, "", **style)
    written.update(style_text(text, size, color))
    return written


@cache
def _load_fonts() -> tuple[list[str], frozenset[int]]:
    installed = font_manager.get_font_names()
    families = ["DejaVu Sans", *(name for name in _WIDE_SCRIPT_FONTS if name in installed)]
    fonts = (font_manager.get_font(font_manager.findfont(FontProperties(family=[name]))) for name in families)
    return families, frozenset(letter for font in fonts for letter in font.get_charmap())


def add_axes(figure: Figure, box: tuple[int, int, int, int], x_name: str, y_name: str) -> Axes:
    """`box` is the left, top, right and bottom, in pixels from the top left."""
    (left, top, right, bottom), (width, height) = box, figure.bbox.size
    axes = figure.add_axes((left / width, 1 - bottom / height, (right - left) / width, (bottom - top) / height))
    axes.spines[:].set_color(RULE)
    axes.tick_params(colors=MUTED, labelsize=9, length=0, pad=6)
    axes.grid(color=RULE, linewidth=0.7)
    axes.set_axisbelow(True)
    for axis, name in ((axes.xaxis, x_name), (axes.yaxis, y_name)):
        axis.label.update(style_text(name, 10.5))
        axis.labelpad = 8
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(
            FuncFormatter(lambda value, _, axis=axis: rounded(value, float(np.ptp(axis.get_view_interval())) / 5))
        )
    return axes


def add_plane(figure: Figure, box: tuple[int, int, int, int], view: Projection, center_path: list[Floats]) -> Axes:
    """Add axes that hold the rows and everywhere the centres have been."""
    axes = add_axes(figure, box, *view["axes"])
    marks = [view["points"], view["centers"], *center_path]
    low, high = np.min([each.min(axis=0) for each in marks], 0), np.max([each.max(axis=0) for each in marks], 0)
    margin = np.where(high > low, (high - low) * 0.04, np.maximum(np.abs(high) * 0.1, 1))
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
    if not view["axes"][1]:
        axes.set_yticks([])
    elif max(len(label.get_text()) for label in axes.get_yticklabels()) > 8:
        axes.tick_params(axis="y", labelrotation=90, labelrotation_mode="ytick")
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return axes


def draw_rows(axes: Axes, view: Projection, labels: Numbers) -> Artist:
    """The more rows there are, the smaller and fainter."""
    radius, opacity = (float(np.interp(np.log10(len(labels)), [2, 4.3], span)) for span in ([4.8, 1.85], [0.85, 0.55]))
    shown, labels = np.unique(labels, return_inverse=True)
    channels = np.frombuffer(
        bytes.fromhex("".join(view["colors"][cluster][1:] for cluster in shown.tolist())), np.uint8
    )
    colors = np.column_stack([channels.reshape(-1, 3) / 255, np.full(len(shown), opacity)])
    return axes.add_artist(_Dots(view["points"], labels, colors, radius))


def count_paths(axes: Axes, center_path: list[Floats]) -> int:
    """Count the first centres whose paths can be drawn in good time."""
    paths = _stack_paths(center_path, _MAX_CENTERS)
    pixels = axes.transData.transform(paths.reshape(-1, 2)).reshape(paths.shape)
    lengths = (np.abs(np.diff(pixels, axis=1)).sum(axis=2) + _CORNER_PIXELS).sum(axis=1) + 4 * _CORNER_PIXELS
    return max(int(np.searchsorted(lengths.cumsum(), _MAX_PATH_PIXELS)), 1)


def _stack_paths(center_path: list[Floats], count: int) -> Floats:
    """A search that adds and drops centres has paths only from the last change in their number."""
    first = max(
        (index + 1 for index, centers in enumerate(center_path) if len(centers) != len(center_path[-1])), default=0
    )
    return np.stack([centers[:count] for centers in center_path[first:]], axis=1)


def draw_paths(axes: Axes, center_path: list[Floats], count: int) -> list[Artist]:
    paths = _stack_paths(center_path, count)
    weight = 1 if len(center_path[-1]) <= _MAX_NUMBERED else 0.5
    lines = LineCollection(list(paths), colors=INK, linewidths=1.1 * weight, alpha=0.7, zorder=2)
    starts = _scatter(axes, paths[:, 0], s=26 * weight**2, c="white", edgecolors=INK, linewidths=weight, zorder=3)
    return [axes.add_collection(lines, autolim=False), starts]


def draw_centers(axes: Axes, view: Projection, centers: Floats) -> list[Artist]:
    if len(centers) > _MAX_NUMBERED:
        size = np.interp(len(centers), [_MAX_NUMBERED, 1000], [36, 8])
        return [_scatter(axes, centers[:_MAX_CENTERS], s=size, c=INK, edgecolors="white", linewidths=0.7, zorder=5)]
    rims = view["colors"][: len(centers)]
    discs = _scatter(axes, centers, s=250, c=INK, edgecolors=rims, linewidths=2, zorder=5)
    style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "color": "white", "size": 8.5, "weight": "bold"}
    return [discs, *(axes.text(x, y, str(number), zorder=6, **style) for number, (x, y) in enumerate(centers))]


def draw_true_centers(axes: Axes, view: Projection) -> list[Artist]:
    if (centers := view["true_centers"]) is None:
        return []
    size = 1100 if len(centers) <= _MAX_NUMBERED else 180
    return [_scatter(axes, centers, s=size, marker="+", c=INK, linewidths=1.2, zorder=4)]


def _scatter(axes: Axes, points: Floats, **style: Any) -> Artist:
    return axes.scatter(points[:, 0], points[:, 1], **style)


class _Dots(Artist):
    """Draws thousands of dots in a few colours.

    A scatter plot would outline each one, but a marker is rendered once.
    """

    def __init__(self, points: Floats, labels: Numbers, colors: Floats, radius: float) -> None:
        """`colors` has a row of RGBA for each label, and `radius` is in pixels."""
        super().__init__()
        if len(colors) > _MAX_EXACT_COLORS:
            coarse = np.column_stack([(colors[:, :3] * _SHADES).round() / _SHADES, colors[:, 3]])
            colors, inverse = np.unique(coarse, axis=0, return_inverse=True)
            labels = inverse[labels]
        self._points, self._labels, self._colors, self._radius = points, labels, colors, radius
        self.set_zorder(1)

    def draw(self, renderer: RendererBase) -> None:
        count, colors = len(self._labels), len(self._colors)
        rounds = min(_ROUNDS, 1 + count // (colors * _MIN_DOTS_PER_CALL))
        groups = np.arange(count) * rounds // count * colors + self._labels
        order = np.argsort(groups, kind="stable")
        size = Affine2D().scale(self._radius)
        pen, to_pixels = renderer.new_gc(), self.get_transform()
        pen.set_linewidth(0)
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            color = tuple(self._colors[self._labels[rows[0]]])
            renderer.draw_markers(pen, Path.unit_circle(), size, Path(self._points[rows]), to_pixels, color)
