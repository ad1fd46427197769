"""Draws a clustering as a PNG (`output=plot`), or its iterations as a GIF (`output=steps`)."""

import textwrap
from typing import IO, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from kmeansd.outputs import drawing
from kmeansd.outputs.drawing import INK, MUTED, write_at
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.profile import name_clusters
from kmeansd.outputs.projection import PLOTTED_ROWS, STEPPED_ROWS, Projector
from kmeansd.outputs.wording import percent, rounded, row_noun
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError, counted
from kmeansd.schema.result import Frame, KScore, Projection, Result
from kmeansd_kernels.arrays import Floats

_PLOT_WIDTH, _PLOT_HEIGHT = 1400, 860
_PLOT_BOX = (104, 96, 960, 756)
_SIDE_LEFT, _SIDE_RIGHT = 992, 1368
_SCORES_TOP = 530
_LINE_HEIGHT, _ENTRY_SPACING, _NAME_CHARS = 17, 9, 38

_STEPS_WIDTH, _STEPS_HEIGHT = 1000, 720
_STEPS_BOX = (104, 64, 968, 648)
_END_MILLISECONDS, _STEP_MILLISECONDS, _WHOLE_MILLISECONDS = 1500, 500, 8000


def write_plot(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Draw the rows by cluster, the centres and their paths, a legend, and the scores behind k=auto."""
    projector, result = Projector(outcome, PLOTTED_ROWS), outcome.result
    view, center_path = projector.view, projector.center_path()
    scores = result.k_scores if isinstance(result, Result) else None
    sizes = result.sizes if isinstance(result, Result) else np.bincount(result.labels, minlength=result.k)
    entries = list(zip(view["colors"], (sizes / sizes.sum()).tolist(), name_clusters(outcome), strict=False))
    figure = drawing.new_figure(_PLOT_WIDTH, _PLOT_HEIGHT)
    _draw_titles(figure, outcome, view)
    axes = drawing.add_plane(figure, _PLOT_BOX, view, center_path)
    drawing.draw_rows(axes, view, view["labels"])
    if center_path:
        drawing.draw_paths(axes, center_path, drawing.count_paths(axes, center_path))
    drawing.draw_true_centers(axes, view)
    drawing.draw_centers(axes, view, view["centers"])
    _draw_legend(figure, entries, result.k, bottom=_SCORES_TOP - 50 if scores else _PLOT_BOX[3])
    if scores:
        _draw_scores(figure, scores, result.k)
    outcome.control.check()
    figure.canvas.draw()
    drawing.picture_of(figure).save(file, "PNG", compress_level=3)


def _draw_titles(figure: Figure, outcome: AnyOutcome, view: Projection) -> None:
    result, rows = outcome.result, outcome.prepared.source.rows
    noun = row_noun(outcome.prepared)
    facts = [f"error {rounded(result.error)}"]
    if isinstance(result, Result):
        facts[:0] = [f"algorithm {result.algorithm}", counted(result.iterations, "iteration")]
    if len(view["points"]) < rows:
        facts.append(f"a sample of {counted(len(view['points']), noun)} is shown")
    if outcome.prepared.preprocessor.width > 2:
        facts.append(f"{outcome.prepared.preprocessor.width:,} features projected onto two")
    write_at(figure, _PLOT_BOX[0], 46, f"{counted(rows, noun)} in {counted(result.k, 'cluster')}", 18, weight="bold")
    write_at(figure, _PLOT_BOX[0], 74, "  ·  ".join(facts), 10.5, MUTED)
    key = ["●  centre"]
    key += ["○─  its start and path"] if outcome.path else []
    key += ["+  true centre"] if view["true_centers"] is not None else []
    write_at(figure, _PLOT_BOX[0], _PLOT_HEIGHT - 22, "       ".join(key), 10, MUTED)


def _draw_legend(figure: Figure, entries: list[tuple[str, float, str]], k: int, bottom: int) -> None:
    """List as many clusters as fit, each with its colour, number, share and name."""
    top, max_lines = _PLOT_BOX[1] + 14, int(np.clip((bottom - _PLOT_BOX[1]) // k // _LINE_HEIGHT - 1, 1, 3))
    for cluster, (color, share, name) in enumerate(entries):
        if top > bottom - _LINE_HEIGHT and cluster < k - 1:
            write_at(figure, _SIDE_LEFT, top, f"and {counted(k - cluster, 'more cluster')}", 9.5, MUTED)
            return
        lines = textwrap.wrap(name, _NAME_CHARS, max_lines=max_lines, placeholder=" …")
        write_at(figure, _SIDE_LEFT, top + 1, "●", 14, color)
        write_at(figure, _SIDE_LEFT + 40, top, str(cluster), 9.5, weight="bold", ha="right")
        write_at(figure, _SIDE_LEFT + 88, top, percent(share), 9.5, MUTED, ha="right")
        for line in lines:
            write_at(figure, _SIDE_LEFT + 100, top, line, 9.5)
            top += _LINE_HEIGHT
        top += _ENTRY_SPACING


def _draw_scores(figure: Figure, scores: list[KScore], chosen: int) -> None:
    """Draw the two curves that k is chosen by."""
    write_at(figure, _SIDE_LEFT, _SCORES_TOP - 14, f"Why k = {chosen}: a knee, or else a peak", 10.5, weight="bold")
    middle, ks = (_SCORES_TOP + _PLOT_BOX[3]) // 2, [each["k"] for each in scores]
    inertias = [each["inertia"] / (scores[0]["inertia"] or 1) for each in scores]
    for box, name, curve in (
        ((_SCORES_TOP, middle - 8), "inertia, relative", inertias),
        ((middle + 8, _PLOT_BOX[3]), "silhouette", [each["silhouette"] for each in scores]),
    ):
        is_last = box[1] == _PLOT_BOX[3]
        axes = drawing.add_axes(figure, (_SIDE_LEFT + 62, box[0], _SIDE_RIGHT, box[1]), "k" * is_last, name)
        axes.tick_params(labelbottom=is_last)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.plot(ks, np.array(curve, float), color=INK, marker="o", markersize=3.5, linewidth=1.2)
        axes.axvline(chosen, color="#dc4b55", linewidth=1.2, linestyle="--")


def write_steps(outcome: AnyOutcome, file: IO[bytes]) -> None:
    """Draw the centres moving, with the rows coloured by their nearest centre at each iteration."""
    if not isinstance(outcome.result, Result):
        raise BadOptionError("output=steps shows a fit's iterations, and a prediction has none. Use output=plot.")
    if not outcome.path:
        raise BadOptionError("output=steps needs the iterations, which a large job keeps only with include=history.")
    projector = Projector(outcome, STEPPED_ROWS)
    view, center_path, figure = projector.view, projector.center_path(), drawing.new_figure(_STEPS_WIDTH, _STEPS_HEIGHT)
    axes = drawing.add_plane(figure, _STEPS_BOX, view, center_path)
    drawing.write_at(
        figure, _STEPS_WIDTH // 2, 44, f"algorithm {outcome.result.algorithm}", 12, drawing.MUTED, ha="center"
    )
    canvas: Any = figure.canvas
    canvas.draw()
    background, n_paths = canvas.copy_from_bbox(figure.bbox), drawing.count_paths(axes, center_path)
    pictures: dict[int, Image.Image] = {}
    for index, frame in projector.frames():  # The last comes first, and its palette serves them all.
        canvas.restore_region(background)
        artists = _draw_frame(axes, view, frame, center_path[: index + 1], n_paths) + _draw_captions(
            figure, frame, outcome.result
        )
        for artist in artists:
            figure.draw_artist(artist)
            artist.remove()
        pictures[index] = _quantize(drawing.picture_of(figure), pictures.get(len(center_path) - 1))
    first, *others = (pictures[index] for index in sorted(pictures))
    step = min(_STEP_MILLISECONDS, _WHOLE_MILLISECONDS // len(pictures))
    durations = [_END_MILLISECONDS, *[step] * (len(pictures) - 2), _END_MILLISECONDS][: len(pictures)]
    first.save(
        file,
        "GIF",
        save_all=True,
        append_images=cancellable(others, outcome.control),
        duration=durations,
        loop=0,
        optimize=False,
    )


def _draw_frame(axes: Axes, view: Projection, frame: Frame, center_path: list[Floats], n_paths: int) -> list[Artist]:
    return [
        drawing.draw_rows(axes, view, frame["labels"]),
        *drawing.draw_paths(axes, center_path, n_paths),
        *drawing.draw_true_centers(axes, view),
        *drawing.draw_centers(axes, view, frame["centers"]),
    ]


def _draw_captions(figure: Figure, frame: Frame, result: Result) -> list[Artist]:
    title = f"Iteration {frame['iteration']} of {result.iterations}" if frame["iteration"] else "Start"
    return [
        drawing.write_at(figure, _STEPS_BOX[0], 44, title, 16, weight="bold"),
        drawing.write_at(
            figure, _STEPS_BOX[2], 44, f"error {rounded(frame['error'], frame['error'] / 20)}", 12, ha="right"
        ),
    ]


def _quantize(picture: Image.Image, palette: Image.Image | None) -> Image.Image:
    palette = palette or picture.quantize(method=Image.Quantize.MAXCOVERAGE)
    return picture.quantize(palette=palette, dither=Image.Dither.NONE)
