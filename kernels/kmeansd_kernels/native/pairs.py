"""Distances in any metric, by direct float64 differences."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.source import Source, locate, read, round_up, source_of
from kmeansd_kernels.native.steps import EUCLIDEAN, MANHATTAN, add_step
from kmeansd_kernels.native.threads import Parts, first_part, next_part, part_count, run_parts, span_of
from kmeansd_kernels.native.vectors import Vector, load, splat, square_root, total
from kmeansd_kernels.plan import Metric
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

COSINE = 3  # a kind of distance is a norm, or this
KINDS: dict[Metric, int] = {"manhattan": MANHATTAN, "euclidean": EUCLIDEAN, "cosine": COSINE}


def zero_padded(points: Floats, rows: int = 1, columns: int = 1) -> Floats:
    """A copy whose shape is rounded up to these multiples."""
    padded = np.zeros((round_up(len(points), rows), round_up(points.shape[1], columns)))
    padded[: len(points), : points.shape[1]] = points
    return padded


@inline
def distances_from(gaps: Vector, kind: int) -> Vector:
    """Between unit vectors, 1 - cos is half the squared distance."""
    return square_root(gaps) if kind == EUCLIDEAN else gaps * (0.5 if kind == COSINE else 1.0)


@inline
def distance_from(gap: float, kind: int) -> float:
    return math.sqrt(gap) if kind == EUCLIDEAN else gap * (0.5 if kind == COSINE else 1.0)


def distances_by_label(points: Points, labels: Labels, centers: Floats, metric: Metric, watch: Watch) -> Floats:
    """From each row to the centre that its label names, nearest or not."""
    source, distances = source_of(points), np.empty(points.count)
    arguments = source, labels, zero_padded(centers, columns=8), KINDS[metric], distances
    parts = part_count(points.count, points.width)
    run_parts(_measure_rows, points.count, parts, points.count * (source.padded + 10), watch, *arguments)
    return distances


@kernel
def _measure_rows(parts: Parts, source: Source, labels: Labels, centers: Floats, kind: int, out: Floats) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        _measure_span(source, start, stop, labels, centers, kind, out)
        part = next_part(parts)


@routine
def _measure_span(
    source: Source, start: int, stop: int, labels: Labels, centers: Floats, kind: int, out: Floats
) -> None:
    for row in range(start, stop):
        gaps = splat(0.0, 8)
        for column in range(0, source.padded, 8):
            step = read(source, locate(source, row), column) - load(centers, labels[row] * source.padded + column, 8)
            gaps = add_step(gaps, step, kind)
        out[row] = distance_from(total(gaps), kind)
