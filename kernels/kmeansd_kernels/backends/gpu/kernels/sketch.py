"""Low-precision copies of points.

A sketch is (point - origin) * scale, clamped to a box and rounded. Clamping never lengthens a distance, and the
triangle inequality bounds what rounding does to it, so outliers and far centres need no case of their own.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, load_points
from kmeansd_kernels.backends.reference import DeviceArray

PADDING_SQUARE = tl.constexpr(1e30)  # puts a padding centre beyond every real one


class Sketch(NamedTuple):
    cells: DeviceArray  # (length, steps * COLUMNS), padded with 0
    squares: DeviceArray  # (length,): each row's squared length
    residuals: DeviceArray  # (length,): at least the distance from each row to the point that it stands for
    extremes: DeviceArray  # (2,): the greatest length of a row, and the greatest residual
    length: int  # a sketch of centres is padded to whole tiles


class Precision(NamedTuple):
    """The limits of a filter's number format, and of the way it works out squared distances."""

    ceiling: np.float32  # cells are clamped to ± this
    smallest: np.float32  # and flushed to 0 below this
    rounding: np.float32  # rounding moves a row of length r by at most rounding * r + floor
    floor: np.float32
    product: np.float32  # a score for lengths r and s is within product * r * s + summing * (r² + s²) of the truth
    summing: np.float32
    slack: np.float32  # the share of a distance that every other rounding comes to, those in the proof included


@triton.jit
def draw_sketch(
    points: DevicePoints, origin: tl.tensor, scale: tl.tensor, precision: Precision, steps: tl.tensor, sketch: Sketch,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    longest = tl.zeros((ROWS,), tl.float32)
    worst = longest
    for start in range(tl.program_id(0) * ROWS, sketch.length, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < points.length
        stored = row < sketch.length
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        misses = squares
        for step in range(steps):
            column = step * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            shift = tl.load(origin + column, column < points.n_features, 0.0)
            true = tl.where(
                live[:, None], (load_points(points, row[:, None], column, live[:, None]) - shift) * scale, 0.0
            )
            clamped = tl.minimum(tl.maximum(true.to(tl.float32), -precision.ceiling), precision.ceiling)
            cell = tl.where(tl.abs(clamped) < precision.smallest, 0.0, clamped).to(sketch.cells.dtype.element_ty)
            tl.store(sketch.cells + row[:, None].to(tl.int64) * (steps * COLUMNS) + column, cell, stored[:, None])
            kept = cell.to(tl.float64)
            squares += kept * kept
            misses += (true - kept) * (true - kept)
        square = tl.sum(squares, 1)
        length = tl.sqrt(square)
        residual = tl.sqrt(tl.sum(misses, 1)) * (1 + 2**-20) + length * 2**-45  # the shift rounds too
        tl.store(sketch.squares + row, tl.where(live, square.to(tl.float32), PADDING_SQUARE), stored)
        tl.store(sketch.residuals + row, residual.to(tl.float32), stored)
        longest, worst = tl.maximum(longest, length.to(tl.float32)), tl.maximum(worst, residual.to(tl.float32))
    tl.atomic_max(sketch.extremes, tl.max(longest), sem="relaxed")
    tl.atomic_max(sketch.extremes + 1, tl.max(worst), sem="relaxed")
