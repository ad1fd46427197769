"""Draws a clustering as a PNG (`output=plot`), or its iterations as a GIF (`output=steps`).

Matplotlib is used without pyplot, so it keeps no figures and opens no window, and threads can draw at once. It holds
the GIL while it paints, and cannot be cancelled, so what one call paints is bounded.
"""

import textwrap
from functools import cache
from typing import IO, Any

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

from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.plot_maps import draw_base, draw_territories
from kmeansd.outputs.profile import name_clusters
from kmeansd.outputs.projection import PLOTTED_ROWS, STEPPED_ROWS, Projector
from kmeansd.outputs.wording import percent, rounded, row_noun
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError, counted
from kmeansd.schema.result import Frame, KScore, Projection, Result
from kmeansd_kernels.arrays import Floats, Numbers

_PLOT_WIDTH, _PLOT_HEIGHT = 1400, 860
_PLOT_BOX = (104, 96, 960, 756)
_SIDE_LEFT, _SIDE_RIGHT = 992, 1368
_SCORES_TOP = 530
_LINE_HEIGHT, _ENTRY_SPACING, _NAME_CHARS = 17, 9, 38

_STEPS_WIDTH, _STEPS_HEIGHT = 1000, 720
_STEPS_BOX = (104, 64, 968, 648)
_END_MILLISECONDS, _STEP_MILLISECONDS, _WHOLE_MILLISECONDS = 1500, 500, 8000

