"""Float64 passes over the rows: the costs of an assignment, and the gaps that seeding draws by."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.native.distances import add_difference
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, rows_of_part
from kmeansd_kernels.native.reader import Reader, locate, read, weight_of
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.simd import load, pointer, splat, total

BLOCK = 64  # rows that share one total of costs; parts are whole blocks


@inline
def sq_dist_to(reader: Reader, row: int, centers: Floats, center: int, norm: int) -> float:
    located, sq_dist = locate(reader, row), splat(0.0, 8)
    for column in range(0, reader.padded, 8):
        sq_dist = add_difference(
            sq_dist, read(reader, located, column) - load(centers, center * reader.padded + column, 8), norm
        )
    return total(sq_dist)  # type: ignore[no-any-return]


@kernel
def measure_parts(parts: Parts, reader: Reader, centers: Floats, labels: Labels, norm: int, costs: Floats) -> None:
    """Add to costs[part, cluster]: weighted distances, and their squares."""
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            label, weight = pointer(labels, 0)[row], weight_of(reader, row)
            sq_dist, cluster = (
                sq_dist_to(reader, row, centers, label, norm),
                pointer(costs, (part * costs.shape[1] + label) * 2),
            )
            cluster[0] += weight * (sq_dist if norm == 1 else math.sqrt(sq_dist))
            cluster[1] += weight * (sq_dist * sq_dist if norm == 1 else sq_dist)
        part = next_part(parts)


@kernel
def lower_sq_dists(
    parts: Parts, reader: Reader, centers: Floats, labels: Labels, norm: int, sq_dists: Floats, block_costs: Floats
) -> None:
    """Set the gaps, if any are kept, to those of the labelled centres. Given no labels, take in the one centre."""
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, BLOCK):
            cost = 0.0
            for row in range(first, min(first + BLOCK, stop)):
                sq_dist = sq_dist_to(reader, row, centers, pointer(labels, 0)[row] if len(labels) else 0, norm)
                if len(sq_dists):
                    pointer(sq_dists, 0)[row] = sq_dist = (
                        sq_dist if len(labels) else min(sq_dist, pointer(sq_dists, 0)[row])
                    )
                cost += sq_dist * weight_of(reader, row)
            block_costs[first // BLOCK] = cost
        part = next_part(parts)


class SqDists(NamedTuple):
    kept: Floats  # if empty, they are found again from the labels
    centers: Floats
    labels: Labels
    norm: int


@inline
def _sq_dist_of(reader: Reader, sq_dists: SqDists, row: int) -> float:
    return (
        sq_dists.kept[row]
        if len(sq_dists.kept)
        else sq_dist_to(reader, row, sq_dists.centers, sq_dists.labels[row], sq_dists.norm)
    )


@kernel
def look_up_sq_dists(reader: Reader, sq_dists: SqDists, indices: Indices) -> Floats:
    found = np.empty(len(indices))
    for index, row in enumerate(indices):
        found[index] = _sq_dist_of(reader, sq_dists, row)
    return found


@kernel
def draw_rows(reader: Reader, sq_dists: SqDists, running: Floats, fractions: Floats) -> Indices:
    """`running` is the running total of the blocks' costs."""
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * running[-1]
        block = first_above(running, target)
        passed = running[block - 1] if block else 0.0
        for row in range(block * BLOCK, min((block + 1) * BLOCK, reader.rows)):
            cost = _sq_dist_of(reader, sq_dists, row) * weight_of(reader, row)
            if cost > 0:
                drawn[index] = row
            passed += cost
            if passed > target and cost > 0:
                break
    return drawn
