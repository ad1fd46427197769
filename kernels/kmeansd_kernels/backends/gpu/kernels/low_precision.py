"""Low-precision copies of points, and what scores between them prove about the true distances.

A copy is (point - origin) * scale, clamped to a box and rounded. Clamping never lengthens a distance, and the
triangle inequality bounds what rounding does to it, so outliers and far centres need no case of their own.
A score is a squared distance between two copies, as a filter computes it. docs/gpu.md derives the bounds.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix, Labelling, load_points, relabel
from kmeansd_kernels.backends.reference import DeviceArray

PADDING_SQ_NORM = tl.constexpr(1e30)  # puts a padding centre beyond every real one


class LowPrecisionCopy(NamedTuple):
    data: DeviceArray  # (n_rows, n_steps * COLUMNS), padded with 0
    sq_norms: DeviceArray  # (n_rows,)
    errors: DeviceArray  # (n_rows,): at least the distance from each row to the point that it stands for
    maxima: DeviceArray  # (2,): the greatest norm of a row, and the greatest error
    n_rows: int  # A copy of centres is padded to whole tiles.


class Precision(NamedTuple):
    """The limits of a filter's number format, and of the way it computes squared distances."""

    ceiling: np.float32  # Values are clamped to ± this,
    smallest: np.float32  # and flushed to 0 below this.
    rounding: np.float32  # Rounding moves a row of norm r by at most rounding * r + floor.
    floor: np.float32
    product: np.float32  # A score for norms r and s errs by at most product * r * s + summing * (r² + s²).
    summing: np.float32
    relative: np.float32  # All other rounding, the proof's included, comes to at most this share of a distance.


@triton.jit
def write_copy(
    points: DeviceMatrix, origin: tl.tensor, scale: tl.tensor, precision: Precision, n_steps: tl.tensor,
    copy: LowPrecisionCopy, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    max_norm = tl.zeros((ROWS,), tl.float32)
    max_error = max_norm
    for start in range(tl.program_id(0) * ROWS, copy.n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        valid = row < points.n_rows
        stored = row < copy.n_rows
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        sq_errors = squares
        for step in range(n_steps):
            column = step * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            shift = tl.load(origin + column, column < points.n_features, 0.0)
            true = tl.where(
                valid[:, None], (load_points(points, row[:, None], column, valid[:, None]) - shift) * scale, 0.0
            )
            clamped = tl.minimum(tl.maximum(true.to(tl.float32), -precision.ceiling), precision.ceiling)
            cell = tl.where(tl.abs(clamped) < precision.smallest, 0.0, clamped).to(copy.data.dtype.element_ty)
            tl.store(copy.data + row[:, None].to(tl.int64) * (n_steps * COLUMNS) + column, cell, stored[:, None])
            kept = cell.to(tl.float64)
            squares += kept * kept
            sq_errors += (true - kept) * (true - kept)
        sq_norm = tl.sum(squares, 1)
        norm = tl.sqrt(sq_norm)
        error = tl.sqrt(tl.sum(sq_errors, 1)) * (1 + 2**-20) + norm * 2**-45  # Subtracting the origin rounds too.
        tl.store(copy.sq_norms + row, tl.where(valid, sq_norm.to(tl.float32), PADDING_SQ_NORM), stored)
        tl.store(copy.errors + row, error.to(tl.float32), stored)
        max_norm, max_error = tl.maximum(max_norm, norm.to(tl.float32)), tl.maximum(max_error, error.to(tl.float32))
    tl.atomic_max(copy.maxima, tl.max(max_norm), sem="relaxed")
    tl.atomic_max(copy.maxima + 1, tl.max(max_error), sem="relaxed")


@triton.jit
def bound_score_error(precision: Precision, x: tl.tensor, c: tl.tensor) -> tl.tensor:
    return precision.product * x * c + precision.summing * (x * x + c * c)


@triton.jit
def prove_labels(
    rows: LowPrecisionCopy, centers: LowPrecisionCopy, precision: Precision, labelling: Labelling, row: tl.tensor,
    valid: tl.tensor, label: tl.tensor, best: tl.tensor, second: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Set the slacks and labels that each row's two least scores prove.

    Return which rows are left ambiguous, and for each a cutoff that its nearest centre's score cannot pass.
    """
    max_norm, max_error = tl.load(centers.maxima), tl.load(centers.maxima + 1)
    norm = tl.sqrt(tl.load(rows.sq_norms + row))
    row_error = tl.load(rows.errors + row) + precision.floor

    error = bound_score_error(precision, norm, tl.sqrt(tl.load(centers.sq_norms + label)))
    upper = (tl.sqrt(best + error) + row_error + tl.load(centers.errors + label)) * (1 + precision.relative)

    # Only a centre nearer than the second score says could break this bound, and `norm_limit` bounds its norm.
    norm_limit = tl.minimum(max_norm, norm + tl.sqrt(second))
    lower = tl.sqrt(tl.maximum(second - bound_score_error(precision, norm, norm_limit), 0.0)) * (1 - precision.relative)
    slack = lower - row_error - tl.minimum(precision.rounding * norm_limit, max_error) - upper

    # The nearest centre is within `upper`, which limits its norm and so its score.
    norm_limit = tl.minimum(max_norm, (norm + row_error + upper) * 1.01)
    farthest = upper + row_error + tl.minimum(precision.rounding * norm_limit, max_error)
    cutoff = (farthest * farthest + bound_score_error(precision, norm, norm_limit)) * (1 + precision.relative)

    tl.store(labelling.slacks + row, slack, valid)
    relabel(labelling, row, label, valid & (slack > 0))
    return valid & (slack <= 0), cutoff
