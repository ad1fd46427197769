"""Cluster sums in fixed point.

Each term is cut into integer digits, and each digit is added to a 64-bit counter with room to spare. Integer sums are
exact, so the order of the atomic additions cannot change them, and a row that leaves a cluster leaves no trace.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints, Labelling, listed_rows, load_points, load_weights
from kmeansd_kernels.backends.reference import DeviceArray


class Ledger(NamedTuple):
    counters: DeviceArray  # (copies, digits, k * (width + 1)): the sums, then the weights
    copies: int  # programs spread over these, so that few clusters do not mean a queue for each counter
    digits: int
    k: int
    base: float  # like the two below, a power of two
    point_scale: float  # brings every weighted value below 1
    weight_scale: float


@triton.jit
def measure_extent(points: DevicePoints, extent: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> None:
    """The value of the lowest bit that is set in any point, and the greatest magnitude."""
    least = tl.full((ROWS, COLUMNS), float("inf"), tl.float64)
    greatest = tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(tl.program_id(0) * ROWS, points.length, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)[:, None]
        for first in range(0, points.n_features, COLUMNS):
            size = tl.abs(load_points(points, row, first + tl.arange(0, COLUMNS)[None, :], row < points.length))
            bits = size.to(tl.int64, bitcast=True)
            cleared = tl.where(bits << 12 == 0, 0, bits & (bits - 1))  # a power of two has only its implied bit
            least = tl.where(size > 0, tl.minimum(least, size - cleared.to(tl.float64, bitcast=True)), least)
            greatest = tl.maximum(greatest, size)
    tl.atomic_min(extent, tl.min(tl.min(least, 1)), sem="relaxed")
    tl.atomic_max(extent + 1, tl.max(tl.max(greatest, 1)), sem="relaxed")


@triton.jit
def post(
    ledger: Ledger, page: tl.tensor, term: tl.tensor, credit: tl.tensor, debit: tl.tensor, owed: tl.tensor
) -> None:
    """Add terms below 1 in magnitude to the counters `credit`, and where `owed`, take them from `debit`."""
    counters = ledger.counters + (tl.program_id(0) % ledger.copies) * ledger.digits * page
    for _ in range(ledger.digits):
        term *= ledger.base
        digit = term.to(tl.int64)
        term -= digit.to(tl.float64)
        tl.atomic_add(counters + credit, digit, digit != 0, sem="relaxed")
        tl.atomic_add(counters + debit, -digit, (digit != 0) & owed, sem="relaxed")
        counters += page


@triton.jit
def transfer_rows(
    points: DevicePoints, labelling: Labelling, ledger: Ledger, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Move rows from their former clusters (-1 for none) to their new ones, and count those that weigh anything."""
    count = tl.load(labelling.moved.length)
    counted = tl.zeros((ROWS,), tl.int32)
    sums = tl.cast(ledger.k, tl.int64) * points.n_features
    page = sums + ledger.k
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row, live = listed_rows(labelling.moved, start + tl.arange(0, ROWS), count)
        new = tl.load(labelling.labels + row).to(tl.int64)
        old = tl.load(labelling.former + row).to(tl.int64)
        weight = load_weights(points, row, live)
        counted += (weight > 0).to(tl.int32)
        post(ledger, page, weight * ledger.weight_scale, sums + new, sums + old, old >= 0)
        for first in range(0, points.n_features, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            term = load_points(points, row[:, None], column, live[:, None]) * weight[:, None] * ledger.point_scale
            credit = new[:, None] * points.n_features + column
            debit = old[:, None] * points.n_features + column
            post(ledger, page, term, credit, debit, old[:, None] >= 0)
    total = tl.sum(counted)
    tl.atomic_add(labelling.weighty_moves, total, total > 0, sem="relaxed")


@triton.jit
def read_totals(
    ledger: Ledger, n_features: tl.tensor, moved: tl.tensor, tied: tl.tensor, totals: tl.tensor, ROWS: tl.constexpr
) -> None:  # fmt: skip
    """The sums, the weights and the two counts, side by side so that one copy takes them to the host."""
    sums = tl.cast(ledger.k, tl.int64) * n_features
    page = sums + ledger.k
    for start in range(tl.program_id(0).to(tl.int64) * ROWS, page, tl.num_programs(0) * ROWS):
        cell = start + tl.arange(0, ROWS)
        total = tl.zeros((ROWS,), tl.float64)
        for place in range(ledger.digits - 1, -1, -1):
            digit = tl.zeros((ROWS,), tl.int64)
            for copy in tl.range(ledger.copies, loop_unroll_factor=8):
                digit += tl.load(ledger.counters + (copy * ledger.digits + place) * page + cell, cell < page, 0)
            total = (total + digit.to(tl.float64)) * (1 / ledger.base)
        tl.store(totals + cell, total / tl.where(cell < sums, ledger.point_scale, ledger.weight_scale), cell < page)
    if tl.program_id(0) == 0:
        tl.store(totals + page, tl.load(moved).to(tl.float64))
        tl.store(totals + page + 1, tl.load(tied).to(tl.float64))
