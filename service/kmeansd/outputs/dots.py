"""Thousands of dots in a few colours. A scatter plot would outline each one; a marker is drawn once and stamped."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from kmeansd_kernels.arrays import Floats, Numbers

_ROUNDS = 20  # each paints a share of every colour, so that none covers another
_MIN_DOTS_A_STAMP = 10
_MAX_EXACT_COLORS, _SHADES = 256, 8  # more colours are rounded to this many shades a channel, since each is a stamp


class Dots(Artist):
    def __init__(self, points: Floats, labels: Numbers, colors: Floats, radius: float) -> None:
        """`colors` has a row of RGBA for each label, and `radius` is in pixels."""
        super().__init__()
        if len(colors) > _MAX_EXACT_COLORS:
            rounded = np.column_stack([(colors[:, :3] * _SHADES).round() / _SHADES, colors[:, 3]])
            colors, places = np.unique(rounded, axis=0, return_inverse=True)
            labels = places[labels]
        self._points, self._labels, self._colors, self._radius = points, labels, colors, radius
        self.set_zorder(1)

    def draw(self, renderer: RendererBase) -> None:
        count, colors = len(self._labels), len(self._colors)
        rounds = min(_ROUNDS, 1 + count // (colors * _MIN_DOTS_A_STAMP))
        stamps = np.arange(count) * rounds // count * colors + self._labels
        order = np.argsort(stamps, kind="stable")
        size = Affine2D().scale(self._radius)
        pen, to_pixels = renderer.new_gc(), self.get_transform()
        pen.set_linewidth(0)
        for rows in np.split(order, np.flatnonzero(np.diff(stamps[order])) + 1):
            color = tuple(self._colors[self._labels[rows[0]]])
            renderer.draw_markers(pen, Path.unit_circle(), size, Path(self._points[rows]), to_pixels, color)
