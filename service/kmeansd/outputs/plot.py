"""A PNG of the rows by cluster, the centres and their paths, a legend, and the scores behind k=auto."""

import textwrap
from typing import IO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kmeansd.outputs import drawing
from kmeansd.outputs.drawing import INK, MUTED, write_at
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.profile import cluster_names
from kmeansd.outputs.projection import PLOTTED_ROWS, Projector
from kmeansd.outputs.wording import percent, rounded, row_noun
from kmeansd.schema.errors import counted
from kmeansd.schema.result import KScore, Projection, Result

_WIDTH, _HEIGHT = 1400, 860
_PLANE = (104, 96, 960, 756)
_SIDE_LEFT, _SIDE_RIGHT = 992, 1368
_SCORES_TOP = 530
_LINE_HEIGHT, _ENTRY_GAP, _NAME_LETTERS = 17, 9, 38


def write(outcome: AnyOutcome, file: IO[bytes]) -> None:
    projector, result = Projector(outcome, PLOTTED_ROWS), outcome.result
    view, trail = projector.view, projector.trail()
    scores = result.k_scores if isinstance(result, Result) else None
    sizes = result.sizes if isinstance(result, Result) else np.bincount(result.labels, minlength=result.k)
    entries = list(zip(view["colors"], (sizes / sizes.sum()).tolist(), cluster_names(outcome), strict=False))
    figure = drawing.new_figure(_WIDTH, _HEIGHT)
    _draw_titles(figure, outcome, view)
    axes = drawing.add_plane(figure, _PLANE, view, trail)
    drawing.draw_rows(axes, view, view["labels"])
    if trail:
        drawing.draw_paths(axes, trail, drawing.count_paths(axes, trail))
    drawing.draw_true_centers(axes, view)
    drawing.draw_centers(axes, view, view["centers"])
    _draw_legend(figure, entries, result.k, bottom=_SCORES_TOP - 50 if scores else _PLANE[3])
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
    write_at(figure, _PLANE[0], 46, f"{counted(rows, noun)} in {counted(result.k, 'cluster')}", 18, weight="bold")
    write_at(figure, _PLANE[0], 74, "  ·  ".join(facts), 10.5, MUTED)
    key = ["●  centre"]
    key += ["○─  its start and path"] if outcome.path else []
    key += ["+  true centre"] if view["true_centers"] is not None else []
    write_at(figure, _PLANE[0], _HEIGHT - 22, "       ".join(key), 10, MUTED)


def _draw_legend(figure: Figure, entries: list[tuple[str, float, str]], k: int, bottom: int) -> None:
    """As many clusters as fit, each with its colour, number, share and name."""
    top, most_lines = _PLANE[1] + 14, int(np.clip((bottom - _PLANE[1]) // k // _LINE_HEIGHT - 1, 1, 3))
    for cluster, (color, share, name) in enumerate(entries):
        if top > bottom - _LINE_HEIGHT and cluster < k - 1:
            write_at(figure, _SIDE_LEFT, top, f"and {counted(k - cluster, 'more cluster')}", 9.5, MUTED)
            return
        lines = textwrap.wrap(name, _NAME_LETTERS, max_lines=most_lines, placeholder=" …")
        write_at(figure, _SIDE_LEFT, top + 1, "●", 14, color)
        write_at(figure, _SIDE_LEFT + 40, top, str(cluster), 9.5, weight="bold", ha="right")
        write_at(figure, _SIDE_LEFT + 88, top, percent(share), 9.5, MUTED, ha="right")
        for line in lines:
            write_at(figure, _SIDE_LEFT + 100, top, line, 9.5)
            top += _LINE_HEIGHT
        top += _ENTRY_GAP


def _draw_scores(figure: Figure, scores: list[KScore], chosen: int) -> None:
    """The two curves that k is chosen by."""
    write_at(figure, _SIDE_LEFT, _SCORES_TOP - 14, f"Why k = {chosen}: a knee, or else a peak", 10.5, weight="bold")
    middle, ks = (_SCORES_TOP + _PLANE[3]) // 2, [each["k"] for each in scores]
    inertias = [each["inertia"] / (scores[0]["inertia"] or 1) for each in scores]
    for box, name, curve in (
        ((_SCORES_TOP, middle - 8), "inertia, relative", inertias),
        ((middle + 8, _PLANE[3]), "silhouette", [each["silhouette"] for each in scores]),
    ):
        is_last = box[1] == _PLANE[3]
        axes = drawing.add_axes(figure, (_SIDE_LEFT + 62, box[0], _SIDE_RIGHT, box[1]), "k" * is_last, name)
        axes.tick_params(labelbottom=is_last)
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        axes.plot(ks, np.array(curve, float), color=INK, marker="o", markersize=3.5, linewidth=1.2)
        axes.axvline(chosen, color="#dc4b55", linewidth=1.2, linestyle="--")
