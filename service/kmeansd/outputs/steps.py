"""A GIF of the centres travelling, with the rows coloured by their nearest centre at each iteration."""

from typing import IO, Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from kmeansd.outputs import drawing
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.projection import STEPPED_ROWS, Projector
from kmeansd.outputs.wording import rounded
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.errors import BadOptionError
from kmeansd.schema.result import Frame, Projection, Result
from kmeansd_kernels.arrays import Floats

_WIDTH, _HEIGHT = 1000, 720
_PLANE = (104, 64, 968, 648)
_END_MILLISECONDS, _STEP_MILLISECONDS, _WHOLE_MILLISECONDS = 1500, 500, 8000


def write(outcome: AnyOutcome, file: IO[bytes]) -> None:
    if not isinstance(outcome.result, Result):
        raise BadOptionError("output=steps shows a fit's iterations, and a prediction has none. Use output=plot.")
    if not outcome.path:
        raise BadOptionError("output=steps needs the iterations, which a large job keeps only with include=history.")
    projector = Projector(outcome, STEPPED_ROWS)
    view, trail, figure = projector.view, projector.trail(), drawing.new_figure(_WIDTH, _HEIGHT)
    axes = drawing.add_plane(figure, _PLANE, view, trail)
    drawing.write_at(figure, _WIDTH // 2, 44, f"algorithm {outcome.result.algorithm}", 12, drawing.MUTED, ha="center")
    canvas: Any = figure.canvas
    canvas.draw()
    background, paths = canvas.copy_from_bbox(figure.bbox), drawing.count_paths(axes, trail)
    pictures: dict[int, Image.Image] = {}
    for place, frame in projector.frames():  # the last comes first, and its colours serve them all
        canvas.restore_region(background)
        marks = _marks(axes, view, frame, trail[: place + 1], paths) + _captions(figure, frame, outcome.result)
        for artist in marks:
            figure.draw_artist(artist)
            artist.remove()
        pictures[place] = _indexed(drawing.picture_of(figure), pictures.get(len(trail) - 1))
    first, *others = (pictures[place] for place in sorted(pictures))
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


def _marks(axes: Axes, view: Projection, now: Frame, trail: list[Floats], paths: int) -> list[Artist]:
    return [
        drawing.draw_rows(axes, view, now["labels"]),
        *drawing.draw_paths(axes, trail, paths),
        *drawing.draw_true_centers(axes, view),
        *drawing.draw_centers(axes, view, now["centers"]),
    ]


def _captions(figure: Figure, now: Frame, result: Result) -> list[Artist]:
    title = f"Iteration {now['iteration']} of {result.iterations}" if now["iteration"] else "Start"
    return [
        drawing.write_at(figure, _PLANE[0], 44, title, 16, weight="bold"),
        drawing.write_at(figure, _PLANE[2], 44, f"error {rounded(now['error'], now['error'] / 20)}", 12, ha="right"),
    ]


def _indexed(picture: Image.Image, like: Image.Image | None) -> Image.Image:
    like = like or picture.quantize(method=Image.Quantize.MAXCOVERAGE)
    return picture.quantize(palette=like, dither=Image.Dither.NONE)
