"""Float64 passes over the rows: the costs of an assignment, and the gaps that seeding draws by."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.source import Source, locate, read, weight_of
from kmeansd_kernels.native.steps import add_step
from kmeansd_kernels.native.threads import Parts, first_part, next_part, span_of
from kmeansd_kernels.native.vectors import load, pointer, splat, total

BLOCK = 64  # rows that share one total of costs; parts are whole blocks


@inline
def gap_to(source: Source, row: int, centers: Floats, center: int, norm: int) -> float:
    located, gap = locate(source, row), splat(0.0, 8)
    for column in range(0, source.padded, 8):
        gap = add_step(gap, read(source, located, column) - load(centers, center * source.padded + column, 8), norm)
    return total(gap)  # type: ignore[no-any-return]


@kernel
def measure_parts(parts: Parts, source: Source, centers: Floats, labels: Labels, norm: int, costs: Floats) -> None:
    """Add to costs[part, cluster]: weighted distances, and their squares."""
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for row in range(start, stop):
            label, weight = pointer(labels, 0)[row], weight_of(source, row)
            gap, cluster = (
                gap_to(source, row, centers, label, norm),
                pointer(costs, (part * costs.shape[1] + label) * 2),
            )
            cluster[0] += weight * (gap if norm == 1 else math.sqrt(gap))
            cluster[1] += weight * (gap * gap if norm == 1 else gap)
        part = next_part(parts)


@kernel
def lower_gaps(
    parts: Parts, source: Source, centers: Floats, labels: Labels, norm: int, gaps: Floats, block_costs: Floats
) -> None:
    """Set the gaps, if any are kept, to those of the labelled centres. Given no labels, take in the one centre."""
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for first in range(start, stop, BLOCK):
            cost = 0.0
            for row in range(first, min(first + BLOCK, stop)):
                gap = gap_to(source, row, centers, pointer(labels, 0)[row] if len(labels) else 0, norm)
                if len(gaps):
                    pointer(gaps, 0)[row] = gap = gap if len(labels) else min(gap, pointer(gaps, 0)[row])
                cost += gap * weight_of(source, row)
            block_costs[first // BLOCK] = cost
        part = next_part(parts)


class Gaps(NamedTuple):
    kept: Floats  # if empty, they are found again from the labels
    centers: Floats
    labels: Labels
    norm: int


@inline
def _gap_of(source: Source, gaps: Gaps, row: int) -> float:
    return gaps.kept[row] if len(gaps.kept) else gap_to(source, row, gaps.centers, gaps.labels[row], gaps.norm)


@kernel
def look_up_gaps(source: Source, gaps: Gaps, indices: Indices) -> Floats:
    found = np.empty(len(indices))
    for index, row in enumerate(indices):
        found[index] = _gap_of(source, gaps, row)
    return found


@kernel
def draw_rows(source: Source, gaps: Gaps, running: Floats, fractions: Floats) -> Indices:
    """`running` is the running total of the blocks' costs."""
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * running[-1]
        block = first_above(running, target)
        passed = running[block - 1] if block else 0.0
        for row in range(block * BLOCK, min((block + 1) * BLOCK, source.rows)):
            cost = _gap_of(source, gaps, row) * weight_of(source, row)
            if cost > 0:
                drawn[index] = row
            passed += cost
            if passed > target and cost > 0:
                break
    return drawn
