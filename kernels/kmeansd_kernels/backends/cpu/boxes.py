"""For shortlists among many centres in few columns: rows in compact blocks, and the centres that a block can list.

A block has about √n rows, and only the centres in or near its bounding box are measured against them.
"""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import routine
from kmeansd_kernels.native.reader import Reader, read_row

_MAX_FEATURES, _MIN_CENTERS = 8, 512  # Beyond these, too few centres are ruled out to pay for ordering the rows.
_ROUNDING = 2.0**-40


def is_worth_boxing(n_rows: int, k: int, n_features: int) -> bool:
    return n_features <= _MAX_FEATURES and min(n_rows, k) >= _MIN_CENTERS


def count_block_rows(n_rows: int) -> int:
    """Return a power of two, and a multiple of 64, as the size of a part of `run_parts` is."""
    return max(64, 1 << math.isqrt(n_rows // 8).bit_length())


def order_in_blocks(points: DenseMatrix) -> Indices:
    """Return the rows in the order of a k-d tree, whose leaves are the blocks."""
    n_rows, length = points.n_rows, 1 << (points.n_rows - 1).bit_length()
    columns = np.full((points.n_features, length), np.nan)  # The padding sorts last.
    columns[:, :n_rows] = points.take(slice(None)).T
    order = np.arange(length)
    while length > count_block_rows(n_rows):
        nodes = order[: -(-n_rows // length) * length].reshape(-1, length)
        widths = [np.fmax.reduce(part := column[nodes], axis=1) - np.fmin.reduce(part, axis=1) for column in columns]
        length //= 2
        halves = columns[np.argmax(widths, axis=0)[:, None], nodes].argpartition(length, axis=1)
        nodes[:] = np.take_along_axis(nodes, halves, axis=1)
    return order[order < n_rows]


@routine
def bound_by_box(reader: Reader, rows: Indices, columns: Floats, box: Floats, bounds: Floats) -> None:
    """Write each centre's least and greatest squared distance to the rows' box. `columns` holds the centres."""
    low, high, point = box[0], box[1], box[2]
    low[:], high[:], bounds[:] = math.inf, -math.inf, 0.0
    for row in rows:
        read_row(reader, row, point)
        for column in range(len(columns)):
            low[column], high[column] = min(low[column], point[column]), max(high[column], point[column])
    for column in range(len(columns)):
        coordinates, least, greatest, start, stop = columns[column], bounds[0], bounds[1], low[column], high[column]
        for center in range(len(coordinates)):
            below, above = start - coordinates[center], coordinates[center] - stop
            least[center] += max(below, above, 0.0) ** 2
            greatest[center] += min(below, above) ** 2


@routine
def keep_candidates(bounds: Floats, prices: Floats, cheapest: Floats, kept: Labels) -> int:
    """List in order the centres that may be among a row's `len(cheapest)` cheapest, and return their number."""
    cheapest[:], last, n_kept = math.inf, len(cheapest) - 1, 0
    for center in range(bounds.shape[1]):
        rank, priced = last, bounds[1, center] * (1 + _ROUNDING) + prices[center]
        if priced < cheapest[last]:
            while rank and priced < cheapest[rank - 1]:
                cheapest[rank] = cheapest[rank - 1]
                rank -= 1
            cheapest[rank] = priced
    for center in range(bounds.shape[1]):
        if bounds[0, center] * (1 - _ROUNDING) + prices[center] <= cheapest[last]:
            kept[n_kept] = center
            n_kept += 1
    return n_kept
