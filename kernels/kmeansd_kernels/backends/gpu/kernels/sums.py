"""Cluster sums in fixed point, and the means that follow from them.

Each term is cut into integer digits, and each digit is added to a 64-bit counter that cannot overflow. Integer sums are
exact, so the order of the atomic additions cannot change them, and a row that leaves a cluster leaves no trace.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels import metric as metrics
from kmeansd_kernels.backends.gpu.kernels.access import (
    DeviceMatrix,
    Labelling,
    load_listed_rows,
    load_points,
    load_weights,
)
from kmeansd_kernels.backends.gpu.kernels.hamerly import Centers
from kmeansd_kernels.backends.reference import DeviceArray

COSINE = tl.constexpr(metrics.COSINE)


class FixedPointSums(NamedTuple):
    counters: DeviceArray  # (copies, digits, k * (n_features + 1)): the sums, then the weights
    copies: int  # Programs spread over the copies, so that they contend less when clusters are few.
    digits: int
    k: int
    base: float  # like the two below, a power of two
    point_scale: float  # brings every weighted value below 1
    weight_scale: float


@triton.jit
def measure_bit_range(points: DeviceMatrix, ends: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """Write the value of the lowest bit that is set in any point, and the greatest magnitude, into `ends`."""
    least = tl.full((ROWS, COLUMNS), float("inf"), tl.float64)
    greatest = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(tl.program_id(0) * ROWS, points.n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        for first in range(0, points.n_features, COLUMNS):
            size = tl.abs(load_points(points, row, first + tl.arange(0, COLUMNS)[None, :], row < points.n_rows))
            bits = size.to(tl.int64, bitcast=True)
            cleared = tl.where(bits << 12 == 0, 0, bits & (bits - 1))  # A power of two has only its implied bit.
            least = tl.where(size > 0, tl.minimum(least, size - cleared.to(tl.float64, bitcast=True)), least)
            greatest = tl.maximum(greatest, size)
    tl.atomic_min(ends, tl.min(tl.min(least, 1)), sem="relaxed")
    tl.atomic_max(ends + 1, tl.max(tl.max(greatest, 1)), sem="relaxed")


@triton.jit
def add_terms(
    fixed: FixedPointSums,
    n_cells: tl.tensor,
    term: tl.tensor,
    add_at: tl.tensor,
    remove_at: tl.tensor,
    removes: tl.tensor,
) -> None:
    """Add terms below 1 in magnitude to the counters `add_at`, and where `removes`, subtract them at `remove_at`."""
    counters = fixed.counters + (tl.program_id(0) % fixed.copies) * fixed.digits * n_cells
    for _ in range(fixed.digits):
        term *= fixed.base
        digit = term.to(tl.int64)
        term -= digit.to(tl.float64)
        tl.atomic_add(counters + add_at, digit, digit != 0, sem="relaxed")
        tl.atomic_add(counters + remove_at, -digit, (digit != 0) & removes, sem="relaxed")
        counters += n_cells


@triton.jit
def move_rows(
    points: DeviceMatrix, labelling: Labelling, fixed: FixedPointSums, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Move rows from their previous clusters (-1 for none) to their new ones, and count those of positive weight."""
    n_rows = tl.load(labelling.moved.length)
    counted = tl.zeros((ROWS,), tl.int32)
    sums = tl.cast(fixed.k, tl.int64) * points.n_features
    n_cells = sums + fixed.k
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row, valid = load_listed_rows(labelling.moved, start + tl.arange(0, ROWS), n_rows)
        new = tl.load(labelling.labels + row).to(tl.int64)
        old = tl.load(labelling.previous + row).to(tl.int64)
        weight = load_weights(points, row, valid)
        counted += (weight > 0).to(tl.int32)
        add_terms(fixed, n_cells, weight * fixed.weight_scale, sums + new, sums + old, old >= 0)
        for first in range(0, points.n_features, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            term = load_points(points, row[:, None], column, valid[:, None]) * weight[:, None] * fixed.point_scale
            add_at = new[:, None] * points.n_features + column
            remove_at = old[:, None] * points.n_features + column
            add_terms(fixed, n_cells, term, add_at, remove_at, old[:, None] >= 0)
    total = tl.sum(counted)
    tl.atomic_add(labelling.n_moved, total, total > 0, sem="relaxed")


@triton.jit
def read_totals(
    fixed: FixedPointSums, n_features: tl.tensor, moved: tl.tensor, tied: tl.tensor, totals: tl.tensor,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Write the sums, the weights, `moved` and `tied` side by side, so that one copy takes them to the host."""
    sums = tl.cast(fixed.k, tl.int64) * n_features
    n_cells = sums + fixed.k
    for start in range(tl.program_id(0).to(tl.int64) * ROWS, n_cells, tl.num_programs(0) * ROWS):
        cell = start + tl.arange(0, ROWS)
        total = tl.zeros((ROWS,), tl.float64)
        for index in range(fixed.digits - 1, -1, -1):
            digit = tl.zeros((ROWS,), tl.int64)
            for copy in tl.range(fixed.copies, loop_unroll_factor=8):
                digit += tl.load(fixed.counters + (copy * fixed.digits + index) * n_cells + cell, cell < n_cells, 0)
            total = (total + digit.to(tl.float64)) * (1 / fixed.base)
        tl.store(totals + cell, total / tl.where(cell < sums, fixed.point_scale, fixed.weight_scale), cell < n_cells)
    if tl.program_id(0) == 0:
        tl.store(totals + n_cells, tl.load(moved).to(tl.float64))
        tl.store(totals + n_cells + 1, tl.load(tied).to(tl.float64))


@triton.jit
def compute_means(
    totals: tl.tensor, metric: tl.tensor, centers: Centers, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Set the upcoming centres as `cluster_means` would, so that the centres need not leave the device.

    After what `read_totals` wrote, `totals` gets each centre's shift, and then its projection on a fixed line.
    Duplicate centres have equal projections, so the host can rule them out from k numbers.
    """
    weights = totals + tl.cast(centers.k, tl.int64) * centers.n_features
    for start in range(tl.program_id(0) * ROWS, centers.k, tl.num_programs(0) * ROWS):
        center = start + tl.arange(0, ROWS)[:, None]
        valid = center < centers.k
        column = tl.arange(0, COLUMNS)[None, :]
        cell = center.to(tl.int64) * centers.n_features + column
        weight = tl.load(weights + center, valid, 0.0)
        divisor = weight
        if metric == COSINE:
            squares = tl.zeros((ROWS, COLUMNS), tl.float64)
            for first in range(0, centers.n_features, COLUMNS):
                summed = tl.load(totals + first + cell, valid & (first + column < centers.n_features), 0.0)
                squares += summed * summed
            divisor = tl.sqrt(tl.sum(squares, 1, keep_dims=True))
        moves = divisor > weight * 1e-12
        shifts = tl.zeros((ROWS, COLUMNS), tl.float64)
        projections = shifts
        for first in range(0, centers.n_features, COLUMNS):
            inside = valid & (first + column < centers.n_features)
            current = tl.load(centers.current + first + cell, inside, 0.0)
            mean = tl.where(moves, tl.load(totals + first + cell, inside, 0.0) / tl.where(moves, divisor, 1.0), current)
            tl.store(centers.upcoming + first + cell, mean, inside)
            shifts += (mean - current) * (mean - current)
            projections += mean * (first + column + 1)
        tl.store(
            weights + 2 * centers.k + 2 + center, tl.sum(projections, 1, keep_dims=True) / centers.n_features, valid
        )
        tl.store(weights + centers.k + 2 + center, weight * tl.sum(shifts, 1, keep_dims=True), valid)