_INK, _MUTED, _GRID = "#1d2430", "#5d6878", "#e3e7ee"
_DPI = 100
_MAX_NUMBERED = 30
_WIDE_SCRIPT_FONTS = ("Noto Sans CJK JP", "PingFang SC", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
_MAX_CENTERS, _MAX_TERRITORIES = 10_000, 500
_MAX_PATH_PIXELS, _CORNER_PIXELS = 400_000, 10  # enough to blacken the plane; about 0.1 s to paint

rcParams["text.hinting"] = "no_hinting"  # Hinting takes a third of the time for text.

_ROUNDS = 20  # Each paints a share of every colour, so that none covers another.
_MIN_DOTS_PER_CALL = 10
# Each colour costs a call, so more than this many are rounded to a few shades a channel.
_MAX_EXACT_COLORS, _SHADES = 256, 8


def write_plot(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Draw the rows by cluster, the centres and their paths, a legend, and the scores behind k=auto."""
    projector, result = Projector(outcome, PLOTTED_ROWS), outcome.result
    view, path = projector.view, projector.center_path()
    scores = result.k_scores if isinstance(result, Result) else None
    sizes = result.sizes if isinstance(result, Result) else np.bincount(result.labels, minlength=result.k)
    entries = list(zip(view["colors"], (sizes / sizes.sum()).tolist(), name_clusters(outcome), strict=False))
    figure = _create_figure(_PLOT_WIDTH, _PLOT_HEIGHT)
    _draw_titles(figure, outcome, view)
    axes = _add_plane(figure, _PLOT_BOX, projector, path)
    if projector.map and result.k <= _MAX_TERRITORIES:
        draw_territories(axes, projector.trace_territories(), view["colors"])
    _draw_rows(axes, view, view["labels"])
    if path:
        _draw_paths(axes, path, _count_paths(axes, path))
    _draw_true_centers(axes, view)
    _draw_centers(axes, view, view["centers"])
    _draw_legend(figure, entries, result.k, bottom=_SCORES_TOP - 50 if scores else _PLOT_BOX[3])
    if scores:
        _draw_scores(figure, scores, result.k)
    outcome.control.check()
    figure.canvas.draw()
    _copy_canvas(figure).save(file, "PNG", compress_level=3)


def _draw_titles(figure: Figure, outcome: AnyOutcome, view: Projection) -> None:
    result, rows = outcome.result, outcome.prepared.source.rows
    noun = row_noun(outcome.prepared)
    facts = [f"error {rounded(result.error)}" + " km" * ("is_map" in view)]
    if isinstance(result, Result):
        facts[:0] = [f"algorithm {result.algorithm}", counted(result.iterations, "iteration")]
    if len(view["points"]) < rows:
        facts.append(f"a sample of {counted(len(view['points']), noun)} is shown")
    if outcome.prepared.preprocessor.width > 2:
        facts.append(f"{outcome.prepared.preprocessor.width:,} features projected onto two")
    _write_at(figure, _PLOT_BOX[0], 46, f"{counted(rows, noun)} in {counted(result.k, 'cluster')}", 18, weight="bold")
    _write_at(figure, _PLOT_BOX[0], 74, "  ·  ".join(facts), 10.5, _MUTED)
    key = ["●  centre"]
    key += ["○─  its start and path"] if outcome.path else []
    key += ["+  true centre"] if view["true_centers"] is not None else []
    _write_at(figure, _PLOT_BOX[0], _PLOT_HEIGHT - 22, "       ".join(key), 10, _MUTED)


def _draw_legend(figure: Figure, entries: list[tuple[str, float, str]], k: int, bottom: int) -> None:
    """List as many clusters as fit, each with its colour, number, share and name."""
    top, max_lines = _PLOT_BOX[1] + 14, int(np.clip((bottom - _PLOT_BOX[1]) // k // _LINE_HEIGHT - 1, 1, 3))
    for cluster, (color, share, name) in enumerate(entries):
        if top > bottom - _LINE_HEIGHT and cluster < k - 1:
            _write_at(figure, _SIDE_LEFT, top, f"and {counted(k - cluster, 'more cluster')}", 9.5, _MUTED)
            return
        lines = textwrap.wrap(name, _NAME_CHARS, max_lines=max_lines, placeholder=" …")
        _write_at(figure, _SIDE_LEFT, top + 1, "●", 14, color)
        _write_at(figure, _SIDE_LEFT + 40, top, str(cluster), 9.5, weight="bold", ha="right")
        _write_at(figure, _SIDE_LEFT + 88, top, percent(share), 9.5, _MUTED, ha="right")
        for line in lines:
            _write_at(figure, _SIDE_LEFT + 100, top, line, 9.5)
            top += _LINE_HEIGHT
        top += _ENTRY_SPACING


def _draw_scores(figure: Figure, scores: list[KScore], chosen: int) -> None:
    """Draw the two curves that k is chosen by."""
    _write_at(figure, _SIDE_LEFT, _SCORES_TOP - 14, f"Why k = {chosen}: a knee, or else a peak", 10.5, weight="bold")
    middle, ks = (_SCORES_TOP + _PLOT_BOX[3]) // 2, [each["k"] for each in scores]
    inertias = [each["inertia"] / (scores[0]["inertia"] or 1) for each in scores]
    for box, name, curve in (
        ((_SCORES_TOP, middle - 8), "inertia, relative", inertias),
        ((middle + 8, _PLOT_BOX[3]), "silhouette", [each["silhouette"] for each in scores]),
    ):
        is_last = box[1] == _PLOT_BOX[3]
        axes = _add_axes(figure, (_SIDE_LEFT + 62, box[0], _SIDE_RIGHT, box[1]), "k" * is_last, name)
        axes.tick_params(labelbottom=is_last)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.plot(ks, np.array(curve, float), color=_INK, marker="o", markersize=3.5, linewidth=1.2)
        axes.axvline(chosen, color="#dc4b55", linewidth=1.2, linestyle="--")


def write_steps(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Draw the centres moving, with the rows coloured by their nearest centre at each iteration."""
    if not isinstance(outcome.result, Result):
        raise BadOptionError("output=steps shows a fit's iterations, and a prediction has none. Use output=plot.")
    if not outcome.path:
        raise BadOptionError("output=steps needs the iterations, which a large job keeps only with include=history.")
    projector = Projector(outcome, STEPPED_ROWS)
    view, path, figure = projector.view, projector.center_path(), _create_figure(_STEPS_WIDTH, _STEPS_HEIGHT)
    axes = _add_plane(figure, _STEPS_BOX, projector, path)
    _write_at(figure, _STEPS_WIDTH // 2, 44, f"algorithm {outcome.result.algorithm}", 12, _MUTED, ha="center")
    canvas: Any = figure.canvas
    canvas.draw()
    background, n_paths = canvas.copy_from_bbox(figure.bbox), _count_paths(axes, path)
    pictures: dict[int, Image.Image] = {}
    for index, frame in projector.frames():  # The last comes first, and its palette serves them all.
        canvas.restore_region(background)
        artists = _draw_frame(axes, view, frame, path[: index + 1], n_paths) + _draw_captions(
            figure, frame, outcome.result
        )
        for artist in artists:
            figure.draw_artist(artist)
            artist.remove()
        pictures[index] = _quantize(_copy_canvas(figure), pictures.get(len(path) - 1))
    first, *others = (pictures[index] for index in sorted(pictures))
    step = min(_STEP_MILLISECONDS, _WHOLE_MILLISECONDS // len(pictures))
    durations = [_END_MILLISECONDS, *[step] * (len(pictures) - 2), _END_MILLISECONDS][: len(pictures)]
    rest = cancellable(others, outcome.control)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False)


def _draw_frame(axes: Axes, view: Projection, frame: Frame, path: list[Floats], n_paths: int) -> list[Artist]:
    return [
        _draw_rows(axes, view, frame["labels"]),
        *_draw_paths(axes, path, n_paths),
        *_draw_true_centers(axes, view),
        *_draw_centers(axes, view, frame["centers"]),
    ]


def _draw_captions(figure: Figure, frame: Frame, result: Result) -> list[Artist]:
    title = f"Iteration {frame['iteration']} of {result.iterations}" if frame["iteration"] else "Start"
    return [
        _write_at(figure, _STEPS_BOX[0], 44, title, 16, weight="bold"),
        _write_at(figure, _STEPS_BOX[2], 44, f"error {rounded(frame['error'], frame['error'] / 20)}", 12, ha="right"),
    ]


def _quantize(picture: Image.Image, palette: Image.Image | None) -> Image.Image:
    palette = palette or picture.quantize(method=Image.Quantize.MAXCOVERAGE)
    return picture.quantize(palette=palette, dither=Image.Dither.NONE)


def _create_figure(width: int, height: int) -> Figure:
    figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white")
    FigureCanvasAgg(figure)
    return figure


def _copy_canvas(figure: Figure) -> Image.Image:
    """Copy the figure as it was last drawn."""
    canvas: Any = figure.canvas
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _style_text(text: str, size: float, color: str = _INK) -> dict[str, Any]:
    """Return Matplotlib's text properties, with $ starting no formula, and ? for a letter that no font has."""
    families, letters = _load_fonts()
    drawable = "".join(each if ord(each) in letters else "?" for each in text)
    return {"text": drawable, "fontsize": size, "color": color, "fontfamily": families, "parse_math": False}


def _write_at(figure: Figure, x: float, y: float, text: str, size: float, color: str = _INK, **style: Any) -> Artist:
    """Write text at a position in pixels from the top left."""
    written = figure.text(x / figure.bbox.width, 1 - y / figure.bbox.height, "", **style)
    written.update(_style_text(text, size, color))
    return written


@cache
def _load_fonts() -> tuple[list[str], frozenset[int]]:
    installed = font_manager.get_font_names()
    families = ["DejaVu Sans", *(name for name in _WIDE_SCRIPT_FONTS if name in installed)]
    fonts = (font_manager.get_font(font_manager.findfont(FontProperties(family=[name]))) for name in families)
    return families, frozenset(letter for font in fonts for letter in font.get_charmap())


def _add_axes(figure: Figure, box: tuple[int, int, int, int], x_name: str, y_name: str) -> Axes:
    """`box` is the left, top, right and bottom, in pixels from the top left."""
    (left, top, right, bottom), (width, height) = box, figure.bbox.size
    axes = figure.add_axes((left / width, 1 - bottom / height, (right - left) / width, (bottom - top) / height))
    axes.spines[:].set_color(_GRID)
    axes.tick_params(colors=_MUTED, labelsize=9, length=0, pad=6)
    axes.grid(color=_GRID, linewidth=0.7)
    axes.set_axisbelow(True)
    for axis, name in ((axes.xaxis, x_name), (axes.yaxis, y_name)):
        axis.label.update(_style_text(name, 10.5))
        axis.labelpad = 8
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(
            FuncFormatter(lambda value, _, axis=axis: rounded(value, float(np.ptp(axis.get_view_interval())) / 5))
        )
    return axes


def _add_plane(figure: Figure, box: tuple[int, int, int, int], projector: Projector, path: list[Floats]) -> Axes:
    """Add axes that hold the rows and everywhere the centres have been."""
    view = projector.view
    axes = _add_axes(figure, box, *view["axes"])
    marks = [view["points"], view["centers"], *path]
    low, high = np.min([each.min(axis=0) for each in marks], 0), np.max([each.max(axis=0) for each in marks], 0)
    margin = np.where(high > low, (high - low) * 0.04, np.maximum(np.abs(high) * 0.1, 1))
    axes.set(xlim=(low[0] - margin[0], high[0] + margin[0]), ylim=(low[1] - margin[1], high[1] + margin[1]))
    if projector.map:
        draw_base(axes, projector.map)
    elif not view["axes"][1]:
        axes.set_yticks([])
    elif max(len(label.get_text()) for label in axes.get_yticklabels()) > 8:
        axes.tick_params(axis="y", labelrotation=90, labelrotation_mode="ytick")
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return axes


def _draw_rows(axes: Axes, view: Projection, labels: Numbers) -> Artist:
    """The more rows there are, the smaller and fainter."""
    radius, opacity = (float(np.interp(np.log10(len(labels)), [2, 4.3], span)) for span in ([4.8, 1.85], [0.85, 0.55]))
    shown, labels = np.unique(labels, return_inverse=True)
    hex_digits = "".join(view["colors"][cluster][1:] for cluster in shown.tolist())
    channels = np.frombuffer(bytes.fromhex(hex_digits), np.uint8)
    colors = np.column_stack([channels.reshape(-1, 3) / 255, np.full(len(shown), opacity)])
    return axes.add_artist(_Dots(view["points"], labels, colors, radius))


def _count_paths(axes: Axes, path: list[Floats]) -> int:
    """Count the first centres whose paths can be drawn in good time."""
    paths = _stack_paths(path, _MAX_CENTERS)
    pixels = axes.transData.transform(paths.reshape(-1, 2)).reshape(paths.shape)
    lengths = (np.abs(np.diff(pixels, axis=1)).sum(axis=2) + _CORNER_PIXELS).sum(axis=1) + 4 * _CORNER_PIXELS
    return max(int(np.searchsorted(lengths.cumsum(), _MAX_PATH_PIXELS)), 1)


def _stack_paths(path: list[Floats], count: int) -> Floats:
    """A search that adds and drops centres has paths only from the last change in their number."""
    first = max((index + 1 for index, centers in enumerate(path) if len(centers) != len(path[-1])), default=0)
    return np.stack([centers[:count] for centers in path[first:]], axis=1)


def _draw_paths(axes: Axes, path: list[Floats], count: int) -> list[Artist]:
    paths = _stack_paths(path, count)
    weight = 1 if len(path[-1]) <= _MAX_NUMBERED else 0.5
    lines = LineCollection(list(paths), colors=_INK, linewidths=1.1 * weight, alpha=0.7, zorder=2)
    starts = _scatter(axes, paths[:, 0], s=26 * weight**2, c="white", edgecolors=_INK, linewidths=weight, zorder=3)
    return [axes.add_collection(lines, autolim=False), starts]


def _draw_centers(axes: Axes, view: Projection, centers: Floats) -> list[Artist]:
    if len(centers) > _MAX_NUMBERED:
        size = np.interp(len(centers), [_MAX_NUMBERED, 1000], [36, 8])
        return [_scatter(axes, centers[:_MAX_CENTERS], s=size, c=_INK, edgecolors="white", linewidths=0.7, zorder=5)]
    rims = view["colors"][: len(centers)]
    discs = _scatter(axes, centers, s=250, c=_INK, edgecolors=rims, linewidths=2, zorder=5)
    style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "color": "white", "size": 8.5, "weight": "bold"}
    return [discs, *(axes.text(x, y, str(number), zorder=6, **style) for number, (x, y) in enumerate(centers))]


def _draw_true_centers(axes: Axes, view: Projection) -> list[Artist]:
    if (centers := view["true_centers"]) is None:
        return []
    size = 1100 if len(centers) <= _MAX_NUMBERED else 180
    return [_scatter(axes, centers, s=size, marker="+", c=_INK, linewidths=1.2, zorder=4)]


def _scatter(axes: Axes, points: Floats, **style: Any) -> Artist:
    return axes.scatter(points[:, 0], points[:, 1], **style)


class _Dots(Artist):
    """Draws thousands of dots by rendering a marker once for each colour. A scatter plot would outline every dot."""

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
