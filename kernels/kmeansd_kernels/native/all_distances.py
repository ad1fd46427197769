"""The distance from every row to every centre, by direct float64 differences, which unlike products never cancel."""

import numpy as np

from kmeansd_kernels.arrays import Floats, Numbers, Singles
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN
from kmeansd_kernels.native.distances import add_difference, to_distances, zero_padded
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, make_reader, read_row
from kmeansd_kernels.native.simd import LANES, convert, load, pointer, splat, stack, store

# A group of rows is measured against a panel of centres, one to a lane. The sums take half of the registers or less.
_GROUP, _PANEL = LANES // 2, 8
_N_SUMS = _GROUP * _PANEL
_BLOCK = 4 * _GROUP  # rows that use a panel while it is in the cache


def measure_all(points: DenseMatrix, centers: Floats, metric: int, in_float32: bool, control: Control) -> Numbers:
    """Return (rows, k) distances."""
    n_rows, (k, n_features) = points.n_rows, centers.shape
    panels = zero_padded(centers, rows=_PANEL).reshape(-1, _PANEL, n_features).transpose(0, 2, 1).copy()
    doubles, singles = np.empty((n_rows * (not in_float32), k)), np.empty((n_rows * in_float32, k), np.float32)
    arguments = make_reader(points), panels, metric, doubles, singles
    work_per_row = len(panels) * (n_features + 16)
    run_parts(_measure_parts, n_rows, part_count(n_rows, work_per_row), n_rows * work_per_row, control, *arguments)
    return singles if in_float32 else doubles


@kernel
def _measure_parts(
    parts: Parts, reader: Reader, panels: Floats, metric: int, doubles: Floats, singles: Singles
) -> None:
    """It fills whichever of `doubles` and `singles` has rows."""
    points, distances = np.zeros((_BLOCK, reader.padded)), np.empty((_BLOCK, len(panels) * _PANEL))
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, _BLOCK):
            if halted(parts):
                break
            n_rows = min(_BLOCK, stop - first)
            for row in range(n_rows):
                read_row(reader, first + row, points[row])
            _measure_block(points, n_rows, panels, metric, distances)
            _copy_out(distances, first, n_rows, doubles, singles)
        part = next_part(parts)


@routine
def _measure_block(points: Floats, n_rows: int, panels: Floats, metric: int, distances: Floats) -> None:
    sums = stack(np.float64, _N_SUMS)
    for panel in range(len(panels)):
        for first in range(0, n_rows, _GROUP):
            if metric == MANHATTAN:
                _sum_differences(points, first, panels, panel, MANHATTAN, sums)
            else:
                _sum_differences(points, first, panels, panel, EUCLIDEAN, sums)
            for row in range(_GROUP):
                at = (first + row) * distances.shape[1] + panel * _PANEL
                store(distances, at, to_distances(load(sums, row * _PANEL, _PANEL), metric))


@inline
def _sum_differences(points: Floats, first: int, panels: Floats, panel: int, metric: int, sums: Floats) -> None:
    n_features, stride = panels.shape[1], points.shape[1]
    group, columns = pointer(points, first * stride), pointer(panels, panel * n_features * _PANEL)
    for row in range(_GROUP):
        store(sums, row * _PANEL, splat(0.0, _PANEL))
    for column in range(n_features):
        centers = load(columns, column * _PANEL, _PANEL)
        for row in range(_GROUP):
            difference = centers - group[row * stride + column]
            store(sums, row * _PANEL, add_difference(load(sums, row * _PANEL, _PANEL), difference, metric))


@routine
def _copy_out(distances: Floats, first: int, n_rows: int, doubles: Floats, singles: Singles) -> None:
    """Whole vectors may spill into the next row, which is written afterwards, but never past the block."""
    k = doubles.shape[1]
    end = (first + n_rows) * k
    for row in range(n_rows):
        for center in range(0, k, _PANEL):
            source, at = pointer(distances, row * distances.shape[1] + center), (first + row) * k + center
            if at + _PANEL > end:
                for lane in range(min(_PANEL, k - center)):
                    if len(singles):
                        pointer(singles, at)[lane] = source[lane]
                    else:
                        pointer(doubles, at)[lane] = source[lane]
            elif len(singles):
                store(singles, at, convert(load(source, 0, _PANEL), np.float32))
            else:
                store(doubles, at, load(source, 0, _PANEL))
