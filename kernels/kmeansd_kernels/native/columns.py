"""One pass over the points for each column's range and moments, or for each row's length."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.source import Source, locate, padded, read, read_unmasked, source_of, weight_of
from kmeansd_kernels.native.threads import Parts, first_part, next_part, part_count, run_parts, span_of
from kmeansd_kernels.native.vectors import load, maximum, minimum, multiply_add, splat, store, total
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

_LOW, _HIGH, _SUM, _SQUARES = range(4)
_MOST_SHIFT = 1000


class Moments(NamedTuple):
    """Over the rows of positive weight."""

    low: Floats
    high: Floats
    mean: Floats
    variance: Floats


def column_ranges(points: Points, watch: Watch) -> tuple[Floats, Floats]:
    """Over all rows. A column that holds NaN or infinity has a `high` that is not finite."""
    low, high, zeros, _ = _summarize(points, watch, False)
    return low, high + zeros


def column_moments(points: Points, watch: Watch, refine: bool = True) -> Moments:
    low, high, sums, squares = _summarize(points, watch, True)
    weight = points.count if points.weights is None else points.weights.sum()
    shift = sums / weight
    mean, variance = points.origin + shift, np.maximum(squares / weight - shift * shift, 0)
    if refine and (shift * shift > _MOST_SHIFT * variance).any():  # the origin was far out, which costs digits
        return column_moments(replace(points, origin=mean), watch, refine=False)
    return Moments(low, high, mean, variance)


def row_lengths(points: Points, watch: Watch) -> Floats:
    lengths = np.empty(points.count)
    parts = part_count(points.count, points.width)
    run_parts(_measure_rows, points.count, parts, points.values.size, watch, source_of(points), lengths)
    return lengths


def _summarize(points: Points, watch: Watch, moments: bool) -> Floats:
    source, parts = source_of(points), part_count(points.count, points.width, 64)
    summaries = np.empty((parts, 4, source.padded))
    cycles = points.count * (source.padded + 12)
    run_parts(_summarize_parts, points.count, parts, cycles, watch, source, padded(points.origin), moments, summaries)
    if parts > 1:
        summaries[0] = summaries[:, _LOW].min(0), summaries[:, _HIGH].max(0), *summaries[:, _SUM:].sum(0)
    return summaries[0, :, : points.width]


@kernel
def _summarize_parts(parts: Parts, source: Source, origin: Floats, moments: bool, summaries: Floats) -> None:
    summary = np.empty((4, source.padded))
    block = max(8, 2048 // source.padded)
    part = first_part(parts)
    while part >= 0:
        summary[_LOW], summary[_HIGH], summary[_SUM], summary[_SQUARES] = np.inf, -np.inf, 0.0, 0.0
        start, stop = span_of(parts, part)
        for first in range(start, stop, block):
            _summarize_block(source, first, min(first + block, stop), origin, moments, summary)
        for at in range(0, summary.size, 8):
            store(summaries, part * summary.size + at, load(summary, at, 8))
        part = next_part(parts)


@routine
def _summarize_block(source: Source, start: int, stop: int, origin: Floats, moments: bool, summary: Floats) -> None:
    stride = source.padded
    for column in range(0, stride, 8):
        low, high = load(summary, _LOW * stride + column, 8), load(summary, _HIGH * stride + column, 8)
        sums = squares = splat(0.0, 8)
        for row in range(start, stop):
            values = read_unmasked(source, locate(source, row), column)
            if moments:
                weight = weight_of(source, row)
                if weight == 0:
                    continue
                shifted = values - load(origin, column, 8)
                sums += shifted * weight
                squares += shifted * shifted * weight
            else:
                sums = multiply_add(values, 0.0, sums)  # stays 0 while every value is finite
            low, high = minimum(low, values), maximum(high, values)
        store(summary, _LOW * stride + column, low)
        store(summary, _HIGH * stride + column, high)
        store(summary, _SUM * stride + column, load(summary, _SUM * stride + column, 8) + sums)
        store(summary, _SQUARES * stride + column, load(summary, _SQUARES * stride + column, 8) + squares)


@kernel
def _measure_rows(parts: Parts, source: Source, lengths: Floats) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for row in range(start, stop):
            located, squares = locate(source, row), splat(0.0, 8)
            for column in range(0, source.padded, 8):
                values = read(source, located, column)
                squares += values * values
            lengths[row] = np.sqrt(total(squares))
        part = next_part(parts)
