"""Distances by direct differences. Under Manhattan, `sq_dist` stands for the distance itself."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import COSINE, EUCLIDEAN, MANHATTAN, METRICS, MetricName
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, read, round_up, weight_of
from kmeansd_kernels.native.simd import Memory, Vector, load, multiply_add, pointer, splat, square_root, total, zeros

MIN_FUSED_WIDTH = 8  # With fewer features, sums in column order round exactly as NumPy's do. With more, they cannot.
ORDER_MATTERS = 1 + 1e-11  # Squared distances within this ratio may swap places when summed in another order.


@inline
def add_difference(sq_dist: Vector, difference: Vector, metric: int) -> Vector:
    return sq_dist + abs(difference) if metric == MANHATTAN else multiply_add(difference, difference, sq_dist)


@inline
def add_difference_in_order(sq_dist: Vector, difference: Vector, metric: int, n_features: int) -> Vector:
    """Add one column to a squared distance that decides a label. Every tuned back end sums those in column order."""
    if metric != MANHATTAN and n_features < MIN_FUSED_WIDTH:
        return sq_dist + difference * difference
    return add_difference(sq_dist, difference, metric)


@inline
def sq_dist_between(these: Memory, this: int, those: Memory, that: int, size: int, lanes: int, metric: int) -> float:
    """Measure `size` values from these flat positions on. The constant `lanes` divides it, and sets the rounding."""
    sq_dist = zeros(these, lanes)
    for at in range(0, size, lanes):
        sq_dist = add_difference(sq_dist, load(these, this + at, lanes) - load(those, that + at, lanes), metric)
    return total(sq_dist)  # type: ignore[no-any-return]


@inline
def sq_dist_to_center(reader: Reader, row: int, centers: Floats, center: int, metric: int) -> float:
    """The centres must be padded with zeros, as the reader pads its rows."""
    located, start, sq_dist = locate(reader, row), center * reader.padded, splat(0.0, 8)
    for column in range(0, reader.padded, 8):
        sq_dist = add_difference(sq_dist, read(reader, located, column) - load(centers, start + column, 8), metric)
    return total(sq_dist)  # type: ignore[no-any-return]


@inline
def to_distances(sq_dists: Vector, metric: int) -> Vector:
    """Between unit vectors, 1 - cos is half the squared distance."""
    return square_root(sq_dists) if metric == EUCLIDEAN else sq_dists * (0.5 if metric == COSINE else 1.0)


@inline
def to_distance(sq_dist: float, metric: int) -> float:
    return float(total(to_distances(splat(sq_dist, 1), metric)))


@inline
def cost_terms(sq_dist: float, metric: int) -> tuple[float, float]:
    """Return a row's distance and its square, as `Costs` adds them up."""
    return (sq_dist, sq_dist * sq_dist) if metric == MANHATTAN else (math.sqrt(sq_dist), sq_dist)


def zero_padded(points: Floats, rows: int = 1, columns: int = 1) -> Floats:
    """Return a copy whose shape is rounded up to these multiples."""
    padded = np.zeros((round_up(len(points), rows), round_up(points.shape[1], columns)))
    padded[: len(points), : points.shape[1]] = points
    return padded


def distances_by_label(
    points: DenseMatrix, labels: Labels, centers: Floats, metric: MetricName, control: Control
) -> Floats:
    """Return the distance from each row to the centre that its label names, nearest or not."""
    if points.is_on_device:
        return device_passes.measure_by_label(points, labels, centers, METRICS[metric].distance_code, control)
    reader, distances = make_reader(points), np.empty(points.n_rows)
    arguments = reader, zero_padded(centers, columns=8), labels, METRICS[metric].distance_code, distances
    n_parts = part_count(points.n_rows, points.n_features)
    run_parts(_measure_rows, points.n_rows, n_parts, points.n_rows * (reader.padded + 10), control, *arguments)
    return distances


@kernel
def _measure_rows(parts: Parts, reader: Reader, centers: Floats, labels: Labels, metric: int, out: Floats) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            out[row] = to_distance(sq_dist_to_center(reader, row, centers, labels[row], metric), metric)
        part = next_part(parts)


@kernel
def sum_costs(parts: Parts, reader: Reader, centers: Floats, labels: Labels, metric: int, costs: Floats) -> None:
    """Add each row's weighted `cost_terms` to `costs[part, label]`."""
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            label, weight = pointer(labels, 0)[row], weight_of(reader, row)
            distance, squared = cost_terms(sq_dist_to_center(reader, row, centers, label, metric), metric)
            sums = pointer(costs, (part * costs.shape[1] + label) * 2)
            sums[0] += weight * distance
            sums[1] += weight * squared
        part = next_part(parts)
