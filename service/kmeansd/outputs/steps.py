"""A GIF of the centres travelling, with the rows coloured by their nearest centre at each iteration."""

from typing import IO, Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from kmeansd.errors import BadOptionError
from kmeansd.outcome import AnyOutcome
from kmeansd.outputs import drawing
from kmeansd.outputs.projection import project
from kmeansd.outputs.wording import rounded
from kmeansd.result import Frame, Projection, Result

_WIDTH, _HEIGHT = 1000, 720
_PLANE = (104, 64, 968, 648)
_SHOWN_ROWS = 4_000
_END_MILLISECONDS, _STEP_MILLISECONDS, _WHOLE_MILLISECONDS = 1500, 500, 8000


def write(outcome: AnyOutcome, file: IO[bytes]) -> None:
    if not isinstance(outcome.result, Result):
        raise BadOptionError("output=steps shows a fit's iterations, and a prediction has none. Use output=plot.")
    view = project(outcome, _SHOWN_ROWS, with_frames=True)
    if not (frames := view["frames"]):
        raise BadOptionError("output=steps needs the iterations, which a large job keeps only with include=history.")
    with drawing.new_figure(_WIDTH, _HEIGHT) as figure:
        axes = drawing.add_plane(figure, _PLANE, view)
        drawing.write_at(
            figure, _WIDTH // 2, 44, f"algorithm {outcome.result.algorithm}", 12, drawing.MUTED, ha="center"
        )
        canvas: Any = figure.canvas
        canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        pictures: list[Image.Image] = []
        for count in range(len(frames), 0, -1):  # the last frame first, since its colours serve them all
            canvas.restore_region(background)
            for artist in _marks(figure, axes, view, frames[:count]):
                figure.draw_artist(artist)
                artist.remove()
            pictures.append(_indexed(drawing.picture_of(figure), pictures[0] if pictures else None))
    first, *others = reversed(pictures)
    step = min(_STEP_MILLISECONDS, _WHOLE_MILLISECONDS // len(frames))
    durations = [_END_MILLISECONDS, *[step] * (len(frames) - 2), _END_MILLISECONDS]
    first.save(file, "GIF", save_all=True, append_images=others, duration=durations, loop=0, optimize=False)


def _marks(figure: Figure, axes: Axes, view: Projection, so_far: list[Frame]) -> list[Artist]:
    now, last = so_far[-1], view["frames"][-1]
    title = f"Iteration {now['iteration']} of {last['iteration']}" if now["iteration"] else "Start"
    return [
        drawing.draw_rows(axes, view, now["labels"]),
        *drawing.draw_paths(axes, so_far),
        *drawing.draw_true_centers(axes, view),
        *drawing.draw_centers(axes, view, now["centers"]),
        drawing.write_at(figure, _PLANE[0], 44, title, 16, weight="bold"),
        drawing.write_at(figure, _PLANE[2], 44, f"error {rounded(now['error'], now['error'] / 20)}", 12, ha="right"),
    ]


def _indexed(picture: Image.Image, like: Image.Image | None) -> Image.Image:
    like = like or picture.quantize(method=Image.Quantize.MAXCOVERAGE)
    return picture.quantize(palette=like, dither=Image.Dither.NONE)
