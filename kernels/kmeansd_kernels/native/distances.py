"""One column's step in the sum that makes a distance."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import COSINE, EUCLIDEAN, MANHATTAN, MetricName
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, read, round_up
from kmeansd_kernels.native.simd import Vector, load, multiply_add, splat, square_root, total

MIN_FUSED_WIDTH = 8
ORDER_MATTERS = 1 + 1e-11  # gaps this close may swap places when summed in another order


@inline
def add_difference(sq_dist: Vector, step: Vector, norm: int) -> Vector:
    return sq_dist + abs(step) if norm == MANHATTAN else multiply_add(step, step, sq_dist)


@inline
def add_difference_in_order(sq_dist: Vector, step: Vector, norm: int, n_features: int) -> Vector:
    """For a gap that decides a label, which every tuned back end sums column by column.

    With few columns this rounds exactly as NumPy does. With more, NumPy's order differs anyway, and fusing is faster.
    """
    return (
        sq_dist + step * step
        if norm != MANHATTAN and n_features < MIN_FUSED_WIDTH
        else add_difference(sq_dist, step, norm)
    )


# Distances in any metric, by direct float64 differences.

KINDS: dict[MetricName, int] = {"manhattan": MANHATTAN, "euclidean": EUCLIDEAN, "cosine": COSINE}


def zero_padded(points: Floats, rows: int = 1, columns: int = 1) -> Floats:
    """A copy whose shape is rounded up to these multiples."""
    padded = np.zeros((round_up(len(points), rows), round_up(points.shape[1], columns)))
    padded[: len(points), : points.shape[1]] = points
    return padded


@inline
def distances_from(sq_dists: Vector, kind: int) -> Vector:
    """Between unit vectors, 1 - cos is half the squared distance."""
    return square_root(sq_dists) if kind == EUCLIDEAN else sq_dists * (0.5 if kind == COSINE else 1.0)


@inline
def distance_from(sq_dist: float, kind: int) -> float:
    return math.sqrt(sq_dist) if kind == EUCLIDEAN else sq_dist * (0.5 if kind == COSINE else 1.0)


def distances_by_label(
    points: DenseMatrix, labels: Labels, centers: Floats, metric: MetricName, control: Control
) -> Floats:
    """From each row to the centre that its label names, nearest or not."""
    reader, distances = make_reader(points), np.empty(points.n_rows)
    arguments = reader, labels, zero_padded(centers, columns=8), KINDS[metric], distances
    parts = part_count(points.n_rows, points.n_features)
    run_parts(_measure_rows, points.n_rows, parts, points.n_rows * (reader.padded + 10), control, *arguments)
    return distances


@kernel
def _measure_rows(parts: Parts, reader: Reader, labels: Labels, centers: Floats, kind: int, out: Floats) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        _measure_span(reader, start, stop, labels, centers, kind, out)
        part = next_part(parts)


@routine
def _measure_span(
    reader: Reader, start: int, stop: int, labels: Labels, centers: Floats, kind: int, out: Floats
) -> None:
    for row in range(start, stop):
        sq_dists = splat(0.0, 8)
        for column in range(0, reader.padded, 8):
            step = read(reader, locate(reader, row), column) - load(centers, labels[row] * reader.padded + column, 8)
            sq_dists = add_difference(sq_dists, step, kind)
        out[row] = distance_from(total(sq_dists), kind)
