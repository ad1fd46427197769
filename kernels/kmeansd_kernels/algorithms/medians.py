"""k-medians. Bradley, Mangasarian and Street, "Clustering via concave minimization", 1997."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.algorithms.context import FitContext, Solution
from kmeansd_kernels.algorithms.lloyd import run_lloyd
from kmeansd_kernels.algorithms.members import group_by_label
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.backends.host import open_reader
from kmeansd_kernels.backends.interface import Totals
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, prefetch, read_unmasked, weight_of
from kmeansd_kernels.native.selection import PADDING, weighted_median
from kmeansd_kernels.native.simd import stack, store

SCRATCH_VALUES = 1 << 22  # for each thread, unless one column of a cluster is more
_MAX_COLUMNS = 32
_ROWS_AHEAD = 16


def run_medians(context: FitContext, centers: Floats) -> Solution:
    return run_lloyd(context, centers, MedianUpdate())


class MedianUpdate:
    """An update rule for `run_lloyd`. It skips the clusters that are as it left them."""

    _medians: Floats = np.empty(0)
    _labels: Labels

    def __call__(self, context: FitContext, centers: Floats, totals: Totals) -> tuple[Floats, float]:
        if not context.rows.has_time():
            return centers, math.inf
        labels, stale = context.rows.labels(), np.ones(len(centers), np.bool_)
        if self._medians.shape == centers.shape:
            stale, changed = (centers != self._medians).any(axis=1), np.flatnonzero(labels != self._labels)
            stale[labels[changed]] = stale[self._labels[changed]] = True
        self._labels = labels.copy()
        self._medians = _compute_medians(context, self._labels, stale, centers)
        # The shift is unsquared, like the cost that `tol` compares it with: in a square, one outlier would rule.
        return self._medians, float((totals.weights * np.abs(self._medians - centers).sum(axis=1)).sum())


class _Groups(NamedTuple):
    rows: Indices  # cluster by cluster
    starts: Indices  # (k + 1,)
    clusters: Indices  # those with rows here, largest first
    block_size: int  # columns gathered at a time: a power of two


def _compute_medians(context: FitContext, labels: Labels, wanted: Numbers, centers: Floats) -> Floats:
    """Return the centres, with each wanted one that has rows replaced by their median in every column."""
    reader, medians = open_reader(context.rows), np.array(centers, order="C")
    rows, starts = group_by_label(labels, context.matrix.weights, wanted)
    if len(rows):
        sizes = np.diff(starts)
        block_size = 1 << min(_MAX_COLUMNS, max(1, SCRATCH_VALUES // int(sizes.max()))).bit_length() - 1
        groups = _Groups(rows, starts, np.argsort(-sizes)[: np.count_nonzero(sizes)], block_size)
        tasks, cycles = len(groups.clusters) * -(-reader.n_features // block_size), len(rows) * reader.n_features * 8
        run_parts(_find_medians, len(rows), tasks, cycles, context.rows.control, reader, groups, medians)
    return medians


@kernel
def _find_medians(parts: Parts, reader: Reader, groups: _Groups, medians: Floats) -> None:
    largest, n_blocks = groups.clusters[0], parts.total // len(groups.clusters)
    longest = groups.starts[largest + 1] - groups.starts[largest] + PADDING
    columns, weights = np.empty((min(groups.block_size, reader.n_features), longest)), np.empty((2, longest))
    task = first_part(parts)
    while task >= 0:
        cluster, first = groups.clusters[task // n_blocks], task % n_blocks * groups.block_size
        rows = groups.rows[groups.starts[cluster] : groups.starts[cluster + 1]]
        _find_block(reader, rows, first, columns[: reader.n_features - first], weights, medians[cluster])
        task = next_part(parts)


@routine
def _find_block(reader: Reader, rows: Indices, first: int, columns: Floats, weights: Floats, median: Floats) -> None:
    """Gather some columns of a cluster's rows, from `first` on, and set those columns of its median."""
    lanes, skip, total = stack(np.float64, 8), first % 8, 0.0
    for index in range(len(rows)):
        prefetch(locate(reader, rows[min(index + _ROWS_AHEAD, len(rows) - 1)]).address + first * reader.itemsize)
        row = locate(reader, rows[index])
        weights[0, index] = weight_of(reader, rows[index])
        total += weights[0, index]
        for start in range(0, len(columns), 8):
            store(lanes, 0, read_unmasked(reader, row, first - skip + start))
            for lane in range(8):
                column = np.uintp(start + lane - skip)  # It wraps round before the first.
                if column < np.uintp(len(columns)):
                    columns[column, index] = lanes[lane]
    for offset in range(len(columns)):
        guess = median[first + offset]
        median[first + offset] = weighted_median(columns[offset], weights[0], weights[1], len(rows), total, guess)
