"""Low-precision copies of points, and what can be proved from distances between them.

A sketch is (point - origin) * scale, clamped to a box and rounded. Clamping never lengthens a distance, and the
triangle inequality bounds what rounding does to it, so outliers and far centres need no case of their own.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from kmeansd_kernels.backends.array import DeviceArray
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, RowList, append_rows, listed_rows, load_points

PADDING_SQUARE = tl.constexpr(1e30)  # puts a padding centre beyond every real one


class Sketch(NamedTuple):
    cells: DeviceArray  # (length, steps * COLUMNS), padded with 0
    squares: DeviceArray  # (length,): each row's squared length
    residuals: DeviceArray  # (length,): at least the distance from each row to the point that it stands for
    longest: DeviceArray  # (1,): the greatest length of a row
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


class Scores(NamedTuple):
    """A filter's two least squared distances, by slot in the list of rows that it was given."""

    best: DeviceArray
    second: DeviceArray


@triton.jit
def draw_sketch(
    points: DevicePoints, origin: tl.tensor, scale: tl.tensor, precision: Precision, steps: tl.tensor, sketch: Sketch,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    for start in range(tl.program_id(0) * ROWS, sketch.length, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < points.length
        stored = row < sketch.length
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        misses = squares
        for step in range(steps):
            column = step * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            shift = tl.load(origin + column, column < points.width, 0.0)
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
        tl.atomic_max(sketch.longest, tl.max(length).to(tl.float32), sem="relaxed")


@triton.jit
def score_error(precision: Precision, ours: tl.tensor, theirs: tl.tensor) -> tl.tensor:
    return precision.product * ours * theirs + precision.summing * (ours * ours + theirs * theirs)


@triton.jit
def judge_scores(
    unsettled: RowList, scores: Scores, rows: Sketch, centers: Sketch, precision: Precision, labels: tl.tensor,
    margins: tl.tensor, cutoffs: tl.tensor, doubtful: RowList, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Set the margins that the scores prove. A row with none is doubtful, and its cutoff bounds its centre's score."""
    count = tl.load(unsettled.length)
    longest = tl.load(centers.longest)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(unsettled, slot, count)
        label = tl.load(labels + row, live, 0)
        length = tl.sqrt(tl.load(rows.squares + row))
        blur = tl.load(rows.residuals + row) + precision.floor

        error = score_error(precision, length, tl.sqrt(tl.load(centers.squares + label)))
        upper = tl.sqrt(tl.load(scores.best + slot, live, 0.0) + error) + blur + tl.load(centers.residuals + label)
        upper *= 1 + precision.slack

        # Only a centre nearer than the second score says could break this bound, and none of those is beyond `reach`.
        second = tl.load(scores.second + slot, live, 0.0)
        reach = tl.minimum(longest, length + tl.sqrt(second))
        lower = tl.sqrt(tl.maximum(second - score_error(precision, length, reach), 0.0)) * (1 - precision.slack)
        margin = lower - blur - precision.rounding * reach - upper

        # The nearest centre is within `upper`, which limits its length and so its score.
        reach = tl.minimum(longest, (length + blur + upper) * 1.01)
        farthest = upper + blur + precision.rounding * reach
        cutoff = (farthest * farthest + score_error(precision, length, reach)) * (1 + precision.slack)

        in_doubt = live & (margin <= 0)
        tl.store(margins + row, margin, live)
        tl.store(cutoffs + row, cutoff, in_doubt)
        append_rows(doubtful, row, in_doubt)
