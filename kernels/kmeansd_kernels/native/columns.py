"""One pass over the points for each column's range and moments, or for each row's length."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, make_reader, padded, prefetch, read, read_unmasked, weight_of
from kmeansd_kernels.native.simd import load, maximum, minimum, multiply_add, splat, store, total

_LOW, _HIGH, _SUM, _SQUARES = range(4)
_MAX_SHIFT = 1000  # A mean whose square passes this many variances cancels three digits of the variance.


class Moments(NamedTuple):
    """These cover the rows of positive weight."""

    low: Floats
    high: Floats
    mean: Floats
    variance: Floats


def column_ranges(points: DenseMatrix, control: Control) -> tuple[Floats, Floats]:
    """Return each column's low and high over all rows. A column with NaN or infinity has a high that is not finite."""
    if points.is_on_device:
        return device_passes.find_ranges(points, control)
    low, high, zeros, _ = _summarize(points, control, False)
    return low, high + zeros


def column_moments(points: DenseMatrix, control: Control, refine: bool = True) -> Moments:
    summary = (
        device_passes.summarize_columns(points, control) if points.is_on_device else _summarize(points, control, True)
    )
    low, high, sums, squares = summary
    weight = points.n_rows if points.weights is None else points.weights.sum()
    shift = sums / weight
    mean, variance = points.origin + shift, np.maximum(squares / weight - shift * shift, 0)
    if refine and (shift * shift > _MAX_SHIFT * variance).any():  # The origin was far out, which costs digits.
        return column_moments(replace(points, origin=mean), control, refine=False)
    return Moments(low, high, mean, variance)


def row_lengths(points: DenseMatrix, control: Control) -> Floats:
    if points.is_on_device:
        return device_passes.measure_lengths(points, control)
    lengths = np.empty(points.n_rows)
    parts = part_count(points.n_rows, points.n_features)
    run_parts(_measure_rows, points.n_rows, parts, points.values.size, control, make_reader(points), lengths)
    return lengths


def _summarize(points: DenseMatrix, control: Control, moments: bool) -> Floats:
    reader, parts = make_reader(points), part_count(points.n_rows, points.n_features, 64)
    summaries = np.empty((parts, 4, reader.padded))
    cycles = points.n_rows * (reader.padded + 12)
    run_parts(
        _summarize_parts, points.n_rows, parts, cycles, control, reader, padded(points.origin), moments, summaries
    )
    if parts > 1:
        summaries[0] = summaries[:, _LOW].min(0), summaries[:, _HIGH].max(0), *summaries[:, _SUM:].sum(0)
    return summaries[0, :, : points.n_features]


@kernel
def _summarize_parts(parts: Parts, reader: Reader, origin: Floats, moments: bool, summaries: Floats) -> None:
    summary = np.empty((4, reader.padded))
    block = max(8, 2048 // reader.padded)
    part = first_part(parts)
    while part >= 0:
        summary[_LOW], summary[_HIGH], summary[_SUM], summary[_SQUARES] = np.inf, -np.inf, 0.0, 0.0
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, block):
            _summarize_block(reader, first, min(first + block, stop), origin, moments, summary)
        for at in range(0, summary.size, 8):
            store(summaries, part * summary.size + at, load(summary, at, 8))
        part = next_part(parts)


@routine
def _summarize_block(reader: Reader, start: int, stop: int, origin: Floats, moments: bool, summary: Floats) -> None:
    stride, ahead = reader.padded, locate(reader, start).address + (stop - start) * reader.row_bytes
    for column in range(0, stride, 8):
        low, high = load(summary, _LOW * stride + column, 8), load(summary, _HIGH * stride + column, 8)
        sums = squares = splat(0.0, 8)
        for row in range(start, stop):
            prefetch(ahead)  # The CPU cannot foresee reads that cross rows, so this fetches the next block in order.
            ahead += 8 * reader.itemsize
            values = read_unmasked(reader, locate(reader, row), column)
            if moments:
                weight = weight_of(reader, row)
                if weight == 0:
                    continue
                shifted = values - load(origin, column, 8)
                sums += shifted * weight
                squares += shifted * shifted * weight
            else:
                sums = multiply_add(values, 0.0, sums)  # This stays 0 while every value is finite.
            low, high = minimum(low, values), maximum(high, values)
        store(summary, _LOW * stride + column, low)
        store(summary, _HIGH * stride + column, high)
        store(summary, _SUM * stride + column, load(summary, _SUM * stride + column, 8) + sums)
        store(summary, _SQUARES * stride + column, load(summary, _SQUARES * stride + column, 8) + squares)


@kernel
def _measure_rows(parts: Parts, reader: Reader, lengths: Floats) -> None:
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for row in range(start, stop):
            located, squares = locate(reader, row), splat(0.0, 8)
            for column in range(0, reader.padded, 8):
                values = read(reader, located, column)
                squares += values * values
            lengths[row] = np.sqrt(total(squares))
        part = next_part(parts)
