"""Distances between many pairs of points, by direct float64 differences, with no matrix of them all."""

import math

import numpy as np

from kmeansd_kernels.arrays import Floats, Labels
from kmeansd_kernels.native.jit import inline, kernel, routine
from kmeansd_kernels.native.source import Source, locate, read, round_up, source_of
from kmeansd_kernels.native.steps import EUCLIDEAN, MANHATTAN, add_step
from kmeansd_kernels.native.threads import Parts, first_part, next_part, part_count, run_parts, span_of
from kmeansd_kernels.native.vectors import Vector, load, splat, square_root, store, total
from kmeansd_kernels.plan import Metric
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

# `block_distances` meets BLOCK points with GROUP others, one TILE at a time: eight accumulators on AVX2.
TILE, BLOCK, GROUP = 8, 64, 4
COSINE = 3  # a kind of distance is a norm, or this
KINDS: dict[Metric, int] = {"manhattan": MANHATTAN, "euclidean": EUCLIDEAN, "cosine": COSINE}


def zero_padded(points: Floats, rows: int = 1, columns: int = 1) -> Floats:
    """A copy whose shape is rounded up to these multiples."""
    padded = np.zeros((round_up(len(points), rows), round_up(points.shape[1], columns)))
    padded[: len(points), : points.shape[1]] = points
    return padded


def tiled(points: Floats, lanes: int = TILE, multiple: int = BLOCK) -> Floats:
    """(tiles, width, lanes), so that one load takes the same column of several points."""
    return np.ascontiguousarray(zero_padded(points, multiple).reshape(-1, lanes, points.shape[1]).transpose(0, 2, 1))


@inline
def _distances_from(gaps: Vector, kind: int) -> Vector:
    """Between unit vectors, 1 - cos is half the squared distance."""
    return square_root(gaps) if kind == EUCLIDEAN else gaps * (0.5 if kind == COSINE else 1.0)


@inline
def distance_from(gap: float, kind: int) -> float:
    return math.sqrt(gap) if kind == EUCLIDEAN else gap * (0.5 if kind == COSINE else 1.0)


@routine
def block_distances(tiles: Floats, block: int, points: Floats, first: int, kind: int, out: Floats) -> None:
    """out[i, j] is the distance from points[first + i] to point j of a block. The last point fills a short group."""
    width, last = tiles.shape[1], len(points) - 1
    one, two = points[first], points[min(first + 1, last)]
    three, four = points[min(first + 2, last)], points[min(first + 3, last)]
    for lane in range(0, BLOCK, TILE):
        at = (block * BLOCK + lane) * width
        a = b = c = d = splat(0.0, TILE)
        for column in range(width):
            values = load(tiles, at + column * TILE, TILE)
            a = add_step(a, values - one[column], kind)
            b = add_step(b, values - two[column], kind)
            c = add_step(c, values - three[column], kind)
            d = add_step(d, values - four[column], kind)
        store(out, lane, _distances_from(a, kind))
        store(out, lane + BLOCK, _distances_from(b, kind))
        store(out, lane + 2 * BLOCK, _distances_from(c, kind))
        store(out, lane + 3 * BLOCK, _distances_from(d, kind))


def block_count(tiles: Floats) -> int:
    return len(tiles) * TILE // BLOCK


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
