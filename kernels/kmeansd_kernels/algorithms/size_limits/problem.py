"""The rows as the assignment sees them: with duplicates merged, or as a sample with limits to match."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kmeansd_kernels.algorithms.size_limits.limits import Limits
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.host import load_for_shortlists, open_reader
from kmeansd_kernels.backends.interface import Rows
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.reader import Reader, locate, read
from kmeansd_kernels.native.simd import bits, load, reinterpret, splat, total
from kmeansd_kernels.tuning import size_limits as tuning


@dataclass(frozen=True, slots=True)
class Problem:
    rows: Rows
    reader: Reader
    supplies: Floats  # what each row adds to its cluster's size
    total_supply: float
    limits: Limits

    def with_limits(self, limits: Limits) -> "Problem":
        return replace(self, limits=limits)


def pose_problem(rows: Rows, picked: Indices | None, supplies: Floats, limits: Limits, k: int) -> Problem:
    rows = load_for_shortlists(rows, picked, k)
    return Problem(rows, open_reader(rows), supplies, float(supplies.sum()), limits)


def merge_duplicates(rows: Rows, weights: Floats, limits: Limits, k: int) -> tuple[Problem, Indices, Indices]:
    """Return the problem, the row of it that stands for each of the data's, and the first of the data's for each.

    Prices cannot part duplicates, so the flow does, and it can move a merged row's duplicates all at once.
    A merged row is kept below a cluster's size, so that few clusters share it.
    """
    table = np.full(1 << (2 * len(weights)).bit_length(), -1, np.int32)
    multipliers = np.random.default_rng(0).integers(2**62, size=open_reader(rows).padded) * 2 + 1
    merged_into, firsts, supplies = _merge(open_reader(rows), weights, weights.sum() / k, multipliers, table)
    if len(firsts) > tuning.MAX_DISTINCT_SHARE * len(weights):
        firsts = np.arange(len(weights))
        return pose_problem(rows, None, weights, limits, k), firsts, firsts
    return pose_problem(rows, firsts, supplies, limits, k), merged_into, firsts


@kernel
def _merge(
    reader: Reader, weights: Floats, max_supply: float, multipliers: Indices, table: Labels
) -> tuple[Indices, Indices, Floats]:
    merged_into, firsts = np.empty(reader.rows, np.int64), np.empty(reader.rows, np.int64)
    supplies, codes, n_merged = np.zeros(reader.rows), np.empty(reader.rows, np.int64), 0
    for row in range(reader.rows):  # This has its own loop, so that the table's cache misses overlap.
        codes[row] = _hash_row(reader, row, multipliers)
    for row in range(reader.rows):
        slot = codes[row] & (len(table) - 1)
        held = table[slot]
        while held >= 0:
            if codes[firsts[held]] == codes[row] and _are_equal(reader, row, firsts[held]):
                break
            slot = (slot + 1) & (len(table) - 1)
            held = table[slot]
        if held < 0 or supplies[held] + weights[row] > max_supply:
            table[slot], firsts[n_merged] = n_merged, row
            n_merged += 1
        merged_into[row] = table[slot]
        supplies[table[slot]] += weights[row]
    return merged_into, firsts[:n_merged], supplies[:n_merged]


@inline
def _hash_row(reader: Reader, row: int, multipliers: Indices) -> int:
    """Whole numbers have zeros for their low bits, which an irrational factor fills."""
    located, sums = locate(reader, row), splat(0, 8)
    for column in range(0, reader.padded, 8):
        sums += reinterpret(read(reader, located, column) * math.pi + 0.0, np.int64) * load(multipliers, column, 8)
    code: int = total(sums)
    return (code ^ code >> 32) * 0x2545F4914F6CDD1D >> 31


@inline
def _are_equal(reader: Reader, row: int, other: int) -> bool:
    these, those, differing = locate(reader, row), locate(reader, other), 0
    for column in range(0, reader.padded, 8):
        differing |= bits(read(reader, these, column) != read(reader, those, column))
    return not differing


def sample_problem(problem: Problem, order: Indices, size: int, k: int, rng: np.random.Generator) -> Problem:
    """Draw `size` rows by supply, evenly along this order, and scale the limits to them."""
    running = np.cumsum(problem.supplies[order])
    scale = size / running[-1]
    counts = np.diff(np.minimum(np.floor(running * scale + rng.uniform(0.01, 0.99)), size), prepend=0)
    low, high = (
        min(round(problem.limits.low * scale), size // k),
        max(round(problem.limits.high * scale), -(-size // k)),
    )
    return pose_problem(problem.rows, order[counts > 0], counts[counts > 0], Limits(float(low), float(high)), k)
